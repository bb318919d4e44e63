//! Device contexts.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use softverbs_device as device;
use softverbs_observe::calls::{CallScope, Scoped};

use crate::inventory::Inventory;
use crate::object::Object;
use crate::sys::*;

/// What a program's `ibv_context` pointer leads to: the last part of the allocation that
/// `open` makes.
pub type Context = Object<ibv_context, Hidden>;

#[repr(C)]
pub struct Hidden {
    /// Some vendor calls take any context for their own, larger one. Let them find zeros.
    pub(super) padding: [usize; 512],
    /// Shared with the contexts that are imported from it.
    pub(super) context: Arc<Opened>,
    /// Stands for the kernel's command file, which programs duplicate and inspect.
    pub(super) command_fd: OwnedFd,
}

/// What the kernel keeps for an open command file. Dropping it destroys the objects that are left.
pub(super) struct Opened {
    pub(super) context: device::Context,
    pub(super) objects: Arc<Inventory>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.objects.release_all();
    }
}

impl Deref for Hidden {
    type Target = device::Context;

    fn deref(&self) -> &device::Context {
        &self.context.context
    }
}

impl Scoped for Hidden {
    fn scope(&self) -> CallScope {
        self.context.context.scope()
    }
}
