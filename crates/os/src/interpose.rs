//! Finding the function that one of ours stands in front of.
//!
//! This is `dlsym(RTLD_NEXT)`, except that `dlsym` takes a lock, may allocate, and clears the
//! message that `dlerror` has yet to return. A program may call `open` from a signal handler or from
//! inside `malloc`, so the loader's own tables are read instead. The objects that a program starts
//! with never leave those tables, and the C library is one of them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::iter;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

use libc::Elf64_Sym;

const DT_NULL: i64 = 0;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const SHN_UNDEF: u16 = 0;
const STT_FUNC: u8 = 2;
const VERSYM_HIDDEN: u16 = 0x8000;

/// `Elf64_Dyn`.
#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// The public start of `struct link_map`. Only the loader makes these.
#[repr(C)]
struct Object {
    base: usize,
    name: *const c_char,
    dynamic: *const Dynamic,
    next: Option<&'static Object>,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: Option<&'static Object>,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    /// The dynamic section of the object that this code is linked into.
    static _DYNAMIC: Dynamic;
}

/// Which definition to take from a library that has kept an older one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Current,
    Superseded,
}

/// The definition of a function that follows ours in the loader's order, found on first use.
pub struct Next {
    name: &'static CStr,
    version: Version,
    address: AtomicPtr<c_void>,
    origin: AtomicU8,
}

const UNKNOWN: u8 = 0;
const GLIBC: u8 = 1;
const OTHER: u8 = 2;

impl Next {
    pub const fn new(name: &'static CStr, version: Version) -> Self {
        Self {
            name,
            version,
            address: AtomicPtr::new(ptr::null_mut()),
            origin: AtomicU8::new(UNKNOWN),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<NonNull<c_void>> {
        // Relaxed: racing threads store the same address, of code that was there before them.
        NonNull::new(self.address.load(Ordering::Relaxed)).or_else(|| self.find())
    }

    /// Whether it is glibc's own, and not another library's in between, or Valgrind's in its place.
    #[inline(always)]
    pub fn is_glibc(&self) -> bool {
        let origin = self.origin.load(Ordering::Relaxed);
        origin == GLIBC || origin == UNKNOWN && self.find_origin()
    }

    #[cold]
    fn find_origin(&self) -> bool {
        let defines = |object: &Object, name| object.function(name, self.version).is_some();
        let definer = following().find(|object| defines(object, self.name));
        let is_glibc = definer.is_some_and(|it| defines(it, c"gnu_get_libc_version"))
            && !crate::memory::is_under_valgrind();
        self.origin.store(if is_glibc { GLIBC } else { OTHER }, Ordering::Relaxed);
        is_glibc
    }

    #[cold]
    fn find(&self) -> Option<NonNull<c_void>> {
        let address = following()
            .find_map(|object| object.function(self.name, self.version))
            // We were not preloaded but opened later, and so come after the C library.
            // SAFETY: the name is a C string.
            .unwrap_or_else(|| unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) });
        self.address.store(address, Ordering::Relaxed);
        NonNull::new(address)
    }
}

/// The objects that come after ours in the loader's order.
fn following() -> impl Iterator<Item = &'static Object> {
    // SAFETY: the loader fills this in before any code of the program runs.
    let first = unsafe { _r_debug.first };
    let objects = iter::successors(first, |object| object.next);
    objects.skip_while(|object| object.dynamic != &raw const _DYNAMIC).skip(1)
}

impl Object {
    fn function(&self, name: &CStr, version: Version) -> Option<*mut c_void> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let names = self.table::<c_char>(DT_STRTAB)?;
        let versions = self.table::<u16>(DT_VERSYM);
        let definitions = self.candidates(name)?.filter_map(|index| {
            // SAFETY: the hash table gave the index, which the symbols and their versions share.
            let (symbol, its_name, its_version) = unsafe {
                let symbol = &*symbols.add(index);
                let its_version = versions.map_or(0, |versions| *versions.add(index));
                (symbol, CStr::from_ptr(names.add(symbol.st_name as usize)), its_version)
            };
            let is_function = symbol.st_shndx != SHN_UNDEF && symbol.st_info & 0xf == STT_FUNC;
            let is_wanted = (its_version & VERSYM_HIDDEN != 0) == (version == Version::Superseded);
            (is_function && its_name == name).then_some((is_wanted, symbol.st_value as usize))
        });
        let (_, offset) = definitions.max()?;
        Some(ptr::with_exposed_provenance_mut(self.base.wrapping_add(offset)))
    }

    /// The indices of the symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Option<Range<usize>> {
        let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
            // SAFETY: the second word of the older table is the number of symbols.
            return self.table::<u32>(DT_HASH).map(|table| 0..unsafe { *table.add(1) } as usize);
        };
        let hash = (name.to_bytes().iter())
            .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the table has a header of four words, a filter of double words, the buckets, and
        // a word for each hashed symbol, whose lowest bit marks the last of its bucket.
        let word = |index: usize| unsafe { *table.add(index) } as usize;
        let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let start = word(buckets + (hash as usize).checked_rem(bucket_count)?);
        if start == 0 {
            return None;
        }
        let ends_bucket =
            |index: &usize| word(buckets + bucket_count + index - first_hashed) & 1 != 0;
        Some(start..(start..).find(ends_bucket)? + 1)
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        // SAFETY: the dynamic section goes on until `DT_NULL`.
        let entries = (0..).map(|index| unsafe { &*self.dynamic.add(index) });
        let entry =
            entries.take_while(|entry| entry.tag != DT_NULL).find(|entry| entry.tag == tag)?;
        // The loader has added the base already, unless the section is read-only.
        let base = if entry.value < self.base { self.base } else { 0 };
        Some(ptr::with_exposed_provenance(base.wrapping_add(entry.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_the_loader(name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the name is a C string.
        NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) })
    }

    #[test]
    fn the_tables_give_what_the_loader_gives() {
        for name in [c"open", c"fopen64", c"realpath", c"glob", c"no_such_function"] {
            assert_eq!(Next::new(name, Version::Current).get(), by_the_loader(name), "{name:?}");
        }
    }

    #[test]
    fn a_superseded_version_is_taken_where_there_is_one() {
        let superseded = |name| Next::new(name, Version::Superseded).get().unwrap();
        assert_ne!(Some(superseded(c"glob")), by_the_loader(c"glob"));
        assert_eq!(Some(superseded(c"chdir")), by_the_loader(c"chdir"));
    }
}
