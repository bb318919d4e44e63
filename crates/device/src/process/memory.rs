//! This process's copies to and from its registered memory.
//!
//! An address here is one that a region has just given for a key: where the bytes were when they
//! were registered. The caller holds a lock that deregistration waits for.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_observe::log::Log;
use softverbs_observe::strict::used_orphaned_pages;
use softverbs_os::memory::{Fault, Release};
use softverbs_os::pinned;
use softverbs_proto::ids::Key;
use softverbs_shm::segment::Segment;

#[derive(Clone, Copy)]
pub struct OwnMemory<'a> {
    pub segment: &'a Segment,
    pub log: &'a Arc<Log>,
}

impl OwnMemory<'_> {
    /// # Safety
    /// The key's region has the range.
    #[inline(always)]
    pub unsafe fn load(&self, to: &[AtomicU8], key: Key, address: u64) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe { pinned::load(self.segment.page_map(key), to, address, self.note_orphans(key)) }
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
        let map = self.segment.page_map(key);
        // SAFETY: the caller's promise.
        unsafe { pinned::store(map, address, from, ends_message, self.note_orphans(key)) }
    }

    /// Calls `atomic` with the word's present address, and returns its result.
    pub fn modify(
        &self,
        key: Key,
        address: u64,
        atomic: impl Fn(u64) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        pinned::modify(self.segment.page_map(key), address, atomic, self.note_orphans(key))
    }

    #[inline(always)]
    fn note_orphans(self, key: Key) -> impl FnOnce(Release) {
        move |release| used_orphaned_pages(self.log, self.segment, key, release)
    }
}
