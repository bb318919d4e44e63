//! The latest requests of a work queue, kept so that a failed one can be described.
//!
//! Every post adds to it, so that takes no lock. Only messages and checks depend on it: if threads race
//! on a queue that refuses one of them, a record may be of the wrong request.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use softverbs_proto::ids::Key;
use softverbs_proto::work::{SendFlags, Sge};
use softverbs_sys::*;

use crate::request::Request;

/// The low bits of [`History::posted`] count signalled requests, and the rest count all. With so few, the
/// weight of a request fits in an instruction.
const LOW_BITS: u32 = 30;
const SIGNALLED: u32 = SendFlags::SIGNALED.bits() as u32;
/// The [weight](History::weight) of every request whose completion does not depend on its flags.
pub const ONE: u64 = 1 << LOW_BITS;

const RECORD_BITS: u32 = 6;
const _: () = assert!(size_of::<Record>() == 1 << RECORD_BITS);

/// The words of an `ibv_send_wr` that say what it does, as they lie there.
#[repr(C)]
pub struct Record {
    wr_id: AtomicU64,
    count_and_opcode: AtomicU64,
    flags_and_imm: AtomicU64,
    /// The fields of its union `wr` that say where it goes. A datagram's QP lies where the `rkey` does.
    remote_addr: AtomicU64,
    rkey: AtomicU32,
    atomic_rkey: AtomicU32,
    first_sge: StoredSge,
    _padding: AtomicU64,
}

#[repr(C)]
struct StoredSge {
    addr: AtomicU64,
    length: AtomicU32,
    lkey: AtomicU32,
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl StoredSge {
    #[inline(always)]
    fn store(&self, sge: Sge) {
        self.addr.store(sge.addr, Relaxed);
        self.length.store(sge.length, Relaxed);
        self.lkey.store(sge.lkey.0, Relaxed);
    }

    fn load(&self) -> Sge {
        Sge {
            addr: self.addr.load(Relaxed),
            length: self.length.load(Relaxed),
            lkey: Key(self.lkey.load(Relaxed)),
        }
    }
}

impl Record {
    /// `count` is that of its SGEs.
    #[inline(always)]
    pub fn set_kind(&self, wr_id: u64, count: u32, opcode: u32) {
        self.wr_id.store(wr_id, Relaxed);
        self.count_and_opcode.store(pair(count, opcode), Relaxed);
    }

    #[inline(always)]
    pub fn set_flags(&self, flags: u32, imm: u32) {
        self.flags_and_imm.store(pair(flags, imm), Relaxed);
    }

    /// All but its SGEs.
    ///
    /// # Safety
    /// `wr` is a request. It may be an older release's, which is shorter than ours.
    #[inline(always)]
    pub unsafe fn set(&self, wr: *const ibv_send_wr) {
        // SAFETY: the caller's promise. Each pair of fields is one little-endian word.
        unsafe {
            self.wr_id.store((*wr).wr_id, Relaxed);
            self.count_and_opcode.store((&raw const (*wr).num_sge).cast::<u64>().read(), Relaxed);
            self.flags_and_imm.store((&raw const (*wr).send_flags).cast::<u64>().read(), Relaxed);
            self.set_target((*wr).wr);
        }
    }

    #[inline(always)]
    pub fn set_target(&self, target: ibv_send_wr_wr) {
        // SAFETY: all members of the union are integers and raw pointers.
        let (rdma, atomic) = unsafe { (target.rdma, target.atomic) };
        self.set_remote(rdma);
        self.atomic_rkey.store(atomic.rkey, Relaxed);
    }

    /// The same for a read or a write.
    #[inline(always)]
    pub fn set_remote(&self, ibv_send_wr_rdma { remote_addr, rkey }: ibv_send_wr_rdma) {
        self.remote_addr.store(remote_addr, Relaxed);
        self.rkey.store(rkey, Relaxed);
    }

    #[inline(always)]
    pub fn set_first_sge(&self, sge: Sge) {
        self.first_sge.store(sge);
    }

    pub fn mark_inline(&self) {
        let flags = self.flags_and_imm.load(Relaxed) | u64::from(IBV_SEND_INLINE);
        self.flags_and_imm.store(flags, Relaxed);
    }
}

pub struct History {
    /// The sum of all weights. Where its low bits overflow, one number goes to no request.
    posted: AtomicU64,
    /// `SIGNALLED`, or zero if every request has a completion.
    counted: u32,
    /// One less than the number of records, which is a power of two.
    mask: u32,
    /// The same mask, for their offsets.
    offsets: u64,
    records: Box<[Record]>,
    pub max_sge: u32,
    /// For each record, its SGEs after the first. Most queues never need it.
    further_sges: OnceLock<Box<[StoredSge]>>,
}

/// Its pages cost no memory until they are used.
///
/// # Safety
/// `T` is made of atomic integers.
unsafe fn zeroed<T>(count: usize) -> Box<[T]> {
    // SAFETY: the caller's promise.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

impl History {
    pub fn new(depth: u32, max_sge: u32, signals_all: bool) -> Self {
        // A request is added before the provider sees it, and may be one too many.
        let len = (depth.min(1 << 22) + 1).next_power_of_two();
        Self {
            posted: AtomicU64::new(0),
            counted: if signals_all { 0 } else { SIGNALLED },
            mask: len - 1,
            offsets: u64::from(len - 1) << RECORD_BITS,
            // SAFETY: a record is made of atomic integers.
            records: unsafe { zeroed(len as usize) },
            max_sge: max_sge.max(1),
            further_sges: OnceLock::new(),
        }
    }

    /// What a request with these flags counts for. Weights can be added up.
    #[inline(always)]
    pub fn weight(&self, flags: u32) -> u64 {
        ONE | u64::from(flags & self.counted)
    }

    /// Makes room for a request, and returns its record for the caller to fill in.
    #[inline(always)]
    pub fn add(&self, weight: u64) -> &Record {
        // One shift turns the request's number into the offset of its record.
        let offset =
            self.posted.fetch_add(weight, Relaxed) >> (LOW_BITS - RECORD_BITS) & self.offsets;
        // SAFETY: the mask leaves only the offsets of records.
        unsafe { &*self.records.as_ptr().byte_add(offset as usize) }
    }

    /// Takes back the latest requests, which together have this weight.
    pub fn withdraw(&self, weight: u64) {
        self.posted.fetch_sub(weight, Relaxed);
    }

    /// The same, and gives those requests, oldest first.
    pub fn take_back(&self, weight: u64) -> Vec<Request> {
        let mut requests: Vec<_> =
            self.kept().take((weight / ONE) as usize).map(|it| self.get(it)).collect();
        self.withdraw(weight);
        requests.reverse();
        requests
    }

    /// # Safety
    /// As for [`Record::set`].
    pub unsafe fn add_whole(&self, wr: *const ibv_send_wr, sges: &[Sge]) {
        // SAFETY: the caller's promise.
        unsafe {
            let record = self.add(self.weight((*wr).send_flags));
            record.set(wr);
            self.set_sges(record, sges);
        }
    }

    pub fn add_request(&self, request: &Request) {
        // SAFETY: it is a whole request.
        unsafe { self.add_whole(&request.wr, &request.sges) }
    }

    pub fn add_receive(&self, wr_id: u64, sges: &[Sge]) {
        let record = self.add(ONE);
        record.set_kind(wr_id, 0, 0);
        self.set_sges(record, sges);
    }

    /// The number of the next request. Numbers wrap around.
    pub fn posted(&self) -> u32 {
        (self.posted.load(Relaxed) >> LOW_BITS) as u32
    }

    pub fn clear(&self) {
        self.posted.store(0, Relaxed);
    }

    pub fn record(&self, number: u32) -> &Record {
        &self.records[(number & self.mask) as usize]
    }

    fn further(&self, record: &Record) -> &[StoredSge] {
        let each = self.max_sge as usize - 1;
        // SAFETY: they are atomic integers.
        let all = self.further_sges.get_or_init(|| unsafe { zeroed(each * self.records.len()) });
        &all[each * self.records.element_offset(record).unwrap_or(0)..][..each]
    }

    pub fn set_sges(&self, record: &Record, sges: &[Sge]) {
        let opcode = (record.count_and_opcode.load(Relaxed) >> 32) as u32;
        record.count_and_opcode.store(pair(sges.len() as u32, opcode), Relaxed);
        if let [first, rest @ ..] = sges {
            record.set_first_sge(*first);
            let places = if rest.is_empty() { &[] } else { self.further(record) };
            places.iter().zip(rest).for_each(|(place, sge)| place.store(*sge));
        }
    }

    pub fn is_signalled(&self, number: u32) -> bool {
        self.record(number).flags_and_imm.load(Relaxed) as u32 & self.counted == self.counted
    }

    pub fn wr_id(&self, number: u32) -> u64 {
        self.record(number).wr_id.load(Relaxed)
    }

    pub fn get(&self, number: u32) -> Request {
        let record = self.record(number);
        let [kind, flags] =
            [&record.count_and_opcode, &record.flags_and_imm].map(|it| it.load(Relaxed));
        let (remote_addr, compare_add) =
            (record.remote_addr.load(Relaxed), record.rkey.load(Relaxed).into());
        let atomic = ibv_send_wr_atomic {
            remote_addr,
            compare_add,
            swap: 0,
            rkey: record.atomic_rkey.load(Relaxed),
        };
        let wr = ibv_send_wr {
            wr_id: self.wr_id(number),
            num_sge: kind as i32,
            opcode: (kind >> 32) as u32,
            send_flags: flags as u32 | SIGNALLED ^ self.counted,
            imm_data: (flags >> 32) as u32,
            wr: ibv_send_wr_wr { atomic },
            ..ibv_send_wr::default()
        };
        let count = kind as u32 as usize;
        let further = if count > 1 { self.further(record) } else { &[] };
        let sges = [&record.first_sge].into_iter().chain(further).take(count);
        Request { wr, sges: sges.map(StoredSge::load).collect() }
    }

    /// The numbers of the requests that have records, latest first.
    pub fn kept(&self) -> impl Iterator<Item = u32> + use<> {
        let posted = self.posted();
        (1..=posted.min(self.mask + 1)).map(move |back| posted - back)
    }

    /// The numbers of the requests that are not known to have ended, oldest first, once `polled`
    /// completions have been polled.
    pub fn outstanding(&self, polled: u32) -> impl ExactSizeIterator<Item = u32> + Clone + use<> {
        let posted = self.posted.load(Relaxed);
        let end = (posted >> LOW_BITS) as u32;
        let signalled = if self.counted != 0 { posted as u32 } else { end.wrapping_mul(SIGNALLED) };
        // It is negative if a provider has left completions in the CQ when their QP was reset.
        let owed = signalled.wrapping_sub(polled.wrapping_mul(SIGNALLED)).cast_signed();
        let mut owed = owed << (u32::BITS - LOW_BITS) >> (u32::BITS - LOW_BITS);
        let is_owed = |&number: &u32| {
            owed -= if self.is_signalled(number) { SIGNALLED as i32 } else { 0 };
            owed >= 0
        };
        let numbers = (end - end.min(self.mask + 1)..end).rev();
        end - numbers.take_while(is_owed).count() as u32..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_ends_the_unsignalled_requests_before_it() {
        let history = History::new(7, 2, false);
        for wr_id in 0..20 {
            let send_flags = if wr_id % 3 == 2 { SIGNALLED } else { 0 };
            let sge = Sge { addr: wr_id, length: 8, lkey: Key(5) };
            let wr = ibv_send_wr { wr_id, send_flags, ..Default::default() };
            history.add_request(&Request { wr, sges: vec![sge; 2] });
        }
        assert!(history.outstanding(5).eq(15..20));
        assert!(history.outstanding(6).eq(18..20));
        assert_eq!(history.outstanding(7).len(), 0);
        assert_eq!(history.get(17).sges, [Sge { addr: 17, length: 8, lkey: Key(5) }; 2]);
        history.withdraw(3 * ONE + u64::from(SIGNALLED));
        assert!(history.outstanding(5).eq(15..17));
    }
}
