//! Work requests and their completions.

use crate::ids::{Key, Lid, Qpn};
use crate::qp::Transport;
use crate::region::Access;

numbered! {
    /// What a send request does.
    pub enum Opcode {
        Write = 0,
        WriteWithImm = 1,
        Send = 2,
        SendWithImm = 3,
        Read = 4,
        CompareSwap = 5,
        FetchAdd = 6,
        LocalInvalidate = 7,
        BindWindow = 8,
        SendWithInvalidate = 9,
        Flush = 14,
        AtomicWrite = 15,
    }
}

/// The size of an atomic's operand, and its alignment.
pub const ATOMIC_LEN: u32 = 8;

/// What a request does to the one aligned word that it works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordOperation {
    CompareSwap,
    FetchAdd,
    Write,
}

impl Opcode {
    /// IBA 10.7.2, table 79.
    #[inline]
    pub const fn runs_on(self, transport: Transport) -> bool {
        match transport {
            Transport::Rc | Transport::XrcSend | Transport::Dci => true,
            Transport::Uc => {
                !self.returns_data()
                    && !matches!(self, Self::SendWithInvalidate | Self::Flush | Self::AtomicWrite)
            }
            Transport::Ud => matches!(self, Self::Send | Self::SendWithImm),
            Transport::RawPacket => matches!(self, Self::Send),
            Transport::Srd => matches!(
                self,
                Self::Send | Self::SendWithImm | Self::Write | Self::WriteWithImm | Self::Read
            ),
            Transport::XrcRecv | Transport::Dct => false,
        }
    }

    #[inline]
    pub const fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendWithImm | Self::SendWithInvalidate)
    }

    /// Whether the requester's own adapter carries it out, and sends nothing.
    #[inline]
    pub const fn is_local(self) -> bool {
        matches!(self, Self::LocalInvalidate | Self::BindWindow)
    }

    /// Whether it has buffers at all.
    #[inline]
    pub const fn has_data(self) -> bool {
        !self.is_local() && !matches!(self, Self::Flush)
    }

    #[inline]
    pub const fn word_operation(self) -> Option<WordOperation> {
        match self {
            Self::CompareSwap => Some(WordOperation::CompareSwap),
            Self::FetchAdd => Some(WordOperation::FetchAdd),
            Self::AtomicWrite => Some(WordOperation::Write),
            _ => None,
        }
    }

    /// Whether it works on one aligned word.
    #[inline]
    pub const fn is_one_word(self) -> bool {
        self.word_operation().is_some()
    }

    #[inline]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data flows from the responder into the request's buffers.
    #[inline]
    pub const fn returns_data(self) -> bool {
        matches!(self, Self::Read) || self.is_atomic()
    }

    /// Whether a response of its own completes it, which an acknowledgement cannot stand for.
    #[inline]
    pub const fn needs_response(self) -> bool {
        self.returns_data() || matches!(self, Self::Flush | Self::AtomicWrite)
    }

    #[inline]
    pub const fn has_immediate(self) -> bool {
        matches!(self, Self::WriteWithImm | Self::SendWithImm)
    }

    /// Whether it carries 32 bits beside its data: an immediate, a key or a length.
    #[inline]
    pub const fn uses_imm(self) -> bool {
        self.has_immediate()
            || matches!(self, Self::LocalInvalidate | Self::SendWithInvalidate | Self::Flush)
    }

    #[inline]
    pub const fn consumes_receive(self) -> bool {
        self.is_send() || self.has_immediate()
    }

    /// The right that the responder's QP and region must both grant. A flush names its own.
    #[inline]
    pub const fn remote_access(self) -> Access {
        match self {
            Self::Write | Self::WriteWithImm | Self::AtomicWrite => Access::REMOTE_WRITE,
            Self::Read => Access::REMOTE_READ,
            Self::CompareSwap | Self::FetchAdd => Access::REMOTE_ATOMIC,
            Self::Send | Self::SendWithImm | Self::SendWithInvalidate => Access::empty(),
            Self::LocalInvalidate | Self::BindWindow | Self::Flush => Access::empty(),
        }
    }

    /// The right that the request's own buffers need.
    #[inline]
    pub const fn local_access(self) -> Access {
        if self.returns_data() { Access::LOCAL_WRITE } else { Access::empty() }
    }

    #[inline]
    pub const fn completion(self) -> CompletionOpcode {
        match self {
            Self::Send | Self::SendWithImm | Self::SendWithInvalidate => CompletionOpcode::Send,
            Self::Write | Self::WriteWithImm => CompletionOpcode::Write,
            Self::Read => CompletionOpcode::Read,
            Self::CompareSwap => CompletionOpcode::CompareSwap,
            Self::FetchAdd => CompletionOpcode::FetchAdd,
            Self::LocalInvalidate => CompletionOpcode::LocalInvalidate,
            Self::BindWindow => CompletionOpcode::BindWindow,
            Self::Flush => CompletionOpcode::Flush,
            Self::AtomicWrite => CompletionOpcode::AtomicWrite,
        }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
        const IP_CSUM = 1 << 4;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CompletionFlags: u8 {
        const GRH = 1;
        const WITH_IMM = 1 << 1;
        const IP_CSUM_OK = 1 << 2;
        const WITH_INV = 1 << 3;
        const TM_SYNC_REQ = 1 << 4;
        const TM_MATCH = 1 << 5;
        const TM_DATA_VALID = 1 << 6;
    }

    /// How far a flush takes the writes before it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Placement: u8 {
        const GLOBAL = 1;
        const PERSISTENT = 1 << 1;
    }
}

impl Placement {
    /// The rights that such a flush needs.
    #[inline]
    pub const fn access(self) -> Access {
        Access::from_bits_retain(self.bits() as u32 * Access::FLUSH_GLOBAL.bits())
    }
}

/// Whether the request with one number was posted before that with the other. Numbers wrap around.
pub fn precedes(earlier: u32, later: u32) -> bool {
    later.wrapping_sub(earlier).cast_signed() > 0
}

/// A scatter/gather element, laid out as `struct ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: Key,
}

/// A request's own bytes: what it sends, or where what it fetches goes.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Registered(&'a [Sge]),
    /// Joined and copied during the post. Each piece counts as an SGE.
    Inline(&'a [&'a [u8]]),
}

/// The parts of `list` that hold the `len` bytes from `offset` of its message, none of them empty.
#[inline]
pub fn window(
    list: impl Iterator<Item = Sge>,
    mut offset: u32,
    mut len: u32,
) -> impl Iterator<Item = Sge> {
    list.map_while(move |sge| {
        (len > 0).then(|| {
            let skipped = offset.min(sge.length);
            let length = (sge.length - skipped).min(len);
            offset -= skipped;
            len -= length;
            Sge { addr: sge.addr.wrapping_add(skipped.into()), length, lkey: sge.lkey }
        })
    })
    .filter(|part| part.length > 0)
}

numbered! {
    #[derive(Default)]
    pub enum Status {
        #[default]
        Success = 0,
        LocalLengthError = 1,
        LocalOperationError = 2,
        LocalProtectionError = 4,
        Flushed = 5,
        BindError = 6,
        BadResponse = 7,
        LocalAccessError = 8,
        RemoteInvalidRequest = 9,
        RemoteAccessError = 10,
        RemoteOperationError = 11,
        RetryExceeded = 12,
        RnrRetryExceeded = 13,
        /// On SRD, the destination has no such QP.
        RemoteInvalidRdRequest = 15,
        RemoteAborted = 16,
        Fatal = 19,
        ResponseTimeout = 20,
        GeneralError = 21,
        TagMatchingError = 22,
        RendezvousIncomplete = 23,
    }
}

numbered! {
    #[derive(Default)]
    pub enum CompletionOpcode {
        #[default]
        Send = 0,
        Write = 1,
        Read = 2,
        CompareSwap = 3,
        FetchAdd = 4,
        BindWindow = 5,
        LocalInvalidate = 6,
        Flush = 8,
        AtomicWrite = 9,
        Receive = 128,
        ReceiveWriteWithImm = 129,
        TagAdd = 130,
        TagDelete = 131,
        TagSync = 132,
        TaggedReceive = 133,
        UntaggedReceive = 134,
    }
}

/// A work completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub wr_id: u64,
    pub status: Status,
    pub opcode: CompletionOpcode,
    pub flags: CompletionFlags,
    pub sl: u8,
    pub byte_len: u32,
    /// As the sender gave it, with no reordering of its bytes; or the key that was invalidated;
    /// or the tag of a frame's flow.
    pub imm: u32,
    pub qpn: Qpn,
    pub src_qpn: Qpn,
    pub slid: Lid,
    /// On EFA, the id of the sender's port.
    pub source: u16,
    /// The adapter's clock when it entered a CQ that keeps time, and otherwise zero.
    pub time: u64,
}
