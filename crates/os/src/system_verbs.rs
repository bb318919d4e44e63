//! Asks the machine's own libibverbs whether it has an adapter.

use std::ffi::{CStr, c_int, c_void};

#[derive(Debug, thiserror::Error)]
pub enum NoAdapter {
    #[error("rdma-core is not installed ({0}); install libibverbs and its providers")]
    NoLibrary(String),
    #[error(
        "rdma-core finds none; check that the driver is loaded, that its provider is installed, and that \
         /dev/infiniband is there, which `ibv_devices` shows"
    )]
    NoDevice,
}

/// The library stays loaded, so call it in a process of its own.
pub fn find_adapter() -> Result<(), NoAdapter> {
    type GetDeviceList = unsafe extern "C" fn(*mut c_int) -> *mut c_void;
    let mut count = 0;
    // SAFETY: the names are C strings, the function has that type, and a failure leaves a message.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        let function = if library.is_null() {
            library
        } else {
            libc::dlsym(library, c"ibv_get_device_list".as_ptr())
        };
        if function.is_null() {
            return Err(NoAdapter::NoLibrary(
                CStr::from_ptr(libc::dlerror()).to_string_lossy().into(),
            ));
        }
        std::mem::transmute::<*mut c_void, GetDeviceList>(function)(&mut count);
    }
    if count > 0 { Ok(()) } else { Err(NoAdapter::NoDevice) }
}
