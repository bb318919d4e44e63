//! The heap of our libraries: `malloc`, and a reserve for when that fails.
//!
//! Rust aborts when an allocation fails, and an adapter must report `ENOMEM` instead. So whatever
//! is under way when memory runs out finishes in the reserve, and calls that would create something
//! more ask [`check_room`] first. The reserve is ours alone, so the program cannot use it up.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use linked_list_allocator::Heap;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::sync::BriefLock;

/// It costs addresses, and no memory until it is used.
const SIZE: usize = 16 << 20;
/// New objects may take this much, so that destroying a few makes room for others.
const FOR_OBJECTS: usize = 256 << 10;
/// Send queues may grow until this much is taken. So may objects, while `malloc` has small pieces.
const FOR_REQUESTS: usize = SIZE / 4;
/// Large allocations leave the rest, so that there is always room for small ones.
const FOR_LARGE: usize = SIZE - (1 << 20);
/// If `malloc` has this much, it has enough for one more call.
const LARGE: usize = 64 << 10;
/// The pieces in which a fragmented heap may have it.
const SMALL: usize = 512;

/// Null until the first object is created. It is never unmapped.
static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static RESERVE: BriefLock<Heap> = BriefLock::new(Heap::empty());
/// What `RESERVE` has handed out, for reading without its lock.
static USED: AtomicUsize = AtomicUsize::new(0);
static SPARES_MALLOC: AtomicBool = AtomicBool::new(false);

/// From now on, small allocations come from the reserve first. `--strict` asks for that once the
/// program has freed registered memory, which would look allocated again if `malloc` gave it to us.
pub fn spare_malloc() {
    SPARES_MALLOC.store(true, Ordering::Relaxed);
}

/// For a call that is about to create an object.
pub fn check_room() -> Result<(), Errno> {
    if START.load(Ordering::Relaxed).is_null() {
        map_reserve()?;
    }
    let used = USED.load(Ordering::Relaxed);
    let piece = if used <= FOR_REQUESTS { SMALL } else { LARGE };
    if used <= FOR_OBJECTS || malloc_has_room(piece) { Ok(()) } else { Err(Errno::NOMEM) }
}

/// For a call that is about to queue a work request.
#[inline]
pub fn check_room_for_request() -> Result<(), Errno> {
    let has_room = USED.load(Ordering::Relaxed) <= FOR_REQUESTS || malloc_has_room(LARGE);
    if has_room { Ok(()) } else { Err(Errno::NOMEM) }
}

/// Whether it has `LARGE` bytes, in pieces of this size.
#[cold]
fn malloc_has_room(piece: usize) -> bool {
    let mut blocks = [ptr::null_mut(); LARGE / SMALL];
    // SAFETY: each block is freed once, and `free` takes null too.
    unsafe {
        let has_room = blocks[..LARGE / piece].iter_mut().all(|block| {
            *block = black_box(libc::malloc(piece));
            !block.is_null()
        });
        blocks.into_iter().for_each(|block| libc::free(block));
        has_room
    }
}

#[cold]
fn map_reserve() -> Result<(), Errno> {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel picks the address, so nothing that exists is replaced.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), SIZE, access, flags) }?;
    let none = ptr::null_mut();
    if START.compare_exchange(none, start.cast(), Ordering::Relaxed, Ordering::Relaxed).is_err() {
        // SAFETY: another thread was quicker, and nobody has seen this mapping.
        let _ = unsafe { munmap(start, SIZE) };
    }
    Ok(())
}

#[inline]
fn is_in_reserve(block: *mut u8) -> bool {
    let start = START.load(Ordering::Relaxed);
    block.addr().wrapping_sub(start.addr()) < SIZE && !start.is_null()
}

/// See [`spare_malloc`].
#[inline]
fn take_first(layout: Layout) -> Option<NonNull<u8>> {
    let fits = || USED.load(Ordering::Relaxed) + layout.size() <= FOR_OBJECTS;
    let heap = (SPARES_MALLOC.load(Ordering::Relaxed) && fits()).then(|| RESERVE.try_lock())?;
    NonNull::new(take_from(&mut *heap?, layout))
}

#[cold]
fn take(layout: Layout) -> *mut u8 {
    take_from(&mut RESERVE.lock(), layout)
}

#[cold]
fn take_from(heap: &mut Heap, layout: Layout) -> *mut u8 {
    let start = START.load(Ordering::Relaxed);
    if start.is_null() || layout.size() > LARGE && heap.used() + layout.size() > FOR_LARGE {
        return ptr::null_mut();
    }
    if heap.size() == 0 {
        // SAFETY: this happens once, and the mapping lasts for ever and has no other use.
        unsafe { heap.init(start, SIZE) };
    }
    let block = heap.allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr);
    USED.store(heap.used(), Ordering::Relaxed);
    block
}

/// # Safety
/// `block` came from the reserve with this layout, and is not used again.
#[cold]
unsafe fn give_back(block: *mut u8, layout: Layout) {
    let heap = &mut *RESERVE.lock();
    // SAFETY: the caller's promise.
    unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) };
    USED.store(heap.used(), Ordering::Relaxed);
}

/// The global allocator of a library that C programs load.
pub struct Allocator;

// SAFETY: both heaps keep the contract, and each block goes back to the one that it came from.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = take_first(layout).or_else(|| NonNull::new(unsafe { System.alloc(layout) }));
        block.map_or_else(|| take(layout), NonNull::as_ptr)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a block has the size of its layout.
        unsafe {
            let zero = |block: &NonNull<u8>| block.write_bytes(0, layout.size());
            let block = (take_first(layout).inspect(zero))
                .or_else(|| NonNull::new(System.alloc_zeroed(layout)))
                .or_else(|| NonNull::new(take(layout)).inspect(zero));
            block.map_or(ptr::null_mut(), NonNull::as_ptr)
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, and the address tells which heap it is from.
        unsafe {
            if is_in_reserve(block) {
                give_back(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A failure leaves the old block as it was.
        unsafe {
            if !is_in_reserve(old)
                && (size > FOR_OBJECTS || !SPARES_MALLOC.load(Ordering::Relaxed))
                && let Some(new) = NonNull::new(System.realloc(old, layout, size))
            {
                return new.as_ptr();
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
