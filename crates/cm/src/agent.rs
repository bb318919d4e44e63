//! The process's stand-in for QP1: an ordinary UD QP, which peers find in the table of ports.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use softverbs_device::{
    Ah, Buffer, Channel, Context, Cq, Datagram, Error, Payload, Pd, Qp, QpInit, SendRequest,
};
use softverbs_os::clock;
use softverbs_os::poller::Poller;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::limits::MAX_WR;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, CompletionOpcode, Opcode, SendFlags, Status};
use softverbs_wire::cm::{Body, Message};
use softverbs_wire::mad::{GSI_QKEY, MAD_LEN, QP1};

use crate::Route;

/// A longer burst loses messages if our thread is late, and their senders try again.
const RECEIVES: usize = 1024;
/// How many completions one [`Agent::receive`] takes.
const BATCH: usize = 64;
/// This many calls of [`Agent::receive`] take all that had arrived before the first.
pub const MOST_BATCHES: usize = 2 * RECEIVES / BATCH;
/// A message that is passed on has its sender's GID after it. Any other between two agents has the
/// time of its sending there, which is shorter.
const RELAYED_LEN: usize = MAD_LEN + size_of::<Gid>();
const SLOT: usize = GRH_LEN + RELAYED_LEN;
/// One send in this many asks for a completion, which frees the entries of all before it.
const SIGNAL_EVERY: u64 = 256;

/// Another connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// One of this host, by its agent.
    Agent(Qpn),
    Host(Gid),
}

pub struct Arrival {
    pub sender: Peer,
    pub message: Message,
    /// It was sent to QP1, and so may be for another agent.
    pub is_unsorted: bool,
    /// By [`clock::now`], if the sender is of this host.
    pub sent_at: Option<u64>,
}

pub struct Agent {
    pub context: Arc<Context>,
    /// The port that serves the addresses that name no adapter.
    pub adapter: Adapter,
    pd: Pd,
    qp: Qp,
    cq: Cq,
    channel: Channel,
    buffer: Buffer,
    /// Leads to every agent. Whether the subnet would let two of them talk is asked beforehand.
    ah: Ah,
    alarm: Arc<Alarm>,
}

struct Alarm {
    poller: Poller,
    departure: AtomicBool,
}

impl Alarm {
    fn note_departure(&self) {
        // Release: pairs with `saw_departure`, after which the peer's last messages are seen.
        self.departure.store(true, Ordering::Release);
        self.poller.wake();
    }
}

impl Agent {
    pub fn new(context: Arc<Context>, adapter: Adapter) -> Result<Self, Error> {
        let (pd, channel) = (Pd::privileged(&context)?, Channel::new(&context)?);
        let cq = Cq::privileged(&context, 2 * RECEIVES as u32, Some(&channel))?;
        let cap = QpCap {
            max_send_wr: MAX_WR,
            max_recv_wr: RECEIVES as u32,
            max_send_sge: 2,
            max_recv_sge: 1,
            max_inline_data: RELAYED_LEN as u32,
        };
        let (transport, srq, signal_all) = (Transport::Ud, None, false);
        let qp =
            Qp::new(&pd, &QpInit { transport, send_cq: &cq, recv_cq: &cq, srq, cap, signal_all })?;
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            let (attr, mask) = datagram_attr(state, adapter, GSI_QKEY).unwrap_or_default();
            qp.modify(&attr, mask)?;
        }
        let (adapter, host) = (context.fabric().present(adapter), Gid::link_local(adapter.guid()));
        let ah = Ah::out_of_band(&pd, &Route::new(adapter, host, host, adapter).vector(adapter))?;
        let buffer = Buffer::new(&pd, RECEIVES * SLOT, Access::LOCAL_WRITE)?;

        let alarm = Arc::new(Alarm { poller: Poller::new()?, departure: AtomicBool::new(false) });
        softverbs_os::poller::set_nonblocking(channel.fd())?;
        alarm.poller.watch(channel.fd(), 0)?;
        let agent =
            Self { context, adapter, pd, qp, cq, channel, buffer, ah, alarm: alarm.clone() };
        (0..RECEIVES).try_for_each(|slot| agent.post_receive(slot))?;
        let its_alarm = alarm.clone();
        agent.context.fabric().on_group_reset(move || its_alarm.note_departure());
        agent.context.fabric().on_peer_exit(move || alarm.note_departure());
        agent.cq.request_notification(false)?;
        Ok(agent)
    }

    pub fn number(&self) -> Qpn {
        self.qp.number()
    }

    fn post_receive(&self, slot: usize) -> Result<(), Error> {
        self.qp.post_recv(slot as u64, &[self.buffer.sge(slot * SLOT, SLOT as u32)])
    }

    /// `sent` counts the messages that were taken. One that is not is lost, as on a wire.
    pub fn send(&self, peer: Peer, message: &Message, sent: &mut u64) {
        let (adapter, mad) = (self.context.fabric().present(self.adapter), message.encode());
        if matches!(message.body, Body::Rtu(_)) {
            self.qp.expect_ready_to_use();
        }
        match peer {
            Peer::Agent(agent) => {
                self.post(&self.ah, agent, &[&mad, &clock::now().to_ne_bytes()], sent)
            }
            Peer::Host(host) => {
                if let Ok(ah) = Ah::new(&self.pd, &Route::to_host(adapter, host).vector(adapter)) {
                    self.post(&ah, QP1, &[&mad], sent);
                }
            }
        }
    }

    /// Passes on what `host` has sent to QP1.
    pub fn relay(&self, agent: Qpn, host: Gid, message: &Message, sent: &mut u64) {
        self.post(&self.ah, agent, &[&message.encode(), &host.0], sent);
    }

    fn post(&self, ah: &Ah, qpn: Qpn, pieces: &[&[u8]], sent: &mut u64) {
        let signalled = (*sent + 1).is_multiple_of(SIGNAL_EVERY);
        let request = SendRequest {
            flags: if signalled { SendFlags::SIGNALED } else { SendFlags::empty() },
            datagram: Some(Datagram { ah, qpn, qkey: GSI_QKEY }),
            ..SendRequest::new(Opcode::Send, Payload::Inline(pieces))
        };
        *sent += u64::from(self.qp.post_send(&request).is_ok());
    }

    /// Some of the messages that have arrived, or `None` if there is nothing left to poll.
    pub fn receive(&self) -> Option<Vec<Arrival>> {
        let mut completions = Vec::new();
        self.cq.poll(BATCH, |completion| completions.push(*completion)).ok().filter(|&n| n > 0)?;
        let read = |completion: &Completion| {
            let (slot, mut bytes) = (completion.wr_id as usize, [0; SLOT]);
            if (completion.status, completion.opcode)
                != (Status::Success, CompletionOpcode::Receive)
            {
                return None;
            }
            self.buffer.read(slot * SLOT, &mut bytes);
            self.post_receive(slot).ok()?;
            self.parse(completion.src_qpn, bytes.get(..completion.byte_len as usize)?)
        };
        Some(completions.iter().filter_map(read).collect())
    }

    fn parse(&self, src_qpn: Qpn, bytes: &[u8]) -> Option<Arrival> {
        let (header, rest) = bytes.split_first_chunk()?;
        let (mad, rest) = rest.split_first_chunk()?;
        let other_host = self.adapter.uplink.and_then(|uplink| {
            Grh::parse(header).map(|grh| grh.sgid).filter(|&source| source != uplink.address)
        });
        let sent_at = rest.try_into().ok().map(u64::from_ne_bytes);
        let sender = match (other_host, rest) {
            (Some(host), []) => Peer::Host(host),
            (Some(_), _) => return None,
            (None, _) if sent_at.is_some() => Peer::Agent(src_qpn),
            (None, host) => Peer::Host(Gid(host.try_into().ok()?)),
        };
        let (message, is_unsorted) = (Message::parse(mad).ok()?, other_host.is_some());
        Some(Arrival { sender, message, is_unsorted, sent_at })
    }

    /// False if the peer has ended. The end of another host cannot be seen.
    pub fn watch(&self, peer: Peer) -> bool {
        !matches!(peer, Peer::Agent(agent) if !self.context.fabric().watch(agent))
    }

    pub fn note_departure(&self) {
        self.alarm.note_departure();
    }

    /// Whether a process has ended, an adapter has failed or a port has lost its groups, since the last
    /// call.
    pub fn saw_departure(&self) -> bool {
        self.alarm.departure.swap(false, Ordering::Acquire)
    }

    /// Waits for a message, a departure, [`Self::wake`] or the timeout. Call [`Self::receive`]
    /// afterwards until it has no more.
    pub fn sleep(&self, timeout: Option<Duration>) {
        // The CQ is armed already, or its event waits. This tells the adapter that polling is over.
        let _ = self.cq.request_notification(false);
        let mut has_event = false;
        self.alarm.poller.wait(timeout, |_| has_event = true);
        if has_event {
            while self.channel.next_event().is_ok() {
                self.cq.acknowledge_completion_events(1);
            }
            let _ = self.cq.request_notification(false);
        }
    }

    pub fn wake(&self) {
        self.alarm.poller.wake();
    }
}

/// What takes a UD QP into the state.
pub fn datagram_attr(state: QpState, adapter: Adapter, qkey: u32) -> Option<(QpAttr, AttrMask)> {
    let mask = match state {
        QpState::Init => AttrMask::PKEY_INDEX | AttrMask::PORT | AttrMask::QKEY,
        QpState::Rtr => AttrMask::empty(),
        QpState::Rts => AttrMask::SQ_PSN,
        _ => return None,
    };
    Some((
        QpAttr { state, qkey, port_num: adapter.port_num(), ..QpAttr::default() },
        mask | AttrMask::STATE,
    ))
}
