//! The sending end of a link: filling slots, reading their answers, and taking turns for room.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use softverbs_os::mapping::{Mapped, prefetch_for_writing};
use softverbs_os::sync::BriefLock;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Status;
use softverbs_shm::ring::{DATA_ALIGN, SLOT_PAYLOAD};

use super::link::{DATA, Link, SLOTS, payload_len};
use super::patience::{Patience, STALL_LIMIT};
use super::peer::Peer;
use crate::node::Node;
use crate::node::progress::TICK;
use crate::qp::Ticket;

/// The longest that the progress thread sleeps on a link that has work.
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// With this many requests in flight, the rate of short ones matters more than their latency.
const STREAM: u64 = 16;
const SHORT: usize = 1024;

pub struct Outbound {
    pub memory: Mapped<Link>,

    /// Held while keys are looked up and a payload is copied in.
    producer: BriefLock<Producer>,
    /// Held while answers are read, and data that came back is copied out. Taken before any QP.
    retirer: BriefLock<Patience>,
    published: AtomicU64,
    retired: AtomicU64,
    data_retired: AtomicU64,
    has_waiters: AtomicBool,
    /// Nothing has been executed for so long that unreliable traffic is dropped.
    stalled: AtomicBool,
    sent: [Sent; SLOTS],
}

#[derive(Default)]
struct Producer {
    /// The data area is a ring too. This counts the bytes ever taken from it.
    data_taken: u64,
    /// No byte before this is in use, even if it was skipped and so is never retired.
    data_floor: u64,
    waiters: VecDeque<Ticket>,
}

/// What the sender remembers about a slot.
#[derive(Default)]
struct Sent {
    ticket: AtomicU64,
    len: AtomicU64,
    data_end: AtomicU64,
}

/// Who sends, and whether it wants to hear back.
#[derive(Clone, Copy)]
pub struct Sender {
    pub ticket: Ticket,
    pub awaits_answer: bool,
    /// It has waited, and so goes before those that still do.
    pub has_turn: bool,
}

pub enum NotSent {
    /// The sender is queued, and will be given its turn.
    Waiting,
    Gone,
    /// Its own buffers are at fault.
    Local(Status),
}

impl Outbound {
    pub fn new(memory: Mapped<Link>) -> Self {
        Self {
            memory,

            producer: BriefLock::default(),
            retirer: BriefLock::default(),
            published: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            data_retired: AtomicU64::new(0),
            has_waiters: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            sent: std::array::from_fn(|_| Sent::default()),
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.published.load(Ordering::Relaxed) != self.retired.load(Ordering::Relaxed)
            || self.has_waiters.load(Ordering::Relaxed)
    }

    /// Starts to take the next slot from the target, which watches it.
    #[inline(always)]
    pub fn prepare_to_send(&self) {
        prefetch_for_writing(self.memory.ring.slot(self.published.load(Ordering::Relaxed)));
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    /// Publishes `request`, with the payload that `fill` writes. The caller then rings the peer.
    #[inline]
    pub fn send(
        &self,
        peer: &Peer,
        sender: Sender,
        request: &Request,
        fill: impl FnOnce(&[AtomicU8]) -> Result<(), Status>,
    ) -> Result<(), NotSent> {
        let producer = &mut *self.producer.lock();
        let outcome = self.publish(producer, peer, sender, request, fill);
        if let Err(NotSent::Waiting) = outcome {
            producer.waiters.push_back(sender.ticket);
            self.has_waiters.store(true, Ordering::Relaxed);
        }
        outcome
    }

    /// Like [`Self::send`], but a failure leaves no trace.
    #[inline(always)]
    pub fn try_send(
        &self,
        peer: &Peer,
        ticket: Ticket,
        request: &Request,
        fill: impl FnOnce(&[AtomicU8]) -> Result<(), Status>,
    ) -> Option<()> {
        let sender = Sender { ticket, awaits_answer: true, has_turn: false };
        self.publish(&mut *self.producer.try_lock()?, peer, sender, request, fill).ok()
    }

    #[inline(always)]
    fn publish(
        &self,
        producer: &mut Producer,
        peer: &Peer,
        sender: Sender,
        request: &Request,
        fill: impl FnOnce(&[AtomicU8]) -> Result<(), Status>,
    ) -> Result<(), NotSent> {
        if peer.is_gone() {
            return Err(NotSent::Gone);
        }
        self.prepare_to_send();
        let (position, len) = (self.published.load(Ordering::Relaxed), payload_len(request));
        let may_go = sender.has_turn || producer.waiters.is_empty();
        let room = self.find_room(producer, position, len).filter(|_| may_go);
        let (start, end) = room.ok_or(NotSent::Waiting)?;
        let offset = start as usize % DATA;
        let payload = self.memory.payload(self.memory.ring.slot(position), offset, len);
        fill(payload.unwrap_or_default()).map_err(NotSent::Local)?;
        producer.data_taken = end;
        let sent = &self.sent[position as usize % SLOTS];
        let ticket = if sender.awaits_answer { sender.ticket.0 } else { 0 };
        sent.ticket.store(ticket, Ordering::Relaxed);
        sent.len.store(len as u64, Ordering::Relaxed);
        sent.data_end.store(end, Ordering::Relaxed);
        self.published.store(position + 1, Ordering::Release); // Pairs with `retire`.
        let in_flight = position - self.retired.load(Ordering::Relaxed);
        let is_streaming = in_flight >= STREAM && len <= SHORT;
        self.memory.ring.publish(position, request, offset, is_streaming);
        if in_flight > 1 {
            // Far enough ahead that the target is not watching it. After a lone request the target
            // would have to fetch that slot back, just to find it empty.
            prefetch_for_writing(self.memory.ring.slot(position + 4));
        }
        Ok(())
    }

    /// The range of the data area for the payload of the slot at `position`.
    #[inline(always)]
    fn find_room(&self, producer: &mut Producer, position: u64, len: usize) -> Option<(u64, u64)> {
        const SIZE: u64 = DATA as u64;
        // Acquire: pairs with `retire`, which is done with the slots before this.
        let in_flight = position - self.retired.load(Ordering::Acquire);
        let mut start = producer.data_taken;
        if in_flight == SLOTS as u64 {
            return None;
        } else if len <= SLOT_PAYLOAD {
            return Some((start, start));
        }
        let len = len.next_multiple_of(DATA_ALIGN) as u64;
        // Starting over when the link is empty leaves most of a quiet one's memory untouched.
        if in_flight == 0 || start % SIZE + len > SIZE {
            start = start.next_multiple_of(SIZE);
        }
        if in_flight == 0 {
            (producer.data_floor, producer.data_taken) = (start, start);
        }
        let floor = producer.data_floor.max(self.data_retired.load(Ordering::Acquire));
        (start + len - floor <= SIZE).then_some((start, start + len))
    }

    /// Reads answers, or hurries them along, and says whether that got anywhere.
    #[inline]
    pub fn tend(&self, node: &Node, peer: &Peer) -> bool {
        let Some(mut patience) = self.retirer.try_lock() else { return false };
        let mut executed = self.memory.ring.executed();
        if executed == self.retired.load(Ordering::Relaxed) {
            let backlog = self.published.load(Ordering::Relaxed) - executed;
            if backlog == 0 {
                return self.give_turns(node);
            } else if !patience.wait(node, peer, &self.memory, backlog) {
                return false;
            }
            executed = self.memory.ring.executed();
        }
        patience.note_progress(executed);
        self.stalled.store(false, Ordering::Relaxed);
        self.retire(node, executed, executed);
        true
    }

    /// Hands the slots before `end` back to their QPs. Those from `executed` on were lost.
    #[inline]
    fn retire(&self, node: &Node, executed: u64, end: u64) {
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
        self.give_turns(node);
    }

    #[inline]
    fn ticket(&self, position: u64) -> Ticket {
        Ticket(self.sent[position as usize % SLOTS].ticket.load(Ordering::Relaxed))
    }

    /// Lets waiting QPs send until one of them has to wait again.
    #[inline]
    fn give_turns(&self, node: &Node) -> bool {
        let mut given = false;
        while self.has_waiters.load(Ordering::Relaxed) {
            let next = {
                let waiters = &mut self.producer.lock().waiters;
                self.has_waiters.store(waiters.len() > 1, Ordering::Relaxed);
                waiters.pop_front()
            };
            given = true;
            if next.and_then(|ticket| node.with_ticket(ticket, |qp| qp.take_turn(node)))
                == Some(false)
            {
                break;
            }
        }
        given
    }

    /// Calls off what a QP has sent under `ticket`. Its lock is held, so those slots stay its own.
    pub fn cancel(&self, ticket: Ticket) {
        let pending = self.retired.load(Ordering::Acquire)..self.published.load(Ordering::Acquire);
        for position in pending.filter(|&position| self.ticket(position) == ticket) {
            self.memory.ring.slot(position).cancel();
        }
    }

    /// The peer has ended: what it did not execute is lost.
    pub fn abandon(&self, node: &Node) {
        let _retiring = self.retirer.lock();
        // A sender that missed the news has published once we have had the lock.
        drop(self.producer.lock());
        self.retire(node, self.memory.ring.executed(), u64::MAX);
        while self.give_turns(node) {}
    }

    /// Returns once no copy that began before the call is running on this link.
    pub fn wait_for_copies(&self) {
        drop(self.producer.lock());
        drop(self.retirer.lock());
    }

    /// How soon the progress thread should look at this link again.
    pub fn next_look(&self) -> Duration {
        let stalled_for =
            self.retirer.try_lock().map_or(Duration::ZERO, |patience| patience.stalled_for);
        (stalled_for / 8).clamp(TICK, LONGEST_LOOK)
    }

    /// Times out the requests that nobody can execute, because the peer is stopped and either keeps
    /// us out of its memory or holds a lock.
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
        if stalled_for < STALL_LIMIT {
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
