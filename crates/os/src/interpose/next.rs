//! Finding the function that one of ours stands in front of.
//!
//! This is `dlsym(RTLD_NEXT)`, except that `dlsym` takes a lock, may allocate, and clears the
//! message that `dlerror` has yet to return. A program may call `open` from a signal handler or from
//! inside `malloc`, so the loader's own tables are read instead.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

use super::object::{Object, Version, from_this_one, objects};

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
        let definer = following().find(|object| self.find_in(object).is_some());
        let is_glibc = definer.is_some_and(Object::is_glibc) && !crate::memory::is_under_valgrind();
        self.origin.store(if is_glibc { GLIBC } else { OTHER }, Ordering::Relaxed);
        is_glibc
    }

    #[cold]
    fn find(&self) -> Option<NonNull<c_void>> {
        // If we were not preloaded but opened later, the C library comes before us.
        let preceding = objects().take_while(|object| !object.is_this_one());
        let address = (following().find_map(|object| self.find_in(object)))
            .or_else(|| preceding.filter_map(|object| self.find_in(object)).last())?;
        self.address.store(address, Ordering::Relaxed);
        NonNull::new(address)
    }

    fn find_in(&self, object: &Object) -> Option<*mut c_void> {
        object.function(self.name, self.version)
    }
}

/// The objects that come after ours in the loader's order.
fn following() -> impl Iterator<Item = &'static Object> {
    from_this_one().skip(1)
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
