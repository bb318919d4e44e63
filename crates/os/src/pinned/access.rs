//! This process's copies to and from its own regions, wherever their pages are.
//!
//! Each function takes the address at which the bytes were registered, and returns the call that
//! orphaned them, if any did.

use std::ops::Range;
use std::sync::atomic::AtomicU8;

use rustix::mm::MprotectFlags;

use super::change::pages;
use super::copying::{Copying, as_any_thread};
use super::duplicate::{READ_WRITE, with_access};
use super::pin::Pins;
use super::span::Span;
use crate::memory::page_map::{Piece, walk};
use crate::memory::{self, Fault, PageMap, Pages, Release};
use crate::thread::Backoff;

type Outcome = Result<Option<Release>, Fault>;

/// As [`memory::load`].
///
/// # Safety
/// The bytes are of the region that has `map`.
#[inline(always)]
pub unsafe fn load(map: &PageMap, to: &[AtomicU8], address: u64) -> Outcome {
    if let Some(_copying) = begin_in_place(map) {
        // SAFETY: the caller's promise, and the pages stay where they were registered.
        return unsafe { memory::load(to, address) }.map(|()| None);
    }
    // SAFETY: each piece is where those bytes of the region are now.
    let load = &mut |at, bytes: Range<usize>| unsafe { memory::load(&to[bytes], at) };
    each_piece(map, (address, to.len()), MprotectFlags::READ, load)
}

/// As [`memory::store`], or with `ends_message` as [`memory::store_last_byte_last`].
///
/// # Safety
/// The bytes are of the region that has `map`, which was registered for writing.
#[inline(always)]
pub unsafe fn store(map: &PageMap, address: u64, from: &[AtomicU8], ends_message: bool) -> Outcome {
    if let Some(_copying) = begin_in_place(map) {
        // SAFETY: the caller's promise, and the pages stay where they were registered.
        let stored = unsafe {
            if ends_message {
                memory::store_last_byte_last(address, from)
            } else {
                memory::store(address, from)
            }
        };
        return stored.map(|()| None);
    }
    // SAFETY: each piece is where those bytes of the region are now.
    let store =
        &mut |at, bytes: Range<usize>| unsafe { memory::store_last_byte_last(at, &from[bytes]) };
    each_piece(map, (address, from.len()), READ_WRITE, store)
}

/// Calls `atomic` with the present address of an aligned word.
pub fn modify(
    map: &PageMap,
    address: u64,
    mut atomic: impl FnMut(u64) -> Result<(), Fault>,
) -> Outcome {
    if let Some(_copying) = begin_in_place(map) {
        return atomic(address).map(|()| None);
    }
    each_piece(map, (address, size_of::<u64>()), READ_WRITE, &mut |at, _| atomic(at))
}

#[inline(always)]
fn begin_in_place(map: &PageMap) -> Option<Copying> {
    Copying::begin().filter(|_| map.get() == Pages::InPlace)
}

#[cold]
fn each_piece(
    map: &PageMap,
    (address, len): (u64, usize),
    needed: MprotectFlags,
    copy: &mut dyn FnMut(u64, Range<usize>) -> Result<(), Fault>,
) -> Outcome {
    // SAFETY: a page map, and each entry of its list, holds the address of a span.
    let read = |at| unsafe { Span::at(at) }.map(|span| span.placement.with_next()).ok_or(Fault);
    let mut backoff = Backoff::default();
    loop {
        let outcome = as_any_thread(|| match map.get() {
            Pages::InPlace => Some(copy(address, 0..len).map(|()| None)),
            Pages::Frozen => None,
            Pages::ListedAt(first) => {
                Some(walk(first, read, (address, len), Fault, |it| copy_piece(it, needed, copy)))
            }
        });
        match outcome {
            Some(outcome) => return outcome,
            None => backoff.pause(),
        }
    }
}

/// An adapter does not go through the program's page tables, so `mprotect` does not bind it.
fn copy_piece(
    Piece { address, bytes, protection }: Piece,
    needed: MprotectFlags,
    copy: &mut dyn FnMut(u64, Range<usize>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let Some((protection, pins)) = protection.zip(Pins::get()) else { return copy(address, bytes) };
    let (_unprotecting, pages) = (pins.unprotecting.lock(), pages(address, bytes.len() as u64));
    // SAFETY: other copies wait for the lock, and the program's `mprotect` waits for this copy.
    unsafe { with_access(&pages, protection, needed, || copy(address, bytes)) }
        .unwrap_or(Err(Fault))
}
