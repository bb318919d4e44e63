//! DEVX's event channels, and what objects send there.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};

use softverbs_device::Error;
use softverbs_os::fork::Generation;
use softverbs_os::notifier::Notifier;
use softverbs_os::sync::Lock;

/// Linux keeps this many for a channel.
const MOST_EVENTS: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub cookie: u64,
    pub event_type: u8,
    /// That of the object.
    pub number: u32,
}

pub struct EventChannel {
    /// The program gets only cookies, and one for all events of a kind that wait.
    pub omits_data: bool,
    generation: Generation,
    notifier: Notifier,
    pending: Lock<VecDeque<Event>>,
}

impl EventChannel {
    pub fn new(omits_data: bool) -> Result<Arc<Self>, Error> {
        let (generation, notifier) = (Generation::current(), Notifier::new()?);
        Ok(Arc::new(Self { omits_data, generation, notifier, pending: Lock::default() }))
    }

    /// Readable while an event waits.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }

    /// Waits unless the descriptor says not to. A cancellation point.
    pub fn next(&self) -> Result<Event, Error> {
        while self.generation.is_current() {
            self.notifier.wait()?;
            if let Some(event) = self.pending.lock().pop_front() {
                return Ok(event);
            }
        }
        Err(Error::Inherited)
    }

    fn raise(&self, event: Event) {
        let mut pending = self.pending.lock();
        if pending.len() < MOST_EVENTS && !(self.omits_data && pending.contains(&event)) {
            pending.push_back(event);
            self.notifier.post();
        }
    }
}

/// Who wants which events of one object.
#[derive(Default)]
pub struct Subscribers(Lock<Vec<(Weak<EventChannel>, Event)>>);

impl Subscribers {
    pub fn add(&self, channel: &Arc<EventChannel>, event: Event) {
        self.0.lock().push((Arc::downgrade(channel), event));
    }

    pub fn raise(&self, event_type: u8) {
        for (channel, event) in self.0.lock().iter().filter(|it| it.1.event_type == event_type) {
            channel.upgrade().inspect(|channel| channel.raise(*event));
        }
    }
}
