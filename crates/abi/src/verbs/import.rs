//! A second way to a context and its objects, in the process that made them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Weak};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, memfd_create};
use rustix::io::Errno;
use softverbs_device::Handle;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

use super::context::{self, Context, Opened};
use super::device::Device;
use super::dm::Dm;
use super::memory::{Mr, Pd};
use crate::errno::{Call, Error, INVALID, Result};

/// The open contexts and their devices' addresses, by the identity of their command files.
type Contexts = BTreeMap<(u64, u64), (Weak<Opened>, usize)>;

fn contexts() -> &'static Lock<Contexts> {
    static CONTEXTS: ProcessLocal<Lock<Contexts>> = ProcessLocal::new();
    CONTEXTS.get_or_init(Lock::default)
}

fn identity(fd: impl std::os::fd::AsFd) -> Result<(u64, u64)> {
    Ok(fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))?)
}

/// A file that stands for `context`, and like the kernel's refuses what is written to it at random.
pub(super) fn command_file(device: &Device, context: &Arc<Opened>) -> Result<OwnedFd> {
    let file = memfd_create(c"softverbs-context", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fcntl_add_seals(&file, SealFlags::GROW)?;
    let contexts = &mut *contexts().lock();
    contexts.retain(|_, (context, _)| context.strong_count() > 0);
    contexts.insert(identity(&file)?, (Arc::downgrade(context), device.as_c().expose_provenance()));
    Ok(file)
}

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
        Ok(context::create(device, file, context))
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
        let mr = pd.import_mr(handle)?;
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
