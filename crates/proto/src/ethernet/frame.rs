//! The headers of an Ethernet frame, as far as an adapter reads them, and their checksums.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use crate::address::Mtu;
use crate::grh::checksum;

/// Two addresses and a type.
pub const HEADER_LEN: usize = 14;
/// A port pads a shorter frame to this. No length here counts the frame check sequence.
pub const MIN_LEN: usize = 60;
const VLAN_LEN: usize = 4;

pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
const CUSTOMER_VLAN: u16 = 0x8100;
const SERVICE_VLAN: u16 = 0x88a8;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const HOP_BY_HOP_OPTIONS: u8 = 0;
const DESTINATION_OPTIONS: u8 = 60;

/// The longest frame of a port with this RoCE MTU, which follows from one of the two usual
/// Ethernet MTUs.
pub fn max_len(active_mtu: Mtu) -> usize {
    HEADER_LEN + VLAN_LEN + if active_mtu.bytes() <= 1024 { 1500 } else { 9000 }
}

/// A field of a header that steering can look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    DestinationMac,
    SourceMac,
    /// The type after the last VLAN tag.
    EtherType,
    /// Of the outermost tag.
    Vlan,
    /// Which headers the frame has, as bits of [`Layers`].
    Layers,
    Protocol,
    TrafficClass,
    FlowLabel,
    /// An IPv4 address takes the first four bytes.
    SourceIp,
    DestinationIp,
    SourcePort,
    DestinationPort,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Layers: u8 {
        const VLAN = 1;
        const IP = 1 << 1;
        /// TCP or UDP, in a packet that is no fragment.
        const PORTS = 1 << 2;
    }
}

impl Field {
    const fn place(self) -> Range<usize> {
        match self {
            Self::DestinationMac => 0..6,
            Self::SourceMac => 6..12,
            Self::EtherType => 12..14,
            Self::Vlan => 14..16,
            Self::Layers => 16..17,
            Self::Protocol => 17..18,
            Self::TrafficClass => 18..19,
            Self::FlowLabel => 20..24,
            Self::SourceIp => 24..40,
            Self::DestinationIp => 40..56,
            Self::SourcePort => 56..58,
            Self::DestinationPort => 58..60,
        }
    }
}

/// Every [`Field`] at a fixed place, in network byte order. Those that a frame lacks are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields(pub [u8; 64]);

impl Default for Fields {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Fields {
    pub fn get(&self, field: Field) -> &[u8] {
        &self.0[field.place()]
    }

    /// Sets the start of the field, which has room for `bytes`.
    pub fn set(&mut self, field: Field, bytes: &[u8]) {
        self.0[field.place()][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn has(&self, layers: Layers) -> bool {
        Layers::from_bits_retain(self.get(Field::Layers)[0]).contains(layers)
    }

    fn add(&mut self, layer: Layers) {
        self.0[Field::Layers.place().start] |= layer.bits();
    }

    fn word(&self, field: Field) -> u16 {
        word_at(self.get(field), 0).unwrap_or(0)
    }

    /// The type of its IP header, if it has a valid one.
    pub fn ip_type(&self) -> Option<u16> {
        self.has(Layers::IP).then(|| self.word(Field::EtherType))
    }

    /// [`TCP`] or [`UDP`], if it has ports.
    pub fn port_protocol(&self) -> Option<u8> {
        self.has(Layers::PORTS).then(|| self.get(Field::Protocol)[0])
    }

    /// An IP address, at its own length.
    pub fn ip(&self, field: Field) -> &[u8] {
        &self.get(field)[..if self.ip_type() == Some(IPV4) { 4 } else { 16 }]
    }

    fn write_end(&self, f: &mut fmt::Formatter<'_>, ip: Field, port: Field) -> fmt::Result {
        let address = match *self.ip(ip) {
            [a, b, c, d] => IpAddr::from([a, b, c, d]),
            ref long => IpAddr::from(<[u8; 16]>::try_from(long).unwrap_or_default()),
        };
        match self.port_protocol() {
            Some(_) => write!(f, "{}", SocketAddr::new(address, self.word(port))),
            None => write!(f, "{address}"),
        }
    }
}

/// What a flow would have to match, for messages.
impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, byte) in self.get(Field::DestinationMac).iter().enumerate() {
            write!(f, "{}{byte:02x}", if at == 0 { "dst_mac " } else { ":" })?;
        }
        if self.has(Layers::VLAN) {
            write!(f, ", VLAN {}", self.word(Field::Vlan) & 0xfff)?;
        }
        write!(f, ", ether_type {:#06x}", self.word(Field::EtherType))?;
        if self.has(Layers::IP) {
            match self.port_protocol() {
                Some(TCP) => f.write_str(", TCP from ")?,
                Some(_) => f.write_str(", UDP from ")?,
                None => write!(f, ", protocol {} from ", self.get(Field::Protocol)[0])?,
            }
            self.write_end(f, Field::SourceIp, Field::SourcePort)?;
            f.write_str(" to ")?;
            self.write_end(f, Field::DestinationIp, Field::DestinationPort)?;
        }
        Ok(())
    }
}

fn word_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// What has been found in a frame. Reading stops at the first header that is unknown or cut short.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    pub fields: Fields,
    ipv4_header: Option<Range<usize>>,
    /// The TCP or UDP header with its data, if the frame has as much as the IP header says.
    segment: Option<Range<usize>>,
}

impl Headers {
    pub fn parse(frame: &[u8]) -> Self {
        let mut headers = Self::default();
        headers.read_ethernet(frame);
        headers
    }

    fn read_ethernet(&mut self, frame: &[u8]) -> Option<()> {
        let header = frame.get(..HEADER_LEN)?;
        self.fields.set(Field::DestinationMac, &header[..6]);
        self.fields.set(Field::SourceMac, &header[6..12]);
        let mut at = 12;
        while matches!(word_at(frame, at)?, CUSTOMER_VLAN | SERVICE_VLAN) {
            if !self.fields.has(Layers::VLAN) {
                self.fields.set(Field::Vlan, frame.get(at + 2..at + VLAN_LEN)?);
                self.fields.add(Layers::VLAN);
            }
            at += VLAN_LEN;
        }
        self.fields.set(Field::EtherType, &frame[at..at + 2]);
        let segment = match word_at(frame, at)? {
            IPV4 => self.read_ipv4(frame, at + 2)?,
            IPV6 => self.read_ipv6(frame, at + 2)?,
            _ => return None,
        };
        self.read_ports(frame, segment)
    }

    /// Returns where its payload should be, unless it is a fragment.
    fn read_ipv4(&mut self, frame: &[u8], start: usize) -> Option<Range<usize>> {
        const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;
        let first = *frame.get(start).filter(|&first| (0x45..=0x4f).contains(first))?;
        let end = start + 4 * usize::from(first & 15);
        let header = frame.get(start..end)?;
        self.fields.add(Layers::IP);
        self.fields.set(Field::TrafficClass, &header[1..2]);
        self.fields.set(Field::Protocol, &header[9..10]);
        self.fields.set(Field::SourceIp, &header[12..16]);
        self.fields.set(Field::DestinationIp, &header[16..20]);
        self.ipv4_header = Some(start..end);
        let is_whole = word_at(header, 6)? & MORE_FRAGMENTS_AND_OFFSET == 0;
        is_whole.then_some(end..start + usize::from(word_at(header, 2)?))
    }

    /// Returns where its payload should be, after any options.
    fn read_ipv6(&mut self, frame: &[u8], start: usize) -> Option<Range<usize>> {
        const LEN: usize = 40;
        let header = frame.get(start..start + LEN).filter(|header| header[0] >> 4 == 6)?;
        self.fields.add(Layers::IP);
        self.fields.set(Field::TrafficClass, &[header[0] << 4 | header[1] >> 4]);
        self.fields.set(Field::FlowLabel, &[0, header[1] & 15, header[2], header[3]]);
        self.fields.set(Field::SourceIp, &header[8..24]);
        self.fields.set(Field::DestinationIp, &header[24..]);
        let (mut protocol, mut at) = (header[6], start + LEN);
        while matches!(protocol, HOP_BY_HOP_OPTIONS | DESTINATION_OPTIONS) {
            let [next, words] = word_at(frame, at)?.to_be_bytes();
            (protocol, at) = (next, at + 8 * (usize::from(words) + 1));
        }
        self.fields.set(Field::Protocol, &[protocol]);
        Some(at..start + LEN + usize::from(word_at(header, 4)?))
    }

    fn read_ports(&mut self, frame: &[u8], segment: Range<usize>) -> Option<()> {
        let len = match self.fields.get(Field::Protocol)[0] {
            TCP => 20,
            UDP => 8,
            _ => return None,
        };
        let header = frame.get(segment.start..segment.start + len)?;
        self.fields.add(Layers::PORTS);
        self.fields.set(Field::SourcePort, &header[..2]);
        self.fields.set(Field::DestinationPort, &header[2..4]);
        self.segment = Some(segment).filter(|it| it.len() >= len && it.end <= frame.len());
        Some(())
    }

    fn is_udp(&self) -> bool {
        self.fields.port_protocol() == Some(UDP)
    }

    /// Where the checksum is in a segment.
    fn checksum_offset(&self) -> usize {
        if self.is_udp() { 6 } else { 16 }
    }

    /// Over the pseudo-header and the segment, so zero if the segment has the right one.
    fn segment_checksum(&self, segment: &[u8]) -> u16 {
        let (source, destination) =
            (self.fields.ip(Field::SourceIp), self.fields.ip(Field::DestinationIp));
        let odd_byte = if segment.len() % 2 == 1 { segment[segment.len() - 1] } else { 0 };
        let sums = [
            !checksum(source),
            !checksum(destination),
            self.fields.get(Field::Protocol)[0].into(),
            segment.len() as u16,
            !checksum(segment),
            u16::from(odd_byte) << 8,
        ];
        checksum(sums.map(u16::to_be_bytes).as_flattened())
    }

    /// Writes the checksums of IPv4, TCP and UDP into the frame that these headers are of.
    pub fn fill_checksums(&self, frame: &mut [u8]) {
        if let Some(header) = self.ipv4_header.clone().map(|range| &mut frame[range]) {
            header[10..12].fill(0);
            let sum = checksum(header);
            header[10..12].copy_from_slice(&sum.to_be_bytes());
        }
        if let Some(segment) = self.segment.clone().map(|range| &mut frame[range]) {
            let at = self.checksum_offset();
            segment[at..at + 2].fill(0);
            // In UDP, zero would mean that there is none (RFC 768).
            let sum = match self.segment_checksum(segment) {
                0 if self.is_udp() => !0,
                sum => sum,
            };
            segment[at..at + 2].copy_from_slice(&sum.to_be_bytes());
        }
    }

    /// Whether the frame is TCP or UDP over IPv4, and both checksums are right. That is what
    /// `IBV_WC_IP_CSUM_OK` says.
    pub fn has_good_checksums(&self, frame: &[u8]) -> bool {
        self.ipv4_header.clone().zip(self.segment.clone()).is_some_and(|(header, segment)| {
            let segment = &frame[segment];
            let has_none = self.is_udp() && word_at(segment, self.checksum_offset()) == Some(0);
            checksum(&frame[header]) == 0 && (has_none || self.segment_checksum(segment) == 0)
        })
    }
}
