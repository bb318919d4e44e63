//! The part of a segment that grows. It holds receive queues, and each process maps it piece by
//! piece, as it needs.

use std::sync::OnceLock;

use softverbs_os::Errno;
use softverbs_os::mapping::{Mapped, SharedFile};
use softverbs_os::sync::AtomicU64;

/// The bytes of one chunk, which holds the largest receive queue.
pub const CHUNK: usize = 32 << 20;
const MAX_CHUNKS: usize = 1024;

/// A place in the chunks, in units of [`Extent::UNIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent(pub u32);

impl Extent {
    pub const UNIT: usize = 64;

    pub const fn at(offset: usize) -> Self {
        Self((offset / Self::UNIT) as u32)
    }

    pub const fn offset(self) -> usize {
        self.0 as usize * Self::UNIT
    }
}

type Chunk = Mapped<[AtomicU64; CHUNK / size_of::<AtomicU64>()]>;

pub struct Chunks {
    pub(crate) file: SharedFile,
    /// Where in the file the first chunk starts.
    start: usize,
    mappings: Box<[OnceLock<Chunk>]>,
}

impl Chunks {
    pub(crate) fn new(file: SharedFile, start: usize) -> Self {
        Self { file, start, mappings: (0..MAX_CHUNKS).map(|_| OnceLock::new()).collect() }
    }

    /// For the owner: makes room for `count` chunks in all.
    pub fn grow(&self, count: usize) -> Result<(), Errno> {
        if count > MAX_CHUNKS {
            Err(Errno::NOMEM)
        } else {
            self.file.grow(self.start + count * CHUNK)
        }
    }

    /// For the owner: gives the whole pages among these bytes back to the system.
    pub fn discard(&self, extent: Extent, len: usize) {
        self.file.discard(self.start + extent.offset(), len);
    }

    /// The words from `extent` to the end of its chunk, or `None` if that cannot be mapped.
    #[inline(always)]
    pub(crate) fn words(&self, extent: Extent) -> Option<&[AtomicU64]> {
        let (number, offset) = (extent.offset() / CHUNK, extent.offset() % CHUNK);
        let chunk = self.mappings.get(number)?;
        let chunk = chunk.get().or_else(|| self.map(chunk, number))?;
        Some(&chunk[offset / size_of::<AtomicU64>()..])
    }

    #[cold]
    fn map<'a>(&self, chunk: &'a OnceLock<Chunk>, number: usize) -> Option<&'a Chunk> {
        let mapping = Mapped::at(&self.file, self.start + number * CHUNK).ok()?;
        Some(chunk.get_or_init(|| mapping))
    }
}
