//! A mapping of a descriptor that a program has registered.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::fork::Generation;
use crate::mapping::pages;

/// It keeps the descriptor's memory, also once that is closed. Nothing here touches the bytes.
pub struct Import {
    base: usize,
    len: usize,
    /// Where the range that was asked for starts.
    pub address: u64,
    generation: Generation,
}

impl Import {
    /// A dma-buf tells its size as a file does.
    pub fn size_of(fd: BorrowedFd<'_>) -> Result<u64> {
        Ok(rustix::fs::fstat(fd)?.st_size as u64)
    }

    /// Maps the pages that `len` bytes at `offset` lie in.
    pub fn new(fd: BorrowedFd<'_>, offset: u64, len: u64, is_writable: bool) -> Result<Self> {
        let pages = pages(offset, len);
        let len = usize::try_from(pages.end - pages.start).or(Err(Errno::NOMEM))?;
        let rights = if is_writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base =
            unsafe { mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, fd, pages.start) }?;
        // SAFETY: the range is ours. A child would keep the memory alive.
        let _ = unsafe { madvise(base, len, Advice::LinuxDontFork) };
        let (base, generation) = (base.expose_provenance(), Generation::current());
        Ok(Self { base, len, address: base as u64 + (offset - pages.start), generation })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // In a child, something else may be at the address by now.
        if self.generation.is_current() {
            let base = ptr::with_exposed_provenance_mut::<c_void>(self.base);
            // SAFETY: we mapped it, and the region that used it has been withdrawn.
            let _ = unsafe { munmap(base, self.len) };
        }
    }
}
