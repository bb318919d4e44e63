//! The variables of softverbs that this process was started with.
//!
//! A program may clear its environment, or give a child another one. So the preloaded library keeps a
//! copy of them when it is loaded. Nothing else here allocates or locks.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{ptr, slice};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Starts the name of each.
pub const PREFIX: &str = "SOFTVERBS_";
/// Only a launcher sets this. An environment that has it has all of a run's settings, so one that is
/// missing there was left out on purpose.
pub const MARK: &CStr = c"SOFTVERBS_LD_PRELOAD";

/// The entries, each with its closing zero.
static REMEMBERED: OnceLock<&[u8]> = OnceLock::new();

/// An environment as `execve` takes it: entries of the form `NAME=value`, and then a null pointer.
#[derive(Clone, Copy)]
pub struct Environ<'a>(*const *const c_char, PhantomData<&'a CStr>);

impl<'a> Environ<'a> {
    /// # Safety
    /// `entries` is null or such a list, which does not change while the result lives.
    pub unsafe fn new(entries: *const *const c_char) -> Self {
        Self(entries, PhantomData)
    }

    /// # Safety
    /// The process's environment does not change while the result lives.
    pub unsafe fn current() -> Self {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        // SAFETY: the caller's promise.
        unsafe { Self::new(environ) }
    }

    pub fn as_ptr(self) -> *const *const c_char {
        self.0
    }

    pub fn entries(self) -> impl Iterator<Item = &'a CStr> + Clone {
        (0..).map_while(move |index| {
            // SAFETY: the promise of `new`'s caller, and the first null pointer ends the search.
            unsafe {
                let entry = (!self.0.is_null()).then(|| *self.0.add(index))?;
                (!entry.is_null()).then(|| CStr::from_ptr(entry))
            }
        })
    }

    pub fn get(self, name: &[u8]) -> Option<&'a CStr> {
        self.entries().find_map(|entry| value_of(name, entry))
    }

    /// Whether it has the settings of a run.
    pub fn has_run(self) -> bool {
        self.get(MARK.to_bytes()).is_some()
    }

    /// The entries that are softverbs'.
    fn ours(self) -> impl Iterator<Item = &'a CStr> + Clone {
        self.entries().filter(|entry| entry.to_bytes().starts_with(PREFIX.as_bytes()))
    }

    /// For the process's own: softverbs' entries, with those that were lost if it has been cleared.
    pub fn settings(self) -> impl Iterator<Item = &'a CStr> + Clone {
        let is_cleared = !self.has_run();
        self.ours().chain(
            remembered().filter(move |entry| is_cleared && self.get(name_of(entry)).is_none()),
        )
    }
}

/// The name in an entry.
pub fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

/// The value in an entry, if that has this name.
pub fn value_of<'a>(name: &[u8], entry: &'a CStr) -> Option<&'a CStr> {
    let rest = entry.to_bytes().strip_prefix(name)?;
    rest.starts_with(b"=").then(|| &entry[name.len() + 1..])
}

/// Copies them, since a program that sets its title in `ps` overwrites the originals.
pub fn remember(environ: Environ) {
    if !environ.has_run() {
        return;
    }
    let bytes = environ.ours().flat_map(CStr::to_bytes_with_nul);
    // It is not from `malloc`, so that the program's heap is as it would be without us.
    let (len, rights) = (bytes.clone().count(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, has that length, and is never unmapped.
    let copy = unsafe {
        let Ok(start) = mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) else {
            return;
        };
        slice::from_raw_parts_mut(start.cast::<u8>(), len)
    };
    copy.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = byte);
    let _ = REMEMBERED.set(copy);
}

/// The entries that [`remember`] kept.
fn remembered<'a>() -> impl Iterator<Item = &'a CStr> + Clone {
    let entries = REMEMBERED.get().copied().unwrap_or_default().split_inclusive(|&byte| byte == 0);
    entries.filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
}

/// One of our variables: as it is now, or as it was if the program has cleared its environment.
///
/// # Safety
/// The environment does not change while the result lives.
pub unsafe fn get<'a>(name: &CStr) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    unsafe { Environ::current() }.settings().find_map(|entry| value_of(name.to_bytes(), entry))
}

/// The same, for a caller that may allocate. An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    let former = || {
        let value = remembered().find_map(|entry| value_of(name.as_bytes(), entry))?;
        let is_cleared = std::env::var_os(OsStr::from_bytes(MARK.to_bytes())).is_none();
        is_cleared.then(|| OsStr::from_bytes(value.to_bytes()).into())
    };
    std::env::var_os(name).or_else(former).filter(|value| !value.is_empty())
}
