//! This process's copies to and from its own regions, wherever their pages are.
//!
//! Each function takes the address at which the bytes were registered. If a call has orphaned them,
//! it passes that call to `orphaned`.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU8;

use rustix::mm::MprotectFlags;

use super::copying::{Copying, as_any_thread};
use super::duplicate::{READ_WRITE, with_access};
use super::pin::Pins;
use super::span::Span;
use crate::mapping::{Line, Shareable, pages};
use crate::memory::page_map::{Piece, walk};
use crate::memory::{self, CopyError, CopyOrder, Fault, PageMap, Pages, ProcessMemory, Release};
use crate::thread::Backoff;

type Outcome = Result<Option<Release>, Fault>;

#[inline(always)]
fn report(outcome: Outcome, orphaned: impl FnOnce(Release)) -> Result<(), Fault> {
    outcome.map(|release| release.map_or((), orphaned))
}

/// As [`memory::load`].
///
/// # Safety
/// The bytes are of the region that has `map`.
#[inline(always)]
pub unsafe fn load(
    map: &PageMap,
    to: &[AtomicU8],
    address: u64,
    orphaned: impl FnOnce(Release),
) -> Result<(), Fault> {
    match begin_in_place(map) {
        // SAFETY: the caller's promise, and the pages stay where they were registered.
        Some(_copying) => unsafe { memory::load(to, address) },
        // SAFETY: the caller's promise.
        None => report(unsafe { load_pieces(map, to, address) }, orphaned),
    }
}

/// The same, if the pages are where they were registered. Returns whether it has filled `to`.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
pub unsafe fn try_load(map: &PageMap, to: &[AtomicU8], address: u64) -> bool {
    // SAFETY: the caller's promise, and the pages stay where they were registered.
    begin_in_place(map).is_some_and(|_copying| unsafe { memory::load(to, address) }.is_ok())
}

/// As [`memory::load_with_crc`]. `None` also if the pages are not where they were registered.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
pub unsafe fn load_with_crc(
    map: &PageMap,
    to: &mut [u8],
    address: u64,
    crc: (u32, [u8; 4]),
) -> Option<u32> {
    let _copying = begin_in_place(map)?;
    // SAFETY: the caller's promise, and the pages stay where they were registered.
    unsafe { memory::load_with_crc(to, address, crc) }
}

/// # Safety
/// As for [`load`].
#[cold]
unsafe fn load_pieces(map: &PageMap, to: &[AtomicU8], address: u64) -> Outcome {
    // SAFETY: each piece is where those bytes of the region are now.
    let load = &mut |at, bytes: Range<usize>| unsafe { memory::load(&to[bytes], at) };
    let forced = &mut |(memory, order): MemoryFile<'_>, at, bytes: Range<usize>| {
        memory.read(order, &to[bytes], at)
    };
    each_piece(
        map,
        (address, to.len()),
        Copier { needs: MprotectFlags::READ, direct: load, forced },
    )
}

/// As [`memory::store`], or with `ends_message` as [`memory::store_last_byte_last`].
///
/// # Safety
/// The bytes are of the region that has `map`, which was registered for writing.
#[inline(always)]
pub unsafe fn store(
    map: &PageMap,
    address: u64,
    from: &[AtomicU8],
    ends_message: bool,
    orphaned: impl FnOnce(Release),
) -> Result<(), Fault> {
    // SAFETY: the caller's promise. In the first two arms, the pages stay where they were registered.
    unsafe {
        match begin_in_place(map) {
            Some(_copying) if ends_message => memory::store_last_byte_last(address, from),
            Some(_copying) => memory::store(address, from),
            None => report(store_pieces(map, address, from), orphaned),
        }
    }
}

/// # Safety
/// As for [`store`].
#[cold]
unsafe fn store_pieces(map: &PageMap, address: u64, from: &[AtomicU8]) -> Outcome {
    // SAFETY: each piece is where those bytes of the region are now.
    let store =
        &mut |at, bytes: Range<usize>| unsafe { memory::store_last_byte_last(at, &from[bytes]) };
    let forced = &mut |(memory, order): MemoryFile<'_>, at, bytes: Range<usize>| {
        memory.write(order, at, &from[bytes], true)
    };
    each_piece(map, (address, from.len()), Copier { needs: READ_WRITE, direct: store, forced })
}

/// Calls `atomic` with the present address of an aligned word, and returns its result.
pub fn modify(
    map: &PageMap,
    address: u64,
    atomic: impl Fn(u64) -> Result<u64, Fault>,
    orphaned: impl FnOnce(Release),
) -> Result<u64, Fault> {
    if let Some(_copying) = begin_in_place(map) {
        return atomic(address);
    }
    let old = Cell::new(0);
    let direct = &mut |at, _| atomic(at).map(|word| old.set(word));
    // The program cannot write such a word, so nothing changes it between the two copies.
    let forced = &mut |(memory, order): MemoryFile<'_>, at, _| {
        let word = Line::<[AtomicU8; 8]>::zeroed();
        memory.read(order, &*word, at)?;
        old.set(atomic(word.as_ptr() as u64).map_err(|Fault| CopyError::Unmapped)?);
        memory.write(order, at, &*word, false)
    };
    let copier = Copier { needs: READ_WRITE, direct, forced };
    report(each_piece(map, (address, size_of::<u64>()), copier), orphaned).map(|()| old.get())
}

#[inline(always)]
fn begin_in_place(map: &PageMap) -> Option<Copying> {
    Copying::begin().filter(|_| map.get() == Pages::InPlace)
}

/// This process's memory file, through which the kernel overrides the protection of private pages.
type MemoryFile<'a> = (&'a ProcessMemory, &'a CopyOrder);
type ForcedCopy<'a> = dyn FnMut(MemoryFile<'_>, u64, Range<usize>) -> Result<(), CopyError> + 'a;

/// Two ways to copy some bytes of a range, given the address that they have now.
struct Copier<'a> {
    needs: MprotectFlags,
    direct: &'a mut dyn FnMut(u64, Range<usize>) -> Result<(), Fault>,
    forced: &'a mut ForcedCopy<'a>,
}

#[cold]
fn each_piece(map: &PageMap, (address, len): (u64, usize), mut copier: Copier<'_>) -> Outcome {
    // SAFETY: a page map, and each entry of its list, holds the address of a span.
    let read = |at| unsafe { Span::at(at) }.map(|span| span.placement.with_next()).ok_or(Fault);
    let mut backoff = Backoff::default();
    loop {
        let mut needs_file = false;
        let outcome = as_any_thread(|| match map.get() {
            Pages::InPlace => Some((copier.direct)(address, 0..len).map(|()| None)),
            Pages::Frozen => None,
            Pages::ListedAt(first) => {
                needs_file = lacks_file(first, copier.needs);
                (!needs_file)
                    .then(|| walk(first, read, (address, len), Fault, |it| copier.copy(it)))
            }
        });
        match (outcome, Pins::get().filter(|_| needs_file)) {
            (Some(outcome), _) => return outcome,
            // Opening it allocates, which a marked copy must not.
            (None, Some(pins)) => _ = pins.own_memory.get_or_init(ProcessMemory::open_own),
            (None, None) => backoff.pause(),
        }
    }
}

/// Whether a copy to the region may need the memory file, which has not been opened yet.
fn lacks_file(first: u64, needs: MprotectFlags) -> bool {
    // SAFETY: a page map holds the address of a span.
    let mut spans = unsafe { Span::at(first) }.into_iter().flat_map(Span::onwards);
    Pins::get().is_some_and(|pins| pins.own_memory.get().is_none())
        && spans.any(|span| span.placement.get().protection.is_some_and(|it| !it.contains(needs)))
}

impl Copier<'_> {
    /// An adapter does not go through the program's page tables, so `mprotect` does not bind it.
    fn copy(&mut self, Piece { address, bytes, protection }: Piece) -> Result<(), Fault> {
        let protection = protection.filter(|protection| !protection.contains(self.needs));
        let Some((protection, pins)) = protection.zip(Pins::get()) else {
            return (self.direct)(address, bytes);
        };
        let _unprotecting = pins.unprotecting.lock();
        if let Some(Some(memory)) = pins.own_memory.get()
            && (self.forced)((memory, &CopyOrder::zeroed()), address, bytes.clone()).is_ok()
        {
            return Ok(());
        }
        // The pages are shared, or the process is not dumpable. For a moment, the program's own
        // threads can get past the protection too.
        let (pages, needs) = (pages(address, bytes.len() as u64), self.needs);
        // SAFETY: other copies wait for the lock, and the program's `mprotect` waits for this copy.
        unsafe { with_access(&pages, protection, needs, || (self.direct)(address, bytes)) }
            .unwrap_or(Err(Fault))
    }
}
