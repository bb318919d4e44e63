//! What the core takes over from the C library and the sanitizers, in every program that it is
//! preloaded into.

/// Calls the definition of `$name` that follows ours, and gives its result or `ENOSYS`.
macro_rules! call_next {
    ($name:ident, $version:ident, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        use softverbs_os::interpose::{Next, Version};
        static NEXT: Next = {
            let name = concat!(stringify!($name), "\0").as_bytes();
            let Ok(name) = std::ffi::CStr::from_bytes_with_nul(name) else { unreachable!() };
            Next::new(name, Version::$version)
        };
        NEXT.get().ok_or(softverbs_os::Errno::NOSYS).map(|address| {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: it has the signature of the function that our caller meant to call, and the
            // arguments are as good as the caller's own.
            unsafe { std::mem::transmute::<*mut c_void, Function>(address.as_ptr())($($argument),*) }
        })
    }};
}

pub mod files;
pub mod glob;
pub mod heap;
mod live;
pub mod mappings;

use std::ffi::c_char;

/// AddressSanitizer stops a program that has a library ahead of its own, for fear that this hides
/// its `malloc`. Ours does not. The launcher says the same in `ASAN_OPTIONS`, since a program may
/// replace either.
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
