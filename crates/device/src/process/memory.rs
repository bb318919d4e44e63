//! This process's copies to and from its registered memory.
//!
//! An address here is one that a region has just given for a key: where the bytes were when they
//! were registered. The caller holds a lock that deregistration waits for.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_observe::log::Log;
use softverbs_observe::strict::{Requests, copied_orphaned_pages};
use softverbs_os::memory::{Fault, Release};
use softverbs_os::pinned;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_shm::segment::Tables;

#[derive(Clone, Copy)]
pub struct OwnMemory<'a> {
    pub segment: &'a Tables,
    pub log: &'a Arc<Log>,
    /// If present, it checks each copy.
    pub requests: &'a Option<Arc<Requests>>,
    /// If the copies fill a receive's buffers, the QP that has taken the receive.
    pub receiver: Option<Qpn>,
}

impl OwnMemory<'_> {
    /// # Safety
    /// The key's region has the range.
    #[inline(always)]
    pub unsafe fn load(&self, to: &[AtomicU8], key: Key, address: u64) -> Result<(), Fault> {
        if let Some(requests) = self.requests {
            // SAFETY: the caller's promise.
            return unsafe { Self::load_checked(requests, to, key, address) };
        }
        // SAFETY: the caller's promise.
        unsafe { pinned::load(self.segment.page_map(key), to, address, self.note_orphans(key)) }
    }

    /// # Safety
    /// As for [`Self::load`].
    #[cold]
    unsafe fn load_checked(
        requests: &Requests,
        to: &[AtomicU8],
        key: Key,
        address: u64,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        requests.check_copy((key, None), (address, to.len()), false, |map, note| unsafe {
            pinned::load(map, to, address, note)
        })
    }

    /// With `ends_message`, the last byte becomes visible last.
    ///
    /// # Safety
    /// The key's region has the range, and may be written.
    #[inline(always)]
    pub unsafe fn store(
        &self,
        key: Key,
        address: u64,
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), Fault> {
        if let Some(requests) = self.requests {
            let buffer = (key, self.receiver);
            // SAFETY: the caller's promise.
            return unsafe { Self::store_checked(requests, buffer, address, from, ends_message) };
        }
        let map = self.segment.page_map(key);
        // SAFETY: the caller's promise.
        unsafe { pinned::store(map, address, from, ends_message, self.note_orphans(key)) }
    }

    /// # Safety
    /// As for [`Self::store`].
    #[cold]
    unsafe fn store_checked(
        requests: &Requests,
        (key, receiver): (Key, Option<Qpn>),
        address: u64,
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        requests.check_copy((key, receiver), (address, from.len()), true, |map, note| unsafe {
            pinned::store(map, address, from, ends_message, note)
        })
    }

    /// Calls `atomic` with the word's present address, and returns its result.
    pub fn modify(
        &self,
        key: Key,
        address: u64,
        atomic: impl Fn(u64) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        match self.requests {
            None => {
                pinned::modify(self.segment.page_map(key), address, atomic, self.note_orphans(key))
            }
            Some(requests) => {
                requests.check_copy((key, None), (address, size_of::<u64>()), true, |map, note| {
                    pinned::modify(map, address, atomic, note)
                })
            }
        }
    }

    #[inline(always)]
    fn note_orphans(self, key: Key) -> impl FnOnce(Release) {
        let Self { log, receiver, .. } = self;
        move |release| copied_orphaned_pages(log, &log.segment, (key, receiver), release, None)
    }
}
