//! Reads the answers on a link, and deals with those that do not come.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_os::thread::Backoff;
use softverbs_proto::responder::Refusal;

use super::Outbound;
use crate::carrier::link::SLOTS;
use crate::carrier::patience::{Patience, UNRELIABLE_STALL_LIMIT};
use crate::carrier::peer::Peer;
use crate::node::Node;
use crate::node::progress::TICK;
use crate::qp::Ticket;

/// The longest that the progress thread sleeps on a link that has work.
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// A peer that takes longer than this over one request is stopped in the midst of it.
const LONGEST_EXECUTION: Duration = Duration::from_millis(250);

impl Outbound {
    /// Reads answers, or hurries them along, and says whether that got anywhere.
    #[inline]
    pub fn tend(&self, node: &Node, peer: &Peer) -> bool {
        let Some(mut patience) = self.retirer.try_lock() else { return false };
        let mut executed = self.memory.ring.executed();
        if executed == self.retired.load(Ordering::Relaxed) {
            let backlog = self.published.load(Ordering::Relaxed) - executed;
            if backlog == 0 {
                return self.give_turns(node, peer);
            } else if !patience.wait(node, peer, &self.memory, backlog) {
                return false;
            }
            executed = self.memory.ring.executed();
        }
        self.note_progress(node, peer, &mut patience, executed);
        true
    }

    #[inline(always)]
    fn note_progress(&self, node: &Node, peer: &Peer, patience: &mut Patience, executed: u64) {
        patience.note_progress(executed);
        self.stalled.store(false, Ordering::Relaxed);
        self.retire(node, peer, executed, executed);
    }

    /// Reads the answers to all requests that the peer's program may have seen by now.
    pub fn take_answers(&self, node: &Node, peer: &Peer) {
        if !self.has_unanswered() {
            return;
        }
        self.wait_for_execution(peer);
        let (mut patience, executed) = (self.retirer.lock(), self.memory.ring.executed());
        if executed != self.retired.load(Ordering::Relaxed) {
            self.note_progress(node, peer, &mut patience, executed);
        }
    }

    /// A request takes effect before it is answered, so another thread of the peer can be quicker
    /// with the reply. The next answers cover whatever is being executed now.
    fn wait_for_execution(&self, peer: &Peer) {
        let ring = &self.memory.ring;
        let seen = ring.executed();
        if seen == self.published.load(Ordering::Relaxed) {
            return;
        }
        let tenure = ring.lock().tenure().filter(|it| it.holder() == Some(peer.member));
        if tenure.is_none() || tenure == *self.stuck_tenure.lock() {
            return;
        }
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while ring.executed() == seen && ring.lock().tenure() == tenure && !peer.is_gone() {
            if start.elapsed() > LONGEST_EXECUTION {
                *self.stuck_tenure.lock() = tenure;
                return;
            }
            backoff.pause();
        }
    }

    /// Hands the slots before `end` back to their QPs. Those from `executed` on were lost.
    #[inline]
    fn retire(&self, node: &Node, peer: &Peer, executed: u64, end: u64) {
        let end = end.min(self.published.load(Ordering::Acquire));
        let mut position = self.retired.load(Ordering::Relaxed);
        let all_accepted = !self.memory.ring.may_have_refused(position);
        while position < end {
            // One QP's slots tend to follow each other, and share one taking of its lock.
            let ticket = self.ticket(position);
            let run =
                position..(position..end).find(|&at| self.ticket(at) != ticket).unwrap_or(end);
            position = run.end;
            let data_end =
                self.sent[(position - 1) as usize % SLOTS].data_end.load(Ordering::Relaxed);
            let free = || {
                self.data_retired.store(data_end, Ordering::Release);
                self.retired.store(position, Ordering::Release);
            };
            let answered = node.with_ticket(ticket, |qp| {
                for at in run {
                    let slot = self.memory.ring.slot(at);
                    let refusal = match at < executed {
                        true if all_accepted => None,
                        true => slot.refusal(),
                        false => Some((Refusal::NoSuchQp, 0)),
                    };
                    if refusal.is_none() && qp.acknowledged(node, ticket).is_some() {
                        continue;
                    }
                    let len = self.sent[at as usize % SLOTS].len.load(Ordering::Relaxed) as usize;
                    let payload = self.memory.payload(slot, slot.data_offset(), len);
                    qp.answered(node, ticket, payload.unwrap_or_default(), refusal);
                }
                free();
                qp.transmit(node);
            });
            answered.unwrap_or_else(free);
        }
        self.give_turns(node, peer);
    }

    /// The peer has ended: what it did not execute is lost.
    pub fn abandon(&self, node: &Node, peer: &Peer) {
        let _retiring = self.retirer.lock();
        // A sender that missed the news has published once we have had the lock.
        drop(self.producer.lock());
        self.retire(node, peer, self.memory.ring.executed(), u64::MAX);
        while self.give_turns(node, peer) {}
    }

    /// How soon the progress thread should look at this link again.
    pub fn next_look(&self) -> Duration {
        let stalled_for =
            self.retirer.try_lock().map_or(Duration::ZERO, |patience| patience.stalled_for);
        (stalled_for / 8).clamp(TICK, LONGEST_LOOK)
    }

    /// Times out the requests that nobody can execute, because the peer is stopped and either keeps
    /// us out of its memory or holds a lock. Unreliable ones complete instead.
    pub fn watch_for_stall(&self, node: &Node, elapsed: Duration) {
        if !self.is_busy() {
            return;
        }
        let mut patience = self.retirer.lock();
        let pending = self.memory.ring.executed()..self.published.load(Ordering::Acquire);
        if pending.start != self.retired.load(Ordering::Relaxed) {
            return;
        }
        // A longer gap means that this process was stopped too.
        patience.stalled_for += elapsed.min(2 * LONGEST_LOOK);
        let stalled_for = patience.stalled_for;
        if stalled_for < UNRELIABLE_STALL_LIMIT {
            return;
        }
        self.stalled.store(true, Ordering::Relaxed);
        let time_out =
            |ticket| node.with_ticket(ticket, |qp| qp.time_out(node, stalled_for)) != Some(false);
        for position in pending {
            time_out(self.ticket(position));
        }
        let waiters = self.producer.lock().waiters.clone();
        let ended: Vec<Ticket> = waiters.into_iter().filter(|&ticket| time_out(ticket)).collect();
        self.producer.lock().waiters.retain(|ticket| !ended.contains(ticket));
    }
}
