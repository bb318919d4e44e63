//! A process's memory regions and bound windows, by key.

use softverbs_os::memory::PageMap;
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::ids::{Key, PdId, Qpn};
use softverbs_proto::limits::MAX_MR;
use softverbs_proto::region::{Access, Region, RegionKind};

/// The low bits of a key tell it from earlier keys of its entry; the rest index the table.
pub const TAG_BITS: u32 = u32::BITS - MAX_MR.ilog2();

pub const fn index_of(key: Key) -> usize {
    (key.0 >> TAG_BITS) as usize
}

// An entry's kind. Any other value is the QP of a type 2 window.
const MEMORY: u32 = 1 << 24;
const NULL: u32 = 2 << 24;
const WINDOW: u32 = 3 << 24;

shareable! {
    pub struct KeyEntry {
        /// Zero, which is no region's key, while the entry is free.
        key: AtomicU32,
        access: AtomicU32,
        pd: AtomicU32,
        kind: AtomicU32,
        /// The key that it has, or had last.
        issued: AtomicU32,
        /// For a window, the key of its region, whose `pages` serve it. Otherwise zero.
        parent: AtomicU32,
        pub pages: PageMap,
        iova: AtomicU64,
        address: AtomicU64,
        len: AtomicU64,
    }
}

impl KeyEntry {
    /// The entry must be free, and everyone who found its last region must be done with that.
    pub fn publish(&self, key: Key, region: &Region) {
        self.publish_on(key, region, Key(0));
    }

    /// The same for a window on the region that has the key `parent`.
    pub fn publish_on(&self, key: Key, region: &Region, parent: Key) {
        self.parent.store(parent.0, Ordering::Relaxed);
        let kind = match region.kind {
            RegionKind::Memory => MEMORY,
            RegionKind::Null => NULL,
            RegionKind::Window => WINDOW,
            RegionKind::WindowOf(qpn) => qpn.get(),
        };
        self.kind.store(kind, Ordering::Relaxed);
        self.access.store(region.access.bits(), Ordering::Relaxed);
        self.pd.store(region.pd.0, Ordering::Relaxed);
        self.iova.store(region.iova, Ordering::Relaxed);
        self.address.store(region.address, Ordering::Relaxed);
        self.len.store(region.len, Ordering::Relaxed);
        self.issued.store(key.0, Ordering::Relaxed);
        self.key.store(key.0, Ordering::Release);
    }

    /// Those who have found the region may still be using it: wait until they release their locks.
    pub fn withdraw(&self) {
        self.key.store(0, Ordering::Relaxed);
    }

    /// Like [`Self::withdraw`], for a peer: it leaves a later binding alone.
    pub fn invalidate(&self, key: Key) {
        let _ = self.key.compare_exchange(key.0, 0, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// `None` while the entry is free.
    pub fn key(&self) -> Option<Key> {
        Some(Key(self.key.load(Ordering::Relaxed))).filter(|key| key.0 != 0)
    }

    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<Region> {
        self.has_key(key).then(|| self.region())
    }

    /// The same, unless it is a window or a null region.
    #[inline(always)]
    pub fn find_ordinary(&self, key: Key) -> Option<Region> {
        let is_ordinary = self.has_key(key)
            && self.kind.load(Ordering::Relaxed) == MEMORY
            && self.parent().is_none();
        is_ordinary.then(|| self.region_of_kind(|| RegionKind::Memory))
    }

    /// A free entry has key zero, and may still have the rest of its last region.
    #[inline(always)]
    fn has_key(&self, key: Key) -> bool {
        key.0 != 0 && self.key.load(Ordering::Acquire) == key.0 // Pairs with `publish`.
    }

    /// For messages: also finds a region that has been withdrawn, until the entry is used again.
    pub fn find_past_or_present(&self, key: Key) -> Option<Region> {
        (key.0 != 0 && self.issued.load(Ordering::Relaxed) == key.0).then(|| self.region())
    }

    #[inline(always)]
    pub fn parent(&self) -> Option<Key> {
        Some(Key(self.parent.load(Ordering::Relaxed))).filter(|key| key.0 != 0)
    }

    pub fn was_used(&self) -> bool {
        self.issued.load(Ordering::Relaxed) != 0
    }

    #[inline]
    fn region(&self) -> Region {
        self.region_of_kind(|| match self.kind.load(Ordering::Relaxed) {
            MEMORY => RegionKind::Memory,
            other => rare_kind(other),
        })
    }

    #[inline(always)]
    fn region_of_kind(&self, kind: impl FnOnce() -> RegionKind) -> Region {
        Region {
            pd: PdId(self.pd.load(Ordering::Relaxed)),
            access: Access::from_bits_retain(self.access.load(Ordering::Relaxed)),
            iova: self.iova.load(Ordering::Relaxed),
            address: self.address.load(Ordering::Relaxed),
            len: self.len.load(Ordering::Relaxed),
            // Last, so that the compiler can join its branches with those of the caller.
            kind: kind(),
        }
    }
}

#[cold]
fn rare_kind(kind: u32) -> RegionKind {
    match kind {
        NULL => RegionKind::Null,
        WINDOW => RegionKind::Window,
        qpn => RegionKind::WindowOf(Qpn::new(qpn)),
    }
}
