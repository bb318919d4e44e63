//! The numbers that name things on a fabric.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

const LOW_24_BITS: u32 = 0xff_ffff;

/// A queue pair number: 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Qpn(u32);

impl Qpn {
    /// Stands for every QP that is attached to a group.
    pub const MULTICAST: Self = Self(LOW_24_BITS);

    /// Keeps the low 24 bits, as an adapter does.
    pub const fn new(raw: u32) -> Self {
        Self(raw & LOW_24_BITS)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// A packet sequence number: 24 bits that wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits, as an adapter does.
    pub const fn new(raw: u32) -> Self {
        Self(raw & LOW_24_BITS)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    #[must_use]
    pub const fn after(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    #[must_use]
    pub const fn before(self) -> Self {
        self.after(LOW_24_BITS)
    }

    /// How many packets lead from `earlier` to this one.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & LOW_24_BITS
    }
}

/// A port's local identifier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lid(pub u16);

impl Lid {
    pub const fn is_multicast(self) -> bool {
        matches!(self.0, 0xc000..=0xfffe)
    }
}

/// A global identifier, in network byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// A port's default GID: the link-local prefix, then its GUID.
    pub const fn link_local(guid: u64) -> Self {
        Self((0xfe80 << 112 | guid as u128).to_be_bytes())
    }

    pub fn is_multicast(self) -> bool {
        self.ip().is_multicast()
    }

    /// The IP address that this GID stands for on RoCE.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self(v4.to_ipv6_mapped().octets()),
            IpAddr::V6(v6) => Self(v6.octets()),
        }
    }
}

/// A partition key. Its high bit marks a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pkey(pub u16);

impl Pkey {
    pub const DEFAULT: Self = Self(crate::limits::DEFAULT_PKEY);
    /// Omni-Path keeps InfiniBand's default partition for management.
    pub const FULL_MANAGEMENT: Self = Self::DEFAULT;
    pub const LIMITED_MANAGEMENT: Self = Self(Self::DEFAULT.partition());
    const FULL_MEMBER: u16 = 0x8000;

    /// Zero in an entry that is not in use.
    pub const fn partition(self) -> u16 {
        self.0 & !Self::FULL_MEMBER
    }

    /// Whether the holders of the two keys may talk; two limited members may not (IBA 10.9.3).
    #[inline]
    pub const fn admits(self, other: Self) -> bool {
        (self.partition() == other.partition())
            & (self.partition() != 0)
            & ((self.0 | other.0) & Self::FULL_MEMBER != 0)
    }
}

impl fmt::Display for Pkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

/// An L_Key or R_Key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Key(pub u32);

/// The bits of a window's key that change from one binding to the next.
const CONSUMER_BITS: u32 = 0xff;

impl Key {
    /// This window's key, with the bits that a consumer may choose taken from `chosen`.
    #[must_use]
    pub const fn varied(self, chosen: Self) -> Self {
        Self(self.0 & !CONSUMER_BITS | chosen.0 & CONSUMER_BITS)
    }

    /// As `ibv_inc_rkey`.
    #[must_use]
    pub const fn next(self) -> Self {
        self.varied(Self(self.0.wrapping_add(1)))
    }
}

/// A protection domain, unique in its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PdId(pub u32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_wrap_at_24_bits() {
        assert_eq!(Psn::new(0xff_fffe).after(3), Psn::new(1));
        assert_eq!(Psn::new(u32::MAX).after(u32::MAX).get(), 0xff_fffe);
    }

    #[test]
    fn a_partition_needs_a_full_member_at_one_end() {
        let pairs = [(0x8001, 0x8001), (0x8001, 1), (1, 1), (0x8001, 0x8002), (0x8000, 0x8000)];
        assert_eq!(pairs.map(|(a, b)| Pkey(a).admits(Pkey(b))), [true, true, false, false, false]);
    }

    #[test]
    fn a_gid_holds_either_kind_of_ip_address() {
        for text in ["127.0.0.1", "::1", "fd77::2"] {
            let address: IpAddr = text.parse().unwrap();
            assert_eq!(Gid::from(address).ip(), address);
        }
    }
}
