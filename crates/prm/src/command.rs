//! What all commands have in common. DEVX passes them from a program to the adapter.

use crate::field::{Field, field};

/// The shortest input and the shortest output.
pub const HEADER_LEN: usize = 16;
pub const OPCODE: Field = field(0, 16);
pub const MODIFIER: Field = field(0x30, 16);
/// In the output of a command that creates an object, and the input of those that use it.
pub const OBJECT_NUMBER: Field = field(0x48, 24);
pub const STATUS: Field = field(0, 8);

pub const QUERY_HCA_CAP: u32 = 0x100;
pub const CREATE_MKEY: u32 = 0x200;
pub const CREATE_CQ: u32 = 0x400;
pub const CREATE_QP: u32 = 0x500;
pub const RST2INIT_QP: u32 = 0x502;
pub const INIT2RTR_QP: u32 = 0x503;
pub const RTR2RTS_QP: u32 = 0x504;
pub const RTS2RTS_QP: u32 = 0x505;
pub const TO_ERR_QP: u32 = 0x507;
pub const TO_RST_QP: u32 = 0x50a;
pub const QUERY_QP: u32 = 0x50b;
pub const INIT2INIT_QP: u32 = 0x50e;
pub const CREATE_DCT: u32 = 0x710;
pub const QUERY_HCA_VPORT_CONTEXT: u32 = 0x762;
pub const ALLOC_PD: u32 = 0x800;
pub const QUERY_LAG: u32 = 0x842;
pub const CREATE_RMP: u32 = 0x90c;

/// Values of [`STATUS`].
pub const BAD_OPCODE: u8 = 0x02;
pub const BAD_PARAMETER: u8 = 0x03;

/// Why a command is refused for what it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCommand {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("softverbs does not provide {0}")]
    Unsupported(&'static str),
}

pub(crate) fn require(holds: bool, otherwise: BadCommand) -> Result<(), BadCommand> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Fails unless the input has this many bits, as every input with a context must.
pub(crate) fn require_len(input: &[u8], bits: usize) -> Result<(), BadCommand> {
    require(input.len() >= bits / 8, BadCommand::Invalid("inlen is too short for the command"))
}

/// A place in memory that the program has registered for queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UmemPlace {
    pub umem: u32,
    pub offset: u64,
}

/// Types of the events that a program can subscribe to.
pub mod event {
    use softverbs_proto::event::EventKind;

    use crate::field::field;

    pub const COMPLETION: u8 = 0;
    const CQ_ERROR: u8 = 4;
    pub const EQE_LEN: usize = 64;

    /// `None` for those that are not about one object.
    pub fn type_of(kind: EventKind) -> Option<u8> {
        Some(match kind {
            EventKind::CommunicationEstablished => 0x02,
            EventKind::SendQueueDrained => 0x03,
            EventKind::CqError => CQ_ERROR,
            EventKind::QpFatal => 0x05,
            EventKind::QpRequestError => 0x10,
            EventKind::QpAccessError => 0x11,
            EventKind::LastWqeReached => 0x13,
            EventKind::SrqLimitReached => 0x14,
            _ => return None,
        })
    }

    /// The event queue element for the object with this number.
    pub fn eqe(event_type: u8, number: u32) -> [u8; EQE_LEN] {
        let mut eqe = [0; EQE_LEN];
        eqe[1] = event_type;
        field(if event_type == CQ_ERROR { 32 * 8 } else { 56 * 8 }, 32).set(&mut eqe, number);
        eqe
    }
}
