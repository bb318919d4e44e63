//! All of a QP's private state, apart from the engine's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_engine::requester::{Fragment, Work};
use softverbs_observe::explain::requester::RequestHistory;
use softverbs_proto::address::{GlobalRoute, Mtu};
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::limits::MAX_QP;
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::read_depth::ReadSeries;
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::SendFlags;
use softverbs_shm::qp::QpRecord;
use softverbs_shm::ring::Addressing;

use super::faults::QpFaults;
use super::postponed::Postponed;
use super::routing::{Destination, Label, Paths};
use super::send_queue::{DatagramPath, SendQueue, Wqe};
use super::setup::Setup;
use super::timing::state::Timed;
use crate::carrier::shm::{AttemptId, Outbound, Peer};
use crate::carrier::udp;
use crate::process::Process;
use crate::process::counters::Attachments;
use crate::process::multicast::Members;
use crate::process::quotas::Share;

pub struct QpContext {
    pub setup: Setup,
    pub attr: QpAttr,
    /// It has been moved from another state to RESET.
    was_reset: bool,
    pub queue: SendQueue,
    pub destination: Destination,
    pub paths: Paths,
    /// The process at the other end, or the last one that a datagram went to.
    pub peer: Option<Arc<Peer>>,
    /// The link of `lane` to `peer`, as of the last fragment.
    pub link: Option<Arc<Outbound>>,
    /// What all of a connected QP's requests on that link have in common.
    pub addressing: Addressing,
    /// `link` and `addressing` still hold. This is cleared when `peer`, `lane` or `attr` changes.
    pub is_addressed: bool,
    /// Present if the QP is connected to another host. On DC and SRD, the latest request decides.
    pub remote: Option<udp::Destination>,
    /// On DC and SRD, the one with `remote`, unless that has ended.
    pub connection: Option<Connection>,
    pub attempt: AttemptId,
    /// The lane whose links it sends on.
    pub lane: Option<usize>,
    /// The thread pointer of the thread whose lane that is, or zero. It is cheaper to look up.
    pub thread: usize,
    /// The members that a multicast goes to, and how many have their copy.
    pub copies: Option<(Arc<Members>, usize)>,
    pub reads: ReadSeries,
    pub counters: Option<Box<Attachments>>,
    pub faults: QpFaults,
    /// For explanations: the latest request that has met with a problem, by its number.
    pub history: Option<Box<(u32, RequestHistory)>>,
    /// What `max_dest_rd_atomic` takes of the adapter's budget.
    pub responder_resources: Share,
    /// Present under `--chaos`.
    pub chaos: Option<Box<QpChaos>>,
    /// Present once a raw packet QP has sent.
    pub frame: Option<Box<FrameInProgress>>,
    /// Present on SRD.
    pub postponed: Option<Box<Postponed>>,
    /// Present once it has sent by a path that takes time, or under a rate limit.
    pub timed: Option<Box<Timed>>,
}

/// The initiator's end of a DC or SRD connection with another host.
#[derive(Clone, Copy)]
pub struct Connection {
    pub number: u32,
    /// The DC key, or the Q_Key.
    pub key: u64,
    /// The first PSN that had no response, when a packet last went out with none before it.
    pub oldest: Psn,
    /// The number of the first request of which nothing has been sent.
    pub unsent: u32,
}

#[derive(Default)]
pub struct QpChaos {
    /// The number of the first request that the scheduler has not seen.
    pub planned: u32,
    /// That request is the connection manager's ReadyToUse message.
    pub is_ready_to_use: bool,
    /// The data of the requests whose buffers were read at the post, by their numbers.
    pub copies: VecDeque<(u32, Vec<u8>)>,
}

/// The latest frame of a raw packet QP, and the copies of it that are not yet on their way.
#[derive(Default)]
pub struct FrameInProgress {
    /// That of its request.
    pub number: u32,
    pub bytes: Vec<u8>,
    pub has_good_checksums: bool,
    pub deliveries: VecDeque<Delivery>,
}

pub struct Delivery {
    pub qpn: Qpn,
    pub tag: u32,
}

/// The index of the QP that has made an attempt.
#[inline]
pub fn index_of(attempt: AttemptId) -> u32 {
    (attempt.0 % u64::from(MAX_QP)) as u32
}

fn new_attempt(process: &Process, index: u32) -> AttemptId {
    AttemptId(process.numbers.serial() * u64::from(MAX_QP) + u64::from(index))
}

impl QpContext {
    pub fn new(process: &Process, setup: Setup, queue: SendQueue) -> Self {
        Self {
            attempt: new_attempt(process, setup.index),
            paths: Paths::new(process, setup.adapter),
            postponed: (setup.identity.transport == Transport::Srd).then(Box::default),
            setup,
            attr: QpAttr::default(),
            was_reset: false,
            queue,
            destination: Destination::default(),
            peer: None,
            link: None,
            addressing: Addressing::default(),
            is_addressed: false,
            remote: None,
            connection: None,
            lane: None,
            thread: 0,
            copies: None,
            frame: None,
            timed: None,
            reads: ReadSeries::default(),
            counters: None,
            faults: QpFaults::default(),
            history: None,
            responder_resources: Share::default(),
            chaos: process.chaos.as_ref().map(|_| Box::default()),
        }
    }

    /// Whether the provider refuses a request that the QP's state is not ready for.
    #[cold]
    pub fn refuses_early_requests(&self) -> bool {
        let posting = &self.setup.profile.posting;
        posting.checks_state
            || posting.checks_after_reset && self.was_reset && self.attr.state == QpState::Reset
    }

    /// Notes which adapter has the peer, if the address is that of them all. Returns false while
    /// that cannot be known, because the peer's process has yet to introduce itself.
    pub fn find_receiver(&mut self) -> bool {
        let is_unknown =
            self.paths.label.route == Route::AnyAdapter && !self.transport().names_destination();
        let Some(peer) = self.peer.as_ref().filter(|_| is_unknown) else { return true };
        let Some(segment) = peer.segment() else { return peer.is_gone() };
        let identity = segment.qp(self.attr.dest_qpn).and_then(|it| it.1.identity());
        self.paths.receiver = identity.map(|it| it.adapter).or(self.paths.receiver);
        true
    }

    /// Returns to the RESET state.
    pub fn clear(&mut self, process: &Process) {
        self.was_reset |= self.attr.state != QpState::Reset;
        self.setup.sends_polled.0.store(0, Ordering::Relaxed);
        self.queue.clear();
        (self.frame, self.connection) = (None, None);
        self.chaos.iter_mut().for_each(|chaos| **chaos = QpChaos::default());
        self.postponed.iter_mut().for_each(|postponed| **postponed = Postponed::default());
        self.find_receiver();
        self.paths.reset(process, &self.setup, 0);
        self.begin_attempt(process);
        (
            self.attr,
            self.peer,
            self.link,
            self.is_addressed,
            self.remote,
            self.lane,
            self.thread,
            self.copies,
            self.reads,
            self.faults,
            self.timed,
            self.history,
        ) = Default::default();
        self.responder_resources = Share::default();
    }

    /// From now on, the QP does not hear what comes of the fragments that it has on links.
    pub fn begin_attempt(&mut self, process: &Process) {
        self.attempt = new_attempt(process, self.setup.index);
        self.timed.iter_mut().for_each(|timed| timed.begin_attempt(process, &self.setup));
    }

    #[inline(always)]
    pub fn transport(&self) -> Transport {
        self.setup.identity.transport
    }

    /// What peers can see of the QP.
    pub fn record<'a>(&self, process: &'a Process) -> &'a QpRecord {
        &process.segment.qps[self.setup.index as usize]
    }

    /// It stands in for QP1, whose traffic is no operation of the program's. Its Q_Key does not tell,
    /// since ibacm uses the same.
    pub fn is_manager(&self) -> bool {
        self.transport() == Transport::Ud && self.setup.is_privileged
    }

    /// Whether something must hear of each request that completes, also of an unsignalled one.
    #[inline(always)]
    pub fn reports_all(&self) -> bool {
        self.counters.is_some() || self.chaos.is_some()
    }

    /// A request keeps its place until its completion, or a later one, is polled.
    #[inline(always)]
    pub fn send_slots_used(&self) -> u32 {
        self.queue.posted().wrapping_sub(self.setup.sends_polled.0.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn work(&self, place: usize) -> Option<Work> {
        self.queue.get(place).map(Wqe::work)
    }

    /// The request that a fragment is of.
    #[inline(always)]
    pub fn wqe(&self, fragment: &Fragment) -> &Wqe {
        self.queue.get(fragment.place).expect("the requester names only queued requests")
    }

    /// What the responder is told about a fragment, on any transport.
    pub fn request(&self, fragment: &Fragment) -> Request {
        let request = self.connected_request(self.wqe(fragment), fragment);
        let Some(&DatagramPath { qpn, sl, has_grh, .. }) = self.queue.datagrams.get(fragment.place)
        else {
            return request;
        };
        if let Some(target) = self.queue.targets.get(fragment.place) {
            return Request { dest_qpn: qpn, sl, qkey: target.key as u32, ..request };
        }
        let len = request.len + if has_grh { GRH_LEN as u32 } else { 0 };
        let (sl, mtu) = (self.paths.label.arriving_sl.unwrap_or(sl), self.datagram_mtu());
        Request { dest_qpn: qpn, sl, has_grh, mtu, len, total: len, ..request }
    }

    pub fn datagram_mtu(&self) -> Mtu {
        self.setup.adapter.profile.port.architecture.path_mtu()
    }

    #[inline(always)]
    pub fn connected_request(&self, wqe: &Wqe, fragment: &Fragment) -> Request {
        let Label { route, slid, pkey, .. } = self.paths.label;
        Request {
            transport: self.transport(),
            opcode: fragment.work.opcode,
            solicited: wqe.flags.contains(SendFlags::SOLICITED),
            has_grh: false,
            mtu: self.attr.path_mtu,
            sl: self.attr.address.sl,
            slid,
            route,
            pkey,
            src_qpn: self.setup.identity.qpn,
            dest_qpn: self.attr.dest_qpn,
            psn: fragment.psn,
            offset: fragment.offset,
            len: fragment.len,
            total: fragment.work.len,
            key: wqe.key,
            qkey: 0,
            va: wqe.va,
            imm: wqe.imm,
            srqn: wqe.srqn,
            placement: wqe.placement,
        }
    }

    /// On DC and SRD, how many of the queued requests the other host may have seen.
    pub fn begun_on_connection(&self) -> usize {
        let begun = self.connection.map_or(0, |it| it.unsent.wrapping_sub(self.queue.number(0)));
        // Requests that send nothing may have completed since.
        Some(begun as usize).filter(|&begun| begun <= self.queue.len()).unwrap_or(0)
    }

    /// For explanations: the attributes, as if the QP were connected to the host that it sends to.
    pub fn attr_with_peer(&self) -> QpAttr {
        let mut attr = self.attr;
        if let Some(remote) = self.remote.filter(|_| self.transport().is_connectionless()) {
            attr.dest_qpn = remote.qpn;
            attr.address.grh = Some(GlobalRoute { dgid: remote.host, ..GlobalRoute::default() });
        }
        attr
    }

    /// What has happened to the oldest request.
    pub fn history(&mut self) -> &mut RequestHistory {
        let oldest = self.queue.number(0);
        self.history.take_if(|history| history.0 != oldest);
        let earlier = self.queue.targets.front_mut().and_then(|target| target.history.take());
        let new = || Box::new((oldest, earlier.map(|history| *history).unwrap_or_default()));
        &mut self.history.get_or_insert_with(new).1
    }
}
