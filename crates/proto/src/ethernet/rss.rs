//! Receive side scaling: the Toeplitz hash of a frame's addresses chooses its work queue.

use super::frame::{Field, Fields, IPV4, IPV6, TCP, UDP};
use crate::ids::Qpn;

pub const KEY_LEN: usize = 40;
/// The most entries that an indirection table of any adapter has.
pub const MAX_TABLE_LEN: u32 = 2048;

bitflags::bitflags! {
    /// The names are libibverbs', less `IBV_RX_HASH_`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct HashFields: u8 {
        const SRC_IPV4 = 1;
        const DST_IPV4 = 1 << 1;
        const SRC_IPV6 = 1 << 2;
        const DST_IPV6 = 1 << 3;
        const SRC_PORT_TCP = 1 << 4;
        const DST_PORT_TCP = 1 << 5;
        const SRC_PORT_UDP = 1 << 6;
        const DST_PORT_UDP = 1 << 7;
    }
}

/// The source's and the destination's flag for each kind of header.
const ADDRESSES: [(u16, [HashFields; 2]); 2] = [
    (IPV4, [HashFields::SRC_IPV4, HashFields::DST_IPV4]),
    (IPV6, [HashFields::SRC_IPV6, HashFields::DST_IPV6]),
];
const PORTS: [(u8, [HashFields; 2]); 2] = [
    (TCP, [HashFields::SRC_PORT_TCP, HashFields::DST_PORT_TCP]),
    (UDP, [HashFields::SRC_PORT_UDP, HashFields::DST_PORT_UDP]),
];

/// Each set bit of the input adds the 32 bits of the key that start at its own position.
pub fn toeplitz(key: &[u8; KEY_LEN], input: impl IntoIterator<Item = u8>) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.into_iter().zip(key.windows(5)) {
        let window = window.iter().fold(0, |bits, &next| bits << 8 | u64::from(next));
        for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}

/// How an RSS QP spreads its frames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rss {
    pub(super) key: [u8; KEY_LEN],
    pub(super) fields: HashFields,
    /// The numbers of the work queues. There is a power of two of them.
    pub(super) table: Vec<Qpn>,
}

impl Rss {
    /// Fails with the mistake, in words.
    pub fn new(key: &[u8], fields: HashFields, table: Vec<Qpn>) -> Result<Self, &'static str> {
        let key = key.try_into().or(Err("rx_hash_key_len must be 40"))?;
        let is_used =
            |[source, destination]: [HashFields; 2]| fields.intersects(source | destination);
        if !table.len().is_power_of_two() {
            Err("the length of an indirection table is a power of two")
        } else if fields.is_empty() && table.len() > 1 {
            Err("rx_hash_fields_mask is empty, so nothing chooses among the work queues")
        } else if ADDRESSES.iter().all(|&(_, flags)| is_used(flags)) {
            Err("one QP hashes IPv4 or IPv6 addresses, not both; make a QP for each")
        } else if PORTS.iter().all(|&(_, flags)| is_used(flags)) {
            Err("one QP hashes TCP or UDP ports, not both; make a QP for each")
        } else {
            Ok(Self { key, fields, table })
        }
    }

    /// Fields that the frame lacks are left out.
    pub fn hash(&self, frame: &Fields) -> u32 {
        let addresses = ADDRESSES.iter().filter(|(kind, _)| frame.ip_type() == Some(*kind));
        let addresses = addresses.flat_map(|&(_, [source, destination])| {
            [(source, frame.ip(Field::SourceIp)), (destination, frame.ip(Field::DestinationIp))]
        });
        let ports = PORTS.iter().filter(|(kind, _)| frame.port_protocol() == Some(*kind));
        let ports = ports.flat_map(|&(_, [source, destination])| {
            [
                (source, frame.get(Field::SourcePort)),
                (destination, frame.get(Field::DestinationPort)),
            ]
        });
        let chosen = addresses.chain(ports).filter(|&(flag, _)| self.fields.contains(flag));
        toeplitz(&self.key, chosen.flat_map(|(_, bytes)| bytes.iter().copied()))
    }

    pub fn queue_for(&self, frame: &Fields) -> Qpn {
        self.table[self.hash(frame) as usize & (self.table.len() - 1)]
    }
}
