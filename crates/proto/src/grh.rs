//! The 40 bytes that precede a datagram in its receive buffer.
//!
//! They hold the global route header on InfiniBand, the IPv6 header on RoCEv2, or 20 unused bytes
//! and then the IPv4 header (IBA Annex A17.4.5.2).

use std::net::{IpAddr, Ipv4Addr};

use crate::address::LinkLayer;
use crate::ids::Gid;

pub const GRH_LEN: usize = 40;

const NEXT_HEADER_BTH: u8 = 0x1b;
const NEXT_HEADER_UDP: u8 = 17;
/// BTH, DETH and ICRC.
const TRANSPORT_LEN: u16 = 12 + 8 + 4;
const UDP_LEN: u16 = 8;
pub const IPV4_LEN: usize = 20;

/// What a datagram's network header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    pub sgid: Gid,
    pub dgid: Gid,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

impl Grh {
    /// The header of a datagram with `payload` bytes after its DETH.
    pub fn encode(&self, link: LinkLayer, payload: u16) -> [u8; GRH_LEN] {
        self.around(link, payload.next_multiple_of(4) + TRANSPORT_LEN, 0)
    }

    /// The header of any packet, which has `len` bytes from its BTH to its ICRC. Only IPv4 has a
    /// place for `id`.
    pub fn around(&self, link: LinkLayer, len: u16, id: u16) -> [u8; GRH_LEN] {
        let mut bytes = [0; GRH_LEN];
        let (next_header, outer) = match link {
            LinkLayer::InfiniBand => (NEXT_HEADER_BTH, 0),
            LinkLayer::Ethernet => (NEXT_HEADER_UDP, UDP_LEN),
        };
        let len = len + outer;
        if let Some((source, destination)) = self.ipv4(link) {
            let ip = &mut bytes[GRH_LEN - IPV4_LEN..];
            let [len_high, len_low] = (len + IPV4_LEN as u16).to_be_bytes();
            ip[..4].copy_from_slice(&[0x45, self.traffic_class, len_high, len_low]);
            ip[4..6].copy_from_slice(&id.to_be_bytes());
            ip[6] = 0x40; // Don't fragment.
            ip[8..10].copy_from_slice(&[self.hop_limit, next_header]);
            ip[12..16].copy_from_slice(&source.octets());
            ip[16..].copy_from_slice(&destination.octets());
            let checksum = checksum(ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
        } else {
            let first = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
            bytes[..4].copy_from_slice(&first.to_be_bytes());
            bytes[4..6].copy_from_slice(&len.to_be_bytes());
            bytes[6..8].copy_from_slice(&[next_header, self.hop_limit]);
            bytes[8..24].copy_from_slice(&self.sgid.0);
            bytes[24..].copy_from_slice(&self.dgid.0);
        }
        bytes
    }

    /// `None` if the bytes hold neither kind of header.
    pub fn parse(bytes: &[u8; GRH_LEN]) -> Option<Self> {
        let ip: &[u8; IPV4_LEN] = bytes.last_chunk()?;
        // The first 20 bytes are undefined before an IPv4 header, so its checksum decides.
        if ip[0] == 0x45 && checksum(ip) == 0 {
            let gid = |at: usize| Some(Gid::from(IpAddr::from(*ip[at..].first_chunk::<4>()?)));
            let (sgid, dgid) = (gid(12)?, gid(16)?);
            return Some(Self {
                sgid,
                dgid,
                traffic_class: ip[1],
                flow_label: 0,
                hop_limit: ip[8],
            });
        }
        let first = u32::from_be_bytes(*bytes.first_chunk()?);
        (first >> 28 == 6).then_some(Self {
            sgid: Gid(*bytes[8..].first_chunk()?),
            dgid: Gid(*bytes.last_chunk()?),
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            hop_limit: bytes[7],
        })
    }

    /// Whether the header is InfiniBand's, which on Ethernet means RoCE v1.
    pub fn is_infiniband(bytes: &[u8; GRH_LEN]) -> bool {
        bytes[0] >> 4 == 6 && bytes[6] == NEXT_HEADER_BTH
    }

    /// The `sl` of the datagram's completion. RoCE has no service levels, and Mellanox adapters
    /// report the kind of IP header there instead; UCX drops datagrams that do not.
    pub fn reported_sl(&self, link: LinkLayer, sl: u8) -> u8 {
        match link {
            LinkLayer::InfiniBand => sl,
            LinkLayer::Ethernet => 1 + u8::from(self.ipv4(link).is_some()),
        }
    }

    /// The source and the destination, if the header is one of IPv4.
    pub fn ipv4(&self, link: LinkLayer) -> Option<(Ipv4Addr, Ipv4Addr)> {
        match (link, self.sgid.ip(), self.dgid.ip()) {
            (LinkLayer::Ethernet, IpAddr::V4(from), IpAddr::V4(to)) => Some((from, to)),
            _ => None,
        }
    }
}

/// The Internet checksum (RFC 1071) of whole words.
pub fn checksum(header: &[u8]) -> u16 {
    let words = header.as_chunks().0.iter().map(|&pair| u32::from(u16::from_be_bytes(pair)));
    let sum: u32 = words.sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded + (folded >> 16)) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(from: &str, to: &str, flow_label: u32) -> Grh {
        let gid = |text: &str| Gid::from(text.parse::<IpAddr>().unwrap());
        Grh { sgid: gid(from), dgid: gid(to), traffic_class: 0x2c, flow_label, hop_limit: 64 }
    }

    #[test]
    fn an_ipv4_header_starts_at_offset_20() {
        let grh = between("127.0.0.1", "127.86.0.2", 0);
        let bytes = grh.encode(LinkLayer::Ethernet, 5);
        assert_eq!(bytes[..20], [0; 20]);
        assert_eq!(bytes[20..30], [0x45, 0x2c, 0, 60, 0, 0, 0x40, 0, 64, 17]);
        assert_eq!(Grh::parse(&bytes), Some(grh));
        assert_eq!(grh.reported_sl(LinkLayer::Ethernet, 0), 2);
    }

    #[test]
    fn a_global_route_header_fills_all_40_bytes() {
        let grh = between("fe80::1", "fe80::2", 0xabcde);
        let bytes = grh.encode(LinkLayer::InfiniBand, 8);
        assert_eq!(bytes[..8], [0x62, 0xca, 0xbc, 0xde, 0, 32, 0x1b, 64]);
        assert_eq!(Grh::parse(&bytes), Some(grh));
        assert_eq!(Grh::parse(&[0; GRH_LEN]), None);
    }
}
