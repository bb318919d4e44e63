//! A QP's changes of state, and what each does to its queues (IBA 10.3.1).

use std::sync::atomic::Ordering;

use softverbs_proto::adapter::Route;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState, Transport};
use softverbs_proto::transition;
use softverbs_proto::work::{Completion, CompletionOpcode, Status};
use softverbs_shm::qp::{Identity, Progress, QpRecord};

use super::path::Destination;
use super::requester::Flight;
use super::{Core, Ticket};
use crate::Error;
use crate::node::Node;
use crate::node::completions::Credit;
use crate::seam::{explain, strict};

impl Core {
    pub(super) fn record<'a>(&self, node: &'a Node) -> &'a QpRecord {
        &node.segment.qps[self.setup.index as usize]
    }

    pub fn is_moving(&self) -> bool {
        self.flight.is_moving()
    }

    pub fn query(&mut self, node: &Node) -> QpAttr {
        self.attend(node);
        if self.setup.target.is_some() {
            return self.attr;
        }
        QpAttr {
            cur_state: self.attr.state,
            rq_psn: self.record(node).progress().expected_psn,
            sq_psn: self.flight.psn(),
            sq_draining: self.attr.state == QpState::Sqd && self.flight.begun > 0,
            ..self.attr
        }
    }

    pub fn modify(&mut self, node: &Node, new: &QpAttr, mask: AttrMask) -> Result<QpState, Error> {
        self.attend(node);
        let (adapter, transport) = (self.setup.adapter, self.setup.identity.transport);
        let next = transition::modify(adapter, transport, &self.attr, new, mask)?;
        if let Some(target) = &self.setup.target {
            target.apply(&next, mask);
            self.attr = next;
            if mask.contains(AttrMask::PKEY_INDEX) {
                self.follow_pkey(node);
            }
            return Ok(next.state);
        }
        match next.state {
            QpState::Reset => drop(self.reset(node)),
            QpState::Error => self.enter_error(node),
            _ => self.apply(node, next, mask)?,
        }
        if node.settings.strict {
            strict::modified(node, adapter, self.setup.identity.qpn, new, mask);
        }
        Ok(next.state)
    }

    fn apply(&mut self, node: &Node, next: QpAttr, mask: AttrMask) -> Result<(), Error> {
        if mask.contains(AttrMask::AV) {
            self.destination = Destination::of(node, self.setup.adapter, &next.address)?;
            self.aim_wire(node, &next);
        }
        if mask.contains(AttrMask::DEST_QPN) && self.destination.route != Route::Wire {
            // Now, so that the peer has our descriptors even if we are stopped when it first sends.
            self.peer = node.owner_of(next.dest_qpn);
        }
        if mask.contains(AttrMask::SQ_PSN) {
            self.flight.start_at(next.sq_psn);
        }
        self.attr.pkey_index = next.pkey_index;
        if mask.intersects(AttrMask::AV | AttrMask::PKEY_INDEX) {
            self.follow_pkey(node);
            self.forget_paths(node);
        }
        if mask.contains(AttrMask::AV) {
            self.find_path(node, self.destination, false);
        }
        let record = self.record(node);
        record.configure(&next);
        // An executor that breaks the QP meanwhile leaves a mark, so we shall hear of it.
        record.advance(next.state, mask.contains(AttrMask::RQ_PSN).then_some(next.rq_psn));
        self.attr = next;
        self.transmit(node);
        Ok(())
    }

    #[inline]
    pub(super) fn check_drained(&mut self) {
        if self.attr.en_sqd_async_notify
            && self.attr.state == QpState::Sqd
            && self.flight.begun == 0
        {
            self.attr.en_sqd_async_notify = false;
            self.setup.events.raise(EventKind::SendQueueDrained);
        }
    }

    /// Acts on what executors have done to the QP.
    pub fn attend(&mut self, node: &Node) {
        if let Some(target) = &self.setup.target {
            target.shared().inspect(|shared| shared.refresh(&mut self.attr));
            return target.take_events().for_each(|event| self.setup.events.raise(event));
        }
        if self.setup.identity.transport == Transport::XrcRecv {
            self.flush_abandoned_receives(node);
        }
        if self.record(node).progress().state == QpState::Error {
            explain::responder::broken(node, self.setup.identity.qpn);
            self.enter_error(node);
        } else if self.queue_rendezvous() {
            self.transmit(node);
        }
        self.raise_events(node);
    }

    fn raise_events(&self, node: &Node) {
        for event in self.record(node).take_events() {
            match (event, &self.setup.srq_events) {
                (EventKind::SrqLimitReached, Some(srq)) => srq.raise(event),
                _ => self.setup.events.raise(event),
            }
        }
    }

    /// The oldest request has failed.
    #[cold]
    pub(super) fn fail(&mut self, node: &Node, status: Status) {
        explain::requester::failed(node, self, status);
        // Without acknowledgements the two directions are independent, so receiving goes on.
        let state =
            if self.setup.identity.transport.is_reliable() { QpState::Error } else { QpState::Sqe };
        self.record(node)
            .update(|old| (old.state != QpState::Error).then_some(Progress { state, ..old }));
        self.abandon_oldest(node);
        self.complete_oldest(node, status);
        if state == QpState::Error {
            self.enter_error(node);
        } else {
            self.attr.state = state;
            self.flush_sends(node);
        }
    }

    /// Also flushes what has been posted since the last call.
    fn enter_error(&mut self, node: &Node) {
        self.record(node).update(|old| Some(Progress { state: QpState::Error, ..old }));
        let is_news = std::mem::replace(&mut self.attr.state, QpState::Error) != QpState::Error;
        self.abandon_oldest(node);
        self.peer = None;
        // First, since it waits for the completion that tells why the QP broke.
        let _responder = node.lock_responder(self.record(node));
        node.collect_receives();
        self.raise_events(node);
        self.queue_rendezvous();
        self.flush_sends(node);
        self.flush_tagged(node);
        let qpn = self.setup.identity.qpn;
        self.drain_receives(node, |wr_id, credit| self.flush_receive(node, qpn, wr_id, credit));
        if is_news && self.setup.srq_events.is_some() {
            self.setup.events.raise(EventKind::LastWqeReached);
        }
    }

    fn flush_receive(&self, node: &Node, qpn: Qpn, wr_id: u64, credit: Credit) {
        let (status, opcode) = (Status::Flushed, CompletionOpcode::Receive);
        let completion = Completion { wr_id, status, opcode, qpn, ..Completion::default() };
        node.complete(self.setup.identity.receive_cq, &completion, false, credit);
    }

    /// For an XRC SRQ: flushes the receives that target QPs had begun to fill, and will not finish.
    fn flush_abandoned_receives(&self, node: &Node) {
        let receives = &self.setup.receives;
        let Ok(queue) = receives.shared() else { return };
        let abandoned = |slot| {
            let receive = queue.slot(slot)?;
            let qpn = receive.claimant()?;
            let target = node.xrc_target(qpn)?;
            (!target.is_working() || target.record.receive() != Some(slot))
                .then_some((receive, qpn))
        };
        for slot in (0..receives.slots_used()).filter(|&slot| abandoned(slot).is_some()) {
            // A request that is being executed may yet end it, and those that have ended come first.
            let _responder = node.lock_responder(self.record(node));
            node.collect_receives();
            if let Some((receive, qpn)) = abandoned(slot)
                && let Some(wr_id) = receive.take_back(qpn)
            {
                self.flush_receive(
                    node,
                    qpn,
                    wr_id,
                    Credit::Receive { queue: receives.extent, slot },
                );
            }
        }
    }

    #[cold]
    pub(super) fn flush_sends(&mut self, node: &Node) {
        while self.queue.len() > 0 {
            self.complete_oldest(node, Status::Flushed);
        }
    }

    /// Ends the receive that a message had begun to fill, and all others that are this QP's alone.
    fn drain_receives(&self, node: &Node, end: impl Fn(u64, Credit)) {
        let (receives, qpn) = (&self.setup.receives, self.setup.identity.qpn);
        let Ok(queue) = receives.shared() else { return };
        receives.synchronise();
        let begun = self.record(node).receive().and_then(|slot| queue.slot(slot));
        let is_own = self.setup.srq_events.is_none();
        let waiting = std::iter::from_fn(|| is_own.then(|| queue.claim(qpn, |_| {})).flatten());
        for receive in begun.into_iter().chain(waiting) {
            if let Some(wr_id) = receive.take_back(qpn) {
                end(wr_id, Credit::Receive { queue: receives.extent, slot: receive.number });
            }
        }
    }

    /// Makes sure that nothing more arrives. The result is that of [`Self::reset`].
    pub fn shut_down(&mut self, node: &Node) -> bool {
        self.setup.target = None;
        if let Some(groups) = node.multicast.opened() {
            groups.detach(None, self.setup.identity.qpn);
        }
        self.detach_counters(node);
        self.reset(node)
    }

    /// Empties the queues without completions. False if a stopped visitor is still in the QP.
    fn reset(&mut self, node: &Node) -> bool {
        let record = self.record(node);
        record.reset();
        let responder = node.lock_responder(record);
        node.collect_receives();
        self.drain_receives(node, |_, credit| node.repay(credit));
        // What these leave goes with the rest, below.
        self.queue_rendezvous();
        self.flush_tagged(node);
        let Identity { qpn, transport, receive_queue, receive_cq, .. } = self.setup.identity;
        // The completions of an XRC SRQ bear the numbers of target QPs.
        let whole_queue = (transport == Transport::XrcRecv).then_some(receive_queue);
        for cq in [self.setup.send_cq, receive_cq] {
            node.cqs.at(cq).purge(node, qpn, whole_queue);
        }
        self.raise_events(node);
        node.qps.at(self.setup.index).sends_polled.store(0, Ordering::Relaxed);
        self.flight = Flight::new(Ticket::new(node, self.setup.index));
        (self.attr, self.peer) = (QpAttr::default(), None);
        self.queue.clear();
        self.forget_paths(node);
        responder.is_some()
    }
}
