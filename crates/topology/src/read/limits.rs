//! Limits on the size of the input.

/// The most that a file and those that it includes may hold together.
pub const MAX_BYTES: u64 = 256 << 20;
pub(super) const MAX_FILES: usize = 4096;
pub(super) const MAX_DEPTH: usize = 16;

/// Bounds the memory for lines that wait until every record has been read.
pub(super) const MAX_STATEMENTS: u32 = 4_000_000;
/// Bounds the memory for an XML document's elements and the texts in and between them.
pub(super) const MAX_XML_NODES: u32 = 8_000_000;
