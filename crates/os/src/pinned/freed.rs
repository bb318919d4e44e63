//! For `--strict`: tells whether registered memory is free in glibc's allocator at this moment.
//!
//! `free` notes the registered chunks that pass through it. Nothing tells when `malloc` hands them out
//! again, so the heap's own headers are read then. Any of those may be stale or changing, so memory
//! counts as free only on evidence that the allocator would have destroyed by allocating it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::glibc::{self, Chunk, FLAGS, HEADER, Heap, PREV_INUSE, read_words};
use super::pin::is_pinned;
use crate::sync::BriefLock;

/// Older chunks are forgotten.
const MOST_RECORDS: usize = 256;
/// The most chunks that one look at a record passes.
const LONGEST_WALK: usize = 1024;
/// A chunk also has the first word of the next one's header, while it is in use.
const OVERHANG: u64 = 8;

#[derive(Clone, Copy)]
struct Record {
    heap: Heap,
    /// The start of a chunk at or before the bytes that may be free.
    anchor: u64,
    start: u64,
    end: u64,
    /// If the chunk went to its thread's cache, the word with which the allocator marks it there.
    cache_key: Option<u64>,
}

struct Records {
    all: [Record; MOST_RECORDS],
    len: usize,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
/// It is only tried, since its holder may be a thread that a signal or `fork` has left behind.
static RECORDS: BriefLock<Records> = BriefLock::new(Records {
    all: [Record { heap: Heap::Main, anchor: 0, start: 0, end: 0, cache_key: None }; _],
    len: 0,
});

/// From now on, [`is_free`] knows of the chunks that are freed.
pub fn watch() {
    IS_ON.store(true, Ordering::Relaxed);
    glibc::watch_every_chunk();
    // SAFETY: it only tunes the allocator. A chunk in a fast bin looks exactly like one in use.
    unsafe { libc::mallopt(libc::M_MXFAST, 0) };
}

#[inline(always)]
pub(super) fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Runs `call`, whose result shows whether the chunk `is_freed`. That is in a heap.
#[cold]
pub(super) fn note<T>(
    chunk: Chunk,
    call: impl FnOnce() -> T,
    is_freed: impl FnOnce(&T) -> bool,
) -> T {
    let (data, anchor) = (chunk.data(), chunk.with_neighbours().start);
    let heap = is_pinned(&data).then(|| chunk.heap()).flatten();
    let second_word = || heap.and_then(|_| read_words::<2>(data.start)).map(|[_, word]| word);
    let (before, result) = (second_word(), call());
    // In the cache, a chunk keeps its size and still looks as if it were in use.
    let looks_used = || {
        read_words(data.start - HEADER)
            .is_some_and(|[_, head]| data.start - HEADER + (head & !FLAGS) == data.end)
            && read_words(data.end).is_some_and(|[_, head]| head & PREV_INUSE != 0)
            && chunk.is_small()
    };
    let cache_key = second_word().filter(|&word| Some(word) != before && looks_used());
    let Some(mut records) = RECORDS.try_lock().filter(|_| is_freed(&result)) else { return result };
    let Records { all, len } = &mut *records;
    // The chunk may have been merged with these.
    for record in all[..*len].iter_mut().filter(|it| anchor < it.anchor && it.anchor <= data.end) {
        record.anchor = anchor;
    }
    if let Some((heap, _)) = heap {
        crate::heap::spare_malloc();
        if *len == MOST_RECORDS {
            all.rotate_left(1);
            *len -= 1;
        }
        all[*len] = Record { heap, anchor, start: data.start, end: data.end, cache_key };
        *len += 1;
    }
    result
}

/// Whether any of these bytes has been freed while it was registered, and not been allocated again.
pub fn is_free(bytes: &Range<u64>) -> bool {
    let Some(mut records) = RECORDS.try_lock() else { return false };
    let Records { all, len } = &mut *records;
    for at in (0..*len).rev() {
        let record = &mut all[at];
        if record.start < bytes.end && bytes.start < record.end && record.has_free_part_of(bytes) {
            return true;
        } else if record.start >= record.end {
            all[at..*len].rotate_left(1);
            *len -= 1;
        }
    }
    false
}

impl Record {
    /// It also shrinks the record by the chunks at its start that are in use again.
    fn has_free_part_of(&mut self, bytes: &Range<u64>) -> bool {
        if let Some(key) = self.cache_key {
            let is_cached = read_words(self.start).is_some_and(|[_, word]| word == key);
            self.end = if is_cached { self.end } else { self.start };
            return is_cached;
        }
        let (mut chunk, end) = (self.anchor, bytes.end.min(self.end));
        for _ in 0..LONGEST_WALK {
            let Some([_, head]) = read_words(chunk).filter(|_| chunk + HEADER < end) else { break };
            let size = head & !FLAGS;
            let next = chunk.saturating_add(size);
            if size < 2 * HEADER || next > self.heap.end() {
                self.end = self.start;
                break;
            } else if !is_in_bin(chunk, size) && !self.heap.has_top(chunk, size) {
                if chunk == self.anchor {
                    (self.anchor, self.start) = (next, self.start.max(next + OVERHANG));
                }
            } else if bytes.start.max(self.start) < next {
                return true;
            }
            chunk = next;
        }
        false
    }
}

/// A free chunk is in a doubly linked list, and the chunk after it says so.
fn is_in_bin(chunk: u64, size: u64) -> bool {
    let links = |chunk: u64| read_words::<2>(chunk.wrapping_add(HEADER));
    read_words(chunk + size).is_some_and(|[before, head]| before == size && head & PREV_INUSE == 0)
        && links(chunk).is_some_and(|[next, previous]| {
            links(next).is_some_and(|[_, back]| back == chunk)
                && links(previous).is_some_and(|[forward, _]| forward == chunk)
        })
}
