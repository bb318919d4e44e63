//! Adapters, their addresses, and which one an address leads to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::address::{AddressVector, LinkLayer, Mtu};
use crate::attributes::{
    ACTIVE, DATA_LANES, DeviceAttr, PORT_CAPABILITIES, PORT_CAPABILITIES_2, PortAttr,
    SUBNET_TIMEOUT, SWITCH_LID,
};
use crate::gids::{self, GidAddress, GidSlot, GidType};
use crate::grh::Grh;
use crate::ids::{Gid, Lid};
use crate::limits::MAX_ADAPTERS;
use crate::profile::{Driver, Features, Hardware, Name, Profile, SOFT};

/// A locally administered EUI-64, so that no vendor's adapter has the same.
const FIRST_GUID: u64 = 0x0273_76ff_fe00_0001;
/// Adapters' own IP addresses lie in the loopback range, which every host has.
const FIRST_IP: Ipv4Addr = Ipv4Addr::new(127, 86, 0, 1);
/// And their routable IPv6 addresses are unique local ones.
const FIRST_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x7600, 0, 0, 0, 0, 0, 1);

/// The id of a port has these bits more in a connection by RoCE v1, which to RoCE v2 is another network.
/// No subnet has so many ports.
pub const ROCE_V1_SIDE: u16 = 0xc000;

/// The id of the port itself.
pub const fn without_side(id: u16) -> u16 {
    id % ROCE_V1_SIDE
}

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

/// A device's name, which needs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceName(Name, u8);

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Name::Numbered(prefix) => write!(f, "{prefix}{}", self.1),
            Name::Given(name) => f.write_str(name),
        }
    }
}

impl DeviceName {
    /// Letter case does not matter.
    pub fn is(self, text: &str) -> bool {
        match self.0 {
            Name::Numbered(prefix) => {
                text.split_at_checked(prefix.len()).is_some_and(|(start, number)| {
                    start.eq_ignore_ascii_case(prefix) && number.parse() == Ok(self.1)
                })
            }
            Name::Given(name) => name.eq_ignore_ascii_case(text),
        }
    }
}

/// An entry of a GID table that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub index: u32,
    pub gid: Gid,
    pub kind: GidType,
}

impl GidEntry {
    /// Whether packets with this source pass a router.
    pub fn is_routable(self) -> bool {
        let is_link_local = matches!(self.gid.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        self.kind == GidType::RoceV2 && !is_link_local
    }
}

impl fmt::Display for GidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.kind == GidType::RoceV2 { 2 } else { 1 };
        write!(f, "GID index {} ({}, RoCE v{version})", self.index, self.gid.ip())
    }
}

/// The IP address at which an adapter speaks RoCEv2, and the interface that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uplink {
    pub address: Gid,
    pub ifindex: u32,
    pub mtu: Mtu,
}

impl Uplink {
    /// `None` if the interface's MTU has no room for the smallest packets.
    pub fn new(address: IpAddr, ifindex: u32, interface_mtu: u32) -> Option<Self> {
        // For the headers: what Linux leaves, and on IPv6 what a write with immediate takes.
        let room = interface_mtu.saturating_sub(if address.is_ipv4() { 80 } else { 84 });
        let mtu = (1..=5).rev().filter_map(Mtu::from_raw).find(|mtu| mtu.bytes() <= room)?;
        Some(Self { address: address.into(), ifindex, mtu })
    }

    /// Every address but its own is another host's.
    fn route(self, to: Gid) -> Result<Route, AddressError> {
        match (self.address.ip(), to.ip()) {
            (own, to) if own == to => Ok(Route::AnyAdapter),
            (_, to) if to.is_multicast() => Err(AddressError::MulticastOnWire),
            (_, to) if to.is_unspecified() => Ok(Route::Nowhere),
            (own, to) if own.is_ipv4() != to.is_ipv4() => Err(AddressError::OtherFamily(to)),
            _ => Ok(Route::Wire),
        }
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

/// Which adapters take a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// No port has the address: the switch drops the packet.
    #[default]
    Nowhere,
    /// All adapters share the address, so the QP number alone decides.
    AnyAdapter,
    /// By [`EndPort::id`].
    Adapter(u16),
    /// Between two hosts. There, too, the QP number alone decides.
    Wire,
}

/// Why an adapter cannot send by an address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error(
        "port {0} does not exist; the adapter has {ports}",
        ports = if *.1 == 1 { "port 1 only".into() } else { format!("ports 1 to {}", .1) }
    )]
    NoSuchPort(u8, u8),
    #[error("the address has port {0}, but the QP is on port {1}; give both the same port_num")]
    OtherPort(u8, u8),
    #[error("an address on Ethernet needs a global route: set is_global and the GID")]
    GrhRequired,
    #[error("GID index {0} is not in use")]
    NoSuchGid(u8),
    #[error("GID index {0} is not in use; use {1}")]
    EmptyGid(u8, GidEntry),
    #[error(
        "{0} cannot reach {1}, which is of the other IP version; give both ends entries of one kind, \
         such as {2}"
    )]
    MixedFamilies(GidEntry, IpAddr, GidEntry),
    #[error("GID {0} and the --wire address are of different IP versions; use one on both hosts")]
    OtherFamily(IpAddr),
    #[error("there is no multicast under --wire")]
    MulticastOnWire,
    #[error("an address on EFA needs is_global, and the GID that the peer got from ibv_query_gid")]
    NoEfaAdapter,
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
        let node = Self::new(index - (profile.port.number - 1), link).guid();
        let adapter = Self { profile, ..Self::new(index, link) };
        Some(adapter.at(EndPort { node_guid: node, system_guid: node, ..adapter.port }))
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

    /// Its profile's features, less those that only shared memory carries if it is on a network.
    pub fn features(self) -> Features {
        let local = Features::XRC
            | Features::DC
            | Features::SRD
            | Features::TAG_MATCHING
            | Features::MULTICAST;
        let mut features = self.profile.features - self.uplink.map_or(Features::empty(), |_| local);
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
        self.profile.driver == Driver::Efa && self.uplink.is_none()
    }

    /// The GID of the EFA adapter with this id.
    pub fn efa_gid(id: u16) -> Gid {
        Gid::link_local(FIRST_GUID + u64::from(id))
    }

    /// Its link layer, as sysfs has it.
    pub fn link_name(self) -> String {
        if self.is_efa() { "Unknown".into() } else { format!("{:?}", self.link) }
    }

    /// The same adapter on a network, where its GUID must differ from those of other hosts.
    #[must_use]
    pub fn on(self, uplink: Uplink) -> Self {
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

    pub fn name(self) -> String {
        self.device_name().to_string()
    }

    pub const fn device_name(self) -> DeviceName {
        DeviceName(self.profile.identity.device, self.index)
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
            // Scripts expect it at 1 of Soft-RoCE, and at 3 of hardware.
            (_, Some(uplink)) if self.profile.driver == Driver::Soft => return uplink.address,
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

    /// [`ROCE_V1_SIDE`] if `address` sends by RoCE v1, and otherwise zero.
    pub fn side(self, address: &AddressVector) -> u16 {
        let is_v1 = self.source_of(address).is_some_and(|entry| entry.kind == GidType::RoceV1);
        if is_v1 { ROCE_V1_SIDE } else { 0 }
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

    /// Checks that this adapter can send by `address`, and finds where that leads. On InfiniBand
    /// that is for the subnet to say.
    pub fn route(self, address: &AddressVector) -> Result<Route, AddressError> {
        self.check_port(address.port_num)?;
        if self.is_efa() {
            let is_efa_gid = |&id: &u16| {
                id < MAX_ADAPTERS.into()
                    && address.grh.is_some_and(|it| it.dgid == Self::efa_gid(id))
            };
            let id = address.grh.and_then(|grh| Self::id_of(grh.dgid)).filter(is_efa_gid);
            return id.map(Route::Adapter).ok_or(AddressError::NoEfaAdapter);
        }
        let Some(grh) = address.grh else {
            let needs_gid = self.link == LinkLayer::Ethernet;
            return if needs_gid { Err(AddressError::GrhRequired) } else { Ok(Route::AnyAdapter) };
        };
        let is_vendors = self.link == LinkLayer::Ethernet && self.profile.driver != Driver::Soft;
        let best = self.best_gid().filter(|_| is_vendors);
        let source = self.source_of(address).ok_or(match best {
            Some(best) => AddressError::EmptyGid(grh.sgid_index, best),
            None => AddressError::NoSuchGid(grh.sgid_index),
        })?;
        let to = grh.dgid.ip();
        if let Some(best) = best.filter(|_| !grh.dgid.is_multicast())
            && source.gid.ip().is_ipv4() != to.is_ipv4()
        {
            return Err(AddressError::MixedFamilies(source, to, best));
        }
        match self.uplink {
            _ if self.link == LinkLayer::InfiniBand => Ok(Route::AnyAdapter),
            None => Ok(Self::route_to_gid(grh.dgid)),
            Some(uplink) if !is_vendors || source.is_routable() || grh.dgid.is_multicast() => {
                uplink.route(grh.dgid)
            }
            Some(uplink) if grh.dgid == uplink.address => Ok(Route::Adapter(self.port.id)),
            // The link-local addresses of this host's adapters differ from ours in their last byte.
            Some(_) if grh.dgid.0[..15] == Gid::link_local(self.guid()).0[..15] => Ok(
                Self::route_to_gid(Gid::link_local(FIRST_GUID & !0xff | u64::from(grh.dgid.0[15]))),
            ),
            Some(_) => Ok(Route::Nowhere),
        }
    }

    /// Checks that this is the port with that number.
    pub fn check_port(self, port_num: u8) -> Result<(), AddressError> {
        match self.profile.port.count {
            _ if port_num == self.port_num() => Ok(()),
            count if (1..=count).contains(&port_num) => {
                Err(AddressError::OtherPort(port_num, self.port_num()))
            }
            count => Err(AddressError::NoSuchPort(port_num, count)),
        }
    }

    fn route_to_gid(gid: Gid) -> Route {
        if [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)].contains(&gid.ip()) {
            return Route::AnyAdapter;
        }
        Self::id_of(gid)
            .filter(|&id| id < MAX_ADAPTERS.into())
            .map_or(Route::Nowhere, Route::Adapter)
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
            max_vl_num: if is_ethernet { 1 } else { DATA_LANES },
            subnet_timeout: if is_ethernet { 0 } else { SUBNET_TIMEOUT },
            grh_required: is_ethernet,
        }
    }
}

impl Route {
    /// The route of a connection, for which [`Adapter::side`] has given `side`.
    #[must_use]
    pub fn on_side(self, side: u16) -> Self {
        match self {
            Self::Adapter(id) => Self::Adapter(id | side),
            other => other,
        }
    }

    pub fn reaches(self, adapter: u16) -> bool {
        matches!(self, Self::AnyAdapter | Self::Wire) && adapter < ROCE_V1_SIDE
            || self == Self::Adapter(adapter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::GlobalRoute;
    use crate::limits::PORT;

    const IB: Adapter = Adapter::new(0, LinkLayer::InfiniBand);
    const ROCE: Adapter = Adapter::new(0, LinkLayer::Ethernet);

    fn to(dlid: u16, dgid: Option<Gid>) -> AddressVector {
        let grh = dgid.map(|dgid| GlobalRoute { dgid, ..Default::default() });
        AddressVector { grh, dlid: Lid(dlid), port_num: PORT, ..Default::default() }
    }

    #[test]
    fn ethernet_routes_by_gid_and_ignores_the_lid() {
        let third = Adapter::new(2, ROCE.link);
        let routes = [0, 1, 2, 3].map(|index| ROCE.route(&to(49152, third.gid(index))).unwrap());
        let (any, own) = (Route::AnyAdapter, Route::Adapter(2));
        assert_eq!(routes, [any, own, any, own]);
        assert_eq!(ROCE.route(&to(1, None)), Err(AddressError::GrhRequired));
    }

    #[test]
    fn an_uplink_has_the_interfaces_mtu_and_leads_to_other_hosts() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let mtus =
            [335, 1500, 4175, 4176].map(|mtu| Some(Uplink::new(ip("10.0.0.1"), 2, mtu)?.mtu));
        assert_eq!(mtus, [None, Some(Mtu::B1024), Some(Mtu::B2048), Some(Mtu::B4096)]);

        let [here, there] =
            ["10.0.0.1", "10.0.0.2"].map(|it| IB.on(Uplink::new(ip(it), 2, 1500).unwrap()));
        assert_ne!(here.guid(), there.guid());
        assert_eq!(here.route(&to(0, here.gid(0))), Ok(Route::AnyAdapter));
        assert_eq!(here.route(&to(0, there.gid(0))), Ok(Route::Wire));
        let other_family = AddressError::OtherFamily(ip("fd00::1"));
        assert_eq!(here.route(&to(0, Some(ip("fd00::1").into()))), Err(other_family));
    }

    fn mlx5(index: u8) -> Adapter {
        Adapter::of("mlx5".parse().unwrap(), index, LinkLayer::Ethernet).unwrap()
    }

    fn by(sgid_index: u8, dgid: Option<Gid>) -> AddressVector {
        let grh = dgid.map(|dgid| GlobalRoute { dgid, sgid_index, ..Default::default() });
        AddressVector { grh, ..to(0, None) }
    }

    #[test]
    fn a_connection_reaches_only_one_of_its_own_roce_version() {
        let reaches = |from: u8, to: u8| {
            let (out, back) = (by(from, mlx5(1).gid(to.into())), by(to, mlx5(0).gid(from.into())));
            let route = mlx5(0).route(&out).unwrap().on_side(mlx5(0).side(&out));
            route.reaches(mlx5(1).port.id | mlx5(1).side(&back))
        };
        assert_eq!([0, 1, 2, 3].map(|index| reaches(index, index)), [true; 4]);
        assert_eq!([reaches(0, 1), reaches(1, 0), reaches(2, 3), reaches(3, 2)], [false; 4]);
        assert!(matches!(
            mlx5(0).route(&by(1, mlx5(1).gid(3))),
            Err(AddressError::MixedFamilies(..))
        ));
    }

    #[test]
    fn only_a_routable_v2_gid_crosses_the_wire() {
        let on = |ip: &str| mlx5(0).on(Uplink::new(ip.parse().unwrap(), 2, 1500).unwrap());
        for (here, there) in [(on("10.0.0.1"), on("10.0.0.2")), (on("fd00::1"), on("fd00::2"))] {
            let routes = |to: Adapter| {
                [0, 1, 2, 3].map(|it| here.route(&by(it, to.gid(it.into()))).unwrap())
            };
            assert_eq!(
                routes(there),
                [Route::Nowhere, Route::Nowhere, Route::Nowhere, Route::Wire]
            );
            assert!(routes(here).iter().all(|route| route.reaches(0) && *route != Route::Wire));
            assert_eq!(here.best_gid().map(|entry| entry.index), Some(3));
        }
    }

    #[test]
    fn the_port_and_the_source_gid_must_exist() {
        let no_port = AddressVector { port_num: 0, ..to(1, None) };
        assert_eq!(IB.route(&no_port), Err(AddressError::NoSuchPort(0, 1)));
        let grh = Some(GlobalRoute { sgid_index: 1, ..Default::default() });
        let no_gid = AddressVector { grh, ..to(1, None) };
        assert_eq!(IB.route(&no_gid), Err(AddressError::NoSuchGid(1)));
    }
}
