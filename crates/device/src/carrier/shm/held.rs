//! The QPs that hold a peer's responses back, for the time that those take on a cable.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_os::sync::Lock;

#[derive(Default)]
pub struct HeldResponses {
    qps: Lock<BTreeSet<u32>>,
    is_any: AtomicBool,
}

impl HeldResponses {
    /// Call it before the responses' slots are freed.
    pub fn insert(&self, qp: u32) {
        let mut qps = self.qps.lock();
        qps.insert(qp);
        self.is_any.store(true, Ordering::Relaxed); // Ordered by `Outbound::release`.
    }

    /// Call it once their requests have completed.
    pub fn remove(&self, qp: u32) {
        let mut qps = self.qps.lock();
        qps.remove(&qp);
        self.is_any.store(!qps.is_empty(), Ordering::Release);
    }

    #[inline]
    pub fn is_any(&self) -> bool {
        self.is_any.load(Ordering::Acquire) // Pairs with `remove`.
    }

    /// By their indices.
    pub fn qps(&self) -> Vec<u32> {
        self.qps.lock().iter().copied().collect()
    }
}
