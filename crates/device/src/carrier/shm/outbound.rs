//! The sending end of a link: filling slots, reading their responses, and taking turns for room.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};

use softverbs_engine::requester::NotSent;
use softverbs_os::biased::BiasedLock;
use softverbs_os::mapping::{Mapped, as_atomic, prefetch_for_writing, write_bytes};
use softverbs_os::sync::{BriefGuard, Lock};
use softverbs_proto::ids::Psn;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Status;
use softverbs_shm::lock::LockHold;
use softverbs_shm::ring::{Addressing, DATA_ALIGN, SLOT_PAYLOAD, Slot};

use super::link::{DATA, Link, SLOTS, payload_len};
use super::overflow::Overflow;
use super::takeover::TakeoverTimer;

/// With this many requests in flight, the rate of short ones matters more than their latency.
const STREAM: u64 = 16;
const SHORT: usize = 1024;
/// No attempt has this bit.
const FETCHES: u64 = 1 << 63;

/// Names a QP, and one attempt of it at sending. A QP that gives up on what it has in flight takes a
/// new id, and so never hears the responses to the old one. Zero names nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId(pub u64);

/// Who sends, and whether it wants to hear back.
#[derive(Clone, Copy)]
pub struct Sender {
    pub attempt: AttemptId,
    pub awaits_response: bool,
}

/// What has come of one or more slots.
pub enum Response<'a> {
    /// They have been executed, and this is the PSN after them.
    Ack(Psn),
    /// It has been executed, and this starts with what it fetched.
    Data(&'a [AtomicU8]),
    /// With the responder's RNR timer, and the PSN after the request.
    Refused(Refusal, u8, Psn),
}

pub struct Outbound {
    pub memory: Mapped<Link>,
    /// Held while keys are looked up and a payload is copied in.
    producer: BiasedLock<Producer>,
    /// Held while responses are read, and data that came back is copied out.
    pub reader: BiasedLock<TakeoverTimer>,
    /// How many slots have ever been filled, and how many of those are free again.
    published: AtomicU64,
    released: AtomicU64,
    data_released: AtomicU64,
    /// `released`, when [`Self::has_moved`] last looked.
    seen_released: AtomicU64,
    /// All slots from this position on have the same `SentSlot::attempt`.
    run_start: AtomicU64,
    has_waiters: AtomicBool,
    /// Nothing has been executed for so long that unreliable requests no longer wait.
    stalled: AtomicBool,
    /// A hold of the link's lock that the peer has kept for too long. Nobody waits for it again.
    pub stuck_hold: Lock<Option<LockHold>>,
    sent: [SentSlot; SLOTS],
}

#[derive(Default)]
struct Producer {
    /// The data area is a ring too. This counts the bytes ever taken from it.
    data_taken: u64,
    /// No byte before this is in use, even if it was skipped and so is never released.
    data_floor: u64,
    /// `SentSlot::attempt` of the latest slot.
    attempt: u64,
    waiters: VecDeque<AttemptId>,
    /// These messages are sent before any waiter gets its turn.
    overflow: Overflow,
    /// The peer has ended.
    is_closed: bool,
}

/// What the sender remembers about a slot. The slot itself is in the target's cache by then.
#[derive(Default)]
struct SentSlot {
    /// The attempt, with [`FETCHES`] if it needs a response of its own.
    attempt: AtomicU64,
    data_end: AtomicU64,
    next_psn: AtomicU32,
    fetch_len: AtomicU32,
}

/// The next slot of a link. Nobody else sends until this is published or dropped.
pub struct Reserved<'a> {
    link: &'a Outbound,
    producer: BriefGuard<'a, Producer>,
    room: Room<'a>,
}

/// Where a request goes.
#[derive(Clone, Copy)]
struct Room<'a> {
    position: u64,
    /// How many slots before it were not free again.
    in_flight: u64,
    slot: &'a Slot,
    /// Where the payload starts in the data area, if it is too large for the slot.
    data_start: Option<u64>,
    payload: &'a [AtomicU8],
}

/// A slot that has been filled, and of which the peer has yet to be notified.
#[derive(Clone, Copy)]
pub struct Published {
    pub position: u64,
    /// It is short, and many requests before it still await their responses.
    pub is_streaming: bool,
}

impl<'a> Reserved<'a> {
    #[inline(always)]
    pub fn payload(&self) -> &'a [AtomicU8] {
        self.room.payload
    }

    /// The payload has been filled.
    #[inline(always)]
    pub fn publish(mut self, sender: Sender, request: (&Addressing, &Request)) -> Published {
        self.link.publish(&mut self.producer, self.room, sender, request)
    }
}

/// A link that has no room for a request.
pub struct Full<'a> {
    link: &'a Outbound,
    producer: BriefGuard<'a, Producer>,
}

impl Full<'_> {
    /// Queues the sender for its turn, and returns [`NotSent::NoRoom`]. If the sender must not wait,
    /// it keeps the request instead, with the payload that `fill` writes. The caller then notifies
    /// the peer.
    pub fn defer(
        mut self,
        sender: Sender,
        request: &Request,
        fill: impl FnOnce(&[AtomicU8]) -> Result<(), Status>,
    ) -> Result<(), NotSent> {
        if self.producer.is_closed {
            return Err(NotSent::Lost);
        }
        self.link.has_waiters.store(true, Ordering::Relaxed);
        if sender.awaits_response || !self.link.is_stalled() {
            self.producer.waiters.push_back(sender.attempt);
            return Err(NotSent::NoRoom);
        }
        let overflow = &mut self.producer.overflow;
        let mut payload = overflow.reserve(payload_len(request)).ok_or(NotSent::Lost)?;
        fill(as_atomic(&mut payload)).map_err(NotSent::Failed)?;
        overflow.push(*request, payload);
        Ok(())
    }

    /// The same for a request whose payload has been read already.
    pub fn defer_copy(
        self,
        sender: Sender,
        request: &Request,
        bytes: &[u8],
    ) -> Result<(), NotSent> {
        self.defer(sender, request, |payload| {
            write_bytes(payload, bytes);
            Ok(())
        })
    }
}

impl Outbound {
    pub fn new(memory: Mapped<Link>) -> Self {
        Self {
            memory,
            producer: BiasedLock::default(),
            reader: BiasedLock::default(),
            published: AtomicU64::new(0),
            released: AtomicU64::new(0),
            data_released: AtomicU64::new(0),
            seen_released: AtomicU64::new(0),
            run_start: AtomicU64::new(0),
            has_waiters: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            stuck_hold: Lock::default(),
            sent: std::array::from_fn(|_| SentSlot::default()),
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.awaits_responses() || self.has_waiters()
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Ordering::Relaxed)
    }

    /// False once all that was sent has its completion.
    #[inline]
    pub fn awaits_responses(&self) -> bool {
        !self.in_flight().is_empty()
    }

    #[inline(always)]
    pub fn awaits_response_before(&self, position: u64) -> bool {
        self.released.load(Ordering::Relaxed) < position
    }

    /// The positions of the slots whose responses have not been read.
    #[inline]
    pub fn in_flight(&self) -> Range<u64> {
        // Acquire: pairs with `release`, and with `publish`.
        self.released.load(Ordering::Acquire)..self.published.load(Ordering::Acquire)
    }

    /// The slot that is filled next. The target watches it, and its cache line takes somewhat longer to
    /// come than a post takes. So it is prefetched just before a post; much sooner, the target would
    /// take it back.
    #[inline(always)]
    pub fn coming_slot(&self) -> &Slot {
        let Range { start, end } = self.in_flight();
        self.memory.ring.slot_to_fill(end, end.wrapping_sub(start))
    }

    /// Whether a response has been read since the last call.
    pub fn has_moved(&self) -> bool {
        let released = self.released.load(Ordering::Relaxed);
        self.seen_released.swap(released, Ordering::Relaxed) != released
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set_stalled(&self, is_stalled: bool) {
        self.stalled.store(is_stalled, Ordering::Relaxed);
    }

    /// Takes the next slot, with room for `len` bytes. A sender that `has_turn` has waited, and so
    /// goes before those that still do.
    #[inline(always)]
    pub fn reserve(&self, has_turn: bool, len: usize) -> Result<Reserved<'_>, Full<'_>> {
        let mut producer = self.producer.lock();
        if !producer.is_closed
            && (!self.has_waiters() || has_turn && producer.overflow.is_empty())
            && let Some(room) = self.find_room(&mut producer, len)
        {
            return Ok(Reserved { link: self, producer, room });
        }
        Err(Full { link: self, producer })
    }

    #[inline(always)]
    fn publish(
        &self,
        producer: &mut Producer,
        Room { position, in_flight, slot, data_start, payload }: Room<'_>,
        sender: Sender,
        (addressing, request): (&Addressing, &Request),
    ) -> Published {
        let (sent, len) = (self.sent(position), payload.len());
        if let Some(start) = data_start {
            producer.data_taken = start + len.next_multiple_of(DATA_ALIGN) as u64;
        }
        let mut attempt = if sender.awaits_response { sender.attempt.0 } else { 0 };
        if request.opcode.needs_response() {
            attempt |= FETCHES;
            sent.fetch_len.store(len as u32, Ordering::Relaxed);
        }
        sent.attempt.store(attempt, Ordering::Relaxed);
        if producer.attempt != attempt {
            producer.attempt = attempt;
            self.run_start.store(position, Ordering::Relaxed); // Ordered by `published`.
        }
        sent.data_end.store(producer.data_taken, Ordering::Relaxed);
        sent.next_psn.store(request.next_psn().get(), Ordering::Relaxed);
        self.published.store(position + 1, Ordering::Release);
        let is_streaming = in_flight >= STREAM && len <= SHORT;
        let data_offset = data_start.map_or(0, |start| start as usize % DATA);
        slot.publish(position, (addressing, request), data_offset, is_streaming);
        if in_flight > 1 {
            // Far enough ahead that the target is not watching it. After a lone request the target
            // would have to fetch that slot back, just to find it empty.
            prefetch_for_writing(self.memory.ring.slot_to_fill(position + 4, in_flight));
        }
        Published { position, is_streaming }
    }

    /// The next slot, with room for a payload of `len` bytes.
    #[inline(always)]
    fn find_room(&self, producer: &mut Producer, len: usize) -> Option<Room<'_>> {
        let position = self.published.load(Ordering::Relaxed);
        // Acquire: pairs with `release`, which is done with the slots before this.
        let in_flight = position - self.released.load(Ordering::Acquire);
        if in_flight == SLOTS as u64 {
            return None;
        }
        let data_start = match len {
            ..=SLOT_PAYLOAD => None,
            _ => Some(self.find_data_room(producer, in_flight, len)?),
        };
        let slot = self.memory.ring.slot_to_fill(position, in_flight);
        let payload = self.memory.payload(slot, data_start.unwrap_or(0) as usize % DATA, len)?;
        Some(Room { position, in_flight, slot, data_start, payload })
    }

    /// Where `len` bytes can start in the data area.
    #[inline(always)]
    fn find_data_room(&self, producer: &mut Producer, in_flight: u64, len: usize) -> Option<u64> {
        const SIZE: u64 = DATA as u64;
        let mut start = producer.data_taken;
        let len = len.next_multiple_of(DATA_ALIGN) as u64;
        // Starting over when the link is empty leaves most of a quiet one's memory untouched.
        if in_flight == 0 || start % SIZE + len > SIZE {
            start = start.next_multiple_of(SIZE);
        }
        if in_flight == 0 {
            (producer.data_floor, producer.data_taken) = (start, start);
        }
        let floor = producer.data_floor.max(self.data_released.load(Ordering::Acquire));
        (start + len - floor <= SIZE).then_some(start)
    }

    #[inline(always)]
    fn sent(&self, position: u64) -> &SentSlot {
        &self.sent[position as usize % SLOTS]
    }

    #[inline(always)]
    pub fn attempt_at(&self, position: u64) -> AttemptId {
        AttemptId(self.sent(position).attempt.load(Ordering::Relaxed) & !FETCHES)
    }

    /// The response to the first of `slots`, and the position after the slots that it covers. Those
    /// from `executed` on are lost. The caller holds the reader's lock.
    #[inline(always)]
    pub fn response(&self, slots: Range<u64>, executed: u64) -> (Response<'_>, u64) {
        let (ring, first) = (&self.memory.ring, slots.start);
        let next_psn = |at| Psn::new(self.sent(at).next_psn.load(Ordering::Relaxed));
        let attempt = |at| self.sent(at).attempt.load(Ordering::Relaxed);
        let all_accepted = slots.end <= executed && !ring.may_have_refused(first);
        if !all_accepted {
            let lost = (first >= executed).then_some((Refusal::NoSuchQp, 0));
            if let Some((refusal, timer)) = lost.or_else(|| ring.slot(first).refusal()) {
                return (Response::Refused(refusal, timer, next_psn(first)), first + 1);
            }
        }
        let (first_attempt, mut end) = (attempt(first), first + 1);
        if first_attempt & FETCHES != 0 {
            let (slot, len) =
                (ring.slot(first), self.sent(first).fetch_len.load(Ordering::Relaxed));
            let data = self.memory.payload(slot, slot.data_offset(), len as usize);
            return (Response::Data(data.unwrap_or_default()), first + 1);
        }
        if all_accepted && first >= self.run_start.load(Ordering::Relaxed) {
            end = slots.end;
        }
        while all_accepted && end < slots.end && attempt(end) == first_attempt {
            end += 1;
        }
        (Response::Ack(next_psn(end - 1)), end)
    }

    /// Frees the slots before `end`, whose responses have been read.
    #[inline(always)]
    pub fn release(&self, end: u64) {
        self.data_released
            .store(self.sent(end - 1).data_end.load(Ordering::Relaxed), Ordering::Release);
        self.released.store(end, Ordering::Release);
    }

    /// Sends what has overflowed, and then takes the first waiter off the queue. If that returns
    /// `None`, nobody can go on. The caller notifies the peer.
    #[cold]
    pub fn next_waiter(&self) -> Option<AttemptId> {
        let producer = &mut *self.producer.lock();
        let mut overflow = std::mem::take(&mut producer.overflow);
        self.publish_overflow(producer, &mut overflow);
        if !overflow.is_empty() {
            producer.overflow = overflow;
            return None;
        }
        self.has_waiters.store(producer.waiters.len() > 1, Ordering::Relaxed);
        producer.waiters.pop_front()
    }

    /// Takes the waiters off the queue for which `has_given_up` holds. That runs without the lock.
    pub fn remove_waiters(&self, has_given_up: impl Fn(AttemptId) -> bool) {
        let mut ended = self.producer.lock().waiters.clone();
        ended.retain(|&attempt| has_given_up(attempt));
        self.producer.lock().waiters.retain(|attempt| !ended.contains(attempt));
    }

    /// For a process that is leaving, perhaps from a signal handler: it waits for no lock.
    pub fn take_overflow(&self) -> Overflow {
        self.producer.try_lock().map(|mut it| std::mem::take(&mut it.overflow)).unwrap_or_default()
    }

    /// Puts as much of `overflow` on this new link as it holds.
    pub fn fill_from(&self, overflow: &mut Overflow) {
        self.publish_overflow(&mut self.producer.lock(), overflow);
    }

    fn publish_overflow(&self, producer: &mut Producer, overflow: &mut Overflow) {
        let sender = Sender { attempt: AttemptId(0), awaits_response: false };
        overflow.drain(|request, payload| {
            producer.is_closed
                || self.find_room(producer, payload.len()).is_some_and(|room| {
                    write_bytes(room.payload, payload);
                    self.publish(producer, room, sender, (&Addressing::of(request), request));
                    true
                })
        });
    }

    /// Calls off what a QP has sent in an attempt. Its lock is held, so those slots stay its own.
    pub fn cancel(&self, attempt: AttemptId) {
        for position in self.in_flight().filter(|&position| self.attempt_at(position) == attempt) {
            self.memory.ring.slot(position).cancel();
        }
    }

    /// The peer has ended. Once this returns, nothing more is published.
    pub fn close(&self) {
        self.producer.lock().is_closed = true;
    }

    /// Returns once no copy that began before the call is running on this link.
    pub fn wait_for_copies(&self) {
        drop(self.producer.lock());
        drop(self.reader.lock());
    }
}
