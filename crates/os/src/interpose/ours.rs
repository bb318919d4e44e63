//! The functions of our preloaded libraries, for the look-ups that pass over those.
//!
//! rdma-core gives each of its symbols a version, and so does glibc. A function with one of their
//! names and no version is the program's own, and is left alone.

use std::ffi::{CStr, c_void};

use super::object::{Object, Version, from_this_one};

/// This library, and then its filters and the vendor libraries, which were preloaded from its folder.
fn libraries() -> impl Iterator<Item = &'static Object> {
    let mut objects = from_this_one();
    let this = objects.next();
    let path = this.map(Object::path).unwrap_or_default();
    let folder = path.iter().rposition(|&byte| byte == b'/').map(|end| &path[..=end]);
    let is_beside = move |object: &&Object| folder.is_some_and(|it| object.path().starts_with(it));
    this.into_iter().chain(objects.take_while(is_beside))
}

/// Our definition of a function of rdma-core's or of the C library's.
pub fn function(name: &CStr, version: Version) -> Option<*mut c_void> {
    libraries().find_map(|library| library.function(name, version))
}

/// Whether this is a function of a library of rdma-core's that we stand in for in this process.
pub fn is_rdma_function(name: &CStr) -> bool {
    libraries().skip(1).any(|library| library.function(name, Version::Current).is_some())
}

/// Our function for one that was found in a copy of rdma-core, whatever that file is called.
///
/// # Safety
/// The object that has `found` is not unloaded meanwhile.
pub unsafe fn instead_of_copy(name: &CStr, found: *mut c_void) -> Option<*mut c_void> {
    // SAFETY: the caller's promise.
    let copy = unsafe { Object::containing(found) }?;
    let (symbol, _) = copy.definitions(name).find(|&(_, address)| address == found)?;
    function(name, symbol.version()).filter(|_| symbol.has_version())
}
