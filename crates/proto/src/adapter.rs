//! Adapters, their addresses, and which one an address leads to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::address::{AddressVector, LinkLayer, Mtu};
use crate::attributes::{
    ACTIVE, DATA_LANES, DeviceAttr, PORT_CAPABILITIES, PORT_CAPABILITIES_2, PortAttr,
    SUBNET_TIMEOUT, SWITCH_LID,
};
use crate::grh::Grh;
use crate::ids::{Gid, Lid};
use crate::limits::{MAX_ADAPTERS, PORT};
use crate::profile::{Features, Hardware, Name, Profile, SOFT};

/// A locally administered EUI-64, so that no vendor's adapter has the same.
const FIRST_GUID: u64 = 0x0273_76ff_fe00_0001;
/// Adapters' own IP addresses lie in the loopback range, which every host has.
const FIRST_IP: Ipv4Addr = Ipv4Addr::new(127, 86, 0, 1);

numbered! {
    pub enum GidType {
        InfiniBand = 0,
        RoceV2 = 2,
    }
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
    #[error("port {0} does not exist; the adapter has port 1 only")]
    NoSuchPort(u8),
    #[error("an address on Ethernet needs a global route: set is_global and the GID")]
    GrhRequired,
    #[error("GID index {0} is not in use")]
    NoSuchGid(u8),
    #[error("GID {0} and the --wire address are of different IP versions; use one on both hosts")]
    OtherFamily(IpAddr),
    #[error("there is no multicast under --wire")]
    MulticastOnWire,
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
        }
    }

    /// The same on other hardware, if that has such a port. It has `link` unless it lacks that.
    pub fn of(hardware: Hardware, index: u8, link: LinkLayer) -> Option<Self> {
        let profile = hardware.profile(index)?;
        let link = if profile.port.links.contains(&link) { link } else { profile.port.links[0] };
        Some(Self { profile, ..Self::new(index, link) })
    }

    /// The index of its device's first port, which stands for the device.
    pub const fn device_index(self) -> u8 {
        self.index - (self.profile.port.number - 1)
    }

    /// Its profile's features, less those that only shared memory carries if it is on a network.
    pub fn features(self) -> Features {
        let local = Features::XRC
            | Features::DC
            | Features::SRD
            | Features::TAG_MATCHING
            | Features::MULTICAST;
        self.profile.features - self.uplink.map_or(Features::empty(), |_| local)
    }

    /// The same adapter on a network, where its GUID must differ from those of other hosts.
    #[must_use]
    pub fn on(self, uplink: Uplink) -> Self {
        let words = uplink.address.0.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word));
        let guid = self.guid() ^ u64::from(words.fold(0, |all, word| all ^ word)) << 8;
        let port = EndPort { guid, node_guid: guid, system_guid: guid, ..self.port };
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
        match self.profile.identity.device {
            Name::Numbered(prefix) => format!("{prefix}{}", self.index),
            Name::Given(name) => name.into(),
        }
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

    /// An entry of the port's GID table; `None` if it is empty.
    pub fn gid(self, index: u32) -> Option<Gid> {
        if let Some(uplink) = self.uplink {
            // Also where scripts expect it of Soft-RoCE, 1, and of hardware, 3.
            return (index <= 3).then_some(uplink.address);
        }
        match (self.link, index) {
            (LinkLayer::InfiniBand, 0) | (LinkLayer::Ethernet, 1) => {
                Some(Gid::link_local(self.guid()))
            }
            (LinkLayer::Ethernet, 0) => Some(IpAddr::V4(Ipv4Addr::LOCALHOST).into()),
            (LinkLayer::Ethernet, 2) => Some(IpAddr::V6(Ipv6Addr::LOCALHOST).into()),
            // Where scripts written for hardware expect the RoCEv2 IPv4 address.
            (LinkLayer::Ethernet, 3) => Some(IpAddr::V4(self.ip()).into()),
            _ => None,
        }
    }

    pub const fn gid_table_len(self) -> u32 {
        match self.link {
            LinkLayer::Ethernet => self.profile.port.ethernet_gids as u32,
            _ => self.profile.port.infiniband_gids as u32,
        }
    }

    pub fn gid_index(self, gid: Gid) -> Option<u32> {
        (0..self.gid_table_len()).find(|&index| self.gid(index) == Some(gid))
    }

    /// The id of the adapter that would alone have this IP address, or on a one-switch fabric this
    /// GID.
    pub fn id_of(gid: Gid) -> Option<u16> {
        let first = match gid.ip() {
            IpAddr::V4(_) => IpAddr::V4(FIRST_IP).into(),
            IpAddr::V6(_) => Gid::link_local(FIRST_GUID),
        };
        u128::from_be_bytes(gid.0).wrapping_sub(u128::from_be_bytes(first.0)).try_into().ok()
    }

    pub const fn gid_type(self) -> GidType {
        match self.link {
            LinkLayer::InfiniBand => GidType::InfiniBand,
            LinkLayer::Ethernet => GidType::RoceV2,
        }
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
        if address.port_num != PORT {
            return Err(AddressError::NoSuchPort(address.port_num));
        }
        let by_gid = match address.grh {
            Some(grh) if self.gid(grh.sgid_index.into()).is_none() => {
                return Err(AddressError::NoSuchGid(grh.sgid_index));
            }
            Some(grh) => Some(match self.uplink {
                Some(uplink) => uplink.route(grh.dgid)?,
                None => Self::route_to_gid(grh.dgid),
            }),
            None => None,
        };
        match self.link {
            LinkLayer::Ethernet => by_gid.ok_or(AddressError::GrhRequired),
            LinkLayer::InfiniBand => Ok(Route::AnyAdapter),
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
        let flags = [
            (Features::RC, CURR_QP_STATE_MOD | SYS_IMAGE_GUID | RC_RNR_NAK_GEN),
            (Features::SRQ_RESIZE, SRQ_RESIZE),
            (Features::WINDOWS_1, MEM_WINDOW),
            (Features::WINDOWS_2, MEM_WINDOW | MEM_WINDOW_TYPE_2B),
            (Features::XRC, XRC),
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
            lmc: 0,
            sm_lid: if is_ethernet { Lid(0) } else { SWITCH_LID },
            sm_sl: 0,
            capabilities: if is_ethernet { IP_BASED_GIDS } else { PORT_CAPABILITIES },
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
    pub fn reaches(self, adapter: u16) -> bool {
        matches!(self, Self::AnyAdapter | Self::Wire) || self == Self::Adapter(adapter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::GlobalRoute;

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

    #[test]
    fn the_port_and_the_source_gid_must_exist() {
        let no_port = AddressVector { port_num: 0, ..to(1, None) };
        assert_eq!(IB.route(&no_port), Err(AddressError::NoSuchPort(0)));
        let grh = Some(GlobalRoute { sgid_index: 1, ..Default::default() });
        let no_gid = AddressVector { grh, ..to(1, None) };
        assert_eq!(IB.route(&no_gid), Err(AddressError::NoSuchGid(1)));
    }
}
