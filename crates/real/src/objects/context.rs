//! An open device.

use std::sync::atomic::AtomicPtr;

use softverbs_sys::*;

use super::device::Device;
use super::handle::Handle;
use super::query::{self, RealPort};

/// `__VERBS_ABI_IS_EXTENDED`.
const IS_EXTENDED: usize = usize::MAX;

pub struct Context {
    pub device: &'static Device,
    pub handle: Handle,
    /// The provider's functions, as they were before we replaced them. Those that it lacks are null.
    pub original: verbs_context,
    /// What its `poll_cq` was, before a fault rule had that replaced.
    pub displaced_poll: AtomicPtr<()>,
}

// SAFETY: the pointers in `original` are only called, and providers take calls from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// # Safety
    /// `context` is open.
    pub unsafe fn new(device: &'static Device, context: *mut ibv_context) -> Self {
        let mut original = verbs_context::default();
        // SAFETY: the caller's promise. An extended context has `sz` bytes up to its end.
        unsafe {
            let size = match (*context).abi_compat as usize {
                IS_EXTENDED => context.cast::<usize>().sub(1).read().min(size_of_val(&original)),
                _ => size_of::<ibv_context>(),
            };
            let [to, from] = [(&raw mut original).add(1).cast::<u8>(), context.add(1).cast()];
            to.sub(size).copy_from_nonoverlapping(from.sub(size), size);
        }
        Self {
            device,
            handle: Handle::new(context),
            original,
            displaced_poll: AtomicPtr::default(),
        }
    }

    pub fn ops(&self) -> &ibv_context_ops {
        &self.original.context.ops
    }

    /// The port with this number, or the first if there is no such port.
    pub fn port(&self, number: u8) -> Option<RealPort> {
        let Device { name, profiles, .. } = self.device;
        // SAFETY: the handle keeps the context open.
        self.handle.with(|context| unsafe { query::port(context, name, number, profiles) })
    }
}
