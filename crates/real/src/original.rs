//! Finding and calling the real libraries' functions.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_hooks::loader::DLVSYM;
use softverbs_sys::Slot;

/// The arguments of a call. No wrapped function has more, and all are integers or pointers.
pub type Words = [usize; 6];

/// A function of rdma-core, by the start of its library's file name.
pub struct Original {
    library: &'static str,
    name: &'static CStr,
    version: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Original {
    pub const fn new(library: &'static str, name: &'static CStr, version: &'static CStr) -> Self {
        Self { library, name, version, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Null if its library is not loaded, or is too old to have it.
    pub fn find(&self) -> Slot {
        // Relaxed: racing threads store the same address, of code that was there before them.
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            address = crate::aside::aside(|| self.look_up()).unwrap_or_default();
            self.address.store(address, Ordering::Relaxed);
        }
        address.cast()
    }

    /// `RTLD_NEXT` would miss a library that was opened with `RTLD_LOCAL`, as Python opens all.
    fn look_up(&self) -> Option<*mut c_void> {
        let dlvsym = DLVSYM.get()?.as_ptr().cast();
        loaded(self.library).iter().find_map(|path| {
            // SAFETY: the strings end in zeros. The handle is never closed, so the code stays.
            let address = unsafe {
                let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                let (name, version) = (self.name.as_ptr() as usize, self.version.as_ptr() as usize);
                if handle.is_null() { 0 } else { call(dlvsym, &[handle as usize, name, version]) }
            };
            (address != 0).then_some(address as *mut c_void)
        })
    }

    /// `None` if there is no such function.
    ///
    /// # Safety
    /// As for [`call`].
    pub unsafe fn call(&self, arguments: &[usize]) -> Option<usize> {
        let function = self.find();
        // SAFETY: the caller's promise.
        (!function.is_null()).then(|| unsafe { call(function, arguments) })
    }
}

/// The paths of the loaded objects whose file names start with `stem`.
fn loaded(stem: &str) -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with a name, and our own list.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` takes this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths.retain(|path| {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        name.is_some_and(|name| name.starts_with(stem.as_bytes()))
    });
    paths
}

/// Calls a C function. On both architectures, six words are passed in registers, and a function
/// ignores those that it does not take. Of a narrower result, only the low bits mean anything.
///
/// # Safety
/// `function` is not null, and the arguments are what it needs.
#[inline(always)]
pub unsafe fn call(function: Slot, arguments: &[usize]) -> usize {
    type Word = usize;
    macro_rules! with {
        ($($word:ident: $type:ty),*) => {
            // SAFETY: the caller's promise.
            unsafe { std::mem::transmute::<Slot, unsafe extern "C" fn($($type),*) -> Word>(function)($($word),*) }
        };
    }
    match *arguments {
        [] => with!(),
        [a] => with!(a: Word),
        [a, b] => with!(a: Word, b: Word),
        [a, b, c] => with!(a: Word, b: Word, c: Word),
        [a, b, c, d] => with!(a: Word, b: Word, c: Word, d: Word),
        [a, b, c, d, e] => with!(a: Word, b: Word, c: Word, d: Word, e: Word),
        [a, b, c, d, e, f, ..] => with!(a: Word, b: Word, c: Word, d: Word, e: Word, f: Word),
    }
}

/// One for each call that we wrap, under that call's name.
#[expect(non_upper_case_globals, reason = "these are the functions' names in C")]
pub mod originals {
    use super::Original;

    include!(concat!(env!("OUT_DIR"), "/originals.rs"));

    pub static ibv_qp_to_qp_ex: Original =
        Original::new("libibverbs", c"ibv_qp_to_qp_ex", c"IBVERBS_1.6");
}
