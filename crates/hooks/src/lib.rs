//! The C library's calls that take pages away from a program, load code or start a program. Both
//! preloaded libraries stand in front of them: the simulated adapter's, and that of `--real`.

/// Calls the definition of `$name` that follows ours, and gives its result or `ENOSYS`.
#[macro_export]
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

mod constructor;
pub mod exec;
pub mod heap;
pub mod loader;
pub mod mappings;
