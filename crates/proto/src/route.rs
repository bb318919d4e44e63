//! Which adapter an address leads to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::adapter::Adapter;
use crate::address::{AddressVector, GlobalRoute, LinkLayer};
use crate::gids::{GidEntry, GidType};
use crate::ids::Gid;
use crate::limits::MAX_ADAPTERS;
use crate::profile::Driver;

/// The id of a port has these bits more in a connection by RoCE v1, which to RoCE v2 is another network.
/// No subnet has so many ports.
pub const ROCE_V1_SIDE: u16 = 0xc000;

/// The id of the port itself.
pub const fn without_side(id: u16) -> u16 {
    id % ROCE_V1_SIDE
}

/// Which adapters take a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// No port has the address: the switch drops the packet.
    #[default]
    Nowhere,
    /// All adapters share the address, so the QP number alone decides.
    AnyAdapter,
    /// By [`crate::adapter::EndPort::id`].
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
    #[error("an address on Ethernet needs a global route: set is_global and the GID, and use {0}")]
    GrhRequiredFrom(GidEntry),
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
    #[error("an address on EFA needs is_global, and the GID that the peer got from ibv_query_gid")]
    NoEfaAdapter,
}

impl Route {
    /// The route of a connection, for which [`side`] has given `side`.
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

/// [`ROCE_V1_SIDE`] if `address` sends by RoCE v1, and otherwise zero.
pub fn side(adapter: Adapter, address: &AddressVector) -> u16 {
    let is_v1 = adapter.source_of(address).is_some_and(|entry| entry.kind == GidType::RoceV1);
    if is_v1 { ROCE_V1_SIDE } else { 0 }
}

/// Checks that `adapter` is the port with this number.
pub fn check_port(adapter: Adapter, port_num: u8) -> Result<(), AddressError> {
    match adapter.profile.port.count {
        _ if port_num == adapter.port_num() => Ok(()),
        count if (1..=count).contains(&port_num) => {
            Err(AddressError::OtherPort(port_num, adapter.port_num()))
        }
        count => Err(AddressError::NoSuchPort(port_num, count)),
    }
}

/// Checks that `adapter` can send by `address`, and finds where that leads. On InfiniBand that is for
/// the subnet to say.
pub fn route(adapter: Adapter, address: &AddressVector) -> Result<Route, AddressError> {
    check_port(adapter, address.port_num)?;
    if adapter.is_efa() {
        let route = |grh: GlobalRoute| on_efa(adapter, grh.dgid);
        return address.grh.and_then(route).ok_or(AddressError::NoEfaAdapter);
    }
    let is_ethernet = adapter.link == LinkLayer::Ethernet;
    if address.grh.is_none() && !is_ethernet {
        return Ok(Route::AnyAdapter);
    }
    // On the default adapter, any entry reaches any address.
    let best = adapter.best_gid().filter(|_| is_ethernet && adapter.profile.driver != Driver::Soft);
    let grh =
        address.grh.ok_or(best.map_or(AddressError::GrhRequired, AddressError::GrhRequiredFrom))?;
    let source = adapter.source_of(address).ok_or(match best {
        Some(best) => AddressError::EmptyGid(grh.sgid_index, best),
        None => AddressError::NoSuchGid(grh.sgid_index),
    })?;
    let (best, to) = (best.filter(|_| !grh.dgid.is_multicast()), grh.dgid);
    if let Some(best) = best.filter(|_| source.gid.ip().is_ipv4() != to.ip().is_ipv4()) {
        return Err(AddressError::MixedFamilies(source, to.ip(), best));
    }
    match adapter.uplink {
        _ if !is_ethernet => Ok(Route::AnyAdapter),
        None => Ok(on_fabric(to)),
        Some(uplink) if best.is_none() || source.is_routable() => on_network(uplink.address, to),
        Some(uplink) if to == uplink.address => Ok(Route::Adapter(adapter.port.id)),
        Some(_) => Ok(by_id(adapter.id_beside(to))),
    }
}

fn by_id(id: Option<u16>) -> Route {
    id.filter(|&id| id < MAX_ADAPTERS.into()).map_or(Route::Nowhere, Route::Adapter)
}

fn on_fabric(to: Gid) -> Route {
    let loopback = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
    if loopback.contains(&to.ip()) { Route::AnyAdapter } else { by_id(Adapter::id_of(to)) }
}

fn on_efa(adapter: Adapter, to: Gid) -> Option<Route> {
    let route = match adapter.uplink {
        Some(uplink) => on_network(uplink.address, to).ok().filter(|_| !to.is_multicast())?,
        None => by_id(Adapter::id_of(to).filter(|&id| to == Adapter::efa_gid(id))),
    };
    Some(route).filter(|&route| route != Route::Nowhere)
}

/// Every address but its own is another host's, or a group's.
fn on_network(own: Gid, to: Gid) -> Result<Route, AddressError> {
    match (own.ip(), to.ip()) {
        (own, to) if own == to => Ok(Route::AnyAdapter),
        (_, to) if to.is_unspecified() => Ok(Route::Nowhere),
        (own, to) if own.is_ipv4() != to.is_ipv4() => Err(AddressError::OtherFamily(to)),
        _ => Ok(Route::Wire),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapter::Uplink;
    use crate::address::Mtu;
    use crate::ids::Lid;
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
        let routes = [0, 1, 2, 3].map(|index| route(ROCE, &to(49152, third.gid(index))).unwrap());
        let (any, own) = (Route::AnyAdapter, Route::Adapter(2));
        assert_eq!(routes, [any, own, any, own]);
        assert_eq!(route(ROCE, &to(1, None)), Err(AddressError::GrhRequired));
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
        assert_eq!(route(here, &to(0, here.gid(0))), Ok(Route::AnyAdapter));
        assert_eq!(route(here, &to(0, there.gid(0))), Ok(Route::Wire));
        let other_family = AddressError::OtherFamily(ip("fd00::1"));
        assert_eq!(route(here, &to(0, Some(ip("fd00::1").into()))), Err(other_family));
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
            let found = route(mlx5(0), &out).unwrap().on_side(side(mlx5(0), &out));
            found.reaches(mlx5(1).port.id | side(mlx5(1), &back))
        };
        assert_eq!([0, 1, 2, 3].map(|index| reaches(index, index)), [true; 4]);
        assert_eq!([reaches(0, 1), reaches(1, 0), reaches(2, 3), reaches(3, 2)], [false; 4]);
        assert!(matches!(
            route(mlx5(0), &by(1, mlx5(1).gid(3))),
            Err(AddressError::MixedFamilies(..))
        ));
    }

    #[test]
    fn only_a_routable_v2_gid_crosses_the_wire() {
        let on = |ip: &str| mlx5(0).on(Uplink::new(ip.parse().unwrap(), 2, 1500).unwrap());
        for (here, there) in [(on("10.0.0.1"), on("10.0.0.2")), (on("fd00::1"), on("fd00::2"))] {
            let routes = |to: Adapter| {
                [0, 1, 2, 3].map(|it| route(here, &by(it, to.gid(it.into()))).unwrap())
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
        assert_eq!(route(IB, &no_port), Err(AddressError::NoSuchPort(0, 1)));
        let grh = Some(GlobalRoute { sgid_index: 1, ..Default::default() });
        let no_gid = AddressVector { grh, ..to(1, None) };
        assert_eq!(route(IB, &no_gid), Err(AddressError::NoSuchGid(1)));
    }
}
