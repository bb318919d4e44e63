//! The addresses that open a request's private data in the IP port spaces (IBA Annex A11).

use std::net::{IpAddr, SocketAddr};

use crate::layout::{Field, layouts};

pub const IP_HEADER_LEN: usize = 36;

/// The destination's port is in the service ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: SocketAddr,
    pub destination: IpAddr,
}

layouts! {
    struct Layout {
        version: u8 = (0, 0, 8),
        ip_version: u8 = (1, 0, 4),
        port: u16 = (2, 0, 16),
        source: [u8; 16] = (4, 0, 128),
        destination: [u8; 16] = (20, 0, 128),
    }
}

impl IpHeader {
    /// Both addresses must be of one family.
    pub fn encode(&self) -> [u8; IP_HEADER_LEN] {
        // IPv4 is padded with zeros here, unlike in a GID.
        let widen = |ip| match ip {
            IpAddr::V4(v4) => v4.to_ipv6_compatible().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        let layout = Layout {
            version: 0,
            ip_version: if self.destination.is_ipv4() { 4 } else { 6 },
            port: self.source.port(),
            source: widen(self.source.ip()),
            destination: widen(self.destination),
        };
        let mut bytes = [0; IP_HEADER_LEN];
        layout.write(&mut bytes, 0, 0);
        bytes
    }

    /// `None` if the private data does not start with a header of a version that we know.
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let layout = Layout::read(private_data.get(..IP_HEADER_LEN)?, 0, 0);
        let narrow = |bytes: [u8; 16]| match (layout.version, layout.ip_version) {
            (0, 4) => bytes.last_chunk::<4>().map(|&v4| IpAddr::from(v4)),
            (0, 6) => Some(IpAddr::from(bytes)),
            _ => None,
        };
        let source = SocketAddr::new(narrow(layout.source)?, layout.port);
        Some(Self { source, destination: narrow(layout.destination)? })
    }
}
