//! The sending end of a link: filling slots, and taking turns for room.

mod answers;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use softverbs_os::mapping::{Mapped, prefetch_for_writing, write_bytes};
use softverbs_os::sync::{BriefLock, Lock};
use softverbs_proto::responder::Request;
use softverbs_proto::work::Status;
use softverbs_shm::lock::Tenure;
use softverbs_shm::ring::{DATA_ALIGN, SLOT_PAYLOAD};

use super::link::{DATA, Link, SLOTS, payload_len};
use super::overflow::Overflow;
use super::patience::Patience;
use super::peer::Peer;
use crate::node::Node;
use crate::qp::Ticket;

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
    /// Nothing has been executed for so long that unreliable requests no longer wait.
    stalled: AtomicBool,
    /// A hold of the link's lock that the peer has kept for too long. Nobody waits for it again.
    stuck_tenure: Lock<Option<Tenure>>,
    sent: [Sent; SLOTS],
}

#[derive(Default)]
struct Producer {
    /// The data area is a ring too. This counts the bytes ever taken from it.
    data_taken: u64,
    /// No byte before this is in use, even if it was skipped and so is never retired.
    data_floor: u64,
    waiters: VecDeque<Ticket>,
    /// These messages are sent before any waiter gets its turn.
    overflow: Overflow,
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
            stuck_tenure: Lock::default(),
            sent: std::array::from_fn(|_| Sent::default()),
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_unanswered() || self.has_waiters.load(Ordering::Relaxed)
    }

    /// False once all that was sent has its completion.
    #[inline]
    pub fn has_unanswered(&self) -> bool {
        self.published.load(Ordering::Relaxed) != self.retired.load(Ordering::Acquire)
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
        fill: impl Fn(&[AtomicU8]) -> Result<(), Status>,
    ) -> Result<(), NotSent> {
        let producer = &mut *self.producer.lock();
        let may_go =
            producer.overflow.is_empty() && (sender.has_turn || producer.waiters.is_empty());
        let outcome = if may_go {
            self.publish(producer, peer, sender, request, &fill)
        } else {
            Err(NotSent::Waiting)
        };
        let Err(NotSent::Waiting) = outcome else { return outcome };
        if peer.is_gone() {
            return Err(NotSent::Gone);
        }
        self.has_waiters.store(true, Ordering::Relaxed);
        if !sender.awaits_answer && self.is_stalled() {
            return producer
                .overflow
                .push(request, fill)
                .ok_or(NotSent::Gone)?
                .map_err(NotSent::Local);
        }
        producer.waiters.push_back(sender.ticket);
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
        let mut producer =
            self.producer.try_lock().filter(|_| !self.has_waiters.load(Ordering::Relaxed))?;
        self.publish(&mut producer, peer, sender, request, fill).ok()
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
        let (start, end) = self.find_room(producer, position, len).ok_or(NotSent::Waiting)?;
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

    #[inline]
    fn ticket(&self, position: u64) -> Ticket {
        Ticket(self.sent[position as usize % SLOTS].ticket.load(Ordering::Relaxed))
    }

    /// Lets waiting QPs send until one of them has to wait again.
    #[inline]
    fn give_turns(&self, node: &Node, peer: &Peer) -> bool {
        let mut given = false;
        while self.has_waiters.load(Ordering::Relaxed) {
            let next = {
                let producer = &mut *self.producer.lock();
                if !producer.overflow.is_empty() && !self.send_overflow(node, peer, producer) {
                    break;
                }
                self.has_waiters.store(producer.waiters.len() > 1, Ordering::Relaxed);
                producer.waiters.pop_front()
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

    /// Says whether all of it has gone.
    #[cold]
    fn send_overflow(&self, node: &Node, peer: &Peer, producer: &mut Producer) -> bool {
        let mut overflow = std::mem::take(&mut producer.overflow);
        self.publish_overflow(peer, producer, &mut overflow);
        peer.ring(node);
        if !overflow.is_empty() {
            producer.overflow = overflow;
        }
        producer.overflow.is_empty()
    }

    /// For a process that is leaving, perhaps from a signal handler: it waits for no lock.
    pub fn take_overflow(&self) -> Overflow {
        self.producer.try_lock().map(|mut it| std::mem::take(&mut it.overflow)).unwrap_or_default()
    }

    /// Puts as much of `overflow` on this new link as it holds.
    pub fn fill_from(&self, peer: &Peer, overflow: &mut Overflow) {
        self.publish_overflow(peer, &mut self.producer.lock(), overflow);
    }

    fn publish_overflow(&self, peer: &Peer, producer: &mut Producer, overflow: &mut Overflow) {
        let sender = Sender { ticket: Ticket(0), awaits_answer: false, has_turn: true };
        overflow.drain(|request, payload| {
            let fill = |to: &[AtomicU8]| {
                write_bytes(to, payload);
                Ok(())
            };
            !matches!(self.publish(producer, peer, sender, request, fill), Err(NotSent::Waiting))
        });
    }

    /// Calls off what a QP has sent under `ticket`. Its lock is held, so those slots stay its own.
    pub fn cancel(&self, ticket: Ticket) {
        let pending = self.retired.load(Ordering::Acquire)..self.published.load(Ordering::Acquire);
        for position in pending.filter(|&position| self.ticket(position) == ticket) {
            self.memory.ring.slot(position).cancel();
        }
    }

    /// Returns once no copy that began before the call is running on this link.
    pub fn wait_for_copies(&self) {
        drop(self.producer.lock());
        drop(self.retirer.lock());
    }
}
