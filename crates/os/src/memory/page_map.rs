//! Where a region's pages are now, in the form that its own process and its peers read.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64 as PrivateU64};

use rustix::mm::MprotectFlags;

use super::remote::{CopyError, CopyOrder, ProcessMemory};
use crate::mapping::{Shareable, read_bytes};
use crate::sync::{AtomicU64, Ordering};

softverbs_proto::numbered! {
    /// The call with which a program has given up pages that are still registered.
    pub enum Release {
        Munmap = 1,
        Mmap = 2,
        Mremap = 3,
        Madvise = 4,
        Brk = 5,
        Shmdt = 6,
        Shmat = 7,
        Free = 8,
        Realloc = 9,
        MallocTrim = 10,
    }
}

impl Release {
    pub fn call(self) -> &'static str {
        let memory = ["munmap", "mmap", "mremap", "madvise", "brk", "shmdt", "shmat"];
        let allocator = ["free", "realloc", "malloc_trim"];
        memory.into_iter().chain(allocator).nth(self as usize - 1).unwrap_or_default()
    }
}

/// A run of a region's pages that lie together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The addresses that the pages had when they were registered.
    pub registered: Range<u64>,
    /// Where the first is now; `None` if there was no room to keep them.
    pub start: Option<u64>,
    /// The protection that the program has set, if that forbids reading or writing.
    pub protection: Option<MprotectFlags>,
    /// Present if the pages are orphaned: only regions have them, and the program no longer does.
    pub released_by: Option<Release>,
}

/// A [`Placement`] in a list. It changes only while its region is frozen.
#[derive(Default)]
#[repr(C)]
pub struct StoredPlacement([PrivateU64; 5]);

const PROTECTED: u64 = 1 << 7;

impl StoredPlacement {
    pub fn get(&self) -> Placement {
        self.with_next().0
    }

    pub fn set(&self, placement: &Placement) {
        let Placement { registered, start, protection, released_by } = placement;
        let protection = protection.map_or(0, |flags| u64::from(flags.bits() as u8) | PROTECTED);
        let state = protection | released_by.map_or(0, |call| call as u64) << 8;
        let words = [registered.start, registered.end, start.unwrap_or(0), state];
        self.0.iter().zip(words).for_each(|(to, word)| to.store(word, Ordering::Relaxed));
    }

    /// The address of the next in the list, or zero.
    pub fn next(&self) -> &PrivateU64 {
        &self.0[4]
    }

    pub(crate) fn with_next(&self) -> (Placement, u64) {
        decode(self.0.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }
}

fn decode([first, end, start, state, next]: [u64; 5]) -> (Placement, u64) {
    let rights = MprotectFlags::from_bits_retain((state % PROTECTED) as u32);
    let placement = Placement {
        registered: first..end,
        start: (start != 0).then_some(start),
        protection: (state & PROTECTED != 0).then_some(rights),
        released_by: Release::from_raw((state >> 8) as u32),
    };
    (placement, next)
}

/// The part of a copy that lies in one [`Placement`].
pub struct Piece {
    /// Where its first byte is now.
    pub address: u64,
    /// Which bytes of the copy it has.
    pub bytes: Range<usize>,
    pub protection: Option<MprotectFlags>,
}

/// Calls `copy` for each piece of `len` bytes that were registered at `address`, in order. `read`
/// gives the entry of the list at an address. Returns the call that orphaned any of the pages.
pub(crate) fn walk<E>(
    mut next: u64,
    read: impl Fn(u64) -> Result<(Placement, u64), E>,
    (address, len): (u64, usize),
    lost: E,
    mut copy: impl FnMut(Piece) -> Result<(), E>,
) -> Result<Option<Release>, E> {
    let (mut done, mut released_by) = (0, None);
    while done < len {
        if next == 0 {
            return Err(lost);
        }
        let placement;
        (placement, next) = read(next)?;
        let at = address + done as u64;
        if placement.registered.contains(&at) {
            let Some(start) = placement.start else { return Err(lost) };
            let bytes = done..len.min((placement.registered.end - address) as usize);
            (done, released_by) = (bytes.end, released_by.or(placement.released_by));
            let address = start + (at - placement.registered.start);
            copy(Piece { address, bytes, protection: placement.protection })?;
        }
    }
    Ok(released_by)
}

crate::shareable! {
    pub struct PageMap {
        /// Zero while all pages are as they were registered, or else `FROZEN`, or the address of
        /// the first [`StoredPlacement`] in the owner's memory.
        word: AtomicU64,
    }
}

const FROZEN: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    InPlace,
    /// The owner is changing its mappings, and nobody may copy.
    Frozen,
    ListedAt(u64),
}

impl PageMap {
    #[inline(always)]
    pub fn get(&self) -> Pages {
        // Acquire: pairs with `set`, so that the list is seen whole.
        match self.word.load(Ordering::Acquire) {
            0 => Pages::InPlace,
            FROZEN => Pages::Frozen,
            first => Pages::ListedAt(first),
        }
    }

    pub fn set(&self, pages: Pages) {
        let word = match pages {
            Pages::InPlace => 0,
            Pages::Frozen => FROZEN,
            Pages::ListedAt(first) => first,
        };
        self.word.store(word, Ordering::Release);
    }

    /// For a peer of the owner, whose copies use `order`: as [`walk`].
    pub fn each_remote_piece(
        &self,
        (memory, order): (&ProcessMemory, &CopyOrder),
        (address, len): (u64, usize),
        mut copy: impl FnMut(u64, Range<usize>) -> Result<(), CopyError>,
    ) -> Result<Option<Release>, CopyError> {
        let first = match self.get() {
            Pages::InPlace => return copy(address, 0..len).map(|()| None),
            Pages::Frozen => return Err(CopyError::NotDone),
            Pages::ListedAt(first) => first,
        };
        let read = |at| {
            let (bytes, mut words) =
                (<[AtomicU8; size_of::<StoredPlacement>()]>::zeroed(), [[0; 8]; 5]);
            memory.read(order, &bytes, at)?;
            read_bytes(words.as_flattened_mut(), &bytes);
            Ok(decode(words.map(u64::from_ne_bytes)))
        };
        walk(first, read, (address, len), CopyError::Unmapped, |piece| {
            // The kernel overrides the protection of private pages only. The owner can do it for all.
            let is_protected = piece.protection.is_some();
            copy(piece.address, piece.bytes)
                .map_err(|error| if is_protected { CopyError::NotDone } else { error })
        })
    }
}
