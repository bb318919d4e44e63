//! What a QP does about a piece that is lost or refused for now: wait, try again, or give up.

use std::time::Duration;

use softverbs_proto::retry::{self, Next, Setback};
use softverbs_proto::work::Status;

use super::{Cursor, Pause};
use crate::carrier::patience::STALL_LIMIT;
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
    pub(super) fn lose(&mut self, node: &Node, wqe: &Wqe, why: &str) {
        if self.flight.is_watched {
            self.capture_loss(node, wqe, why);
        }
        if self.transport().is_reliable() {
            return self.set_back(node, Setback::Silence);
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
            Next::FailAfter(Duration::ZERO, status) => return self.fail(node, status),
            Next::FailAfter(delay, status) => (delay, Some(status)),
            Next::Wait => {
                self.flight.pause = Some(Pause::UntilNak);
                return explain::set_back(node, self, setback, Duration::MAX);
            }
        };
        explain::set_back(node, self, setback, delay);
        self.flight.pause = Some(Pause::ForTimer(failure));
        node.progress.set_retry_timer(delay, self.flight.ticket.into(), self.flight.retries);
    }

    pub fn timer_expired(&mut self, node: &Node) {
        match self.flight.pause.take() {
            Some(Pause::ForTimer(Some(status))) => self.fail(node, status),
            _ => self.transmit(node),
        }
    }

    /// The link has not moved for `stalled_for`. True if the QP has given up on what it has there.
    pub fn time_out(&mut self, node: &Node, stalled_for: Duration) -> bool {
        if !self.transport().is_reliable() {
            self.stop_waiting(node);
            return true;
        } else if stalled_for < STALL_LIMIT {
            return false;
        }
        explain::stalled(node, self, stalled_for);
        let is_over = retry::patience(&self.attr).is_some_and(|patience| stalled_for >= patience);
        if is_over {
            self.fail(node, Status::RetryExceeded);
        }
        is_over
    }

    /// Completes the unreliable requests that are on the link, where they stay, and sends the rest.
    fn stop_waiting(&mut self, node: &Node) {
        (self.flight.ticket, self.flight.pause) = (Ticket::new(node, self.setup.index), None);
        while let Some(&wqe) = self.queue.get(0).filter(|_| self.flight.pieces > 0) {
            self.pass_answered(node, &wqe);
        }
        self.transmit(node);
    }
}
