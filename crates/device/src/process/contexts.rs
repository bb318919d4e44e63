//! The open contexts, which are told what happens to their adapter or its port.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::limits::PORT;

use crate::events::{AsyncQueue, EventSource};

/// A context, as its adapter knows it.
pub struct OpenContext {
    pub adapter: Adapter,
    pub serial: u64,
    events: EventSource<EventKind>,
    has_failed: AtomicBool,
}

impl OpenContext {
    /// The adapter has failed under it. That is for good, even if the adapter comes back.
    pub fn has_failed(&self) -> bool {
        // Acquire: pairs with `fail`.
        self.has_failed.load(Ordering::Acquire)
    }

    pub fn fail(&self) {
        if !self.has_failed.swap(true, Ordering::Release) {
            self.events.raise(EventKind::DeviceFatal);
        }
    }
}

#[derive(Default)]
pub struct Contexts(Lock<Vec<Weak<OpenContext>>>);

impl Contexts {
    /// The context hears of its adapter for as long as it keeps the result.
    pub fn open(&self, adapter: Adapter, serial: u64, queue: &Arc<AsyncQueue>) -> Arc<OpenContext> {
        let events = EventSource::new(queue);
        events.set_token(PORT.into());
        let context = Arc::new(OpenContext { adapter, serial, events, has_failed: false.into() });
        let mut all = self.0.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&context));
        context
    }

    pub fn all(&self) -> Vec<Arc<OpenContext>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Raises a port event in each working context on the adapter with this index. It takes no lock
    /// of a QP or a CQ.
    pub fn raise(&self, index: u8, event: EventKind) {
        for context in self.all() {
            if context.adapter.index == index && !context.has_failed() {
                context.events.raise(event);
            }
        }
    }
}
