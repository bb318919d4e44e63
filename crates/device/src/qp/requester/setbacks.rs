//! What a QP does about a piece that is lost or refused for now: wait, try again, or give up.

use std::time::Duration;

use softverbs_proto::retry::{self, Next, Setback};
use softverbs_proto::work::Status;

use super::{Cursor, Pause};
use crate::node::Node;
use crate::qp::send_queue::Wqe;
use crate::qp::{Core, Ticket};
use crate::seam::explain::requester as explain;

impl Core {
    /// Calls off what is in flight, and goes back to the first piece that has no answer.
    pub(super) fn rewind(&mut self, node: &Node) {
        let flight = &mut self.flight;
        if let Some(peer) = self.peer.as_ref().filter(|_| flight.pieces > 0) {
            peer.outbound().for_each(|link| link.cancel(flight.ticket));
        }
        flight.connection.iter_mut().for_each(|connection| connection.requester.clear());
        flight.ticket = Ticket::new(node, self.setup.index);
        (flight.next, flight.pieces, flight.fetches, flight.pause) = (flight.answered, 0, 0, None);
    }

    /// Forgets, as well, how far the oldest request had got.
    pub(in crate::qp) fn abandon_oldest(&mut self, node: &Node) {
        self.flight.answered = Cursor { psn: self.flight.next.psn, ..Cursor::default() };
        self.flight.copies = None;
        self.rewind(node);
    }

    /// The next piece, which is the oldest, does not arrive. If it is unreliable, its message has
    /// been sent all the same.
    #[cold]
    pub(super) fn lose(&mut self, node: &Node, wqe: &Wqe, setback: Setback, why: &str) {
        if self.flight.is_watched {
            self.capture_loss(node, wqe, why);
        }
        if self.transport().is_reliable() {
            return self.set_back(node, setback);
        }
        explain::lost(node, self);
        self.abandon_oldest(node);
        self.complete_oldest(node, Status::Success);
    }

    #[cold]
    pub(super) fn set_back(&mut self, node: &Node, setback: Setback) {
        self.rewind(node);
        self.flight.begun = self.flight.begun.max(1);
        let (delay, failure) = match self.flight.retries.after(setback, &self.attr) {
            Next::RetryAfter(delay) => (delay, None),
            Next::FailAfter(Duration::ZERO, status) => match self.grace(node) {
                Some(delay) => (delay, None),
                None => return self.fail(node, status),
            },
            Next::FailAfter(delay, status) => (delay, Some(status)),
        };
        explain::set_back(node, self, setback, delay);
        self.flight.pause = Some(Pause::ForTimer(failure));
        node.progress.set_timer(delay, self.flight.ticket);
    }

    /// A receiver with completions to poll may just lack a processor, which it would have had on a
    /// cluster. So it gets a little longer than the QP's RNR retries allow.
    fn grace(&self, node: &Node) -> Option<Duration> {
        let segment = self.peer.as_ref().filter(|_| !node.settings.strict)?.segment()?;
        let (_, target) = segment.qp(self.unanswered_piece(self.queue.get(0)?).addressee())?;
        let is_late = segment.receive_queue(target.identity()?.receive_queue)?.is_behind();
        self.flight.retries.grace(&self.attr).filter(|_| is_late)
    }

    pub fn timer_expired(&mut self, node: &Node) {
        match self.flight.pause.take() {
            Some(Pause::ForTimer(Some(status))) => self.fail(node, status),
            _ => self.transmit(node),
        }
    }

    /// The link has not moved for `stalled_for`. True if the QP has given up on what it has there.
    pub fn time_out(&mut self, node: &Node, stalled_for: Duration) -> bool {
        explain::stalled(node, self, stalled_for);
        if !self.transport().is_reliable() {
            // Sent again, it is dropped at the stalled link. Other members still get a multicast.
            self.rewind(node);
            self.transmit(node);
        } else if retry::patience(&self.attr).is_some_and(|patience| stalled_for >= patience) {
            self.fail(node, Status::RetryExceeded);
        } else {
            return false;
        }
        true
    }
}
