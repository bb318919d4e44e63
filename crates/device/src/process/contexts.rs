//! The open contexts, which are told what happens to their adapter or its port.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;

use crate::events::{AsyncQueue, EventSource};

/// A context, as its adapter knows it.
pub struct OpenContext {
    /// Its first port.
    pub adapter: Adapter,
    pub serial: u64,
    /// An event of a port has that port's number for its token.
    ports: Vec<(Adapter, EventSource<EventKind>)>,
    has_failed: AtomicBool,
}

impl OpenContext {
    /// The adapter has failed under it. That is for good, even if the adapter comes back.
    pub fn has_failed(&self) -> bool {
        // Acquire: pairs with `fail`.
        self.has_failed.load(Ordering::Acquire)
    }

    pub fn ports(&self) -> impl Iterator<Item = Adapter> {
        self.ports.iter().map(|port| port.0)
    }

    pub fn fail(&self) {
        if !self.has_failed.swap(true, Ordering::Release) {
            self.ports[0].1.raise(EventKind::DeviceFatal);
        }
    }
}

#[derive(Default)]
pub struct Contexts(Lock<Vec<Weak<OpenContext>>>);

impl Contexts {
    /// The context hears of its adapter for as long as it keeps the result.
    pub fn open(
        &self,
        ports: &[Adapter],
        serial: u64,
        queue: &Arc<AsyncQueue>,
    ) -> Arc<OpenContext> {
        let with_events = |&port: &Adapter| {
            let events = EventSource::new(queue);
            events.set_token(port.port_num().into());
            (port, events)
        };
        let (adapter, ports) = (ports[0], ports.iter().map(with_events).collect());
        let context = Arc::new(OpenContext { adapter, serial, ports, has_failed: false.into() });
        let mut all = self.0.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&context));
        context
    }

    /// The port with this number, of the context with this serial number.
    pub fn port(&self, serial: u64, port_num: u8) -> Option<Adapter> {
        let context = self.all().into_iter().find(|context| context.serial == serial)?;
        context.ports().find(|port| port.port_num() == port_num)
    }

    pub fn all(&self) -> Vec<Arc<OpenContext>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Raises a port event in each working context that has the port with this index. It takes no lock
    /// of a QP or a CQ.
    pub fn raise(&self, index: u8, event: EventKind) {
        for context in self.all().iter().filter(|context| !context.has_failed()) {
            let port = context.ports.iter().find(|port| port.0.index == index);
            port.inspect(|(_, events)| events.raise(event));
        }
    }
}
