//! The requester's part in faults. It runs only while the fabric has a rule or a capture, or
//! under `--strict`.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use softverbs_fault::Subject;
use softverbs_os::fabric::Notice;
use softverbs_proto::adapter::Route;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::Answer;
use softverbs_proto::work::Status;
use softverbs_shm::segment::Segment;
use softverbs_wire::mad::GSI_QKEY;
use softverbs_wire::packet::{Nak, Syndrome};

use super::Pause;
use crate::carrier::executor::break_qp;
use crate::node::Node;
use crate::node::progress::TICK;
use crate::qp::Core;
use crate::qp::send_queue::Wqe;
use crate::seam::capture;
use crate::seam::explain::requester::{blame, failed_by_rule};
use crate::seam::faults::{Fate, Obstacle};
use crate::seam::strict;
use crate::{Error, SendRequest};

/// How many ticks a peer gets to introduce itself, before a request fails without its knowing.
const INTRODUCTION: u32 = 1000;

/// The requests that a rule has struck.
#[derive(Default)]
pub struct Fates {
    /// By the requests' numbers, in order.
    list: VecDeque<(u32, Fate)>,
    /// The oldest request was lost, and no later one has shown the responder that.
    has_unseen_gap: bool,
    ticks_waited: u32,
}

impl Core {
    /// It stands in for QP1, whose traffic is no operation of the program's.
    pub(super) fn is_manager(&self) -> bool {
        self.transport() == Transport::Ud && self.attr.qkey == GSI_QKEY
    }

    /// `None` if rules do not count its requests.
    pub fn subject(&self) -> Option<Subject> {
        let (device, qpn) = (Some(self.setup.adapter.index), Some(self.setup.identity.qpn));
        (!self.is_manager()).then_some(Subject { device, qpn })
    }

    /// Enters the error state if the adapter has failed.
    pub fn follow_adapter(&mut self, node: &Node) {
        if node.has_failed(self.setup.context) && !self.is_manager() {
            break_qp(&node.segment, self.setup.identity.qpn, None);
            self.setup.target.iter().for_each(|target| node.break_xrc_target(target.qpn, None));
            self.attend(node);
        }
    }

    /// As [`Self::enqueue`], and has the rules decide on the request.
    #[cold]
    pub fn enqueue_watched(&mut self, node: &Node, request: &SendRequest<'_>) -> Result<(), Error> {
        let Some(subject) = self.subject() else { return self.enqueue(node, request) };
        node.faults.check_post("ibv_post_send", subject)?;
        let number = self.queue.number(self.queue.len());
        self.enqueue(node, request)?;
        strict::posted_send(node, self, request);
        // Those of a batch that was taken back.
        self.forget_fates(|place, queued| place >= queued - 1);
        if !matches!(self.attr.state, QpState::Error | QpState::Sqe)
            && let Some(fate) = node.faults.judge(request.opcode, self.transport(), subject)
        {
            self.flight.fates.get_or_insert_default().list.push_back((number, fate));
        }
        Ok(())
    }

    /// Drops the fates at either end whose place in the queue, beside its length, is `stale`.
    fn forget_fates(&mut self, stale: impl Fn(usize, usize) -> bool) {
        let Some(fates) = &mut self.flight.fates else { return };
        let (oldest, queued) = (self.queue.number(0), self.queue.len());
        let is_stale = |&mut (number, _): &mut (u32, Fate)| {
            stale(number.wrapping_sub(oldest) as usize, queued)
        };
        while fates.list.pop_front_if(is_stale).is_some() {}
        while fates.list.pop_back_if(is_stale).is_some() {}
    }

    /// Comes before each round of sending.
    #[cold]
    pub(super) fn begin_watched(&mut self, node: &Node) {
        node.follow_outages();
        self.follow_adapter(node);
        self.forget_fates(|place, queued| place >= queued);
        self.retry_if_gap_is_seen(node);
    }

    /// A later request that gets through draws a sequence NAK, and that ends the wait for the
    /// timeout (IBA 9.7.5.2.2).
    fn retry_if_gap_is_seen(&mut self, node: &Node) {
        let Some(fates) = &mut self.flight.fates else { return };
        if fates.has_unseen_gap
            && self.queue.len() > fates.list.len()
            && self.flight.pieces == 0
            && matches!(self.flight.pause, Some(Pause::ForTimer(None) | Pause::UntilNak))
        {
            fates.has_unseen_gap = false;
            self.capture_refusal(node, Syndrome::Nak(Nak::Sequence), capture::INJECTED);
            self.rewind(node);
        }
    }

    /// Deals with the next piece if it is not to be sent now, and says whether to try for another.
    #[cold]
    pub(super) fn intercept(&mut self, node: &Node, wqe: &Wqe) -> Option<ControlFlow<()>> {
        let fate = self.next_fate().map(|fate| *fate).unwrap_or_default();
        if let Some(delay) = fate.delay() {
            return Some(self.hold(node, delay));
        }
        let is_cut_off = self.is_cut_off(node, wqe);
        if !is_cut_off && !fate.has_obstacle() {
            return None;
        } else if self.flight.pieces > 0 {
            // Earlier requests complete first; we are back here when they have.
            return Some(Break(()));
        } else if fate.failure().and_then(responder_event).is_some() && self.awaits_peer() {
            return Some(self.hold(node, TICK));
        }
        let qpn = self.setup.identity.qpn;
        let met = self.next_fate().and_then(|fate| node.faults.meet(fate, qpn, wqe.wr_id));
        let obstacle = met.or(is_cut_off.then_some(Obstacle::Loss { is_first: false }));
        if let Some(fates) = &mut self.flight.fates {
            let is_first = matches!(obstacle, Some(Obstacle::Loss { is_first: true }));
            fates.has_unseen_gap =
                is_first && !is_cut_off && self.setup.identity.transport.is_reliable();
        }
        match obstacle? {
            Obstacle::Failure(status) => self.fail_by_rule(node, wqe, status),
            Obstacle::Loss { .. } => {
                let why = if is_cut_off { capture::PORT_DOWN } else { capture::DROPPED };
                blame(self, why);
                self.lose(node, wqe, why);
                self.forget_fates(|place, queued| place >= queued);
                self.retry_if_gap_is_seen(node);
            }
        }
        Some(Continue(()))
    }

    /// That of the request which is to be sent next, until any of it has been.
    fn next_fate(&mut self) -> Option<&mut Fate> {
        let (next, oldest) = (self.flight.next, self.queue.number(0));
        let list = &mut self.flight.fates.as_mut().filter(|_| next.offset == 0)?.list;
        // Those that have completed count as negative.
        let place = |&(number, _): &(u32, Fate)| number.wrapping_sub(oldest) as i32;
        let at = list.binary_search_by_key(&(next.wqe as i32), place).ok()?;
        list.get_mut(at).map(|(_, fate)| fate)
    }

    pub(super) fn hold(&mut self, node: &Node, delay: Duration) -> ControlFlow<()> {
        self.flight.pause = Some(Pause::ForTimer(None));
        node.progress.set_timer(delay, self.flight.ticket);
        Break(())
    }

    /// Whether the port at either end is down.
    fn is_cut_off(&self, node: &Node, wqe: &Wqe) -> bool {
        let (route, target) = match self.transport() {
            Transport::Ud => (wqe.path.destination.route, wqe.path.qpn),
            // A target QP is in no process.
            Transport::XrcSend => (self.destination.route, wqe.srqn),
            _ => (self.destination.route, self.attr.dest_qpn),
        };
        !self.is_manager()
            && !wqe.opcode.is_local()
            && (node.port_is_down(self.setup.adapter.index)
                || wqe.path.group.is_none()
                    && route != Route::Wire
                    && node.is_unplugged(target, None))
    }

    fn awaits_peer(&mut self) -> bool {
        let is_coming =
            self.peer.as_ref().is_some_and(|it| it.segment().is_none() && !it.is_gone());
        let Some(fates) = self.flight.fates.as_mut().filter(|_| is_coming) else { return false };
        fates.ticks_waited += 1;
        fates.ticks_waited <= INTRODUCTION
    }

    fn fail_by_rule(&mut self, node: &Node, wqe: &Wqe, status: Status) {
        if let Some(nak) = responder_event(status).and(Syndrome::of(Answer::Nak(status))) {
            self.capture_loss(node, wqe, capture::INJECTED);
            self.capture_refusal(node, nak, capture::INJECTED);
        }
        if let (Some(event), Some(peer)) = (responder_event(status), &self.peer)
            && let Some(segment) = peer.segment()
        {
            break_qp(segment, self.attr.dest_qpn, Some(event));
            peer.ring(node);
        }
        failed_by_rule(node, self, status);
        self.fail(node, status);
    }
}

/// A responder that sends the NAK behind `status` enters the error state, with this event.
fn responder_event(status: Status) -> Option<EventKind> {
    match status {
        Status::RemoteAccessError => Some(EventKind::QpAccessError),
        Status::RemoteInvalidRequest => Some(EventKind::QpRequestError),
        Status::RemoteOperationError => Some(EventKind::QpFatal),
        _ => None,
    }
}

impl Node {
    /// Whether a rule has taken down a port in the process that has this QP: by default its own.
    pub(crate) fn is_unplugged(&self, qpn: Qpn, port: Option<u16>) -> bool {
        let own_port = |segment: &Segment| Some(segment.qp(qpn)?.1.identity()?.adapter);
        self.owner_of(qpn).is_some_and(|peer| {
            self.faults.board().notice(peer.member).contains(Notice::PORT_DOWN)
                && peer.segment().is_none_or(|segment| {
                    port.or_else(|| own_port(segment))
                        .is_some_and(|port| segment.is_unplugged(port))
                })
        })
    }
}
