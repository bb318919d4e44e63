//! Finishes what executors have left in the mailbox.

use softverbs_proto::work::Status;

use softverbs_os::memory;
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, CompletionOpcode, window};
use softverbs_shm::receive::Receive;
use softverbs_shm::segment::Extent;

use super::Node;
use super::completions::Credit;
use crate::seam::explain;

impl Node {
    pub fn has_mail(&self) -> bool {
        self.segment.mailbox.has_receives() || self.segment.mailbox.has_marks()
    }

    /// The caller holds no QP.
    #[cold]
    pub fn read_mail(&self) {
        self.collect_replies();
        if self.segment.mailbox.has_marks() {
            self.segment.mailbox.take_marks(|index| {
                if let Some(slot) = self.qps.get(index) {
                    slot.with(|qp| qp.attend(self));
                }
            });
        }
    }

    /// When this returns, every receive that peers have finished has its completion.
    #[inline]
    pub fn collect_receives(&self) {
        if self.segment.mailbox.has_receives() {
            self.collect();
        }
    }

    /// Completes the receives that peers have finished, and before them the requests that they may be
    /// replies to. The caller holds no lock.
    #[inline]
    pub fn collect_replies(&self) {
        while self.segment.mailbox.has_receives() && !self.collect_after_answers() {}
    }

    /// False if more has been delivered meanwhile.
    #[cold]
    fn collect_after_answers(&self) -> bool {
        let seen = self.segment.mailbox.deliveries();
        self.peers.roster().all.iter().for_each(|peer| peer.take_answers(self));
        let _collecting = self.collecting.lock();
        let find = |queue, slot| self.find_receive(queue, slot);
        self.segment.mailbox.collect_only(seen, find, |queue, it| self.finish_receive(queue, it))
    }

    fn find_receive(&self, queue: Extent, slot: u32) -> Option<Receive<'_>> {
        self.segment.receive_queue(queue)?.slot(slot)
    }

    /// Tells Valgrind what a peer has put in a receive's buffers.
    fn note_arrival(&self, receive: &Receive<'_>, completion: &Completion) {
        let is_write = completion.opcode == CompletionOpcode::ReceiveWriteWithImm;
        for part in window(receive.sges(), 0, if is_write { 0 } else { completion.byte_len }) {
            let address = self.segment.region(part.lkey).and_then(|region| {
                region.translate(region.pd, Access::LOCAL_WRITE, part.addr, part.length).ok()
            });
            address.into_iter().for_each(|at| memory::mark_initialised(at, part.length.into()));
        }
    }

    #[cold]
    fn collect(&self) {
        let _collecting = self.collecting.lock();
        let find = |queue, slot| self.find_receive(queue, slot);
        self.segment.mailbox.collect(find, |queue, receive| self.finish_receive(queue, receive));
    }

    fn finish_receive(&self, queue: Extent, receive: Receive<'_>) {
        let outcome = receive.outcome();
        let credit = Credit::Receive { queue, slot: receive.number };
        let qp = (self.segment.qp(outcome.owner))
            .and_then(|(_, record)| record.snapshot())
            .filter(|qp| qp.progress.life == outcome.life);
        self.note_arrival(&receive, &outcome.completion);
        receive.clear();
        if outcome.completion.status != Status::Success {
            explain::responder::broken(self, outcome.completion.qpn);
        }
        match qp {
            Some(qp) => {
                self.complete(
                    qp.identity.receive_cq,
                    &outcome.completion,
                    outcome.solicited,
                    credit,
                );
            }
            None => self.repay(credit),
        }
    }
}
