//! The most that the engine offers, and so that any profile can. Counts are per process.

pub const MAX_ADAPTERS: u8 = 64;
/// An adapter's first port, and most adapters' only one.
pub const PORT: u8 = 1;
/// The default partition with full membership, which a P_Key table starts with.
pub const DEFAULT_PKEY: u16 = 0xffff;

pub const MAX_MESSAGE: u32 = 1 << 31;
pub const MAX_SGE: u32 = 32;
pub const MAX_INLINE: u32 = 1024;
/// Inline bytes granted to a QP that asks for fewer; adapters round up too.
pub const MIN_INLINE: u32 = 64;
pub const MAX_RD_ATOMIC: u8 = 128;

pub const MAX_QP: u32 = 1 << 16;
/// Requests in a send queue, a receive queue or an SRQ.
pub const MAX_WR: u32 = 1 << 15;
pub const MAX_SRQ: u32 = 1 << 16;
/// Buffers that wait for a tag in one SRQ, and operations on them at a time.
pub const MAX_TAGS: u32 = 1 << 10;
pub const MAX_CQ: u32 = 1 << 17;
pub const MAX_CQE: u32 = (1 << 22) - 1;
/// Regions and windows together.
pub const MAX_MR: u32 = 1 << 19;
pub const MAX_PD: u32 = 1 << 20;
pub const MAX_COUNTERS: u32 = 1 << 16;
pub const MAX_AH: u32 = 1 << 20;
/// Bytes, on each adapter.
pub const MAX_DEVICE_MEMORY: u32 = 256 << 10;
/// On the whole fabric.
pub const MAX_MULTICAST_ATTACHMENTS: u32 = 1 << 13;
