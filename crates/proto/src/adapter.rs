//! Adapters, their addresses, and what they say about themselves.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::address::{AddressVector, Architecture, LinkLayer, Mtu, opa_port_guid};
use crate::attributes::{
    ACTIVE, DATA_LANES, DeviceAttr, PORT_CAPABILITIES, PORT_CAPABILITIES_2, PortAttr,
    SUBNET_TIMEOUT, SWITCH_LID,
};
use crate::gids::{self, GidAddress, GidEntry, GidSlot, GidType};
use crate::grh::Grh;
use crate::ids::{Gid, Lid, Pkey};
use crate::profile::{DeviceName, Driver, Features, Hardware, Profile, SOFT};

/// A locally administered EUI-64, so that no vendor's adapter has the same.
const FIRST_GUID: u64 = 0x0273_76ff_fe00_0001;
/// Adapters' own IP addresses lie in the loopback range, which every host has.
const FIRST_IP: Ipv4Addr = Ipv4Addr::new(127, 86, 0, 1);
/// And their routable IPv6 addresses are unique local ones.
const FIRST_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x7600, 0, 0, 0, 0, 0, 1);

/// One port of an adapter, as every process on the fabric knows it. Most adapters have no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adapter {
    /// Counts the ports of its own host.
    pub index: u8,
    pub profile: &'static Profile,
    pub link: LinkLayer,
    pub port: EndPort,
    pub uplink: Option<Uplink>,
    /// A fault rule has [moved](gids::moved) the entries of its GID table.
    pub has_moved_gids: bool,
}

/// The IP address at which an adapter speaks RoCEv2, and the interface that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uplink {
    pub address: Gid,
    pub ifindex: u32,
    pub mtu: Mtu,
    /// The same for an adapter that has DC or SRD, whose packets have longer headers.
    connectionless_mtu: Mtu,
}

impl Uplink {
    /// `None` if the interface's MTU has no room for the smallest packets.
    pub fn new(address: IpAddr, ifindex: u32, interface_mtu: u32) -> Option<Self> {
        let largest = |headers: u32| {
            (1..=5).rev().filter_map(Mtu::from_raw).find(|it| it.bytes() + headers <= interface_mtu)
        };
        // On IPv4, Linux leaves 80 bytes. The others are what a write with immediate takes.
        let [usual, connectionless] = if address.is_ipv4() { [80, 84] } else { [88, 104] };
        let (mtu, connectionless_mtu) = (largest(usual)?, largest(connectionless)?);
        Some(Self { address: address.into(), ifindex, mtu, connectionless_mtu })
    }
}

/// An adapter's place in its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndPort {
    /// Unique on the fabric, and unlike a LID never changed.
    pub id: u16,
    pub guid: u64,
    pub node_guid: u64,
    pub system_guid: u64,
    /// When the port was looked at. A subnet manager may give it another.
    pub lid: Lid,
    pub pkey_table_len: u16,
}

impl Adapter {
    /// An adapter of a one-switch fabric.
    pub const fn new(index: u8, link: LinkLayer) -> Self {
        let (id, guid) = (index as u16, FIRST_GUID + index as u64);
        let (node_guid, system_guid, lid) = (guid, guid, Lid(id + 1));
        Self {
            index,
            profile: &SOFT,
            link,
            port: EndPort { id, guid, node_guid, system_guid, lid, pkey_table_len: 1 },
            uplink: None,
            has_moved_gids: false,
        }
    }

    /// The same on other hardware, if that has such a port. It has `link` unless it lacks that.
    pub fn of(hardware: Hardware, index: u8, link: LinkLayer) -> Option<Self> {
        let profile = hardware.profile(index)?;
        let link = if profile.port.links.contains(&link) { link } else { profile.port.links[0] };
        let [guid, node] = [index, index - (profile.port.number - 1)]
            .map(|index| Self::one_switch_guid(hardware.architecture(), index));
        let adapter = Self { profile, ..Self::new(index, link) };
        Some(adapter.at(EndPort { guid, node_guid: node, system_guid: node, ..adapter.port }))
    }

    /// The GUID of the node and the port with this index on a one-switch fabric.
    pub const fn one_switch_guid(architecture: Architecture, index: u8) -> u64 {
        match architecture {
            Architecture::InfiniBand => FIRST_GUID + index as u64,
            Architecture::OmniPath => opa_port_guid(FIRST_GUID + index as u64),
        }
    }

    /// The same adapter at this place in a subnet.
    #[must_use]
    pub fn at(self, port: EndPort) -> Self {
        let pkeys = if self.link == LinkLayer::InfiniBand { self.profile.port.pkeys } else { 1 };
        Self { port: EndPort { pkey_table_len: port.pkey_table_len.max(pkeys), ..port }, ..self }
    }

    /// The index of its device's first port, which stands for the device.
    pub const fn device_index(self) -> u8 {
        self.index - (self.port_num() - 1)
    }

    pub const fn port_num(self) -> u8 {
        self.profile.port.number
    }

    /// Its profile's features, less those that its link does not have.
    pub fn features(self) -> Features {
        let mut features = self.profile.features;
        if self.link != LinkLayer::Ethernet || self.uplink.is_some() {
            features -= Features::RAW_PACKET;
        }
        if self.link == LinkLayer::Ethernet && self.profile.driver == Driver::Mlx5 {
            // Its published output shows no tag matching there.
            features -= Features::TAG_MATCHING;
        }
        features
    }

    /// Whether it is on EFA's own network. That finds ports by their GIDs, as Ethernet does here, but
    /// shows programs no link layer, no IP address and no network header.
    pub fn is_efa(self) -> bool {
        self.profile.driver == Driver::Efa
    }

    /// The GID of the EFA adapter with this id, unless that is on a network.
    pub fn efa_gid(id: u16) -> Gid {
        Gid::link_local(FIRST_GUID + u64::from(id))
    }

    /// Its link layer, as sysfs has it.
    pub fn link_name(self) -> String {
        if self.is_efa() { "Unknown".into() } else { format!("{:?}", self.link) }
    }

    /// The same adapter on a network, where its GUID must differ from those of other hosts.
    #[must_use]
    pub fn on(self, mut uplink: Uplink) -> Self {
        if self.profile.features.intersects(Features::DC | Features::SRD) {
            uplink.mtu = uplink.connectionless_mtu;
        }
        let words = uplink.address.0.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word));
        let host = u64::from(words.fold(0, |all, word| all ^ word)) << 8;
        let [guid, node] = [self.port.guid, self.port.node_guid].map(|guid| guid ^ host);
        let port =
            EndPort { guid, node_guid: node, system_guid: node, pkey_table_len: 1, ..self.port };
        Self { link: LinkLayer::Ethernet, port, uplink: Some(uplink), ..self }
    }

    /// The port's active MTU.
    pub fn mtu(self) -> Mtu {
        let port = &self.profile.port;
        match (self.uplink, self.link) {
            (Some(uplink), _) => uplink.mtu.min(port.max_mtu),
            (None, LinkLayer::Ethernet) => port.ethernet_mtu,
            (None, _) => port.max_mtu,
        }
    }

    /// The key at index 0 of its table, unless a manager has put another there.
    pub const fn default_pkey(self) -> Pkey {
        self.profile.port.architecture.initial_pkeys()[0]
    }

    pub fn name(self) -> String {
        self.device_name().to_string()
    }

    pub const fn device_name(self) -> DeviceName {
        self.profile.identity.device.of(self.index)
    }

    /// The name of its node in `/dev/infiniband`.
    pub fn verbs_name(self) -> String {
        format!("uverbs{}", self.device_index())
    }

    /// The name of the node that a subnet manager holds open.
    pub fn issm_name(self) -> String {
        format!("issm{}", self.index)
    }

    /// Its node's description on a one-switch fabric.
    pub fn description(self) -> String {
        format!("softverbs {}", self.name())
    }

    /// The GUID of its port.
    pub const fn guid(self) -> u64 {
        self.port.guid
    }

    /// Zero on Ethernet, which has none.
    pub const fn lid(self) -> Lid {
        match self.link {
            LinkLayer::InfiniBand => self.port.lid,
            LinkLayer::Ethernet => Lid(0),
        }
    }

    /// The IP address that names this adapter alone.
    pub const fn ip(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(FIRST_IP.to_bits() + self.port.id as u32)
    }

    /// The entries of the port's GID table that are in use.
    pub fn gids(self) -> impl Iterator<Item = GidEntry> + Clone {
        let slots = match self.link {
            LinkLayer::Ethernet if !self.is_efa() => self.profile.port.gids,
            _ => &[GidSlot { index: 0, kind: GidType::InfiniBand, address: GidAddress::LinkLocal }],
        };
        // Without room, nothing moves.
        let room = if self.has_moved_gids { self.gid_table_len() } else { 0 };
        gids::moved(slots, room).map(move |GidSlot { index, kind, address }| GidEntry {
            index: index.into(),
            gid: self.gid_for(address),
            kind,
        })
    }

    fn gid_for(self, address: GidAddress) -> Gid {
        let ip = match (address, self.uplink) {
            (GidAddress::Given(gid), _) => return gid,
            // Scripts expect it at 1 of Soft-RoCE, and at 3 of hardware.
            (_, Some(uplink)) if self.profile.driver == Driver::Soft => return uplink.address,
            (_, Some(uplink)) if self.is_efa() => return uplink.address,
            (GidAddress::LinkLocal, _) => return Gid::link_local(self.guid()),
            (_, Some(uplink)) => return uplink.address,
            (GidAddress::Ipv4, _) => self.ip().into(),
            (GidAddress::Ipv6, _) => {
                Ipv6Addr::from_bits(FIRST_IPV6.to_bits() + u128::from(self.port.id)).into()
            }
            (GidAddress::Ipv4Loopback, _) => Ipv4Addr::LOCALHOST.into(),
            (GidAddress::Ipv6Loopback, _) => IpAddr::V6(Ipv6Addr::LOCALHOST),
        };
        ip.into()
    }

    /// `None` if the entry is empty.
    pub fn gid_entry(self, index: u32) -> Option<GidEntry> {
        self.gids().find(|entry| entry.index == index)
    }

    pub fn gid(self, index: u32) -> Option<Gid> {
        self.gid_entry(index).map(|entry| entry.gid)
    }

    /// The entry that is the most likely to work on a cluster.
    pub fn best_gid(self) -> Option<GidEntry> {
        self.gids().min_by_key(|entry| (!entry.is_routable(), !entry.gid.ip().is_ipv4()))
    }

    /// The entry that softverbs' own programs send from. On its own adapter every entry works.
    pub fn default_gid(self) -> Option<GidEntry> {
        if self.profile.driver == Driver::Soft { self.gids().next() } else { self.best_gid() }
    }

    /// The entry to send from in the name of `gid`: the one that has it, or else one of its IP
    /// version. Of two versions of RoCE, it has the `preferred` one.
    pub fn source_for(self, gid: Gid, preferred: GidType) -> Option<GidEntry> {
        self.gids().min_by_key(|entry| {
            let is_other_family = entry.gid.ip().is_ipv4() != gid.ip().is_ipv4();
            (entry.gid != gid, is_other_family, entry.kind != preferred)
        })
    }

    /// The entry that `address` sends from, if it has a global route.
    pub fn source_of(self, address: &AddressVector) -> Option<GidEntry> {
        self.gid_entry(address.grh?.sgid_index.into())
    }

    pub const fn gid_table_len(self) -> u32 {
        match self.link {
            LinkLayer::Ethernet => self.profile.port.ethernet_gids as u32,
            _ => self.profile.port.infiniband_gids as u32,
        }
    }

    /// The id of the adapter that would alone have this IP address, or on a one-switch fabric this
    /// GID.
    pub fn id_of(gid: Gid) -> Option<u16> {
        let first = match gid.ip() {
            IpAddr::V6(ip) if ip.is_unique_local() => IpAddr::V6(FIRST_IPV6).into(),
            IpAddr::V4(_) => IpAddr::V4(FIRST_IP).into(),
            IpAddr::V6(_) => Gid::link_local(FIRST_GUID),
        };
        u128::from_be_bytes(gid.0).wrapping_sub(u128::from_be_bytes(first.0)).try_into().ok()
    }

    /// The same for a link-local GID of a host on a network, whose GUIDs differ only in their last byte.
    pub fn id_beside(self, gid: Gid) -> Option<u16> {
        let [own @ .., _] = Gid::link_local(self.guid()).0;
        gid.0.starts_with(&own).then(|| gid.0[15].wrapping_sub(FIRST_GUID as u8).into())
    }

    /// The network header of what it sends by `address`, if that has one.
    pub fn grh(self, address: &AddressVector) -> Option<Grh> {
        address.grh.map(|global| Grh {
            sgid: self.gid(global.sgid_index.into()).unwrap_or_default(),
            dgid: global.dgid,
            traffic_class: global.traffic_class,
            flow_label: global.flow_label,
            hop_limit: global.hop_limit,
        })
    }

    /// Whether a multicast group can have these addresses. Ethernet ignores the LID.
    pub fn is_group(self, gid: Gid, lid: Lid) -> bool {
        gid.is_multicast() && (self.link == LinkLayer::Ethernet || lid.is_multicast())
    }

    pub fn attr(self) -> DeviceAttr {
        const CURR_QP_STATE_MOD: u32 = 1 << 7;
        const SYS_IMAGE_GUID: u32 = 1 << 11;
        const RC_RNR_NAK_GEN: u32 = 1 << 12;
        const SRQ_RESIZE: u32 = 1 << 13;
        const MEM_WINDOW: u32 = 1 << 17;
        const XRC: u32 = 1 << 20;
        const MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
        const RAW_IP_CSUM: u32 = 1 << 26;
        const MANAGED_FLOW_STEERING: u32 = 1 << 29;
        let flags = [
            (Features::RC, CURR_QP_STATE_MOD | SYS_IMAGE_GUID | RC_RNR_NAK_GEN),
            (Features::SRQ_RESIZE, SRQ_RESIZE),
            (Features::WINDOWS_1, MEM_WINDOW),
            (Features::WINDOWS_2, MEM_WINDOW | MEM_WINDOW_TYPE_2B),
            (Features::XRC, XRC),
            (Features::RAW_PACKET, RAW_IP_CSUM | MANAGED_FLOW_STEERING),
        ];
        let offered = flags.into_iter().filter(|&(feature, _)| self.features().contains(feature));
        DeviceAttr {
            guid: self.port.node_guid,
            system_guid: self.port.system_guid,
            capabilities: offered.fold(0, |all, (_, flag)| all | flag),
        }
    }

    /// On Ethernet, and on a one-switch fabric until someone changes something.
    pub fn port_attr(self) -> PortAttr {
        const LINK_UP: u8 = 5;
        const IP_BASED_GIDS: u32 = 1 << 26;
        let is_ethernet = self.link == LinkLayer::Ethernet;
        PortAttr {
            link: self.link,
            state: ACTIVE,
            phys_state: LINK_UP,
            mtu: self.mtu(),
            lid: self.lid(),
            lmc: self.is_efa().into(),
            sm_lid: if is_ethernet { Lid(0) } else { SWITCH_LID },
            sm_sl: 0,
            capabilities: match is_ethernet {
                _ if self.is_efa() => 0,
                true => IP_BASED_GIDS,
                false => PORT_CAPABILITIES,
            },
            capabilities_2: if is_ethernet { 0 } else { PORT_CAPABILITIES_2 },
            bad_pkeys: 0,
            active_width: self.profile.port.width,
            active_speed: self.profile.port.speed,
            rate: None,
            max_vl_num: if is_ethernet { 1 } else { DATA_LANES },
            subnet_timeout: if is_ethernet { 0 } else { SUBNET_TIMEOUT },
            grh_required: is_ethernet,
        }
    }
}
