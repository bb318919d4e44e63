//! The open contexts, which are told what happens to their adapter or its port.

use std::collections::BTreeMap;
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
pub struct Contexts {
    open: Lock<Vec<Weak<OpenContext>>>,
    /// By a port's index, how many events it has had that end its membership of multicast groups.
    group_resets: Lock<BTreeMap<u8, u64>>,
    /// Called after each of those.
    pub on_group_reset: Lock<Option<Box<dyn Fn() + Send>>>,
}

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
        let mut all = self.open.lock();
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
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn group_resets(&self, index: u8) -> u64 {
        self.group_resets.lock().get(&index).copied().unwrap_or(0)
    }

    /// Raises a port event in each working context that has the port with this index. It takes no lock
    /// of a QP or a CQ.
    pub fn raise(&self, index: u8, event: EventKind) {
        if matches!(
            event,
            EventKind::PortError | EventKind::LidChange | EventKind::ClientReregister
        ) {
            *self.group_resets.lock().entry(index).or_default() += 1;
            self.on_group_reset.lock().iter().for_each(|callback| callback());
        }
        for context in self.all().iter().filter(|context| !context.has_failed()) {
            let port = context.ports.iter().find(|port| port.0.index == index);
            port.inspect(|(_, events)| events.raise(event));
        }
    }
}
