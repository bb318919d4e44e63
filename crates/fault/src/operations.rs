//! The operations that a rule can select.

use softverbs_proto::work::Opcode;

/// A value of `op`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Operations {
    /// Whatever a send queue sends to a peer.
    #[default]
    Requests,
    Send,
    SendWithImm,
    Write,
    WriteWithImm,
    Read,
    Atomic,
    CompareSwap,
    FetchAdd,
    SendWithInvalidate,
    AtomicWrite,
    Flush,
    BindWindow,
    LocalInvalidate,
    Receive,
}

impl Operations {
    pub(crate) fn cover(self, opcode: Opcode) -> bool {
        match self {
            Self::Requests => !opcode.is_local(),
            Self::Send => opcode.is_send(),
            Self::SendWithImm => opcode == Opcode::SendWithImm,
            Self::Write => matches!(opcode, Opcode::Write | Opcode::WriteWithImm),
            Self::WriteWithImm => opcode == Opcode::WriteWithImm,
            Self::Read => opcode == Opcode::Read,
            Self::Atomic => opcode.is_atomic(),
            Self::CompareSwap => opcode == Opcode::CompareSwap,
            Self::FetchAdd => opcode == Opcode::FetchAdd,
            Self::SendWithInvalidate => opcode == Opcode::SendWithInvalidate,
            Self::AtomicWrite => opcode == Opcode::AtomicWrite,
            Self::Flush => opcode == Opcode::Flush,
            Self::BindWindow => opcode == Opcode::BindWindow,
            Self::LocalInvalidate => opcode == Opcode::LocalInvalidate,
            Self::Receive => false,
        }
    }
}
