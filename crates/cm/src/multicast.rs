//! The group that an address stands for.

use std::net::IpAddr;

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::{Gid, Pkey};

use crate::{Address, Error, PortSpace};

/// The signature of the groups that a subnet administrator names.
const ASSIGNED: u16 = 0xa01b;
const LOW_80_BITS: u128 = (1 << 80) - 1;

/// The MGID in this partition, or `None` if the link can have no such group. On InfiniBand a wildcard
/// gives zeros, which ask the subnet administrator for a new one.
pub fn group(link: LinkLayer, space: PortSpace, address: Address, pkey: Pkey) -> Option<Gid> {
    let host = address.host();
    if link == LinkLayer::Ethernet {
        return host.is_multicast().then_some(host);
    }
    // Link-local scope and the partition, around a signature (RFC 4391, section 4).
    let mgid = |signature: u16, group: u128| {
        let prefix = 0xff12 << 32 | u128::from(signature) << 16 | u128::from(pkey.0 | 0x8000);
        Gid((prefix << 80 | group).to_be_bytes())
    };
    // The UDP space keeps clear of IPoIB's groups, whose Q_Key is another.
    let protocol = if space == PortSpace::Udp { 0x01 } else { 0x1b };
    let gid = match (address, host.ip()) {
        _ if address.is_wildcard() => return Some(Gid::default()),
        (Address::Ib(_), _) => host,
        (_, IpAddr::V6(v6)) if v6.segments()[1] == ASSIGNED => host,
        (_, IpAddr::V6(v6)) => mgid(0x6000 | protocol, v6.to_bits() & LOW_80_BITS),
        (_, IpAddr::V4(v4)) => mgid(0x4000 | protocol, (v4.to_bits() & 0x0fff_ffff).into()),
    };
    gid.is_multicast().then_some(gid)
}

/// On the wire, fails for an IPv6 group as Linux does, with an error number that libc has no name for.
pub fn check_version(adapter: Adapter, group: Address) -> Result<(), Error> {
    const ENOTSUPP: Errno = Errno::from_raw_os_error(524);
    if adapter.uplink.is_some() && group.host().is_multicast() && group.host().ip().is_ipv6() {
        let why = "on RoCEv2, rdma_cm joins only IPv4 groups; use one, or call ibv_attach_mcast";
        return Err(Error::Address(ENOTSUPP, why.into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ip_group_has_the_mgid_that_linux_gives_it() {
        let mgid = |link, space, ip: &str| {
            let address = Address::Ip((ip.parse::<IpAddr>().unwrap(), 0).into());
            group(link, space, address, Pkey::DEFAULT).map(|gid| gid.ip().to_string())
        };
        let (ib, udp) = (LinkLayer::InfiniBand, PortSpace::Udp);
        assert_eq!(mgid(ib, udp, "239.77.0.1").unwrap(), "ff12:4001:ffff::f4d:1");
        assert_eq!(mgid(ib, PortSpace::Ipoib, "224.0.0.1").unwrap(), "ff12:401b:ffff::1");
        assert_eq!(mgid(ib, udp, "ff05::1:3").unwrap(), "ff12:6001:ffff::1:3");
        assert_eq!(mgid(ib, udp, "::").unwrap(), "::");
        assert_eq!(mgid(ib, udp, "ff12:a01b:ffff::7").unwrap(), "ff12:a01b:ffff::7");
        assert_eq!(mgid(LinkLayer::Ethernet, udp, "239.77.0.1").unwrap(), "239.77.0.1");
        assert_eq!(mgid(LinkLayer::Ethernet, udp, "10.0.0.1"), None);
    }
}
