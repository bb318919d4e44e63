//! Turns the answers to a QP's pieces into completions.

use std::sync::atomic::AtomicU8;

use softverbs_os::memory;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::{Answer, Refusal};
use softverbs_proto::retry::Retries;
use softverbs_proto::work::{Completion, Opcode, SendFlags, Status};

use super::Flight;
use crate::carrier::link::FRAGMENT;
use crate::node::Node;
use crate::node::completions::Credit;
use crate::qp::send_queue::Wqe;
use crate::qp::{Core, Ticket};
use crate::seam::explain::requester as explain;

impl Core {
    /// The oldest piece in flight has been executed, or refused with an RNR timer.
    #[inline]
    pub fn answered(
        &mut self,
        node: &Node,
        ticket: Ticket,
        payload: &[AtomicU8],
        refusal: Option<(Refusal, u8)>,
    ) {
        let Some(&wqe) = self.queue.get(0).filter(|_| ticket == self.flight.ticket) else { return };
        if self.transport() == Transport::XrcSend {
            node.relay_xrc_events(self.attr.dest_qpn);
        }
        if self.flight.is_watched {
            self.capture_answer(node, &wqe, payload, refusal);
        }
        // An unreliable requester never learns what became of its message.
        if let Some((refusal, rnr_timer)) = refusal.filter(|_| self.transport().is_reliable()) {
            explain::heard(self, refusal);
            return match refusal.answer(rnr_timer) {
                Answer::Retry(setback) => self.set_back(node, setback),
                Answer::Nak(status) => self.fail(node, status),
            };
        }
        if wqe.opcode.returns_data() {
            let offset = self.flight.answered.offset;
            let data = payload.get(..self.unanswered_len(&wqe) as usize).unwrap_or_default();
            memory::mark_payload_initialised(data);
            if let Err(status) = self.scatter(node, &wqe, offset, data) {
                return self.fail(node, status);
            }
        }
        self.pass_answered(node, &wqe);
    }

    /// The length of the oldest piece in flight, which is of `wqe`.
    #[inline]
    pub(super) fn unanswered_len(&self, wqe: &Wqe) -> u32 {
        (wqe.len as u32 - self.flight.answered.offset).min(FRAGMENT)
    }

    /// That piece is done.
    #[inline]
    pub(super) fn pass_answered(&mut self, node: &Node, wqe: &Wqe) {
        self.flight.fetches -= u32::from(wqe.opcode.returns_data());
        self.flight.pieces -= 1;
        self.flight.retries = Retries::default();
        if self.flight.answered.pass(self.unanswered_len(wqe), wqe.len as u32, self.attr.path_mtu) {
            self.complete_oldest(node, Status::Success);
        }
    }

    #[inline(never)]
    pub(in crate::qp) fn complete_oldest(&mut self, node: &Node, status: Status) {
        self.retire_oldest(node, status);
    }

    #[inline(always)]
    pub(super) fn retire_oldest(&mut self, node: &Node, status: Status) {
        let Some(&Wqe { wr_id, opcode, flags, len, is_own, .. }) = self.queue.get(0) else {
            return;
        };
        let upto = self.queue.pop();
        let Flight { next, answered, begun, .. } = &mut self.flight;
        for place in [&mut next.wqe, &mut answered.wqe, begun] {
            *place = place.saturating_sub(1);
        }
        if let Some(counters) = self.counters.as_ref().filter(|_| !is_own) {
            counters.count_request(opcode.completion(), status, len as u32);
        }
        if is_own {
            if opcode == Opcode::Read {
                self.complete_tagged(node, wr_id, status, len as u32);
            }
        } else if status != Status::Success
            || self.setup.signal_all
            || flags.contains(SendFlags::SIGNALED)
        {
            let completion = Completion {
                wr_id,
                status,
                opcode: opcode.completion(),
                byte_len: len as u32,
                qpn: self.setup.identity.qpn,
                ..Completion::default()
            };
            node.complete(
                self.setup.send_cq,
                &completion,
                false,
                Credit::Sends { qp: self.setup.index, upto },
            );
        }
    }
}
