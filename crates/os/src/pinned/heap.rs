//! Which pages glibc's allocator gives back to the kernel when it frees a chunk.
//!
//! It does so by internal calls that no library can stand in front of, so this is worked out from
//! the chunk's header. A chunk that has a mapping to itself takes that with it. Any other may make
//! its heap shrink, which shows for certain only afterwards.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use rustix::mm::{MsyncFlags, msync};

use super::change::{Change, Fate, pages};
use super::pin::{Pins, is_pinned};
use crate::mapping::{Shareable, page_size, read_bytes};
use crate::memory::{self, Release};

/// The size of the chunk before, and the chunk's own with these flags in its low bits.
const HEADER: u64 = 16;
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = 7;
/// Chunks up to this size usually go to a cache of their thread, and leave the heap as it is.
const CACHED: u64 = 1040;
/// A heap shrinks only when a free makes a run of at least this many free bytes.
const TRIMMING: u64 = 64 << 10;
/// The heaps of other arenas than the main one start at multiples of their greatest size.
const HEAP_MAX_SIZE: u64 = 64 << 20;

/// The most free bytes that a heap has had at its end without shrinking. The allocator's threshold
/// is above that, and only ever grows by itself.
static TOLERATED: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    /// The program break, as the C library last set it.
    static __curbrk: AtomicU64;
}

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
    /// glibc's allocator has returned `pointer`, which is not null, and has not got it back. That
    /// holds until the closure that is given to [`Self::free`] or [`Self::resize`] is called.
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

    /// Such a chunk is never merged when it is freed, so no page goes with it.
    #[inline(always)]
    pub fn is_tiny(self) -> bool {
        self.head <= 128 | FLAGS
    }

    /// The bytes before it that are of the same mapping, or that are free.
    fn lead(self) -> u64 {
        // SAFETY: the chunk is in use.
        if self.head & PREV_INUSE == 0 { unsafe { word(self.start) } } else { 0 }
    }

    fn own_mapping(self) -> Option<Range<u64>> {
        (self.head & IS_MMAPPED != 0)
            .then(|| pages(self.start - self.lead(), self.lead() + self.size()))
    }

    /// Has `free` free the chunk.
    #[inline(always)]
    pub fn free(self, free: impl FnOnce()) {
        if self.head & (IS_MMAPPED | NON_MAIN_ARENA) == 0 && self.size() <= CACHED {
            let before = program_break();
            free();
            return Heap::Main.note_loss(Release::Free, before);
        }
        self.free_slowly(free);
    }

    #[inline(never)]
    fn free_slowly(self, free: impl FnOnce()) {
        let Some(mapping) = self.own_mapping() else {
            return self.watch_heap(Release::Free, true, free);
        };
        let mut change = Change::begin(Some(Release::Free), std::slice::from_ref(&mapping));
        // SAFETY: the allocator unmaps such a chunk at once.
        change.iter_mut().for_each(|change| unsafe { change.save(&mapping, Fate::Unmapped) });
        free();
        change.inspect(|change| change.orphan(&mapping));
    }

    /// Has `realloc` give the chunk `len` bytes, which is not zero, and returns what that does.
    pub fn resize(self, len: u64, realloc: impl FnOnce() -> *mut c_void) -> *mut c_void {
        let Some(mapping) = self.own_mapping() else {
            return self.watch_heap(Release::Realloc, len < self.size() / 2, realloc);
        };
        let Some(mut change) =
            Change::begin(Some(Release::Realloc), std::slice::from_ref(&mapping))
        else {
            return realloc();
        };
        let offset = self.start + HEADER - mapping.start;
        let needed = pages(self.start + HEADER, len).end.min(mapping.end);
        // SAFETY: the allocator shortens the mapping with `mremap`, or else leaves it alone.
        unsafe { change.save(&(needed..mapping.end), Fate::MaybeUnmapped) };
        let pointer = realloc();
        if !pointer.is_null() {
            // SAFETY: the allocator has just returned it.
            let new = unsafe { Self::of(pointer) }.own_mapping();
            let kept = match new.filter(|new| pointer as u64 - new.start == offset) {
                Some(new) => {
                    let kept =
                        mapping.start..mapping.end.min(mapping.start + (new.end - new.start));
                    change.follow(&kept, new.start);
                    kept
                }
                None => {
                    // It had to copy the chunk, and has unmapped the old one.
                    // SAFETY: nothing is done to the range.
                    unsafe { change.save(&(mapping.start..needed), Fate::Lost) };
                    mapping.start..mapping.start
                }
            };
            change.orphan(&(kept.end..mapping.end));
        }
        pointer
    }

    /// Runs `call`, which may make the chunk's heap shrink, and is expected to if it `frees_much`.
    fn watch_heap<T>(self, name: Release, frees_much: bool, call: impl FnOnce() -> T) -> T {
        // SAFETY: the chunk is in use, and so has another after it.
        let next = unsafe { word(self.start + self.size() + 8) } & !FLAGS;
        let merged = self.start - self.lead()..self.start + self.size() + next;
        let (heap, free_bytes) = (Heap::of(self), merged.end - merged.start);
        let Some(before) = heap.end().filter(|_| free_bytes >= TRIMMING) else { return call() };
        let is_likely = frees_much
            && merged.end == before
            && self.size() > CACHED
            && free_bytes > TOLERATED.load(Ordering::Relaxed);
        let at_risk = pages(merged.start, free_bytes);
        let change = is_likely.then(|| Change::begin(Some(name), std::slice::from_ref(&at_risk)));
        let Some(mut change) = change.flatten() else {
            let outcome = call();
            heap.note_loss(name, before);
            return outcome;
        };
        // SAFETY: the allocator may give these pages back, and a copy leaves them as they are.
        unsafe { change.save(&at_risk, Fate::MaybeUnmapped) };
        let outcome = call();
        let gone = heap.gone_since(before);
        if gone.is_empty() && name == Release::Free {
            TOLERATED.fetch_max(free_bytes, Ordering::Relaxed);
        }
        change.orphan(&gone);
        drop(change);
        heap.note_loss(name, before.min(at_risk.start));
        outcome
    }
}

#[derive(Clone, Copy)]
enum Heap {
    Main,
    At(u64),
}

impl Heap {
    fn of(chunk: Chunk) -> Self {
        let start = chunk.start / HEAP_MAX_SIZE * HEAP_MAX_SIZE;
        if chunk.head & NON_MAIN_ARENA == 0 { Self::Main } else { Self::At(start) }
    }

    /// `None` if it has no pinned page.
    #[inline(always)]
    fn end(self) -> Option<u64> {
        match self {
            Self::Main => Some(program_break()),
            Self::At(start) => {
                is_pinned(&(start..start + HEAP_MAX_SIZE)).then(|| end_of_heap_at(start))
            }
        }
    }

    /// The pages that it has given back since it ended at `before`.
    #[inline(always)]
    fn gone_since(self, before: u64) -> Range<u64> {
        match self.end() {
            Some(end) if end < before => pages(end, 0).end..pages(before, 0).end,
            _ => 0..0,
        }
    }

    #[inline(always)]
    fn note_loss(self, call: Release, before: u64) {
        let gone = self.gone_since(before);
        if !gone.is_empty() {
            replace_lost(call, gone);
        }
    }
}

/// The heap may have been unmapped altogether, and then it ends where it starts.
fn end_of_heap_at(start: u64) -> u64 {
    /// Where `heap_info` has the heap's size.
    const SIZE: u64 = 16;
    let (shared, mut size) = (<[AtomicU8; 8]>::zeroed(), [0; 8]);
    // SAFETY: an asynchronous sync only checks that the page is mapped, and the load is guarded.
    if unsafe {
        msync(start as _, 1, MsyncFlags::ASYNC).is_ok()
            && memory::load(&shared, start + SIZE).is_ok()
    } {
        read_bytes(&mut size, &shared);
    }
    start + u64::from_ne_bytes(size).min(HEAP_MAX_SIZE)
}

/// Gives regions new pages for some that went without warning. Those held only freed memory, whose
/// contents the allocator could have overwritten anyway.
#[cold]
fn replace_lost(call: Release, gone: Range<u64>) {
    if let Some(mut change) = Change::begin(Some(call), std::slice::from_ref(&gone)) {
        // SAFETY: nothing is done to the range.
        unsafe { change.save(&gone, Fate::Lost) };
        change.orphan(&gone);
    }
}

/// Runs `malloc_trim`, which drops free pages anywhere in any heap.
pub fn trim<T>(malloc_trim: impl FnOnce() -> T) -> T {
    let Some(pins) = Pins::get() else { return malloc_trim() };
    let mut rest = 0..u64::MAX;
    let runs = std::iter::from_fn(|| {
        let run = pins.with_table(|table| table.index.first_covered(&rest))??;
        rest.start = run.end;
        Some(run)
    });
    let before: Vec<_> = runs.map(|run| (resident(&run), run)).collect();
    let outcome = malloc_trim();
    for (was_resident, run) in before {
        let pages = was_resident.into_iter().zip(resident(&run));
        let is_gone: Vec<_> = pages.map(|(before, after)| before & !after & 1 != 0).collect();
        let mut start = run.start;
        for alike in is_gone.chunk_by(PartialEq::eq) {
            let end = start + (alike.len() * page_size()) as u64;
            if alike[0] {
                replace_lost(Release::MallocTrim, start..end);
            }
            start = end;
        }
    }
    outcome
}

/// For each page, a byte whose lowest bit says whether it is in memory.
fn resident(run: &Range<u64>) -> Vec<u8> {
    let len = (run.end - run.start) as usize;
    let mut pages = vec![0; len / page_size()];
    // SAFETY: there is a byte for each page. At an unmapped page it stops, and the rest stay zero.
    unsafe { libc::mincore(run.start as _, len, pages.as_mut_ptr()) };
    pages
}
