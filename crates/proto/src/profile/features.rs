//! What some adapters have and others lack.

use crate::qp::Transport;
use crate::work::Opcode;

/// Declares each feature with the words that name it in a refusal.
macro_rules! features {
    ($($name:ident = $bit:literal: $words:literal,)+) => {
        bitflags::bitflags! {
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub struct Features: u64 {
                $(#[doc = $words] const $name = 1 << $bit;)+
            }
        }

        impl Features {
            /// The words for the first feature of the set.
            pub fn words(self) -> &'static str {
                match self.bits().trailing_zeros() {
                    $($bit => $words,)+
                    _ => "",
                }
            }
        }
    };
}

features! {
    RC = 0: "RC QPs",
    UC = 1: "UC QPs",
    UD = 2: "UD QPs",
    XRC = 3: "XRC",
    DC = 4: "DC QPs",
    SRD = 5: "SRD QPs",
    RAW_PACKET = 6: "raw packet QPs",
    SRQ = 7: "shared receive queues",
    SRQ_RESIZE = 8: "resizing of an SRQ",
    TAG_MATCHING = 9: "tag matching",
    MULTICAST = 10: "multicast",
    ATOMICS = 11: "atomic operations",
    INVALIDATION = 12: "invalidation of keys by a request",
    FLUSH = 13: "flushes or atomic writes",
    WINDOWS_1 = 14: "memory windows of type 1",
    WINDOWS_2 = 15: "memory windows of type 2",
    ON_DEMAND = 16: "on-demand paging",
    DMABUF = 17: "regions from a dma-buf",
    NULL_REGION = 18: "a null region",
    REREGISTRATION = 19: "re-registration",
    PARENT_DOMAINS = 20: "parent or thread domains",
    EXTENDED_QP = 21: "the ibv_wr_* interface",
    EXTENDED_CQ = 22: "extended CQs",
    CQ_RESIZE = 23: "resizing of a CQ",
    CQ_MODERATION = 24: "moderation of a CQ's events",
    TIMESTAMPS = 25: "a clock or timestamps",
    COUNTERS = 26: "completion counters",
    CONNECTION_MANAGER = 27: "librdmacm",
    DEVICE_MEMORY = 28: "device memory",
    PACING = 29: "rate limits for QPs",
    BLOCK_OWN_MULTICAST = 30: "QPs that block their own multicast messages",
}

impl Features {
    pub const TRANSPORTS: Self = Self::from_bits_retain(2 * Self::RAW_PACKET.bits() - 1);

    /// What an adapter needs to have such a QP.
    pub const fn for_transport(transport: Transport) -> Self {
        match transport {
            Transport::Rc => Self::RC,
            Transport::Uc => Self::UC,
            Transport::Ud => Self::UD,
            Transport::XrcSend | Transport::XrcRecv => Self::XRC,
            Transport::Dci | Transport::Dct => Self::DC,
            Transport::Srd => Self::SRD,
            Transport::RawPacket => Self::RAW_PACKET,
        }
    }

    /// What it needs to take such a request.
    #[inline]
    pub const fn for_opcode(opcode: Opcode) -> Self {
        match opcode {
            Opcode::CompareSwap | Opcode::FetchAdd => Self::ATOMICS,
            Opcode::LocalInvalidate | Opcode::SendWithInvalidate => Self::INVALIDATION,
            Opcode::Flush | Opcode::AtomicWrite => Self::FLUSH,
            _ => Self::empty(),
        }
    }
}
