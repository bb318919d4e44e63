//! Devices, and contexts on them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softverbs_os::settings::Settings;
use softverbs_proto::adapter::{Adapter, AddressError, GidType};
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Gid, Lid};
use softverbs_proto::limits::{DEFAULT_PKEY, GID_TABLE_LEN, PKEY_TABLE_LEN, PORT};
use softverbs_proto::qp::within;

use crate::Error;
use crate::events::AsyncQueue;
use crate::node::{Membership, Node};

/// An adapter that can be opened. Having one costs nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    adapter: Adapter,
    settings: Settings,
}

impl Device {
    /// The devices that the environment asks for.
    pub fn list() -> Result<Vec<Self>, Error> {
        let settings =
            Settings::from_env().inspect_err(|error| softverbs_os::say(format_args!("{error}")))?;
        Ok(Self::list_with(&settings))
    }

    pub fn list_with(settings: &Settings) -> Vec<Self> {
        let adapters = (0..settings.devices).map(|index| Adapter { index, link: settings.link });
        adapters.map(|adapter| Self { adapter, settings: settings.clone() }).collect()
    }

    /// Its name, GUID and addresses.
    pub fn adapter(&self) -> Adapter {
        self.adapter
    }

    pub fn open(&self) -> Result<Context, Error> {
        let membership = Membership::new(&self.settings).inspect_err(|error| {
            // Programs report this as a missing device at best, so it is said even when quiet.
            softverbs_os::say(format_args!("cannot open {}: {error}", self.adapter.name()));
        })?;
        let node = membership.node().clone();
        let serial = node.numbers.serial();
        let shared = Shared { node, adapter: self.adapter, serial, events: AsyncQueue::new()? };
        Ok(Context { shared: Arc::new(shared), _membership: membership })
    }
}

/// What a context's objects need of it. They may outlive it.
pub(crate) struct Shared {
    pub node: Arc<Node>,
    pub adapter: Adapter,
    pub serial: u64,
    pub events: Arc<AsyncQueue>,
}

/// An open device. Dropping it resets the QPs that are left, so their memory is safe to free.
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    _membership: Membership,
}

/// What [`softverbs_proto::limits`] does not say about an adapter.
#[derive(Clone, Copy, Debug)]
pub struct DeviceAttr {
    pub firmware: &'static str,
    pub guid: u64,
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    /// `IBV_DEVICE_*`.
    pub capabilities: u32,
    /// A bit for each size that is supported.
    pub page_sizes: u64,
    pub completion_vectors: u32,
}

/// A port, with the codes of PortInfo (IBA 14.2.5.6).
#[derive(Clone, Copy, Debug)]
pub struct PortAttr {
    pub link: LinkLayer,
    pub state: u8,
    pub phys_state: u8,
    pub mtu: Mtu,
    pub lid: Lid,
    pub sm_lid: Lid,
    /// `IBV_PORT_*`.
    pub capabilities: u32,
    pub active_width: u8,
    pub active_speed: u8,
    pub max_vl_num: u8,
    pub subnet_timeout: u8,
    pub grh_required: bool,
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
        const CURR_QP_STATE_MOD: u32 = 1 << 7;
        const SYS_IMAGE_GUID: u32 = 1 << 11;
        const RC_RNR_NAK_GEN: u32 = 1 << 12;
        let guid = self.adapter().guid();
        DeviceAttr {
            firmware: env!("CARGO_PKG_VERSION"),
            guid,
            vendor_id: (guid >> 40) as u32,
            vendor_part_id: 1,
            capabilities: CURR_QP_STATE_MOD | SYS_IMAGE_GUID | RC_RNR_NAK_GEN,
            page_sizes: !0xfff,
            // All vectors are the same here, but programs pick one by thread or by processor.
            completion_vectors: 64,
        }
    }

    pub fn query_port(&self, port: u32) -> Result<PortAttr, Error> {
        const ACTIVE: u8 = 4;
        const LINK_UP: u8 = 5;
        const WIDTH_4X: u8 = 2;
        const SPEED_EDR: u8 = 32;
        const EXTENDED_SPEEDS: u32 = 1 << 14;
        const IP_BASED_GIDS: u32 = 1 << 26;
        let adapter = self.adapter_with(port)?;
        let is_ethernet = adapter.link == LinkLayer::Ethernet;
        Ok(PortAttr {
            link: adapter.link,
            state: ACTIVE,
            phys_state: LINK_UP,
            mtu: Mtu::MAX,
            lid: adapter.lid(),
            sm_lid: Adapter { index: 0, ..adapter }.lid(),
            capabilities: if is_ethernet { IP_BASED_GIDS } else { EXTENDED_SPEEDS },
            active_width: WIDTH_4X,
            active_speed: SPEED_EDR,
            max_vl_num: 1,
            subnet_timeout: if is_ethernet { 0 } else { 18 },
            grh_required: is_ethernet,
        })
    }

    /// `None` for an entry that is empty.
    pub fn query_gid(&self, port: u32, index: u32) -> Result<Option<GidEntry>, Error> {
        const LOOPBACK: u32 = 1;
        let adapter = self.adapter_with(port)?;
        let gid = adapter.gid(within("the GID index", index.into(), GID_TABLE_LEN - 1)?);
        let ifindex = if adapter.link == LinkLayer::Ethernet { LOOPBACK } else { 0 };
        Ok(gid.map(|gid| GidEntry { gid, kind: adapter.gid_type(), ifindex }))
    }

    pub fn query_pkey(&self, port: u32, index: u32) -> Result<u16, Error> {
        self.adapter_with(port)?;
        within("the P_Key index", index.into(), u32::from(PKEY_TABLE_LEN) - 1)?;
        Ok(DEFAULT_PKEY)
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
        let (token, kind) = self.shared.events.next()?;
        Ok(AsyncEvent { kind, token })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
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
