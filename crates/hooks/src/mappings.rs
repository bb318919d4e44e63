//! The C library's calls that take pages away from the program, move them or protect them.
//! Registered pages stay with their regions; see [`softverbs_os::pinned`].
//!
//! A call that concerns no pinned page is passed on as the function's last act. So a sanitizer that
//! follows us sees the program as its caller.

use std::ffi::{c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use libc::{MAP_FAILED, off_t};
use softverbs_os::mapping::pages;
use softverbs_os::memory::Release;
use softverbs_os::pinned::heap::program_break;
use softverbs_os::pinned::{
    Change, Fate, any_pinned, first_pinned, is_pinned, orphan_now, shared_segment,
};
use softverbs_os::{Errno, last_errno};

use crate::exec::{or_fail, start_at};

type Address = *mut c_void;

/// These are newer than the `libc` crate's list on some targets.
const MADV_DONTNEED_LOCKED: c_int = 24;
const MADV_GUARD_INSTALL: c_int = 102;

/// Defines the module `next`, whose functions call the definitions that follow ours.
macro_rules! next {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $failure:expr;)+) => {
        mod next {
            use super::*;

            $(pub fn $name($($argument: $type),*) -> $result {
                call_next!($name, Current, ($($argument: $type),*) -> $result).unwrap_or($failure)
            })+
        }
    };
}

next! {
    munmap(address: Address, len: usize) -> c_int = -1;
    mmap(at: Address, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: off_t) -> Address = MAP_FAILED;
    mremap(from: Address, len: usize, new_len: usize, flags: c_int, to: Address) -> Address = MAP_FAILED;
    madvise(address: Address, len: usize, advice: c_int) -> c_int = -1;
    mprotect(address: Address, len: usize, rights: c_int) -> c_int = -1;
    pkey_mprotect(address: Address, len: usize, rights: c_int, key: c_int) -> c_int = -1;
    syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long = -1;
    brk(end: Address) -> c_int = -1;
    sbrk(increment: isize) -> Address = MAP_FAILED;
    shmat(id: c_int, address: Address, flags: c_int) -> Address = MAP_FAILED;
    shmdt(address: Address) -> c_int = -1;
}

/// `None` if none of those pages is pinned, or if the kernel will refuse the range.
#[inline(always)]
fn pinned(address: Address, len: usize) -> Option<Range<u64>> {
    let range = any_pinned().then(|| pages(address as u64, len as u64))?;
    (range.start == address as u64 && is_pinned(&range)).then_some(range)
}

/// Runs `call`, which does to `range` what `fate` says if it `succeeded`.
#[inline(never)]
fn release<T: Copy>(
    (name, fate): (Release, Fate),
    range: Range<u64>,
    call: impl FnOnce() -> T,
    succeeded: impl FnOnce(T) -> bool,
) -> T {
    let Some(mut change) = Change::begin(Some(name), slice::from_ref(&range)) else {
        return call();
    };
    // SAFETY: `call` is the program's own, on this range.
    unsafe { change.save(&range, fate) };
    let outcome = call();
    if succeeded(outcome) {
        change.orphan(&range);
    }
    outcome
}

#[inline(always)]
fn unmap(address: Address, len: usize, call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the call is about to unmap the range.
    pinned(address, len).inspect(|range| unsafe { orphan_now(Release::Munmap, range) });
    call()
}

#[inline(always)]
fn map(address: Address, len: usize, flags: c_int, call: impl FnOnce() -> Address) -> Address {
    let replaces = flags & libc::MAP_FIXED != 0;
    let Some(range) = replaces.then(|| pinned(address, len)).flatten() else { return call() };
    release((Release::Mmap, Fate::MaybeUnmapped), range, call, |outcome| outcome == address)
}

#[inline(always)]
fn remap(
    (from, len): (Address, usize),
    (to, new_len): (Address, usize),
    flags: c_int,
    call: impl FnOnce() -> Address,
) -> Address {
    let source = pinned(from, len).unwrap_or_default();
    let replaced = pinned(to, if flags & libc::MREMAP_FIXED == 0 { 0 } else { new_len });
    let ranges = [source.clone(), replaced.unwrap_or_default()];
    let Some(mut change) = Change::begin(Some(Release::Mremap), &ranges) else { return call() };
    let kept = source.start..source.end.min(pages(from as u64, new_len as u64).end);
    let released = [kept.end..source.end, ranges[1].clone()];
    // SAFETY: the call unmaps both, unless it fails.
    released.iter().for_each(|range| unsafe { change.save(range, Fate::MaybeUnmapped) });
    let address = call();
    if address != MAP_FAILED {
        released.iter().for_each(|range| change.orphan(range));
        change.follow(&kept, address as u64);
    }
    address
}

/// `call` gives the advice for the range that it is passed.
#[inline(always)]
fn advise(
    address: Address,
    len: usize,
    advice: c_int,
    call: impl Fn(Address, usize) -> c_int,
) -> c_int {
    let fate = match advice {
        libc::MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_GUARD_INSTALL => Some(Fate::Discarded),
        libc::MADV_REMOVE => Some(Fate::Removed),
        libc::MADV_FREE => None,
        _ => return call(address, len),
    };
    let Some(mut range) = pinned(address, len) else { return call(address, len) };
    if let Some(fate) = fate {
        // A hole in the range is reported after the advice has been applied to the rest.
        let succeeded = |outcome| outcome == 0 || last_errno() == Errno::NOMEM;
        return release((Release::Madvise, fate), range, || call(address, len), succeeded);
    }
    // This advice lets the kernel drop pages at any later time, which it never does to pinned ones.
    let mut outcome = 0;
    while !range.is_empty() {
        let spared = first_pinned(&range).unwrap_or(range.end..range.end);
        outcome |= call(range.start as Address, (spared.start - range.start) as usize);
        range.start = spared.end;
    }
    outcome
}

#[inline(always)]
fn protect(address: Address, len: usize, rights: c_int, call: impl FnOnce() -> c_int) -> c_int {
    let Some(range) = pinned(address, len) else { return call() };
    let Some(change) = Change::begin(None, slice::from_ref(&range)) else { return call() };
    let outcome = call();
    if outcome == 0 {
        change.protect(&range, rights);
    }
    outcome
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn munmap(address: Address, len: usize) -> c_int {
    unmap(address, len, move || next::munmap(address, len))
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn mmap(
    address: Address,
    len: usize,
    rights: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> Address {
    map(address, len, flags, move || next::mmap(address, len, rights, flags, fd, offset))
}

pub use mmap as mmap64;

/// # Safety
/// As for the C library's function. On both architectures, its optional last argument is passed
/// like any other.
pub unsafe extern "C" fn mremap(
    from: Address,
    len: usize,
    new_len: usize,
    flags: c_int,
    to: Address,
) -> Address {
    remap((from, len), (to, new_len), flags, move || next::mremap(from, len, new_len, flags, to))
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn madvise(address: Address, len: usize, advice: c_int) -> c_int {
    advise(address, len, advice, move |address, len| next::madvise(address, len, advice))
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn mprotect(address: Address, len: usize, rights: c_int) -> c_int {
    protect(address, len, rights, move || next::mprotect(address, len, rights))
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn pkey_mprotect(
    address: Address,
    len: usize,
    rights: c_int,
    key: c_int,
) -> c_int {
    protect(address, len, rights, move || next::pkey_mprotect(address, len, rights, key))
}

/// Allocators and memory hooks make the same calls by their numbers.
///
/// # Safety
/// As for the C library's function, whose optional arguments are passed like any others.
pub unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let call = move |a, b| next::syscall(number, a, b, c, d, e, f);
    let (address, status) = (a as Address, move || call(a, b) as c_int);
    let mapped = move || call(a, b) as Address;
    match number {
        libc::SYS_munmap => unmap(address, b, status).into(),
        libc::SYS_mmap => map(address, b, d as c_int, mapped) as c_long,
        libc::SYS_mremap => remap((address, b), (e as Address, c), d as c_int, mapped) as c_long,
        libc::SYS_madvise => {
            advise(address, b, c as c_int, |at, len| call(at as usize, len) as c_int).into()
        }
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
            protect(address, b, c as c_int, status).into()
        }
        libc::SYS_execve => {
            let call = move |envp| Ok(next::syscall(number, a, b, envp as usize, d, e, f));
            // SAFETY: the caller's promise.
            or_fail(unsafe { start_at(libc::AT_FDCWD, a as _, c as _, call) }, -1)
        }
        libc::SYS_execveat => {
            let call = move |envp| Ok(next::syscall(number, a, b, c, envp as usize, e, f));
            // SAFETY: the caller's promise.
            or_fail(unsafe { start_at(a as c_int, b as _, d as _, call) }, -1)
        }
        _ => call(a, b),
    }
}

/// The pinned pages that go if the program break is set to `end`.
fn beyond(end: u64) -> Option<Range<u64>> {
    let start = pages(end, 0).end;
    pinned(start as Address, program_break().saturating_sub(start) as usize)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn brk(end: Address) -> c_int {
    let call = move || next::brk(end);
    let Some(range) = beyond(end as u64) else { return call() };
    release((Release::Brk, Fate::MaybeUnmapped), range, call, |_| program_break() == end as u64)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn sbrk(increment: isize) -> Address {
    let (call, end) =
        (move || next::sbrk(increment), program_break().wrapping_add_signed(increment as i64));
    let Some(range) = beyond(end) else { return call() };
    release((Release::Brk, Fate::MaybeUnmapped), range, call, |_| program_break() == end)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn shmat(id: c_int, address: Address, flags: c_int) -> Address {
    let call = move || next::shmat(id, address, flags);
    let size = || {
        let mut status = MaybeUninit::<libc::shmid_ds>::uninit();
        // SAFETY: the call fills the status in if it succeeds.
        unsafe {
            (libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr()) == 0)
                .then(|| status.assume_init().shm_segsz)
        }
    };
    let replaced = (flags & libc::SHM_REMAP != 0).then(|| pinned(address, size()?));
    let Some(range) = replaced.flatten() else { return call() };
    release((Release::Shmat, Fate::MaybeUnmapped), range, call, |outcome| outcome == address)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn shmdt(address: Address) -> c_int {
    let call = move || next::shmdt(address);
    if !any_pinned() {
        return call();
    }
    let range = shared_segment(address as u64);
    release((Release::Shmdt, Fate::MaybeUnmapped), range, call, |outcome| outcome == 0)
}
