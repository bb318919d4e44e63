//! Addresses and port spaces.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use softverbs_proto::ids::Gid;
use softverbs_proto::qp::Transport;

pub const UDP_QKEY: u32 = 0x0123_4567;
/// That of the broadcast group, as subnet managers set it up.
const IPOIB_QKEY: u32 = 0x0b1b;

/// Numbered as in a service ID, above the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PortSpace {
    Ipoib = 0x0002,
    Tcp = 0x0106,
    Udp = 0x0111,
    Ib = 0x013f,
}

impl PortSpace {
    pub(crate) const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Ib, Self::Ipoib];

    pub fn from_raw(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&space| space as u64 == number)
    }

    /// What its ids connect unless they are told otherwise.
    pub fn transport(self) -> Transport {
        match self {
            Self::Ipoib | Self::Udp => Transport::Ud,
            Self::Tcp | Self::Ib => Transport::Rc,
        }
    }

    pub(crate) fn qkey(self) -> u32 {
        if self == Self::Ipoib { IPOIB_QKEY } else { UDP_QKEY }
    }

    pub(crate) fn service_id(self, port: u16) -> u64 {
        (self as u64) << 16 | u64::from(port)
    }
}

/// A service's number in the fabric's table of ports, if it lies in a port space.
pub(crate) fn table_index(service_id: u64) -> Option<u32> {
    let space = PortSpace::ALL.iter().position(|&space| space as u64 == service_id >> 16)?;
    Some((space as u32) << 16 | u32::from(service_id as u16))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Ip(SocketAddr),
    Ib(IbAddress),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Ib(address) => {
                write!(f, "GID {} service {:#x}", address.gid.ip(), address.service_id)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IbAddress {
    pub gid: Gid,
    pub pkey: u16,
    pub service_id: u64,
    /// The bits of the service ID that are given. Binding chooses the others.
    pub service_mask: u64,
}

impl IbAddress {
    /// Port zero leaves the choice to binding.
    pub fn new(gid: Gid, space: PortSpace, port: u16) -> Self {
        let service_mask = if port == 0 { !0xffff } else { !0 };
        Self { gid, pkey: 0xffff, service_id: space.service_id(port), service_mask }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    V4,
    V6,
    Ib,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.to_canonical().is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl Address {
    pub fn port(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib(address) => (address.service_id & address.service_mask) as u16,
        }
    }

    pub fn ip(&self) -> Option<SocketAddr> {
        match *self {
            Self::Ip(address) => Some(address),
            Self::Ib(_) => None,
        }
    }

    pub(crate) fn family(&self) -> Family {
        self.ip().map_or(Family::Ib, |address| Family::of(address.ip()))
    }

    /// The address without its port, in the one form that suits every family.
    pub(crate) fn host(&self) -> Gid {
        match self {
            Self::Ip(address) => address.ip().into(),
            Self::Ib(address) => address.gid,
        }
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.host().ip().is_unspecified()
    }

    /// The service that the address names for an id in `space`. An `AF_IB` address may name the
    /// space itself.
    pub(crate) fn service_id(&self, space: PortSpace) -> u64 {
        match self {
            Self::Ib(ib) if (ib.service_id & ib.service_mask) >> 16 != 0 => {
                ib.service_id & ib.service_mask
            }
            _ => space.service_id(self.port()),
        }
    }

    pub(crate) fn with_service(self, service_id: u64) -> Self {
        match self {
            Self::Ip(mut address) => {
                address.set_port(service_id as u16);
                Self::Ip(address)
            }
            Self::Ib(address) => Self::Ib(IbAddress { service_id, service_mask: !0, ..address }),
        }
    }

    pub(crate) fn with_host(self, host: Gid) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(address)) => Self::Ip((host.ip(), address.port()).into()),
            Self::Ip(SocketAddr::V6(mut address)) => {
                address.set_ip(host.0.into());
                Self::Ip(address.into())
            }
            Self::Ib(address) => Self::Ib(IbAddress { gid: host, ..address }),
        }
    }

    /// The address of the same family with no host and no port.
    pub(crate) fn wildcard(self) -> Self {
        let any = if self.family() == Family::V4 {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED)
        } else {
            IpAddr::V6(Ipv6Addr::UNSPECIFIED)
        };
        self.with_host(any.into()).with_service(0)
    }
}

/// The loopback address of the same IP version as `host`.
pub(crate) fn loopback_like(host: Gid) -> Gid {
    match host.ip() {
        IpAddr::V4(_) => IpAddr::V4(Ipv4Addr::LOCALHOST).into(),
        IpAddr::V6(_) => IpAddr::V6(Ipv6Addr::LOCALHOST).into(),
    }
}
