//! The loader's tables: its list of objects, and the symbols and relocations of each.
//!
//! Reading them takes no lock and no memory. The objects that a program starts with never leave the
//! list, and the C library is one of them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::{iter, ptr, slice};

use libc::{Elf64_Rela, Elf64_Sym};

const DT_NULL: i64 = 0;
const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const SHN_UNDEF: u16 = 0;
const STT_FUNC: u8 = 2;
const VERSYM_HIDDEN: u16 = 0x8000;
/// The index of a symbol that has no version.
const VER_NDX_GLOBAL: u16 = 1;

/// The relocations that store a symbol's address: the absolute one, `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_RELOCATIONS: [u32; 3] =
    if cfg!(target_arch = "aarch64") { [257, 1025, 1026] } else { [1, 6, 7] };

/// `Elf64_Dyn`.
#[repr(C)]
pub struct Dynamic {
    tag: i64,
    value: usize,
}

/// The public start of `struct link_map`.
#[repr(C)]
pub struct Object {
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

/// An entry of an object's symbol table.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a CStr,
    entry: &'a Elf64_Sym,
    version: u16,
}

impl Symbol<'_> {
    pub fn has_version(self) -> bool {
        self.version & !VERSYM_HIDDEN > VER_NDX_GLOBAL
    }

    pub fn version(self) -> Version {
        if self.version & VERSYM_HIDDEN == 0 { Version::Current } else { Version::Superseded }
    }

    fn is_defined(self) -> bool {
        self.entry.st_shndx != SHN_UNDEF
    }
}

/// All objects, in the order in which the loader looks for a symbol.
pub fn objects() -> impl Iterator<Item = &'static Object> {
    // SAFETY: the loader fills this in before any code of the program runs.
    iter::successors(unsafe { _r_debug.first }, |object| object.next)
}

/// The object that this code is linked into, and those that come after it.
pub fn from_this_one() -> impl Iterator<Item = &'static Object> {
    objects().skip_while(|object| !object.is_this_one())
}

impl Object {
    /// # Safety
    /// These are the load address and the dynamic section of an object that outlives the result.
    pub unsafe fn new(base: usize, dynamic: *const Dynamic) -> Self {
        Self { base, name: c"".as_ptr(), dynamic, next: None }
    }

    /// The one that has this address in it.
    ///
    /// # Safety
    /// It is not unloaded while the result lives.
    pub unsafe fn containing<'a>(address: *const c_void) -> Option<&'a Self> {
        const RTLD_DL_LINKMAP: c_int = 2;
        let mut object = ptr::null_mut();
        // SAFETY: zeroes are a valid `Dl_info`, and this request stores a `link_map`'s address.
        unsafe {
            libc::dladdr1(address, &mut std::mem::zeroed(), &mut object, RTLD_DL_LINKMAP);
            object.cast::<Self>().as_ref()
        }
    }

    pub fn is_this_one(&self) -> bool {
        self.dynamic == &raw const _DYNAMIC
    }

    pub fn is_glibc(&self) -> bool {
        self.function(c"gnu_get_libc_version", Version::Current).is_some()
    }

    /// Empty for the program itself.
    pub fn path(&self) -> &[u8] {
        // SAFETY: every object has a name.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }

    /// Its definition of this version, or else of the other.
    pub fn function(&self, name: &CStr, version: Version) -> Option<*mut c_void> {
        let best = self.definitions(name).max_by_key(|(symbol, _)| symbol.version() == version);
        best.map(|(_, address)| address)
    }

    /// Its functions of this name, with their addresses.
    pub fn definitions(&self, name: &CStr) -> impl Iterator<Item = (Symbol<'_>, *mut c_void)> {
        let candidates = self.candidates(name).into_iter().flatten();
        // SAFETY: the hash table gave the index.
        let symbols = candidates.filter_map(|index| unsafe { self.symbol(index) });
        symbols
            .filter(move |it| {
                it.is_defined() && it.entry.st_info & 0xf == STT_FUNC && it.name == name
            })
            .map(|symbol| (symbol, self.address(symbol.entry.st_value as usize)))
    }

    /// The symbols that it takes from other objects, each with a place where it keeps the address.
    pub fn imports(&self) -> impl Iterator<Item = (Symbol<'_>, *mut *mut c_void)> {
        let relocations = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(|(table, size)| {
            let count = self.value(size)? / size_of::<Elf64_Rela>();
            // SAFETY: the dynamic section gives the table with its size.
            Some(unsafe { slice::from_raw_parts(self.table::<Elf64_Rela>(table)?, count) })
        });
        (relocations.into_iter().flatten().flatten())
            .filter(|it| ADDRESS_RELOCATIONS.contains(&(it.r_info as u32)) && it.r_addend == 0)
            .filter_map(|relocation| {
                // SAFETY: the relocation gave the index.
                let symbol = unsafe { self.symbol((relocation.r_info >> 32) as usize) }?;
                (!symbol.is_defined()).then(|| (symbol, self.address(relocation.r_offset as usize)))
            })
    }

    /// # Safety
    /// The object has a symbol with this index.
    unsafe fn symbol(&self, index: usize) -> Option<Symbol<'_>> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let names = self.table::<c_char>(DT_STRTAB)?;
        let versions = self.table::<u16>(DT_VERSYM);
        // SAFETY: the caller's promise, and the symbols and their versions share their indices.
        unsafe {
            let entry = &*symbols.add(index);
            let version = versions.map_or(VER_NDX_GLOBAL, |versions| *versions.add(index));
            Some(Symbol { name: CStr::from_ptr(names.add(entry.st_name as usize)), entry, version })
        }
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
        let value = self.value(tag)?;
        // The loader has added the base already, unless the section is read-only.
        let offset = value.checked_sub(self.base).unwrap_or(value);
        Some(self.address::<T>(offset).cast_const())
    }

    fn value(&self, tag: i64) -> Option<usize> {
        // SAFETY: the dynamic section goes on until `DT_NULL`.
        let entries = (0..).map(|index| unsafe { &*self.dynamic.add(index) });
        let mut entries = entries.take_while(|entry| entry.tag != DT_NULL);
        entries.find(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    fn address<T>(&self, offset: usize) -> *mut T {
        ptr::with_exposed_provenance_mut(self.base.wrapping_add(offset))
    }
}
