//! This process's registered memory.

use std::sync::atomic::{AtomicU8, Ordering, fence};

use rustix::io::Errno;
use rustix::mm::{Advice, MsyncFlags, madvise, msync};

use super::bulk::{self, BULK, Method};
use super::signal;
use super::words::{WORD, is_whole_words, last_unit, runs};
use crate::guarded::{
    copy, copy_from_afar, softverbs_guarded_add, softverbs_guarded_stream,
    softverbs_guarded_string, softverbs_guarded_swap,
};

/// The memory is not mapped, or not with the rights that the access needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

fn outcome(done: bool) -> Result<(), Fault> {
    if done { Ok(()) } else { Err(Fault) }
}

/// Whether one call of [`copy`] moves each aligned word of this range in one piece.
#[inline(always)]
fn is_one_run(address: u64, len: usize) -> bool {
    is_whole_words(address, len) || address.is_multiple_of(WORD as u64) && len < 2 * WORD
}

/// Calls `copy` for each run of a range that is not one.
#[cold]
fn in_runs(address: u64, bytes: &[AtomicU8], copy: fn(u64, &[AtomicU8]) -> bool) -> bool {
    runs(address, bytes.len()).all(|run| copy(address + run.start as u64, &bytes[run]))
}

/// Fills `to`, which another process is about to read, from `address`. No aligned word is torn.
///
/// # Safety
/// The program lent those bytes to the adapter, and [`super::catch_faults`] has been called.
#[inline(always)]
pub unsafe fn load(to: &[AtomicU8], address: u64) -> Result<(), Fault> {
    // SAFETY: the runs make up the caller's range.
    outcome(unsafe {
        if is_one_run(address, to.len()) {
            load_run(to, address)
        } else {
            in_runs(address, to, |address, to| load_run(to, address))
        }
    })
}

/// # Safety
/// As for [`load`].
#[inline(always)]
unsafe fn load_run(to: &[AtomicU8], address: u64) -> bool {
    // SAFETY: atomics may be written through a shared reference; the caller answers for the source.
    unsafe {
        if to.len() >= BULK {
            load_bulk(to, address)
        } else {
            copy(to.as_ptr() as _, address as _, to.len())
        }
    }
}

/// # Safety
/// As for [`load`].
#[cold]
unsafe fn load_bulk(to: &[AtomicU8], address: u64) -> bool {
    // SAFETY: the caller's promise.
    unsafe { load_by(bulk::choose(to.len()), to, address) }
}

/// A range that does not suit `method` is copied with vectors.
///
/// # Safety
/// As for [`load`], and `to` has at least [`BULK`] bytes.
unsafe fn load_by(method: Method, to: &[AtomicU8], address: u64) -> bool {
    let (to, from, len) = (to.as_ptr() as *mut u8, address as *const u8, to.len());
    let (lines, is_aligned) = (len / 64 * 64, to.addr().is_multiple_of(64));
    // SAFETY: atomics may be written through a shared reference; the caller answers for the source.
    unsafe {
        let has_copied_lines = match method {
            Method::Streaming if is_aligned => softverbs_guarded_stream(to, from, lines),
            // On some processors it is ten times slower when the two are not aligned alike.
            Method::String if is_aligned && address.is_multiple_of(64) => {
                softverbs_guarded_string(to, from, lines)
            }
            _ if to.addr().is_multiple_of(WORD) => return copy_from_afar(to, from, len),
            _ => return copy(to, from, len),
        };
        has_copied_lines && copy(to.add(lines), from.wrapping_add(lines), len - lines)
    }
}

/// Copies `from` to `address`. No aligned word is torn.
///
/// # Safety
/// The program lent those bytes to the adapter for writing, and faults are caught as for [`load`].
#[inline(always)]
pub unsafe fn store(address: u64, from: &[AtomicU8]) -> Result<(), Fault> {
    // SAFETY: the runs make up the caller's range.
    let store = |address, from: &[AtomicU8]| unsafe {
        if from.len() >= BULK {
            copy_from_afar(address as _, from.as_ptr().cast(), from.len())
        } else {
            copy(address as _, from.as_ptr().cast(), from.len())
        }
    };
    let is_one_run = is_one_run(address, from.len());
    outcome(if is_one_run { store(address, from) } else { in_runs(address, from, store) })
}

/// Like [`store`], for programs that wait for a message by watching its last byte. That is stored
/// last, together with the rest of its aligned word.
///
/// # Safety
/// As for [`store`].
#[inline(always)]
pub unsafe fn store_last_byte_last(address: u64, from: &[AtomicU8]) -> Result<(), Fault> {
    let (body, last) = from.split_at(from.len() - last_unit(address, from.len()));
    // SAFETY: the two parts are the caller's range.
    unsafe {
        if !body.is_empty() {
            store(address, body)?;
        }
        fence(Ordering::Release); // Pairs with whatever the program does after it sees the byte.
        outcome(copy((address + body.len() as u64) as _, last.as_ptr().cast(), last.len()))
    }
}

/// Returns what the word held.
///
/// # Safety
/// As for [`store`], and `address` is a multiple of 8.
pub unsafe fn compare_swap(address: u64, expected: u64, new: u64) -> Result<u64, Fault> {
    let mut old = 0;
    // SAFETY: the caller answers for the word.
    outcome(unsafe { softverbs_guarded_swap(address as _, expected, new, &mut old) }).map(|()| old)
}

/// Returns what the word held.
///
/// # Safety
/// As for [`compare_swap`].
pub unsafe fn fetch_add(address: u64, add: u64) -> Result<u64, Fault> {
    let mut old = 0;
    // SAFETY: the caller answers for the word.
    outcome(unsafe { softverbs_guarded_add(address as _, add, &mut old) }).map(|()| old)
}

/// Returns what the word held.
///
/// # Safety
/// As for [`compare_swap`].
pub unsafe fn swap(address: u64, new: u64) -> Result<u64, Fault> {
    let mut expected = 0;
    loop {
        // SAFETY: the caller's promise.
        match unsafe { compare_swap(address, expected, new) }? {
            old if old == expected => return Ok(old),
            old => expected = old,
        }
    }
}

/// Brings a range into memory, as the kernel does when it pins one, without changing it.
/// Faults are caught from then on.
///
/// Fails with `EFAULT` unless all of it is mapped with the rights asked for, and with `ENOMEM` if
/// it is larger than the machine's memory.
pub fn fault_in(address: u64, len: u64, writable: bool) -> Result<(), Errno> {
    signal::catch_faults();
    let page = rustix::param::page_size();
    let start = address as usize & !(page - 1);
    let end = address.checked_add(len).ok_or(Errno::FAULT)? as usize;
    let span = end - start;
    if span > 1 << 30 && span as u64 > total_memory() {
        // SAFETY: an asynchronous sync does nothing but check that the range is mapped.
        let mapped = unsafe { msync(start as _, span, MsyncFlags::ASYNC) }.is_ok();
        return Err(if mapped { Errno::NOMEM } else { Errno::FAULT });
    }
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: populating changes no byte.
    match unsafe { madvise(start as _, span, advice) } {
        Ok(()) if advice_is_heeded() => Ok(()),
        Err(Errno::NOMEM | Errno::FAULT) => Err(Errno::FAULT),
        // A missing right looks the same as a kernel before 5.14, so see for ourselves.
        _ => (start..end)
            .step_by(page)
            .try_for_each(|page| touch(page as u64, writable))
            .map_err(|Fault| Errno::FAULT),
    }
}

/// qemu-user reports success for any advice, and does nothing.
fn advice_is_heeded() -> bool {
    static HEEDED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !HEEDED.load(Ordering::Relaxed) {
        // SAFETY: populating changes no byte. It must fail, as the first page is never mapped.
        let outcome = unsafe { madvise(std::ptr::null_mut(), 1, Advice::LinuxPopulateRead) };
        HEEDED.store(outcome.is_err(), Ordering::Relaxed);
    }
    HEEDED.load(Ordering::Relaxed)
}

fn touch(page: u64, writable: bool) -> Result<(), Fault> {
    // SAFETY: neither changes a byte, the handler is in place, and a page's start is aligned.
    unsafe { if writable { fetch_add(page, 0).map(drop) } else { load(&[AtomicU8::new(0)], page) } }
}

fn total_memory() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram.saturating_mul(info.mem_unit.into())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    fn bytes(values: impl Iterator<Item = u8>) -> Vec<AtomicU8> {
        values.map(AtomicU8::new).collect()
    }

    fn values(bytes: &[AtomicU8]) -> Vec<u8> {
        bytes.iter().map(|byte| byte.load(Ordering::Relaxed)).collect()
    }

    #[test]
    fn a_copy_of_any_length_writes_its_bytes_and_no_others() {
        for len in (0..300).chain([1023, 1024, 1025, 5000, 8193, 9216, 33_000]) {
            let from = bytes((0..len).map(|at| (at % 251) as u8 + 1));
            for skew in 0..=WORD {
                let (to, back) =
                    (bytes((0..skew + len + 3).map(|_| 0)), bytes((0..len).map(|_| 0)));
                let address = to[skew..].as_ptr() as u64;
                // SAFETY: the range lies in `to`.
                unsafe { store_last_byte_last(address, &from).and(load(&back, address)) }.unwrap();
                assert_eq!(values(&to), [vec![0; skew], values(&from), vec![0; 3]].concat());
                assert_eq!(values(&back), values(&from), "{len} bytes at {skew}");
            }
        }
    }

    #[test]
    fn a_long_run_of_bulk_copies_is_right_whichever_way_it_goes() {
        let len = BULK + 65;
        let (from, to) =
            (bytes((0..len + 1).map(|at| (at % 251) as u8)), bytes((0..len + 64).map(|_| 0)));
        let to = &to[to.as_ptr().align_offset(64)..][..len];
        for round in 0..2000 {
            let from = &from[round % 2..][..len];
            // SAFETY: the range is `from`.
            unsafe { load(to, from.as_ptr() as u64) }.unwrap();
            for at in [0, 63, len - 2, len - 1] {
                assert_eq!(values(&to[at..=at]), values(&from[at..=at]));
            }
        }
    }

    const METHODS: [Method; 3] = [Method::Vector, Method::Streaming, Method::String];

    fn from_line(bytes: &[AtomicU8]) -> &[AtomicU8] {
        &bytes[bytes.as_ptr().align_offset(64)..]
    }

    #[test]
    fn each_method_copies_its_bytes_and_no_others() {
        let source = bytes((0..2 * BULK).map(|at| (at % 251) as u8 + 1));
        for method in METHODS {
            for (len, to_skew, from_skew) in
                [(BULK, 0, 0), (BULK + 72, 0, 0), (BULK + 72, 8, 0), (BULK + 72, 0, 8)]
            {
                let target = bytes((0..2 * BULK).map(|_| 0));
                let (to, from) = (from_line(&target), &from_line(&source)[from_skew..][..len]);
                // SAFETY: the range is `from`.
                assert!(unsafe { load_by(method, &to[to_skew..][..len], from.as_ptr() as u64) });
                let expected = [vec![0; to_skew], values(from), vec![0; 64]].concat();
                assert_eq!(values(&to[..expected.len()]), expected, "{method:?}");
            }
        }
    }

    #[test]
    fn each_method_survives_missing_memory() {
        signal::catch_faults();
        let target = bytes((0..2 * BULK).map(|_| 0));
        for method in METHODS {
            // SAFETY: the first page is never mapped.
            assert!(!unsafe { load_by(method, &from_line(&target)[..BULK], 64) }, "{method:?}");
        }
    }

    #[test]
    fn no_method_tears_a_word_that_is_changing() {
        let source: Vec<_> = (0..BULK).map(|_| AtomicU64::new(0)).collect();
        let source = &source[source.as_ptr().align_offset(64)..][..BULK / WORD];
        let target = bytes((0..2 * BULK).map(|_| 0));
        let to = &from_line(&target)[..BULK];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for value in [u64::MAX, 0].repeat(2000) {
                    source.iter().for_each(|word| word.store(value, Ordering::Relaxed));
                }
            });
            for method in METHODS.repeat(100) {
                // SAFETY: the range is `source`.
                assert!(unsafe { load_by(method, to, source.as_ptr() as u64) });
                let is_whole = |word: &[u8]| word == [0; WORD] || word == [0xff; WORD];
                assert!(values(to).chunks(WORD).all(is_whole), "{method:?}");
            }
        });
    }

    #[test]
    fn atomics_return_the_old_value() {
        let word = AtomicU64::new(5);
        let at = word.as_ptr() as u64;
        // SAFETY: the word is ours and aligned.
        let olds = unsafe { [fetch_add(at, 2), compare_swap(at, 5, 1), compare_swap(at, 7, 9)] };
        assert_eq!((olds, word.into_inner()), ([Ok(5), Ok(7), Ok(7)], 9));
    }

    #[test]
    fn missing_memory_and_missing_rights_are_errors() {
        static CONSTANT: [u8; 8] = [1; 8];
        let constant = CONSTANT.as_ptr() as u64;
        assert_eq!(fault_in(constant, 8, false), Ok(()));
        assert_eq!(fault_in(constant, 8, true), Err(Errno::FAULT));
        assert_eq!(fault_in(8, 8, false), Err(Errno::FAULT));
        assert_eq!(fault_in(8, 1 << 46, false), Err(Errno::FAULT));
        for len in [1, 8, 100, 5000, 33_000] {
            let buffer = bytes((0..len).map(|_| 0));
            // SAFETY: the first page is never mapped.
            assert_eq!(unsafe { (store(8, &buffer), load(&buffer, 8)) }, (Err(Fault), Err(Fault)));
        }
        // SAFETY: as above.
        assert_eq!(unsafe { (fetch_add(8, 1), compare_swap(8, 0, 1)) }, (Err(Fault), Err(Fault)));
    }
}
