//! A second way to a context and its objects, in the process that made them.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::io::Errno;
use softverbs_device::Handle;

use super::command_file::{contexts, identity};
use super::context::Context;
use super::dm::Dm;
use super::memory::{Mr, Pd};
use super::open;
use crate::errno::{Call, Error, INVALID};

/// # Safety
/// On success the descriptor is the new context's, and the program does not close it.
pub unsafe extern "C" fn ibv_import_device(cmd_fd: c_int) -> *mut Context {
    const FOREIGN: Error = Error::mistake(
        Errno::OPNOTSUPP,
        "only a context that this process has open can be imported",
    );
    Call("ibv_import_device").or_null(|| {
        if cmd_fd < 0 {
            return Err(Errno::BADF.into());
        }
        // SAFETY: it is only asked about; if it is not open, that fails.
        let identity = identity(unsafe { BorrowedFd::borrow_raw(cmd_fd) })?;
        let (context, device) = contexts().lock().get(&identity).cloned().ok_or(FOREIGN)?;
        let context = context.upgrade().ok_or(FOREIGN)?;
        // SAFETY: devices are never freed; and the caller's promise.
        let (device, file) =
            unsafe { (&*ptr::with_exposed_provenance(device), OwnedFd::from_raw_fd(cmd_fd)) };
        Ok(open::create(device, file, context))
    })
}

pub extern "C" fn ibv_import_pd(context: Option<&Context>, handle: u32) -> *mut Pd {
    Call("ibv_import_pd").on(context).or_null(|| {
        let context = context.ok_or(INVALID)?;
        Ok(Pd::new(context, Handle::import(context, handle)?))
    })
}

pub extern "C" fn ibv_import_mr(pd: Option<&Pd>, handle: u32) -> *mut Mr {
    Call("ibv_import_mr").on(pd).or_null(|| {
        let pd = pd.ok_or(INVALID)?;
        let mr = Handle::import_into(pd, handle)?;
        let length = mr.region()?.len as usize;
        Ok(Mr::new(pd, mr, ptr::null_mut(), length))
    })
}

pub extern "C" fn ibv_import_dm(context: Option<&Context>, handle: u32) -> *mut Dm {
    Call("ibv_import_dm").on(context).or_null(|| {
        let context = context.ok_or(INVALID)?;
        Ok(Dm::new(context, Handle::import(context, handle)?))
    })
}

macro_rules! unimport {
    ($($name:ident($type:ty),)+) => {$(
        /// # Safety
        /// As for [`crate::object::Object::free`].
        pub unsafe extern "C" fn $name(object: *mut $type) {
            // SAFETY: the caller's promise.
            unsafe { <$type>::free(object) }
        }
    )+};
}
unimport! {
    ibv_unimport_pd(Pd),
    ibv_unimport_mr(Mr),
    ibv_unimport_dm(Dm),
}
