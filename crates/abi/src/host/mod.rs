//! What the core takes over from the C library and the sanitizers, in every program that it is
//! preloaded into.

pub mod files;
pub mod glob;
mod live;
pub mod sockets;

use std::ffi::c_char;

pub use softverbs_hooks::{exec, heap, loader, mappings};

/// AddressSanitizer stops a program that has a library ahead of its own, for fear that this hides
/// its `malloc`. Ours does not. The launcher says the same in `ASAN_OPTIONS`, since a program may
/// replace either.
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
