//! Binding an object's references to our functions, where the loader has passed over them.
//!
//! An object that is opened with `RTLD_DEEPBIND` looks among its own dependencies first. There it
//! finds the libibverbs that it came with, and a C library that shows no adapter's files.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr, PF_W, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};
use rustix::param::page_size;

use super::object::{Object, Version, objects};
use super::ours;

/// Such an object may have an allocator of its own, whose blocks ours must not be given.
const ALLOCATOR: [&CStr; 5] =
    [c"free", c"realloc", c"__libc_free", c"__libc_realloc", c"malloc_trim"];

/// Rebinds the object whose code has this address.
///
/// # Safety
/// The loader has relocated that object, and is about to run its constructors on this thread.
pub unsafe fn rebind(code: usize) {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, code: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, which stays during this call.
        let segments = unsafe {
            let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            Segments { base: (*info).dlpi_addr as usize, headers }
        };
        let is_wanted = segments.of_kind(PT_LOAD).any(|(range, _)| range.contains(&code.addr()));
        if is_wanted {
            // SAFETY: the promise of `rebind`'s caller.
            unsafe { segments.rebind() };
        }
        is_wanted.into()
    }
    // SAFETY: `visit` takes an address, which it only compares.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::without_provenance_mut(code)) };
}

/// What other objects get for a function that we define: ours, or an interposer's ahead of us.
fn usual_definition(name: &CStr) -> Option<*mut c_void> {
    let ours = ours::function(name, Version::Current)?;
    let mut ahead = objects().take_while(|object| !object.is_this_one());
    ahead.find_map(|object| object.function(name, Version::Current)).or(Some(ours))
}

struct Segments<'a> {
    base: usize,
    headers: &'a [Elf64_Phdr],
}

impl Segments<'_> {
    /// Their addresses and their flags.
    fn of_kind(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    /// # Safety
    /// As for [`rebind`].
    unsafe fn rebind(&self) {
        let Some((dynamic, _)) = self.of_kind(PT_DYNAMIC).next() else { return };
        // SAFETY: the loader gave both addresses.
        let object = unsafe { Object::new(self.base, ptr::with_exposed_provenance(dynamic.start)) };
        for (symbol, place) in object.imports() {
            if symbol.has_version()
                && let Some(function) = usual_definition(symbol.name)
                && !ALLOCATOR.contains(&symbol.name)
            {
                // SAFETY: the caller's promise, and the function has the type that the object expects.
                unsafe { self.store(place, function) };
            }
        }
    }

    /// Leaves a place alone that the object's code shares a segment with.
    ///
    /// # Safety
    /// `place` is one of the object's relocations, and no thread uses the object yet.
    unsafe fn store(&self, place: *mut *mut c_void, function: *mut c_void) {
        let page_of = |address: usize| address & !(page_size() - 1);
        let page = place.map_addr(page_of).cast();
        let is_data = (self.of_kind(PT_LOAD))
            .any(|(range, flags)| flags & PF_W != 0 && range.contains(&place.addr()));
        // The loader has made these pages read-only, now that it has relocated them.
        let is_sealed = (self.of_kind(PT_GNU_RELRO))
            .any(|(range, _)| (page_of(range.start)..page_of(range.end)).contains(&place.addr()));
        // SAFETY: the caller's promise. The page ends with the rights that it had.
        unsafe {
            let allow = |rights| !is_sealed || mprotect(page, page_size(), rights).is_ok();
            if is_data && place.is_aligned() && allow(MprotectFlags::READ | MprotectFlags::WRITE) {
                place.write(function);
                allow(MprotectFlags::READ);
            }
        }
    }
}
