//! Doorbell records, and the registers of a user access region (UAR).

use crate::field::{Field, field};

pub const RECORD_LEN: usize = 8;
/// In the record of a QP or an SRQ: how many receive WQEs have been posted.
pub const RECEIVE_COUNTER: Field = field(16, 16);
/// In that of a QP: how many basic blocks have been posted.
pub const SEND_COUNTER: Field = field(48, 16);
/// In that of a CQ: how many entries the program has taken.
pub const CONSUMER_INDEX: Field = field(8, 24);
/// The second half of a CQ's record.
pub const ARM_WORD: Field = field(32, 32);
/// No request to arm a CQ has this value, so it marks one that has been served.
pub const ARM_SERVED: u32 = u32::MAX;

pub const UAR_LEN: usize = 4096;
pub const CQ_REGISTER: usize = 0x20;
/// A program alternates between the halves of a BlueFlame register, and a UAR has two registers.
pub const SEND_REGISTERS: [usize; 4] = [0x800, 0x900, 0xa00, 0xb00];
pub const BLUEFLAME_LEN: u32 = 0x100;

/// A request for a completion event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm {
    pub solicited_only: bool,
    /// Entries from this one on count, even those that are in the CQ already.
    pub consumer_index: u32,
}

impl Arm {
    /// `None` if the record holds no new request.
    pub fn parse(record: &[u8]) -> Option<Self> {
        (ARM_WORD.get(record) != ARM_SERVED).then(|| Self {
            solicited_only: field(39, 1).is_set(record),
            consumer_index: field(40, 24).get(record),
        })
    }
}

/// How far `producer` is ahead of `consumer`, in the 24 bits that the indices of a CQ have.
pub const fn entries_between(consumer: u32, producer: u32) -> u32 {
    producer.wrapping_sub(consumer) & 0xff_ffff
}
