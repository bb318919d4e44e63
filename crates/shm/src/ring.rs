//! Requests on their way from one process to another.
//!
//! The sender fills slots in order. Whoever holds the ring's lock, in either process, executes them
//! in order. The sender then reads each slot's response, and only after that fills it again.
//!
//! A request that finds the ring empty goes into the *lone slot*, and not the next slot in order. An
//! exchange of single requests so keeps to one cache line, which is measurably quicker.

use std::sync::atomic::AtomicU8;

use softverbs_os::fabric::MemberId;
use softverbs_os::mapping::{Line, prefetch};
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Lid, Pkey, Psn, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Placement};

use crate::lock::{Held, SharedLock};
use crate::packing::{HALVES, pack, unpack};

/// Payloads up to this size travel in the slot; the first 16 bytes share its first cache line.
pub const SLOT_PAYLOAD: usize = 72;
/// Larger payloads start at a multiple of this in the link's data area.
pub const DATA_ALIGN: usize = 64;
/// The longest data area that a slot can point into.
pub const MAX_DATA: usize = DATA_ALIGN << CONTROL[0];

const ENDS: [u32; 3] = [24, 24, 16];
/// Omni-Path's service levels have a fifth bit, which only a datagram's completion needs.
const SL_BITS: u32 = 4;
const SHAPE: [u32; 9] = [24, 19, 4, 4, 3, SL_BITS, 1, 1, 2];
const _: () = {
    let mut number = 1 << SHAPE[2];
    while number <= u8::MAX as u32 {
        assert!(Opcode::from_raw(number).is_none(), "an opcode is too large for a slot");
        number += 1;
    }
};
const CONTROL: [u32; 2] = [14, 16];
const REFUSED: u32 = 1 << 30;
const CANCELLED: u32 = 1 << 31;
const ANY_ADAPTER: u32 = 0xffff;
const NOWHERE: u32 = 0xfffe;
/// In `shape`: the P_Key is not the default one, and so is in the second cache line.
const PARTITIONED: u64 = 1 << 63;
/// In `shape`: the sender has many short requests in flight, so more are likely to follow.
const STREAMING: u64 = 1 << 62;
/// Every slot is filled at least once in this many positions. Stamps wrap around, so one that stayed
/// as it was would at last pass for a new request.
const REFILL_PERIOD: u64 = 1 << 16;

shareable! {
    #[repr(align(128))]
    pub struct Slot {
        /// The slot's position plus one, once it is filled.
        stamp: AtomicU32,
        control: AtomicU32,
        ends: AtomicU64,
        shape: AtomicU64,
        extent: AtomicU64,
        key_and_imm: AtomicU64,
        va: AtomicU64,
        pub payload: [AtomicU8; SLOT_PAYLOAD],
        /// Its upper half is the P_Key.
        refusal: AtomicU32,
        /// XRC's SRQ number, SRD's Q_Key, or the rest of a datagram's service level. Only those
        /// touch it, since it lies in the second cache line.
        extension: AtomicU32,
    }

    /// What executors alone touch, so that it stays in their cache while the sender watches
    /// `Responses`.
    struct Execution {
        lock: SharedLock,
        /// The same as `Responses::executed`.
        position: AtomicU64,
    }

    struct Responses {
        executed: AtomicU64,
        /// The stamp of the latest slot that was refused.
        refused: AtomicU32,
    }

    pub struct Ring<const SLOTS: usize> {
        execution: Line<Execution>,
        responses: Line<Responses>,
        lone: Slot,
        slots: [Slot; SLOTS],
    }
}

/// The fields that all requests of a connection share, packed as a slot has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Addressing {
    control: u32,
    ends: u64,
    shape: u64,
    /// Present if the request needs the slot's second cache line.
    pkey_and_extension: Option<(Pkey, u32)>,
}

impl Addressing {
    pub fn of(request: &Request) -> Self {
        let Request { transport, mtu, sl, has_grh, pkey, srqn, qkey, .. } = *request;
        let route = match request.route {
            Route::AnyAdapter => ANY_ADAPTER,
            Route::Nowhere | Route::Wire => NOWHERE,
            Route::Adapter(index) => index.into(),
        };
        let ends = [request.dest_qpn.get(), request.src_qpn.get(), request.slid.0.into()];
        let shape = [0, 0, 0, transport as u32, mtu as u32, sl.into(), 0, has_grh.into(), 0];
        let high_sl = if transport == Transport::Ud { sl >> SL_BITS } else { 0 };
        let is_partitioned = pkey != Pkey::DEFAULT || high_sl != 0;
        let extension = match transport {
            Transport::XrcSend => Some(srqn.get()),
            Transport::Srd => Some(qkey),
            _ => is_partitioned.then_some(high_sl.into()),
        };
        Self {
            control: pack([0, route], CONTROL) as u32,
            ends: pack(ends, ENDS),
            shape: pack(shape, SHAPE) | if is_partitioned { PARTITIONED } else { 0 },
            pkey_and_extension: extension.map(|extension| (pkey, extension)),
        }
    }
}

impl Slot {
    /// Makes this the request at `position`. Its payload is in place, and its last response has been
    /// read. `addressing` is that of `request`.
    #[inline(always)]
    pub fn publish(
        &self,
        position: u64,
        (addressing, request): (&Addressing, &Request),
        data_offset: usize,
        is_streaming: bool,
    ) {
        let Request { opcode, solicited, psn, len, placement, .. } = *request;
        if let Some((pkey, extension)) = addressing.pkey_and_extension {
            self.refusal.store(u32::from(pkey.0) << 16, Ordering::Relaxed);
            self.extension.store(extension, Ordering::Relaxed);
        }
        let control = pack([(data_offset / DATA_ALIGN) as u32, 0], CONTROL) as u32;
        self.control.store(addressing.control | control, Ordering::Relaxed);
        self.ends.store(addressing.ends, Ordering::Relaxed);
        let shape =
            [psn.get(), len, opcode as u32, 0, 0, 0, solicited.into(), 0, placement.bits().into()];
        let shape = pack(shape, SHAPE) | if is_streaming { STREAMING } else { 0 };
        self.shape.store(addressing.shape | shape, Ordering::Relaxed);
        self.extent.store(pack([request.offset, request.total], HALVES), Ordering::Relaxed);
        self.key_and_imm.store(pack([request.key, request.imm], HALVES), Ordering::Relaxed);
        self.va.store(request.va, Ordering::Relaxed);
        self.stamp.store(stamp(position), Ordering::Release);
    }

    #[inline(always)]
    fn is_at(&self, position: u64) -> bool {
        self.stamp.load(Ordering::Acquire) == stamp(position) // Pairs with `publish`.
    }

    /// `None` if the sender has called the request off, or wrote nonsense.
    #[inline]
    pub fn request(&self) -> Option<Request> {
        self.decode(self.shape.load(Ordering::Relaxed), self.extent.load(Ordering::Relaxed), None)
    }

    /// The request, if it is a whole RC message with this opcode in the default partition. With
    /// that much known, the compiler drops most of the decoding, and of the checks that follow.
    #[inline(always)]
    pub fn whole_rc_request(&self, opcode: Opcode) -> Option<Request> {
        const ALL: u32 = u32::MAX;
        let varying = pack([ALL, ALL, 0, 0, ALL, ALL, ALL, 0, 0], SHAPE) | STREAMING;
        let kind = pack([0, 0, opcode as u32, Transport::Rc as u32, 0, 0, 0, 0, 0], SHAPE);
        let shape = self.shape.load(Ordering::Relaxed);
        let whole = pack([0, unpack(shape, SHAPE)[1]], HALVES);
        if shape & !varying != kind || self.extent.load(Ordering::Relaxed) != whole {
            return None;
        }
        let request = self.decode(shape, whole, Some((Transport::Rc, opcode)))?;
        Some(Request {
            has_grh: false,
            pkey: Pkey::DEFAULT,
            placement: Placement::empty(),
            total: request.len,
            ..request
        })
    }

    #[inline(always)]
    fn decode(
        &self,
        shape: u64,
        extent: u64,
        known: Option<(Transport, Opcode)>,
    ) -> Option<Request> {
        let control = self.control.load(Ordering::Relaxed);
        if control & CANCELLED != 0 {
            return None;
        }
        let [_, route] = unpack(control.into(), CONTROL);
        let [dest_qpn, src_qpn, slid] = unpack(self.ends.load(Ordering::Relaxed), ENDS);
        let [psn, len, opcode, transport, mtu, sl, solicited, has_grh, placement] =
            unpack(shape, SHAPE);
        let [offset, total] = unpack(extent, HALVES);
        let [key, imm] = unpack(self.key_and_imm.load(Ordering::Relaxed), HALVES);
        let (transport, opcode) =
            known.or_else(|| Transport::from_raw(transport).zip(Opcode::from_raw(opcode)))?;
        let extension_on =
            |it| if transport == it { self.extension.load(Ordering::Relaxed) } else { 0 };
        let high_sl = if shape & PARTITIONED != 0 { extension_on(Transport::Ud) } else { 0 };
        Some(Request {
            transport,
            srqn: Qpn::new(extension_on(Transport::XrcSend)),
            qkey: extension_on(Transport::Srd),
            placement: Placement::from_bits_retain(placement as u8),
            opcode,
            solicited: solicited != 0,
            has_grh: has_grh != 0,
            mtu: Mtu::from_raw(mtu)?,
            sl: (high_sl << SL_BITS | sl) as u8,
            slid: Lid(slid as u16),
            route: match route {
                ANY_ADAPTER => Route::AnyAdapter,
                NOWHERE => Route::Nowhere,
                index => Route::Adapter(index as u16),
            },
            pkey: self.pkey(shape),
            src_qpn: Qpn::new(src_qpn),
            dest_qpn: Qpn::new(dest_qpn),
            psn: Psn::new(psn),
            offset,
            len,
            total,
            key,
            va: self.va.load(Ordering::Relaxed),
            imm,
        })
    }

    #[inline]
    fn pkey(&self, shape: u64) -> Pkey {
        match shape & PARTITIONED {
            0 => Pkey::DEFAULT,
            _ => Pkey((self.refusal.load(Ordering::Relaxed) >> 16) as u16),
        }
    }

    #[inline(always)]
    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::from_raw(unpack(self.shape.load(Ordering::Relaxed), SHAPE)[2])
    }

    #[inline(always)]
    pub fn dest_qpn(&self) -> Qpn {
        Qpn::new(unpack(self.ends.load(Ordering::Relaxed), ENDS)[0])
    }

    #[inline]
    pub fn is_streaming(&self) -> bool {
        self.shape.load(Ordering::Relaxed) & STREAMING != 0
    }

    /// Where a payload that is too large for the slot starts in the data area.
    #[inline]
    pub fn data_offset(&self) -> usize {
        unpack(self.control.load(Ordering::Relaxed).into(), CONTROL)[0] as usize * DATA_ALIGN
    }

    /// Success writes nothing, so that the sender's copy of the cache line stays good.
    fn refuse(&self, refusal: Refusal, rnr_timer: u8) {
        let response = u32::from(refusal.code()) | u32::from(rnr_timer) << 8;
        let pkey = self.pkey(self.shape.load(Ordering::Relaxed));
        self.refusal.store(response | u32::from(pkey.0) << 16, Ordering::Relaxed);
        self.control.fetch_or(REFUSED, Ordering::Relaxed);
    }

    /// Of an executed slot: the refusal, and the responder's RNR timer.
    #[inline]
    pub fn refusal(&self) -> Option<(Refusal, u8)> {
        (self.control.load(Ordering::Relaxed) & REFUSED != 0).then(|| {
            let [code, rnr_timer, ..] = self.refusal.load(Ordering::Relaxed).to_le_bytes();
            (Refusal::from_code(code).unwrap_or(Refusal::NoSuchQp), rnr_timer)
        })
    }

    /// Makes the request a lost packet, unless its execution has begun.
    pub fn cancel(&self) {
        self.control.fetch_or(CANCELLED, Ordering::Relaxed);
    }
}

impl<const SLOTS: usize> Ring<SLOTS> {
    /// Where the request at `position` goes, if the `in_flight` before it still have their slots.
    #[inline(always)]
    pub fn slot_to_fill(&self, position: u64, in_flight: u64) -> &Slot {
        // A period ends with a whole lap of the ring, after which the lone slot is sure to be free.
        let phase = position % REFILL_PERIOD;
        let is_lone = phase == 0 || in_flight == 0 && phase < REFILL_PERIOD - SLOTS as u64;
        if is_lone { &self.lone } else { self.queued_slot(position) }
    }

    /// The slot of a request that has been published, and whose response has not been read.
    #[inline]
    pub fn slot(&self, position: u64) -> &Slot {
        if self.lone.is_at(position) { &self.lone } else { self.queued_slot(position) }
    }

    #[inline]
    fn queued_slot(&self, position: u64) -> &Slot {
        // Shuffled, or the executor's processor would fetch ahead what the sender is about to fill.
        let at = position as usize;
        &self.slots[(at ^ at << 5) % SLOTS]
    }

    #[inline]
    fn filled(&self, position: u64) -> Option<&Slot> {
        if self.lone.is_at(position) {
            return Some(&self.lone);
        }
        Some(self.queued_slot(position)).filter(|slot| slot.is_at(position))
    }

    /// How many slots have been executed. Their responses and payloads can be read.
    #[inline]
    pub fn executed(&self) -> u64 {
        self.responses.executed.load(Ordering::Acquire) // Pairs with `Executor::acknowledge`.
    }

    /// The word that the sender watches for acknowledgements, for an executor to prefetch.
    #[inline]
    pub fn acknowledgement(&self) -> &AtomicU64 {
        &self.responses.executed
    }

    /// For the executor, before it moves past `slot`.
    pub fn refuse(&self, slot: &Slot, refusal: Refusal, rnr_timer: u8) {
        slot.refuse(refusal, rnr_timer);
        self.responses.refused.store(slot.stamp.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// False if all executed slots from `position` on were accepted. That spares the sender a look
    /// at their cache lines, which the executor's processor has by now.
    #[inline]
    pub fn may_have_refused(&self, position: u64) -> bool {
        self.responses.refused.load(Ordering::Relaxed).wrapping_sub(stamp(position)) < SLOTS as u32
    }

    /// Writes nothing, so it costs no more than a cache hit while the answer is no.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.filled(self.execution.position.load(Ordering::Relaxed)).is_some()
    }

    /// Where the next request is likely to show: a lone one is likely to be followed by another.
    #[inline]
    pub fn next_slot(&self) -> &Slot {
        let position = self.execution.position.load(Ordering::Relaxed);
        if self.lone.is_at(position.wrapping_sub(1)) {
            &self.lone
        } else {
            self.queued_slot(position)
        }
    }

    /// Whether the latest request that was executed left its message unfinished. The slot may be
    /// filled again meanwhile, so this is only a hint.
    pub fn is_within_message(&self) -> bool {
        let latest = self.execution.position.load(Ordering::Relaxed).checked_sub(1);
        latest.and_then(|it| self.filled(it)?.request()).is_some_and(|request| !request.is_last())
    }

    /// The position after the filled slots, counting at most `most` of those that wait.
    pub fn end_of_work(&self, most: usize) -> u64 {
        let start = self.execution.position.load(Ordering::Relaxed);
        let end = start + most as u64;
        (start..end).find(|&position| self.filled(position).is_none()).unwrap_or(end)
    }

    #[inline]
    pub fn try_execute(&self, member: MemberId) -> Option<Executor<'_, SLOTS>> {
        self.execution.lock.try_enter(member).map(|held| self.executor(held))
    }

    /// Takes over from `dead` if it was executing. It may have done any part of the next slot.
    pub fn inherit(&self, dead: MemberId, member: MemberId) -> Option<Executor<'_, SLOTS>> {
        self.execution.lock.inherit(dead, member).map(|held| self.executor(held))
    }

    #[inline]
    fn executor<'a>(&'a self, held: Held<'a>) -> Executor<'a, SLOTS> {
        let position = self.execution.position.load(Ordering::Relaxed); // Ordered by the lock.
        Executor { ring: self, position, acknowledged: position, _held: held }
    }

    /// Takes the lock for good, calling `pause` while it has to wait.
    pub fn close(&self, member: MemberId, mut pause: impl FnMut()) {
        loop {
            match self.execution.lock.try_lock(member) {
                Some(held) => return held.seal(),
                None if self
                    .execution
                    .lock
                    .current_hold()
                    .is_some_and(|it| it.holder().is_none()) =>
                {
                    return;
                }
                None => pause(),
            }
        }
    }

    pub fn lock(&self) -> &SharedLock {
        &self.execution.lock
    }
}

const fn stamp(position: u64) -> u32 {
    (position as u32).wrapping_add(1)
}

/// The right to execute a ring's slots.
pub struct Executor<'a, const SLOTS: usize> {
    ring: &'a Ring<SLOTS>,
    position: u64,
    acknowledged: u64,
    _held: Held<'a>,
}

impl<'a, const SLOTS: usize> Executor<'a, SLOTS> {
    #[inline]
    pub fn peek(&self) -> Option<&'a Slot> {
        self.ring.filled(self.position)
    }

    /// The next request if it is part of a stream. It overlooks the lone slot, which streams seldom use.
    #[inline]
    pub fn peek_in_stream(&self) -> Option<&'a Slot> {
        Some(self.ring.queued_slot(self.position))
            .filter(|slot| slot.is_at(self.position) && slot.is_streaming())
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub fn has_ahead(&self, distance: u64) -> bool {
        self.ring.filled(self.position + distance).is_some()
    }

    /// Starts to fetch the next `count` slots, so that their transfers overlap.
    #[inline]
    pub fn prefetch(&self, count: u64) {
        (1..count).for_each(|ahead| prefetch(self.ring.queued_slot(self.position + ahead)));
    }

    #[inline]
    pub fn advance(&mut self) {
        self.position += 1;
    }

    /// Shows the sender how far we are. Dropping does so too.
    #[inline]
    pub fn acknowledge(&mut self) {
        if self.acknowledged != self.position {
            self.acknowledged = self.position;
            self.ring.execution.position.store(self.position, Ordering::Relaxed);
            self.ring.responses.executed.store(self.position, Ordering::Release);
        }
    }
}

impl<const SLOTS: usize> Drop for Executor<'_, SLOTS> {
    #[inline]
    fn drop(&mut self) {
        self.acknowledge();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use softverbs_os::mapping::Shareable;

    use super::*;

    const SLOTS: usize = 8;

    /// Sends through three periods. Before each request, all but `in_flight` of the earlier ones are
    /// executed and answered.
    fn send_with(in_flight: impl Fn(u64) -> u64) {
        let (ring, mut released) = (Ring::<SLOTS>::zeroed(), 0);
        for position in 0..3 * REFILL_PERIOD {
            while position - released > in_flight(position) {
                let slot = ring.filled(released).expect("a request was overwritten");
                assert!(std::ptr::eq(slot, ring.slot(released)));
                released += 1;
            }
            assert!(ring.filled(position).is_none());
            let slot = ring.slot_to_fill(position, position - released);
            slot.stamp.store(stamp(position), Ordering::Relaxed);
        }
        for slot in ring.slots.iter().chain([&ring.lone]) {
            assert!(u64::from(slot.stamp.load(Ordering::Relaxed)) > 2 * REFILL_PERIOD);
        }
    }

    #[test]
    fn no_request_is_overwritten_and_no_stamp_grows_old() {
        let most = SLOTS as u64 - 1;
        send_with(|_| 0);
        send_with(|_| most);
        // A lone request at each distance from the end of a period, with a full ring behind it.
        for distance in 0..=2 * SLOTS as u64 {
            send_with(|position| if (position + distance) % REFILL_PERIOD == 0 { 0 } else { most });
        }
    }

    #[test]
    fn single_requests_share_a_slot() {
        let ring = Ring::<SLOTS>::zeroed();
        assert!(std::ptr::eq(ring.slot_to_fill(1, 0), ring.slot_to_fill(2, 0)));
        assert!(!std::ptr::eq(ring.slot_to_fill(1, 0), ring.slot_to_fill(2, 1)));
    }
}
