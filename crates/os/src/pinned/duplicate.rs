//! Making a second place for pages that the program is about to give up.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Result;
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap_anonymous, mprotect,
    mremap_fixed, munmap,
};

use crate::guarded;

pub const READ_WRITE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// New pages, whose old contents are gone already.
    Zeros,
    /// New pages with the same bytes, from pages that have this protection.
    Copy(MprotectFlags),
    /// The same pages once more, which only a shared mapping allows.
    Alias,
    /// The same pages, leaving empty ones behind. Where the kernel cannot do that, a copy.
    Move(MprotectFlags),
}

/// Returns the address of the duplicate, which can be read and, if its file allows that, written.
///
/// # Safety
/// Unless the method is `Zeros`, the pages are of one mapping, which the program is giving up.
pub unsafe fn duplicate(pages: &Range<u64>, method: Method) -> Result<u64> {
    let (from, len) = (pages.start as *mut c_void, (pages.end - pages.start) as usize);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the address is only a hint, so nothing that exists is replaced. All that follows
    // changes the new mapping, or pages that the caller answers for.
    unsafe {
        let to =
            mmap_anonymous(remote_address(len), len, ProtFlags::READ | ProtFlags::WRITE, flags)?;
        // Before it has pages, so that the kernel can merge it with the duplicate before.
        let _ = madvise(to, len, Advice::LinuxDontFork);
        let remap = |old_len, flags| {
            mremap_fixed(from, old_len, len, MremapFlags::MAYMOVE | flags, to)?;
            let _ = madvise(to, len, Advice::LinuxDontFork);
            let _ =
                mprotect(to, len, READ_WRITE).or_else(|_| mprotect(to, len, MprotectFlags::READ));
            Ok(())
        };
        let copy = |protection| {
            // A page past the end of its file ends the copy, and the rest stays zero.
            with_access(pages, protection, MprotectFlags::READ, || {
                guarded::copy(to.cast(), from.cast(), len);
            })
        };
        let outcome = match method {
            Method::Zeros => Ok(()),
            Method::Copy(protection) => copy(protection),
            Method::Alias => remap(0, MremapFlags::empty()),
            Method::Move(_) => remap(len, MremapFlags::DONTUNMAP),
        };
        if let Err(errno) = outcome {
            let _ = munmap(to, len);
            return match method {
                Method::Move(protection) => duplicate(pages, Method::Copy(protection)),
                Method::Alias => duplicate(pages, Method::Copy(READ_WRITE)),
                _ => Err(errno),
            };
        }
        Ok(to as u64)
    }
}

/// An address far below those at which the kernel puts mappings. Left to itself, it would put a
/// duplicate into a hole that the program has just made, and may want to fill again.
fn remote_address(len: usize) -> *mut c_void {
    const ROOM: u64 = 64 << 30;
    static USED: AtomicU64 = AtomicU64::new(0);
    let base = (&raw const USED as u64).saturating_sub(4 * ROOM) / ROOM * ROOM;
    (base + USED.fetch_add(len as u64, Ordering::Relaxed) % ROOM) as _
}

/// Runs `action` while `pages`, which have `protection`, also grant what is `needed`.
///
/// # Safety
/// Nobody else changes the pages' protection meanwhile.
pub unsafe fn with_access<T>(
    pages: &Range<u64>,
    protection: MprotectFlags,
    needed: MprotectFlags,
    action: impl FnOnce() -> T,
) -> Result<T> {
    if protection.contains(needed) {
        return Ok(action());
    }
    let (start, len) = (pages.start as *mut c_void, (pages.end - pages.start) as usize);
    // SAFETY: granting more harms nothing, and what is put back is what the program had set.
    unsafe {
        mprotect(start, len, protection | needed)?;
        let outcome = action();
        mprotect(start, len, protection).map(|()| outcome)
    }
}
