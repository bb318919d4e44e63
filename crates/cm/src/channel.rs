//! Event channels, and the acknowledgements that destruction and migration wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar};

use softverbs_device::seam::await_acknowledgements;
use softverbs_os::fork::Generation;
use softverbs_os::notifier::Notifier;
use softverbs_os::sync::Lock;

use crate::{Error, Event, manager};

/// Names an id within its process.
pub(crate) type Key = u64;

/// An account with a channel: that of an id, or of one of its multicast groups.
pub(crate) struct Ledger {
    pub key: Key,
    pub token: AtomicUsize,
    pub unread: AtomicUsize,
    generation: Generation,
    unacknowledged: Lock<usize>,
    settled: Condvar,
}

impl Ledger {
    pub fn new() -> Arc<Self> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            key: KEYS.fetch_add(1, Ordering::Relaxed),
            token: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            generation: Generation::current(),
            unacknowledged: Lock::new(0),
            settled: Condvar::new(),
        })
    }

    pub fn check_ours(&self) -> Result<(), Error> {
        check_ours(self.generation)
    }

    /// Waits until every event that was read is acknowledged.
    pub fn settle(&self) {
        let count = self.unacknowledged.lock();
        await_acknowledgements(&self.settled, count, |&count| count, "rdma_ack_cm_event");
    }
}

fn check_ours(generation: Generation) -> Result<(), Error> {
    if generation.is_current() { Ok(()) } else { Err(softverbs_device::Error::Inherited.into()) }
}

/// Stands for an event that was read and is not acknowledged yet.
pub(crate) struct Receipt(Arc<Ledger>);

impl Receipt {
    fn new(ledger: Arc<Ledger>) -> Self {
        *ledger.unacknowledged.lock() += 1;
        Self(ledger)
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.0.generation.is_current() {
            *self.0.unacknowledged.lock() -= 1;
            self.0.settled.notify_all();
        }
    }
}

/// A queue of events behind a descriptor. A clone is the same channel.
#[derive(Clone)]
pub struct Channel(Arc<Inner>);

struct Inner {
    notifier: Notifier,
    generation: Generation,
    queue: Lock<Queue>,
}

#[derive(Default)]
struct Queue {
    serial: u64,
    events: BTreeMap<u64, (Arc<Ledger>, Event)>,
    /// So that destroying an id does not scan the events of all others.
    by_id: BTreeSet<(Key, u64)>,
}

impl Queue {
    fn remove(&mut self, serial: u64) -> Option<(Arc<Ledger>, Event)> {
        let (ledger, event) = self.events.remove(&serial)?;
        self.by_id.remove(&(ledger.key, serial));
        ledger.unread.fetch_sub(1, Ordering::Relaxed);
        Some((ledger, event))
    }
}

impl Channel {
    pub fn new() -> Result<Self, Error> {
        let (notifier, generation) = (Notifier::new()?, Generation::current());
        Ok(Self(Arc::new(Inner { notifier, generation, queue: Lock::default() })))
    }

    /// Readable while an event waits.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.notifier.as_fd()
    }

    /// Blocks unless the descriptor is non-blocking. A signal ends the wait, and the thread may be
    /// cancelled in it, so the caller should hold nothing that must be dropped.
    pub fn next_event(&self) -> Result<Event, Error> {
        self.check_ours()?;
        loop {
            self.0.notifier.wait()?;
            if let Some(event) = self.collect_event() {
                return Ok(event);
            }
        }
    }

    /// Never blocks.
    pub fn try_next_event(&self) -> Option<Event> {
        self.collect_event().inspect(|_| self.0.notifier.retract())
    }

    /// For a caller that has just read the descriptor itself. The event may have been withdrawn.
    pub fn collect_event(&self) -> Option<Event> {
        self.check_ours().ok()?;
        let mut queue = self.0.queue.lock();
        let first = *queue.events.keys().next()?;
        let (ledger, event) = queue.remove(first)?;
        // Under the queue's lock, so that an event is always either withdrawn or waited for.
        let token = ledger.token.load(Ordering::Relaxed);
        let ledgers = [ledger].into_iter().chain(event.membership.clone());
        Some(Event { token, receipts: ledgers.map(Receipt::new).collect(), ..event })
    }

    /// Ends the ids that are still on it, as dropping them would. Calls on them then fail.
    pub fn close(&self) {
        // Each id has a clone.
        if Arc::strong_count(&self.0) > 1 && self.check_ours().is_ok() {
            drop(manager::with(|manager| Ok(manager.remove_all_on(self))));
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn check_ours(&self) -> Result<(), Error> {
        check_ours(self.0.generation)
    }

    pub(crate) fn raise(&self, ledger: &Arc<Ledger>, event: Event) {
        let queue = &mut *self.0.queue.lock();
        queue.serial += 1;
        queue.by_id.insert((ledger.key, queue.serial));
        queue.events.insert(queue.serial, (ledger.clone(), event));
        ledger.unread.fetch_add(1, Ordering::Relaxed);
        self.0.notifier.post();
    }

    /// Takes back those of an id's unread events that `wanted` picks. They may hold ids, so they
    /// must not be dropped under the manager's lock.
    pub(crate) fn withdraw(&self, key: Key, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let queue = &mut *self.0.queue.lock();
        let serials = queue.by_id.range((key, 0)..=(key, u64::MAX)).map(|&(_, serial)| serial);
        let serials: Vec<_> = serials.filter(|serial| wanted(&queue.events[serial].1)).collect();
        let removed = serials.into_iter().filter_map(|serial| queue.remove(serial));
        removed.map(|(_, event)| event).inspect(|_| self.0.notifier.retract()).collect()
    }
}
