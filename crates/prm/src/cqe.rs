//! Completion queue elements (CQEs), `struct mlx5_cqe64` and `struct mlx5_err_cqe`.

use softverbs_proto::address::LinkLayer;
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Status};

use crate::field::{Field, field};

/// A CQ of 128-byte entries has this in the second half of each.
pub const LEN: usize = 64;
/// The last byte of an entry that the adapter has never written.
pub const INVALID: u8 = 0xf0;

const SLID: Field = field(22 * 8, 16);
const GRH: Field = field(24 * 8 + 2, 2);
const SL: Field = field(24 * 8 + 4, 4);
const SOURCE_QPN: Field = field(25 * 8, 24);
const USER_INDEX: Field = field(33 * 8, 24);
const IMMEDIATE: Field = field(36 * 8, 32);
const BYTE_COUNT: Field = field(44 * 8, 32);
const TIMESTAMP: Field = field(48 * 8, 64);
const VENDOR_SYNDROME: Field = field(54 * 8, 8);
const SYNDROME: Field = field(55 * 8, 8);
const SEND_OPCODE: Field = field(56 * 8, 8);
const QPN: Field = field(57 * 8, 24);
const WQE_COUNTER: Field = field(60 * 8, 16);
const OPCODE: Field = field(63 * 8, 4);
const FORMAT: Field = field(63 * 8 + 4, 2);
const SOLICITED: Field = field(63 * 8 + 6, 1);
const OWNER: Field = field(63 * 8 + 7, 1);

/// What a CQE says.
#[derive(Clone, Copy, Debug)]
pub struct Cqe<'a> {
    pub completion: &'a Completion,
    pub link: LinkLayer,
    /// The opcode of a failed completion does not tell.
    pub is_receive: bool,
    pub is_solicited: bool,
    pub wqe_counter: u16,
    /// For a send, the opcode in its WQE.
    pub send_opcode: u8,
    pub user_index: u32,
    pub vendor_syndrome: u8,
    /// The message, if it is scattered to the entry and fits there. Otherwise empty.
    pub data: &'a [u8],
}

/// The most data that an entry of `size` bytes has room for.
pub const fn room_for_data(size: usize) -> usize {
    size / 2
}

fn syndrome(status: Status) -> u8 {
    match status {
        Status::LocalLengthError => 0x01,
        Status::LocalProtectionError => 0x04,
        Status::Flushed => 0x05,
        Status::BindError => 0x06,
        Status::BadResponse => 0x10,
        Status::LocalAccessError => 0x11,
        Status::RemoteInvalidRequest => 0x12,
        Status::RemoteAccessError => 0x13,
        Status::RemoteOperationError => 0x14,
        Status::RetryExceeded => 0x15,
        Status::RnrRetryExceeded => 0x16,
        Status::RemoteAborted => 0x22,
        _ => 0x02,
    }
}

impl Cqe<'_> {
    fn opcode(&self) -> u8 {
        let Completion { status, opcode, flags, .. } = *self.completion;
        match (status == Status::Success, self.is_receive) {
            (true, false) => 0,
            (true, true) if opcode == CompletionOpcode::ReceiveWriteWithImm => 1,
            (true, true) if flags.contains(CompletionFlags::WITH_IMM) => 3,
            (true, true) if flags.contains(CompletionFlags::WITH_INV) => 4,
            (true, true) => 2,
            (false, false) => 13,
            (false, true) => 14,
        }
    }

    /// Fills `entry`, which is zero and has 64 or 128 bytes. `pass` counts the times that the ring
    /// has been filled. Its last byte hands the entry to the program, so that must be stored last.
    pub fn encode(&self, entry: &mut [u8], pass: u32) {
        let (completion, (first_half, cqe)) =
            (self.completion, entry.split_at_mut(entry.len() - LEN));
        if completion.status != Status::Success {
            VENDOR_SYNDROME.set(cqe, self.vendor_syndrome);
            SYNDROME.set(cqe, syndrome(completion.status));
        } else {
            BYTE_COUNT.set(cqe, completion.byte_len);
            TIMESTAMP.set(cqe, completion.time);
            if self.is_receive {
                self.encode_source(cqe);
            }
        }
        let (place, format) = match self.data.len() {
            0 => (None, 0u8),
            1..=32 => (cqe.get_mut(..self.data.len()), 1),
            len => (first_half.get_mut(..len), 2),
        };
        if let Some(place) = place {
            place.copy_from_slice(self.data);
            FORMAT.set(cqe, format);
        }
        USER_INDEX.set(cqe, self.user_index);
        SEND_OPCODE.set(cqe, self.send_opcode);
        QPN.set(cqe, completion.qpn.get());
        WQE_COUNTER.set(cqe, self.wqe_counter);
        OPCODE.set(cqe, self.opcode());
        SOLICITED.set(cqe, self.is_solicited);
        OWNER.set(cqe, pass);
    }

    fn encode_source(&self, cqe: &mut [u8]) {
        let Completion { flags, imm, slid, sl, src_qpn, .. } = *self.completion;
        let is_key = flags.contains(CompletionFlags::WITH_INV);
        IMMEDIATE.set(cqe, if is_key { imm } else { u32::from_be(imm) });
        SLID.set(cqe, if self.link == LinkLayer::Ethernet { 0 } else { slid.0 });
        // The header is in the buffer, and not in the entry.
        GRH.set(cqe, flags.contains(CompletionFlags::GRH));
        SL.set(cqe, sl);
        SOURCE_QPN.set(cqe, src_qpn.get());
    }
}
