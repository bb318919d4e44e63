//! The parts of glibc's allocator that tell which pages a chunk can take with it.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MprotectFlags, MsyncFlags, msync};

use crate::guarded;
use crate::mapping::{page_size, pages};
use crate::memory::maps::Maps;

/// A chunk starts with two words: the size of the chunk before it, and its own size. That has these
/// flags in its low bits.
pub(super) const HEADER: u64 = 16;
pub(super) const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
pub(super) const FLAGS: u64 = 7;
/// The heaps of other arenas than the main one start at multiples of their greatest size.
const HEAP_MAX_SIZE: u64 = 64 << 20;

/// A chunk up to this size is never merged with its neighbours when it is freed.
const TINY: u64 = 128;
/// A chunk up to this size usually goes to a cache of its thread, and leaves the heap as it is.
pub const SMALL: u64 = 1040;

/// No pinned page can go with a chunk whose size and flags come to no more than this.
static HARMLESS: AtomicU64 = AtomicU64::new(SMALL | FLAGS);

/// A heap gives back only free memory, so heaps need watching only once pinned memory may be free.
/// That is when a chunk that is pinned has been freed, or a small one may be: those are not looked at.
pub fn expect_freed_pins() {
    HARMLESS.fetch_min(TINY | FLAGS, Ordering::Relaxed);
}

pub fn watch_every_chunk() {
    HARMLESS.store(0, Ordering::Relaxed);
}

pub fn may_have_freed_pins() -> bool {
    HARMLESS.load(Ordering::Relaxed) < SMALL
}

unsafe extern "C" {
    /// The program break, as the C library last set it.
    static __curbrk: AtomicU64;
}

#[inline(always)]
pub fn program_break() -> u64 {
    // SAFETY: it is an aligned word of the C library's.
    unsafe { __curbrk.load(Ordering::Relaxed) }
}

/// # Safety
/// `address` is that of a word in the header of a chunk that is in use, or of the chunk after that.
#[inline(always)]
unsafe fn word(address: u64) -> u64 {
    // SAFETY: the caller's promise. Other threads change flags and sizes there, so it is atomic.
    unsafe { AtomicU64::from_ptr(address as _) }.load(Ordering::Relaxed)
}

/// A chunk that is in use.
#[derive(Clone, Copy)]
pub struct Chunk {
    start: u64,
    head: u64,
}

impl Chunk {
    /// # Safety
    /// glibc's allocator has returned `pointer`, which is not null. The chunk is not used after the
    /// allocator has got it back.
    #[inline(always)]
    pub unsafe fn of(pointer: *mut c_void) -> Self {
        let start = pointer as u64 - HEADER;
        // SAFETY: the caller's promise.
        Self { start, head: unsafe { word(start + 8) } }
    }

    #[inline(always)]
    fn size(self) -> u64 {
        self.head & !FLAGS
    }

    pub(super) fn data(self) -> Range<u64> {
        self.start + HEADER..self.start + self.size()
    }

    /// Whether it can be freed without a look at what that does.
    #[inline(always)]
    pub fn is_harmless(self) -> bool {
        self.head <= HARMLESS.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_small(self) -> bool {
        self.head <= SMALL | FLAGS
    }

    pub(super) fn is_in_main_heap(self) -> bool {
        self.head & (IS_MMAPPED | NON_MAIN_ARENA) == 0
    }

    /// Whether it is in the main heap, and directly after a chunk that is in use.
    #[inline(always)]
    pub(super) fn follows_used_in_main_heap(self) -> bool {
        self.head & FLAGS == PREV_INUSE
    }

    /// Has the main heap merge the tiny chunks that are free with their neighbours, as it would in the
    /// course of freeing a large one. Until then, those look as if they were in use.
    pub(super) fn with_fast_bins_merged(self) -> Self {
        const NO_PARAMETER: i32 = 0;
        // SAFETY: `mallopt` merges them before it looks at its arguments, and these set nothing. The
        // chunk is still in use.
        unsafe {
            libc::mallopt(NO_PARAMETER, 0);
            Self::of(self.data().start as _)
        }
    }

    /// The bytes before it that are of the same mapping, or that are free.
    fn lead(self) -> u64 {
        // SAFETY: the chunk is in use.
        if self.head & PREV_INUSE == 0 { unsafe { word(self.start) } } else { 0 }
    }

    /// `None` if it is in a heap.
    pub(super) fn own_mapping(self) -> Option<Range<u64>> {
        let mapping = || pages(self.start - self.lead(), self.lead() + self.size());
        (self.head & IS_MMAPPED != 0).then(mapping)
    }

    /// For a chunk in a heap: the longest run of free bytes that freeing it can make.
    pub(super) fn with_neighbours(self) -> Range<u64> {
        let end = self.start + self.size();
        // SAFETY: the chunk is in use, and so has another after it.
        self.start - self.lead()..end + (unsafe { word(end + 8) } & !FLAGS)
    }

    /// For a chunk in a heap: that heap, and where it ends now. `None` if it is not as expected.
    pub(super) fn heap(self) -> Option<(Heap, u64)> {
        if self.is_in_main_heap() {
            return Some((Heap::Main, program_break()));
        }
        let start = self.start / HEAP_MAX_SIZE * HEAP_MAX_SIZE;
        let [_arena, previous, size] = read_words(start)?;
        let heap = Heap::Other { start, may_vanish: previous != 0 };
        (self.start - start < size && size <= HEAP_MAX_SIZE).then_some((heap, start + size))
    }
}

#[derive(Clone, Copy)]
pub enum Heap {
    Main,
    /// Any but the first of its arena is unmapped when it is empty.
    Other {
        start: u64,
        may_vanish: bool,
    },
}

impl Heap {
    /// A heap that is gone ends where it started.
    #[inline(always)]
    pub fn end(self) -> u64 {
        let Self::Other { start, may_vanish } = self else { return program_break() };
        // SAFETY: an asynchronous sync only checks that the page is mapped.
        let exists = !may_vanish || unsafe { msync(start as _, 1, MsyncFlags::ASYNC) }.is_ok();
        start + exists.then(|| read_words::<3>(start)).flatten().map_or(0, |[.., size]| size)
    }

    /// Whether the free bytes at its end are this chunk. The header alone could be a stale one.
    pub fn has_top(self, chunk: u64, size: u64) -> bool {
        /// Where an arena has the address of its top chunk.
        const TOP: u64 = 96;
        let top = |[arena]: [u64; 1]| read_words(arena + TOP);
        (chunk + size..chunk + size + HEADER).contains(&self.end())
            && match self {
                // SAFETY: it only reports on the allocator.
                Self::Main => unsafe { libc::mallinfo() }.keepcost == size as i32,
                Self::Other { start, .. } => read_words(start).and_then(top) == Some([chunk]),
            }
    }
}

/// The pages of each heap that `is_wanted`, which is asked with a range that has the heap in it.
pub(super) fn heaps(is_wanted: impl Fn(&Range<u64>) -> bool) -> Vec<Range<u64>> {
    let (mut heaps, mut adjoining) = (Vec::new(), 0..0);
    let (page, main_end) = (page_size() as u64, pages(program_break(), 0).end);
    let other_heap = |start| {
        let [arena, _previous, size] = read_words(start)?;
        // An arena lies directly after the header of its first heap.
        let has_arena = (1..page).contains(&(arena % HEAP_MAX_SIZE));
        (has_arena && size <= HEAP_MAX_SIZE && size % page == 0).then_some(start..start + size)
    };
    for vma in Maps::own().filter(|vma| vma.inode == 0 && !vma.is_shared) {
        let Range { start, end } = vma.range;
        // The program's advice or protection may have split the main heap.
        adjoining = if adjoining.end == start { adjoining.start } else { start }..end;
        if start < main_end && main_end <= end {
            heaps.extend(Some(adjoining.start..main_end).filter(&is_wanted));
        } else if vma.protection.contains(MprotectFlags::READ) {
            let starts =
                (start.next_multiple_of(HEAP_MAX_SIZE)..end).step_by(HEAP_MAX_SIZE as usize);
            let wanted = starts.filter(|&start| is_wanted(&(start..start + HEAP_MAX_SIZE)));
            heaps.extend(wanted.filter_map(other_heap));
        }
    }
    heaps
}

/// The words at any address, if there is memory.
pub(super) fn read_words<const COUNT: usize>(start: u64) -> Option<[u64; COUNT]> {
    let mut words = [0; COUNT];
    // SAFETY: the words are ours, and a process that has pins catches a fault in the source.
    unsafe { guarded::copy(words.as_mut_ptr().cast(), start as _, size_of_val(&words)) }
        .then_some(words)
}
