//! The record of a run of pinned pages, and the pool that such records come from.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering;

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::memory::page_map::{Placement, StoredPlacement};

pub type Link = Cell<Option<&'static Span>>;

/// Copies read `placement`. Everything else is used under the lock of the pins alone.
#[derive(Default)]
#[repr(C)]
pub struct Span {
    pub placement: StoredPlacement,
    /// The first span of its pin, whose address stands for the pin.
    pub first: Link,
    /// Its children in the index, and the highest end among it and all below it.
    pub children: [Link; 2],
    pub highest_end: Cell<u64>,
    /// In a pin's first span: its page map, and the orders of the peers that use that.
    pub tables: Cell<[usize; 2]>,
    /// In the first span of a frozen pin: that of the next frozen one.
    pub next_frozen: Link,
}

impl Span {
    /// # Safety
    /// `address` is zero or came from [`Self::address`].
    pub unsafe fn at(address: u64) -> Option<&'static Self> {
        // SAFETY: spans are never unmapped.
        unsafe { ptr::with_exposed_provenance::<Self>(address as usize).as_ref() }
    }

    pub fn address(&self) -> u64 {
        ptr::from_ref(self).expose_provenance() as u64
    }

    /// Where the pages are now. Lost pages are at address zero.
    pub fn range(&self) -> Range<u64> {
        let Placement { registered, start, .. } = self.placement.get();
        start.map_or(0..0, |start| start..start + (registered.end - registered.start))
    }

    pub fn next(&self) -> Option<&'static Self> {
        // SAFETY: only `set_next` stores there.
        unsafe { Self::at(self.placement.next().load(Ordering::Relaxed)) }
    }

    pub fn set_next(&self, next: Option<&Self>) {
        self.placement.next().store(next.map_or(0, Self::address), Ordering::Relaxed);
    }

    /// This span and those after it in its pin.
    pub fn onwards(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(self), |span| span.next())
    }
}

/// Takes memory straight from the kernel, and reuses it for ever.
#[derive(Default)]
pub struct Pool {
    free: Link,
    unused: Cell<&'static [Span]>,
}

impl Pool {
    const BATCH: usize = (64 << 10) / size_of::<Span>();

    pub fn take(&self, placement: &Placement) -> Result<&'static Span, Errno> {
        let span = match self.free.get() {
            Some(span) => {
                self.free.set(span.next());
                span
            }
            None => self.take_unused()?,
        };
        span.placement.set(placement);
        span.set_next(None);
        span.first.set(Some(span));
        Ok(span)
    }

    fn take_unused(&self) -> Result<&'static Span, Errno> {
        if self.unused.get().is_empty() {
            let (len, rights) =
                (Self::BATCH * size_of::<Span>(), ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: the kernel picks the address, the mapping is never removed, and zeroes are a
            // valid span.
            self.unused.set(unsafe {
                let start = mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE)?;
                std::slice::from_raw_parts(start.cast(), Self::BATCH)
            });
        }
        let (span, rest) = self.unused.get().split_first().ok_or(Errno::NOMEM)?;
        self.unused.set(rest);
        Ok(span)
    }

    pub fn give_back(&self, span: &'static Span) {
        span.set_next(self.free.replace(Some(span)));
    }
}
