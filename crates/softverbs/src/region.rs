//! Memory that the program shares with its peers.

use std::fmt;
use std::ops::{BitOr, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::region::Access as Flags;

use crate::domain::Domain;
use crate::memory::{Memory, WORD};
use crate::{Result, allocate};

/// What peers may do to a [`Region`]. Combine rights with `|`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access(Flags);

impl Access {
    /// [`QueuePair::read`](crate::QueuePair::read).
    pub const READ: Self = Self(Flags::REMOTE_READ);
    /// [`QueuePair::write`](crate::QueuePair::write).
    pub const WRITE: Self = Self(Flags::REMOTE_WRITE);
    /// [`QueuePair::fetch_add`](crate::QueuePair::fetch_add) and
    /// [`QueuePair::compare_swap`](crate::QueuePair::compare_swap).
    pub const ATOMIC: Self = Self(Flags::REMOTE_ATOMIC);
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Access({})", self.0)
    }
}

/// A place in a peer's [`Region`]. It is plain data: send it to whoever should use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The address of the first byte.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

impl Remote {
    /// The place `bytes` further on. The peer's adapter checks the bounds.
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
}

/// Registered bytes that peers may read or change at any time. Dropping it ends their access.
///
/// For that reason its bytes are copied in and out, never borrowed. A copy that overlaps a peer's
/// write may see part of it. The first byte is aligned for atomics.
pub struct Region(Memory);

impl Region {
    pub(crate) fn new(domain: &Arc<Domain>, len: usize, access: Access) -> Result<Self> {
        allocate::memory(domain, len, access.0 | Flags::LOCAL_WRITE).map(Self)
    }

    /// How peers name its first byte.
    pub fn remote(&self) -> Remote {
        Remote { address: self.0.address(), key: self.0.key().0 }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Fills `to` with the bytes from `offset` on.
    ///
    /// # Panics
    /// If they are not all within the region.
    pub fn read_at(&self, offset: usize, to: &mut [u8]) {
        for (word, part, at) in self.parts(offset, to.len()) {
            // Acquire: whoever sees the last byte of a peer's write then sees the others.
            let bytes = word.load(Ordering::Acquire).to_ne_bytes();
            to[at..][..part.len()].copy_from_slice(&bytes[part]);
        }
    }

    /// Copies `from` to the bytes from `offset` on.
    ///
    /// # Panics
    /// If they are not all within the region.
    pub fn write_at(&self, offset: usize, from: &[u8]) {
        for (word, part, at) in self.parts(offset, from.len()) {
            let merge = |old: u64| {
                let mut bytes = old.to_ne_bytes();
                bytes[part.clone()].copy_from_slice(&from[at..][..part.len()]);
                u64::from_ne_bytes(bytes)
            };
            // Release: pairs with `read_at`.
            if part.len() == WORD {
                word.store(merge(0), Ordering::Release);
            } else {
                // A peer may be writing the rest of the word.
                _ = word.fetch_update(Ordering::Release, Ordering::Relaxed, |old| Some(merge(old)));
            }
        }
    }

    /// Each word that the range touches, with which of its bytes, and where in the range those are.
    fn parts(
        &self,
        offset: usize,
        len: usize,
    ) -> impl Iterator<Item = (&AtomicU64, Range<usize>, usize)> {
        let size = self.size();
        let Some(end) = offset.checked_add(len).filter(|&end| end <= size) else {
            panic!("{len} bytes at offset {offset} do not fit a region of {size}");
        };
        (offset / WORD..end.div_ceil(WORD)).map(move |index| {
            let base = index * WORD;
            let (first, last) = (offset.max(base), end.min(base + WORD));
            (&self.0.words()[index], first - base..last - base, first - offset)
        })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes at {:x?})", self.size(), self.remote())
    }
}
