//! A process's memory regions, by key.

use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::limits::MAX_MR;
use softverbs_proto::region::{Access, Region};

/// The low bits of a key tell it from earlier keys of its entry; the rest index the table.
pub const TAG_BITS: u32 = u32::BITS - MAX_MR.ilog2();

pub const fn index_of(key: Key) -> usize {
    (key.0 >> TAG_BITS) as usize
}

shareable! {
    pub struct KeyEntry {
        /// Zero, which is no region's key, while the entry is free.
        key: AtomicU32,
        access: AtomicU32,
        pd: AtomicU32,
        iova: AtomicU64,
        address: AtomicU64,
        len: AtomicU64,
    }
}

impl KeyEntry {
    /// The entry must be free, and everyone who found its last region must be done with that.
    pub fn publish(&self, key: Key, region: &Region) {
        self.access.store(region.access.bits(), Ordering::Relaxed);
        self.pd.store(region.pd.0, Ordering::Relaxed);
        self.iova.store(region.iova, Ordering::Relaxed);
        self.address.store(region.address, Ordering::Relaxed);
        self.len.store(region.len, Ordering::Relaxed);
        self.key.store(key.0, Ordering::Release);
    }

    /// Those who have found the region may still be using it: wait out their locks' tenures.
    pub fn withdraw(&self) {
        self.key.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<Region> {
        // Acquire: pairs with `publish`.
        (key.0 != 0 && self.key.load(Ordering::Acquire) == key.0).then(|| Region {
            pd: PdId(self.pd.load(Ordering::Relaxed)),
            access: Access::from_bits_retain(self.access.load(Ordering::Relaxed)),
            iova: self.iova.load(Ordering::Relaxed),
            address: self.address.load(Ordering::Relaxed),
            len: self.len.load(Ordering::Relaxed),
        })
    }
}
