//! Keeps the pinned pages that glibc's allocator gives back to the kernel.
//!
//! The allocator does that by internal calls, which no library can stand in front of. A chunk that has
//! a mapping to itself takes that mapping with it. Any other may make its heap shrink, which shows for
//! certain only afterwards.

use std::ffi::c_void;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;

use super::change::{Change, Fate, orphan_now};
use super::freed;
pub use super::glibc::{Chunk, program_break};
use super::glibc::{Heap, expect_freed_pins, heaps, may_have_freed_pins, read_words};
use super::pin::{any_pinned, first_pinned, is_pinned};
use crate::mapping::{page_size, pages};
use crate::memory::Release;
use crate::memory::maps::Maps;

/// A heap shrinks only when a free makes a run of at least this many free bytes.
const TRIMMING: u64 = 64 << 10;

/// The most free bytes that a heap has had at its end without shrinking. The allocator's threshold
/// for that is higher, and it never lowers the threshold unless the program tells it to.
static TOLERATED: AtomicU64 = AtomicU64::new(0);
/// The last small chunk that was expected to make its heap shrink, and went to its thread's cache
/// instead. It is likely to go there again.
static CACHED: AtomicU64 = AtomicU64::new(0);

/// Runs `free`, which frees the chunk.
#[inline(always)]
pub fn free(chunk: Chunk, free: impl FnOnce()) {
    if chunk.follows_used_in_main_heap() && chunk.is_small() && !freed::is_on() {
        let before = program_break();
        free();
        return note_shrinking(Release::Free, Heap::Main, before);
    }
    free_slowly(chunk, free);
}

#[inline(never)]
fn free_slowly(chunk: Chunk, free: impl FnOnce()) {
    let Some(mapping) = chunk.own_mapping() else {
        return watch_heap(Release::Free, chunk, || free_noting(chunk, free, |()| true));
    };
    // SAFETY: the allocator unmaps such a chunk at once.
    unsafe { orphan_now(Release::Free, &mapping) };
    free();
}

/// Runs `realloc`, which gives the chunk `len` bytes, and returns its result. `len` is not zero.
pub fn resize(chunk: Chunk, len: u64, realloc: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let Some(mapping) = chunk.own_mapping() else {
        let has_moved = |new: &*mut c_void| !new.is_null() && *new as u64 != chunk.data().start;
        return watch_heap(Release::Realloc, chunk, || free_noting(chunk, realloc, has_moved));
    };
    let Some(mut change) = Change::begin(Some(Release::Realloc), slice::from_ref(&mapping)) else {
        return realloc();
    };
    // The allocator uses `mremap`. If that refuses a mapping that the program has split, it copies
    // the bytes to a new chunk instead, and unmaps the old one.
    let is_split =
        Maps::own().any(|vma| mapping.start < vma.range.end && vma.range.end < mapping.end);
    let needed = pages(chunk.data().start, len).end;
    let at_risk =
        if is_split && needed >= mapping.end { mapping.start } else { needed.min(mapping.end) };
    // SAFETY: the allocator may unmap these pages, and a copy leaves them as they are.
    unsafe { change.save(&(at_risk..mapping.end), Fate::MaybeUnmapped) };
    let pointer = realloc();
    // SAFETY: the allocator has just returned it.
    let new = (!pointer.is_null()).then(|| unsafe { Chunk::of(pointer) }.own_mapping());
    let kept = match new {
        None => return pointer,
        Some(Some(new)) if !is_split || new.start == mapping.start => {
            let kept = mapping.start..mapping.end.min(mapping.start + (new.end - new.start));
            change.follow(&kept, new.start);
            kept.end
        }
        Some(_) => mapping.start,
    };
    change.orphan(&(kept..mapping.end));
    pointer
}

/// Runs `call`, and tells [`freed`] of the chunk if the result shows that it `is_freed`.
fn free_noting<T>(chunk: Chunk, call: impl FnOnce() -> T, is_freed: impl FnOnce(&T) -> bool) -> T {
    if freed::is_on() { freed::note(chunk, call, is_freed) } else { call() }
}

/// Runs `call`, which may make the chunk's heap shrink.
fn watch_heap<T>(name: Release, chunk: Chunk, call: impl FnOnce() -> T) -> T {
    if !may_have_freed_pins() {
        if !is_pinned(&chunk.data()) {
            return call();
        }
        expect_freed_pins();
    }
    let mut run = chunk.with_neighbours();
    let Some((heap, before)) = (run.end - run.start >= TRIMMING).then(|| chunk.heap()).flatten()
    else {
        return call();
    };
    if let Heap::Other { start, may_vanish: true } = heap
        && !is_pinned(&(start..before))
    {
        return call();
    }
    if matches!(heap, Heap::Main) && run.end != before && !chunk.is_small() && is_pinned(&run) {
        // Only tiny free chunks may lie between the run and the end of the heap.
        run = chunk.with_fast_bins_merged().with_neighbours();
    }
    // Saving costs a copy, so it is done only if the heap is likely to shrink.
    let (free_bytes, address) = (run.end - run.start, chunk.data().start);
    let is_cached =
        chunk.is_small() && (name != Release::Free || address == CACHED.load(Ordering::Relaxed));
    let is_likely =
        run.end == before && !is_cached && free_bytes > TOLERATED.load(Ordering::Relaxed);
    let at_risk = if name == Release::Free { run } else { chunk.data() };
    let at_risk = pages(at_risk.start, at_risk.end - at_risk.start);
    let mut change =
        is_likely.then(|| Change::begin(Some(name), slice::from_ref(&at_risk))).flatten();
    // SAFETY: the allocator may give these pages back, and a copy leaves them as they are.
    change.iter_mut().for_each(|change| unsafe { change.save(&at_risk, Fate::MaybeUnmapped) });
    let outcome = call();
    if let Some(change) = change {
        let gone = gone_since(heap, before);
        if gone.is_empty() && chunk.is_small() {
            CACHED.store(address, Ordering::Relaxed);
        } else if gone.is_empty() && name == Release::Free {
            TOLERATED.fetch_max(free_bytes, Ordering::Relaxed);
        }
        change.orphan(&gone);
    }
    note_shrinking(name, heap, before);
    outcome
}

/// The pages that a heap has given back since it ended at `before`.
fn gone_since(heap: Heap, before: u64) -> Range<u64> {
    pages(heap.end(), 0).end..pages(before, 0).end
}

#[inline(always)]
fn note_shrinking(call: Release, heap: Heap, before: u64) {
    if heap.end() < before {
        replace_lost(call, heap, before);
    }
}

/// Gives regions new pages for some that went without warning. Those held only freed memory, whose
/// contents the allocator could have overwritten anyway.
#[cold]
fn replace_lost(call: Release, heap: Heap, before: u64) {
    if let Some(mut change) = Change::begin(Some(call), &[gone_since(heap, before)]) {
        // Before the regions were frozen, another thread may have allocated and registered there.
        let gone = gone_since(heap, before);
        // SAFETY: nothing is done to the range.
        unsafe { change.save(&gone, Fate::Lost) };
        change.orphan(&gone);
    }
}

/// Runs `malloc_trim`, which drops free pages anywhere in any heap. Only the allocator knows which are
/// free, so all that are pinned there are saved.
pub fn trim<T>(malloc_trim: impl FnOnce() -> T) -> T {
    let heaps = if any_pinned() { heaps(is_pinned) } else { Vec::new() };
    let Some(mut change) = Change::begin(Some(Release::MallocTrim), &heaps) else {
        return malloc_trim();
    };
    // SAFETY: the allocator may drop these pages, and a copy leaves them as they are.
    heaps.iter().for_each(|heap| unsafe { change.save(heap, Fate::Discarded) });
    let outcome = malloc_trim();
    for mut rest in heaps.iter().cloned() {
        while let Some(run) = first_pinned(&rest) {
            rest.start = run.end;
            for_each_dropped(run, |gone| change.orphan(gone));
        }
    }
    outcome
}

/// Whether any byte of the page at this address is mapped and not zero.
fn has_data(page: u64) -> bool {
    const WORDS: usize = 64;
    let mut parts = (page..page + page_size() as u64).step_by(WORDS * size_of::<u64>());
    parts.any(|at| read_words::<WORDS>(at).is_some_and(|words| words != [0; WORDS]))
}

/// Shows `action` the pages of `range` that have been dropped since a copy brought them all into
/// memory. It does not allocate.
fn for_each_dropped(range: Range<u64>, action: impl Fn(&Range<u64>)) {
    const PAGES: usize = 512;
    let (page, mut start) = (page_size() as u64, range.start);
    while start < range.end {
        let mut states = [0u8; PAGES];
        let count = PAGES.min(((range.end - start) / page) as usize);
        // SAFETY: there is a byte for each page. At an unmapped page it stops, and the rest stay zero.
        let result = unsafe { libc::mincore(start as _, count * page_size(), states.as_mut_ptr()) };
        // If the call itself is refused, it is safer to leave the pages with the program.
        if result != 0 && crate::last_errno() != Errno::NOMEM {
            return;
        }
        // A page that has gone to swap is not in memory either, but the program still has it.
        for (state, at) in states[..count].iter_mut().zip((start..).step_by(page_size())) {
            *state |= u8::from(*state & 1 == 0 && has_data(at));
        }
        for alike in states[..count].chunk_by(|one, next| one & 1 == next & 1) {
            let pages = start..start + alike.len() as u64 * page;
            start = pages.end;
            if alike[0] & 1 == 0 {
                action(&pages);
            }
        }
    }
}
