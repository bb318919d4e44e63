//! Counts the events of an id that are unread or unacknowledged.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar};

use softverbs_observe::calls::await_acknowledgements;
use softverbs_os::fork::Generation;
use softverbs_os::sync::Lock;

use crate::Error;

/// Names an id within its process.
pub type Key = u64;

/// The event counts of an id, or of one of its multicast groups.
pub struct EventCounts {
    pub key: Key,
    pub token: AtomicUsize,
    pub unread: AtomicUsize,
    generation: Generation,
    unacknowledged: Lock<usize>,
    acknowledged: Condvar,
}

impl EventCounts {
    pub fn new() -> Arc<Self> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            key: KEYS.fetch_add(1, Ordering::Relaxed),
            token: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            generation: Generation::current(),
            unacknowledged: Lock::new(0),
            acknowledged: Condvar::new(),
        })
    }

    pub fn check_ours(&self) -> Result<(), Error> {
        check_ours(self.generation)
    }

    /// Waits until every event that was read is acknowledged.
    pub fn wait_for_acks(&self) {
        let count = self.unacknowledged.lock();
        await_acknowledgements(&self.acknowledged, count, |&count| count, "rdma_ack_cm_event");
    }
}

pub(crate) fn check_ours(generation: Generation) -> Result<(), Error> {
    if generation.is_current() { Ok(()) } else { Err(softverbs_device::Error::Inherited.into()) }
}

/// Stands for an event that was read and is not acknowledged yet.
pub(crate) struct PendingAck(Arc<EventCounts>);

impl PendingAck {
    pub fn new(counts: Arc<EventCounts>) -> Self {
        *counts.unacknowledged.lock() += 1;
        Self(counts)
    }
}

impl Drop for PendingAck {
    fn drop(&mut self) {
        if self.0.generation.is_current() {
            *self.0.unacknowledged.lock() -= 1;
            self.0.acknowledged.notify_all();
        }
    }
}
