//! Devices, and contexts on them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_observe::calls::{self, CallScope, Scoped};
use softverbs_observe::scoped_by;
use softverbs_os::Errno;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::{DeviceAttr, LOOPBACK_INDEX, PortAttr};
use softverbs_proto::ethernet::offer::Offer;
use softverbs_proto::event::EventKind;
use softverbs_proto::gids::GidType;
use softverbs_proto::ids::Gid;
use softverbs_proto::profile::Features;
use softverbs_proto::qp::within;

use super::direct::DirectAccess;
use super::fabric::FabricView;
use super::shared::Shared;
use crate::events::AsyncQueue;
use crate::qp::state;
use crate::runtime::{self, Membership};

/// An adapter that can be opened. Having one costs nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    ports: Vec<Adapter>,
    settings: Settings,
}

/// Says why there is no device to list.
fn told(error: impl Into<Error>) -> Error {
    let error = error.into();
    calls::unusable(String::new(), &error);
    error
}

impl Device {
    /// The devices that the environment asks for.
    pub fn list() -> Result<Vec<Self>, Error> {
        Self::find(&Settings::from_env().map_err(told)?)
    }

    /// None, if the settings name a host that the fabric lacks.
    pub fn list_with(settings: &Settings) -> Vec<Self> {
        Self::find(settings).unwrap_or_default()
    }

    /// The devices that `settings` ask for.
    pub fn find(settings: &Settings) -> Result<Vec<Self>, Error> {
        let adapters = softverbs_management::adapters(settings).map_err(told)?;
        // A topology may give the host more than were asked for.
        let settings = Settings { devices: adapters.len() as u8, ..settings.clone() };
        let device = |ports: &[Adapter]| Self { ports: ports.into(), settings: settings.clone() };
        Ok(adapters.chunk_by(|a, b| a.device_index() == b.device_index()).map(device).collect())
    }

    /// Its name, its GUID, and the addresses of its first port.
    pub fn adapter(&self) -> Adapter {
        self.ports[0]
    }

    pub fn ports(&self) -> &[Adapter] {
        &self.ports
    }

    pub fn open(&self) -> Result<Context, Error> {
        let attach = |it: Membership| {
            let process = it.runtime().process();
            self.ports.iter().try_for_each(|&port| process.subnet.attach(port, &self.settings))?;
            process.counts.open(&process.fabric, &self.settings)?;
            process.quotas.open(&process.fabric, self.adapter(), self.settings.wire)?;
            Ok(it)
        };
        let membership = Membership::new(&self.settings).and_then(attach).inspect_err(|error| {
            calls::unusable(format!("cannot open {}", self.adapter().name()), error);
        })?;
        let (runtime, process) = (membership.runtime().clone(), membership.runtime().process());
        let events = AsyncQueue::new()?;
        process.outages.follow();
        let open = process.contexts.open(&self.ports, process.numbers.serial(), &events);
        if !process.outages.may_open(&open) {
            return Err(Error::Injected(Errno::IO));
        }
        let shared =
            Shared { runtime, adapter: self.adapter(), events, open, handles: Default::default() };
        Ok(Context { shared: Arc::new(shared), _membership: membership })
    }
}

/// An open device. Dropping it resets the QPs that are left, so their memory is safe to free.
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    _membership: Membership,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Gid,
    pub kind: GidType,
    /// The network interface that has the address, or zero.
    pub ifindex: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub kind: EventKind,
    /// That of the CQ, QP or SRQ, which must acknowledge the event.
    pub token: usize,
}

impl Context {
    /// Its first port.
    pub fn adapter(&self) -> Adapter {
        self.shared.adapter
    }

    /// The port with this number, as it is now.
    pub fn port(&self, port_num: u32) -> Result<Adapter, Error> {
        Ok(self.shared.port(port_num)?)
    }

    /// Checks that this model of adapter has the features.
    pub fn require(&self, features: Features) -> Result<(), Error> {
        self.shared.require(features)
    }

    pub fn direct_access(&self) -> DirectAccess {
        DirectAccess::new(&self.shared)
    }

    /// Fails unless the adapter has raw packet QPs here.
    pub fn ethernet_offer(&self) -> Result<Offer, Error> {
        self.shared.ethernet_port().map(|(_, offer)| offer)
    }

    pub fn fabric(&self) -> FabricView<'_> {
        FabricView(&self.shared)
    }

    /// Whether the adapter has failed under this context. That is for good.
    pub fn has_failed(&self) -> bool {
        self.scope().has_failed
    }

    /// Decides whether the set-up call `name` is made, by the rules of this context's fabric.
    pub fn check_call(&self, name: &'static str, scope: CallScope) -> Result<(), Errno> {
        // In a forked child, the call itself says what is wrong.
        scope.check_by(self.shared.own_process().ok().map(|process| &*process.rules), name)
    }

    pub fn query_device(&self) -> DeviceAttr {
        self.adapter().attr()
    }

    pub fn query_port(&self, port: u32) -> Result<PortAttr, Error> {
        let (adapter, process) = (self.port(port)?, self.shared.process());
        let is_down = process.is_ours() && process.outages.port_is_down(adapter.index);
        process.subnet.site(adapter).inspect(|site| site.reap_managers());
        let attr = process.subnet.port(adapter).with_cable(process.settings.cable).attr();
        Ok(if is_down { attr.unplugged() } else { attr })
    }

    /// `None` for an entry that is empty.
    pub fn query_gid(&self, port: u32, index: u32) -> Result<Option<GidEntry>, Error> {
        let adapter = self.port(port)?;
        let index = within("the GID index", index.into(), adapter.gid_table_len() - 1)?;
        let gid = self.shared.process().subnet.port(adapter).gid(index);
        let ifindex = if adapter.link == LinkLayer::Ethernet && !adapter.is_efa() {
            LOOPBACK_INDEX
        } else {
            0
        };
        let ifindex = adapter.uplink.map_or(ifindex, |uplink| uplink.ifindex);
        Ok(gid.zip(adapter.gid_entry(index)).map(|(gid, it)| GidEntry {
            gid,
            kind: it.kind,
            ifindex,
        }))
    }

    pub fn query_pkey(&self, port: u32, index: u32) -> Result<u16, Error> {
        let adapter = self.port(port)?;
        within("the P_Key index", index.into(), u32::from(adapter.port.pkey_table_len) - 1)?;
        Ok(self.shared.process().subnet.port(adapter).pkey(index as u16).0)
    }

    /// Readable while an event waits.
    pub fn async_fd(&self) -> BorrowedFd<'_> {
        self.shared.events.fd()
    }

    /// Blocks unless the descriptor is non-blocking. A signal ends the wait, and the thread may be
    /// cancelled in it, so the caller should hold nothing that must be dropped.
    pub fn next_event(&self) -> Result<AsyncEvent, Error> {
        runtime::catch_up(self.shared.own_runtime()?);
        self.shared.process().subnet.follow();
        let (token, kind) = self.shared.events.next()?;
        Ok(AsyncEvent { kind, token })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        drop(self.shared.handles().map(|mut handles| std::mem::take(&mut *handles)));
        let Ok(runtime) = self.shared.own_runtime() else { return };
        for slot in runtime.qps.0.iter().take_while(|_| Arc::strong_count(&self.shared) > 1) {
            if slot.with(|qp| qp.context.setup.context == self.shared.open.serial) == Some(true) {
                runtime::settle(runtime, slot);
                slot.with(|qp| state::shut_down(runtime.process(), qp));
            }
        }
    }
}

scoped_by!(Context, shared);

impl Scoped for Device {
    fn scope(&self) -> CallScope {
        self.adapter().scope()
    }
}
