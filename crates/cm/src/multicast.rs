//! The group that an address stands for.

use std::net::IpAddr;

use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::{Gid, Lid};

use crate::{Address, PortSpace};

/// Link-local scope and the default partition, around a signature (RFC 4391, section 4).
fn mgid(signature: u16, group: u128) -> Gid {
    Gid((0xff12 << 112 | u128::from(signature) << 96 | 0xffff << 80 | group).to_be_bytes())
}

/// The signature of the groups that a subnet administrator names.
const ASSIGNED: u16 = 0xa01b;
const LOW_80_BITS: u128 = (1 << 80) - 1;

/// The MGID and the MLID, or `None` if the link can have no such group. On InfiniBand a wildcard
/// asks for a new one, which is named by `random`.
pub fn group(
    link: LinkLayer,
    space: PortSpace,
    address: Address,
    random: u64,
) -> Option<(Gid, Lid)> {
    let host = address.host();
    if link == LinkLayer::Ethernet {
        return host.is_multicast().then_some((host, Lid(0)));
    }
    // The UDP space keeps clear of IPoIB's groups, whose Q_Key is another.
    let protocol = if space == PortSpace::Udp { 0x01 } else { 0x1b };
    let gid = match (address, host.ip()) {
        _ if address.is_wildcard() => mgid(ASSIGNED, random.into()),
        (Address::Ib(_), _) => host,
        (_, IpAddr::V6(v6)) if v6.segments()[1] == ASSIGNED => host,
        (_, IpAddr::V6(v6)) => mgid(0x6000 | protocol, v6.to_bits() & LOW_80_BITS),
        (_, IpAddr::V4(v4)) => mgid(0x4000 | protocol, (v4.to_bits() & 0x0fff_ffff).into()),
    };
    // Groups may share an MLID, so every process can work it out alone. It lies beyond the
    // switches' tables, whose entries are for the groups that a subnet manager knows.
    let lid = Lid(0xd000 + (u128::from_be_bytes(gid.0) % 0x2fff) as u16);
    gid.is_multicast().then_some((gid, lid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ip_group_has_the_mgid_that_linux_gives_it() {
        let mgid = |link, space, ip: &str| {
            let address = Address::Ip((ip.parse::<IpAddr>().unwrap(), 0).into());
            group(link, space, address, 7).map(|(gid, _)| gid.ip().to_string())
        };
        let (ib, udp) = (LinkLayer::InfiniBand, PortSpace::Udp);
        assert_eq!(mgid(ib, udp, "239.77.0.1").unwrap(), "ff12:4001:ffff::f4d:1");
        assert_eq!(mgid(ib, PortSpace::Ipoib, "224.0.0.1").unwrap(), "ff12:401b:ffff::1");
        assert_eq!(mgid(ib, udp, "ff05::1:3").unwrap(), "ff12:6001:ffff::1:3");
        assert_eq!(mgid(ib, udp, "::").unwrap(), "ff12:a01b:ffff::7");
        assert_eq!(mgid(ib, udp, "ff12:a01b:ffff::7").unwrap(), "ff12:a01b:ffff::7");
        assert_eq!(mgid(LinkLayer::Ethernet, udp, "239.77.0.1").unwrap(), "239.77.0.1");
        assert_eq!(mgid(LinkLayer::Ethernet, udp, "10.0.0.1"), None);
    }
}
