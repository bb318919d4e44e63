//! Devices, and contexts on them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::{Adapter, AddressError, GidType};
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::{DeviceAttr, LOOPBACK_INDEX, PortAttr};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Gid;
use softverbs_proto::limits::{GID_TABLE_LEN, PORT};
use softverbs_proto::qp::within;

use super::handles::Handles;
use crate::Error;
use crate::events::AsyncQueue;
use crate::node::adapters::Opening;
use crate::node::{Membership, Node};
use crate::seam;
use crate::seam::faults::aims_at;

/// An adapter that can be opened. Having one costs nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    adapter: Adapter,
    settings: Settings,
}

/// Says why there is no device to list.
fn told(error: impl Into<Error>) -> Error {
    let error = error.into();
    seam::unusable(String::new(), &error);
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
        let device = |adapter| Self { adapter, settings: settings.clone() };
        Ok(adapters.into_iter().map(device).collect())
    }

    /// Its name, GUID and addresses.
    pub fn adapter(&self) -> Adapter {
        self.adapter
    }

    pub fn open(&self) -> Result<Context, Error> {
        let attach = |it: Membership| it.node().attach(self.adapter, &self.settings).map(|()| it);
        let membership = Membership::new(&self.settings).and_then(attach).inspect_err(|error| {
            seam::unusable(format!("cannot open {}", self.adapter.name()), error);
        })?;
        let node = membership.node().clone();
        let (serial, events) = (node.numbers.serial(), AsyncQueue::new()?);
        node.follow_outages();
        let opening = node.adapters.open(self.adapter, serial, &events);
        if !node.may_open(&opening) {
            return Err(Error::Injected(Errno::IO));
        }
        let handles = Handles::default();
        let shared = Shared { node, adapter: self.adapter, serial, events, opening, handles };
        Ok(Context { shared: Arc::new(shared), _membership: membership })
    }
}

/// What a context's objects need of it. They may outlive it.
pub(crate) struct Shared {
    pub node: Arc<Node>,
    pub adapter: Adapter,
    pub serial: u64,
    pub events: Arc<AsyncQueue>,
    pub opening: Arc<Opening>,
    pub handles: Handles,
}

impl Shared {
    /// For what only shared memory carries.
    pub fn check_unwired(&self, what: &'static str) -> Result<(), Error> {
        self.adapter.uplink.map_or(Ok(()), |_| Err(Error::Unsupported(what)))
    }

    /// Checks the context of an object that is to be used with this one's.
    pub fn check_owns(&self, theirs: &Self) -> Result<(), Error> {
        let owns = std::ptr::eq(self, theirs);
        if owns { Ok(()) } else { Err(Error::Invalid("the objects belong to different contexts")) }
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
    pub fn adapter(&self) -> Adapter {
        self.shared.adapter
    }

    pub fn query_device(&self) -> DeviceAttr {
        self.adapter().attr()
    }

    pub fn query_port(&self, port: u32) -> Result<PortAttr, Error> {
        let (adapter, node) = (self.adapter_with(port)?, &self.shared.node);
        let is_down = node.is_ours() && {
            node.follow_outages();
            node.port_is_down(adapter.index)
        };
        node.site(adapter).inspect(|site| site.reap_managers());
        let attr = node.port(adapter).attr();
        Ok(if is_down { attr.unplugged() } else { attr })
    }

    /// `None` for an entry that is empty.
    pub fn query_gid(&self, port: u32, index: u32) -> Result<Option<GidEntry>, Error> {
        let adapter = self.adapter_with(port)?;
        let index = within("the GID index", index.into(), GID_TABLE_LEN - 1)?;
        let gid = self.shared.node.port(adapter).gid(index);
        let ifindex = if adapter.link == LinkLayer::Ethernet { LOOPBACK_INDEX } else { 0 };
        let ifindex = adapter.uplink.map_or(ifindex, |uplink| uplink.ifindex);
        Ok(gid.map(|gid| GidEntry { gid, kind: adapter.gid_type(), ifindex }))
    }

    pub fn query_pkey(&self, port: u32, index: u32) -> Result<u16, Error> {
        let adapter = self.adapter_with(port)?;
        within("the P_Key index", index.into(), u32::from(adapter.port.pkey_table_len) - 1)?;
        Ok(self.shared.node.port(adapter).pkey(index as u16).0)
    }

    fn adapter_with(&self, port: u32) -> Result<Adapter, AddressError> {
        let port = port.try_into().unwrap_or(u8::MAX);
        if port == PORT { Ok(self.adapter()) } else { Err(AddressError::NoSuchPort(port)) }
    }

    /// Readable while an event waits.
    pub fn async_fd(&self) -> BorrowedFd<'_> {
        self.shared.events.fd()
    }

    /// Blocks unless the descriptor is non-blocking. A signal ends the wait, and the thread may be
    /// cancelled in it, so the caller should hold nothing that must be dropped.
    pub fn next_event(&self) -> Result<AsyncEvent, Error> {
        self.shared.node.check_ours()?;
        self.shared.node.catch_up();
        self.shared.node.follow_subnet();
        let (token, kind) = self.shared.events.next()?;
        Ok(AsyncEvent { kind, token })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.shared.forget_handles();
        let Shared { node, serial, .. } = &*self.shared;
        if node.is_ours() && Arc::strong_count(&self.shared) > 1 {
            for slot in node.qps.iter() {
                if slot.with(|qp| qp.setup.context == *serial) == Some(true) {
                    super::qp::settle(node, slot);
                    slot.with(|qp| qp.shut_down(node));
                }
            }
        }
    }
}

aims_at!(Context, shared);

aims_at!(Device, adapter);
