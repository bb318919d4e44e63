//! The formats. Numbers are big-endian.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use softverbs_proto::ids::Key;

/// Starts a greeting or a datagram. The last byte is the version.
const MAGIC: [u8; 4] = *b"svs\x01";

fn join<const LEN: usize>(fields: &[&[u8]]) -> [u8; LEN] {
    let mut bytes = fields.iter().copied().flatten();
    std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))
}

fn take<const LEN: usize>(bytes: &mut &[u8]) -> Option<[u8; LEN]> {
    bytes.split_off(..LEN)?.try_into().ok()
}

/// What one end of a stream can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub ring_len: u32,
    pub receives: u32,
}

impl Terms {
    pub const RING_LEN: RangeInclusive<u32> = 4096..=16 << 20;
    /// One grant can return them all.
    pub const RECEIVES: RangeInclusive<u32> = 16..=Grant::MAX_RECEIVES;
}

/// The private data of a connection request, and of its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub terms: Terms,
    pub ring_address: u64,
    pub ring_key: Key,
    pub mappings: u16,
}

impl Hello {
    pub fn encode(&self) -> [u8; 26] {
        join(&[
            &MAGIC,
            &self.terms.ring_len.to_be_bytes(),
            &self.terms.receives.to_be_bytes(),
            &self.ring_address.to_be_bytes(),
            &self.ring_key.0.to_be_bytes(),
            &self.mappings.to_be_bytes(),
        ])
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        take(bytes).filter(|&magic| magic == MAGIC)?;
        let mut within = |range: RangeInclusive<u32>| {
            take(bytes).map(u32::from_be_bytes).filter(|number| range.contains(number))
        };
        Some(Self {
            terms: Terms { ring_len: within(Terms::RING_LEN)?, receives: within(Terms::RECEIVES)? },
            ring_address: u64::from_be_bytes(take(bytes)?),
            ring_key: Key(u32::from_be_bytes(take(bytes)?)),
            mappings: u16::from_be_bytes(take(bytes)?),
        })
    }
}

/// Room that a message's sender has made since its last message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub receives: u32,
    pub bytes: u32,
}

impl Grant {
    const BYTES_BITS: u32 = 22;
    pub const MAX_BYTES: u32 = (1 << Self::BYTES_BITS) - 1;
    pub const MAX_RECEIVES: u32 = u32::MAX >> Self::BYTES_BITS;

    pub fn to_immediate(self) -> u32 {
        (self.receives << Self::BYTES_BITS | self.bytes).to_be()
    }

    pub fn from_immediate(immediate: u32) -> Self {
        let bits = u32::from_be(immediate);
        Self { receives: bits >> Self::BYTES_BITS, bytes: bits & Self::MAX_BYTES }
    }
}

/// Memory that the peer may write, and the offset by which its program names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub offset: u64,
    pub len: u64,
    pub address: u64,
    pub key: Key,
}

/// The payload of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Only carries its grant.
    Update,
    /// No more data follows.
    Finish,
    /// The process is exiting, so the end of the connection will be the end of the data. Its exit
    /// handlers may still send.
    Leaving,
    Map(Mapping),
    Unmap(Key),
}

impl Control {
    pub const LEN: usize = 32;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let (kind, Mapping { offset, len, address, key }) = match *self {
            Self::Update => (0u32, Mapping::default()),
            Self::Finish => (1, Mapping::default()),
            Self::Leaving => (2, Mapping::default()),
            Self::Map(mapping) => (3, mapping),
            Self::Unmap(key) => (4, Mapping { key, ..Mapping::default() }),
        };
        let wide = [offset, len, address].map(u64::to_be_bytes);
        join(&[&kind.to_be_bytes(), &key.0.to_be_bytes(), wide.as_flattened()])
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let kind = u32::from_be_bytes(take(&mut bytes)?);
        let key = Key(u32::from_be_bytes(take(&mut bytes)?));
        let mut wide = || take(&mut bytes).map(u64::from_be_bytes);
        let mapping = Mapping { offset: wide()?, len: wide()?, address: wide()?, key };
        match kind {
            0 => Some(Self::Update),
            1 => Some(Self::Finish),
            2 => Some(Self::Leaving),
            3 => Some(Self::Map(mapping)),
            4 => Some(Self::Unmap(key)),
            _ => None,
        }
    }
}

/// Goes before a datagram's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramHeader {
    pub source: SocketAddr,
    /// A QP number may have passed to another socket since the sender looked it up.
    pub destination_port: u16,
}

impl DatagramHeader {
    pub const LEN: usize = 24;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let ip = match self.source.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let ports = [self.source.port(), self.destination_port].map(u16::to_be_bytes);
        join(&[&MAGIC, &ip.octets(), ports.as_flattened()])
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        take(bytes).filter(|&magic| magic == MAGIC)?;
        let ip = Ipv6Addr::from(take::<16>(bytes)?).to_canonical();
        let source = SocketAddr::new(ip, u16::from_be_bytes(take(bytes)?));
        Some(Self { source, destination_port: u16::from_be_bytes(take(bytes)?) })
    }
}
