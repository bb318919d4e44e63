//! Keeps the memory of destroyed objects for a while, so that a call on one is refused and explained.
//!
//! With rdma-core such a call reads freed memory, and mostly gets an error from the kernel.

use std::alloc::{Layout, dealloc};
use std::collections::VecDeque;
use std::ptr;

use softverbs_os::checkers::Checker;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

const MOST_OBJECTS: usize = 1024;
const MOST_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Quarantine {
    /// By address, oldest first.
    blocks: VecDeque<(usize, Layout)>,
    bytes: usize,
}

/// Frees the block once enough others have followed it.
///
/// # Safety
/// The global allocator gave `block` for a `T`, which needs no dropping any more.
pub unsafe fn free_later<T>(block: *mut T) {
    static QUARANTINE: ProcessLocal<Lock<Quarantine>> = ProcessLocal::new();
    let (layout, quarantine) =
        (Layout::new::<T>(), &mut *QUARANTINE.get_or_init(Lock::default).lock());
    // A memory checker has a quarantine of its own, and also sees the program's use of the fields.
    if Checker::present().is_some() || quarantine.blocks.try_reserve(1).is_err() {
        // SAFETY: the caller's promise.
        return unsafe { dealloc(block.cast(), layout) };
    }
    quarantine.blocks.push_back((block.expose_provenance(), layout));
    quarantine.bytes += layout.size();
    while (quarantine.blocks.len() >= MOST_OBJECTS || quarantine.bytes > MOST_BYTES)
        && let Some((address, layout)) = quarantine.blocks.pop_front()
    {
        quarantine.bytes -= layout.size();
        // SAFETY: the promise of the call that added it.
        unsafe { dealloc(ptr::with_exposed_provenance_mut(address), layout) };
    }
}
