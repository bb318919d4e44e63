//! The queue behind an event channel.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::fork::Generation;
use softverbs_os::notifier::Notifier;
use softverbs_os::sync::Lock;

use crate::Error;
use crate::event::Event;
use crate::event_counts::{EventCounts, Key, PendingAck, check_ours};

/// A queue of events behind a descriptor. A clone is the same queue.
#[derive(Clone)]
pub struct EventQueue(Arc<Inner>);

struct Inner {
    notifier: Notifier,
    generation: Generation,
    unread: Lock<Events>,
}

#[derive(Default)]
struct Events {
    serial: u64,
    events: BTreeMap<u64, (Arc<EventCounts>, Event)>,
    /// So that destroying an id does not scan the events of all others.
    by_id: BTreeSet<(Key, u64)>,
}

impl Events {
    fn remove(&mut self, serial: u64) -> Option<(Arc<EventCounts>, Event)> {
        let (counts, event) = self.events.remove(&serial)?;
        self.by_id.remove(&(counts.key, serial));
        counts.unread.fetch_sub(1, Ordering::Relaxed);
        Some((counts, event))
    }
}

impl EventQueue {
    pub fn new() -> Result<Self, Error> {
        let (notifier, generation) = (Notifier::new()?, Generation::current());
        Ok(Self(Arc::new(Inner { notifier, generation, unread: Lock::default() })))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.notifier.as_fd()
    }

    pub fn next_event(&self) -> Result<Event, Error> {
        self.check_ours()?;
        loop {
            self.0.notifier.wait()?;
            if let Some(event) = self.collect_event() {
                return Ok(event);
            }
        }
    }

    pub fn try_next_event(&self) -> Option<Event> {
        self.collect_event().inspect(|_| self.0.notifier.retract())
    }

    pub fn collect_event(&self) -> Option<Event> {
        self.check_ours().ok()?;
        let mut queue = self.0.unread.lock();
        let first = *queue.events.keys().next()?;
        let (counts, event) = queue.remove(first)?;
        // Under the queue's lock, so that an event is always either withdrawn or waited for.
        let token = counts.token.load(Ordering::Relaxed);
        let all_counts = [counts].into_iter().chain(event.membership.clone());
        Some(Event { token, pending_acks: all_counts.map(PendingAck::new).collect(), ..event })
    }

    /// Whether anything else has a clone of it, as each of its ids does.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn check_ours(&self) -> Result<(), Error> {
        check_ours(self.0.generation)
    }

    pub fn raise(&self, counts: &Arc<EventCounts>, event: Event) {
        let queue = &mut *self.0.unread.lock();
        queue.serial += 1;
        queue.by_id.insert((counts.key, queue.serial));
        queue.events.insert(queue.serial, (counts.clone(), event));
        counts.unread.fetch_add(1, Ordering::Relaxed);
        self.0.notifier.post_without_signal();
    }

    /// Takes back those of an id's unread events that `wanted` picks.
    pub fn withdraw(&self, key: Key, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let queue = &mut *self.0.unread.lock();
        let serials = queue.by_id.range((key, 0)..=(key, u64::MAX)).map(|&(_, serial)| serial);
        let serials: Vec<_> = serials.filter(|serial| wanted(&queue.events[serial].1)).collect();
        let removed = serials.into_iter().filter_map(|serial| queue.remove(serial));
        removed.map(|(_, event)| event).inspect(|_| self.0.notifier.retract()).collect()
    }
}
