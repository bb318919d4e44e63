//! A host's requests to join and to leave a multicast group, as Linux's connection manager makes them.

use softverbs_proto::ids::{Gid, Lid, Pkey};

use crate::bits::{Bits, bits};
use crate::groups::{BOUNDED, JOIN_STATE, MLID, PKEY, PORT_GID, QKEY};
use crate::mad::{ATTRIBUTE, MAD_LEN, STATUS, class, method};
use crate::packet::Packet;
use crate::state::Port;

const MEMBER_RECORD: u16 = 0x38;
const COMPONENT_MASK: Bits = bits(48, 0, 64);
/// The MGID, the port's GID and the state.
const TO_LEAVE: u32 = 1 | 1 << 1 | 1 << 16;
/// Also the Q_Key, the traffic class, the P_Key, the SL and the flow label, which can make a group.
const TO_JOIN: u32 = TO_LEAVE | 1 << 2 | 1 << 6 | 1 << 7 | 1 << 12 | 1 << 13;
const RECORD: usize = 56;
const SL: Bits = bits(44, 0, 4);

/// A port's part in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// To join, zeros ask for a new group that the administrator names.
    pub group: Gid,
    pub only_sends: bool,
}

/// What the administrator says of a group that was joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JoinedGroup {
    pub gid: Gid,
    pub lid: Lid,
    pub sl: u8,
    /// As `static_rate` has it.
    pub rate: u8,
}

impl Member {
    pub fn join(self, port: Port<'_>, qkey: u32) -> Packet {
        let mut packet = self.request(port, method::SET, TO_JOIN);
        QKEY.set(&mut packet.mad[RECORD..], qkey);
        PKEY.set(&mut packet.mad[RECORD..], port.pkey(0).0 | 0x8000);
        packet
    }

    pub fn leave(self, port: Port<'_>) -> Packet {
        self.request(port, method::DELETE, TO_LEAVE)
    }

    fn request(self, port: Port<'_>, method: u8, components: u32) -> Packet {
        const FULL_MEMBER: u8 = 1;
        const SEND_ONLY_FULL_MEMBER: u8 = 8;
        let mut mad = vec![0; MAD_LEN];
        mad[..4].copy_from_slice(&[1, class::ADMINISTRATION, 2, method]);
        ATTRIBUTE.set(&mut mad, MEMBER_RECORD);
        COMPONENT_MASK.set(&mut mad, components);
        let record = &mut mad[RECORD..];
        record[..16].copy_from_slice(&self.group.0);
        record[PORT_GID].copy_from_slice(&port.gid().0);
        JOIN_STATE.set(record, if self.only_sends { SEND_ONLY_FULL_MEMBER } else { FULL_MEMBER });
        // The administrator is a full member of the default partition, and the port may be less.
        let pkey = port.pkeys().filter(|key| key.admits(Pkey::DEFAULT)).max_by_key(|key| key.0);
        let pkey = pkey.unwrap_or(Pkey::DEFAULT);
        Packet { lid: port.sm_lid(), path_bits: 0, sl: 0, pkey, mad }
    }
}

impl JoinedGroup {
    /// The error is the status of a refusal, or zero for a response that names no group.
    pub fn parse(response: &[u8]) -> Result<Self, u16> {
        let record = response.get(RECORD..MAD_LEN).ok_or(0u16)?;
        let (gid, lid) = (Gid(*record.first_chunk().ok_or(0u16)?), Lid(MLID.get(record) as u16));
        match STATUS.get(response) as u16 {
            0 if gid.is_multicast() && lid.is_multicast() => {
                Ok(Self { gid, lid, sl: SL.get(record) as u8, rate: record[BOUNDED[1]] & 0x3f })
            }
            status => Err(status),
        }
    }
}
