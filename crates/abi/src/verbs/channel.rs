//! Completion channels.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::Errno;
use softverbs_device as device;

use super::context::Context;
use crate::arguments::Out;
use crate::errno::{Call, INVALID, or_minus_one};
use crate::object::{Object, OutlivesContext};
use crate::sanitizer;
use crate::sys::*;

pub type Channel = Object<ibv_comp_channel, device::Channel>;

/// The descriptor is the program's until it destroys the channel.
impl OutlivesContext for device::Channel {
    fn context_closed(&self) {
        self.close();
    }
}

impl Channel {
    fn refcnt(&self) -> &AtomicI32 {
        // SAFETY: the field is aligned, and only we write it.
        unsafe { AtomicI32::from_ptr(&raw mut (*self.as_c()).refcnt) }
    }
}

/// A CQ's part in the `refcnt` of its channel.
pub(super) struct CountedCq(*const Channel);

impl CountedCq {
    pub fn on(channel: &Channel) -> Self {
        channel.refcnt().fetch_add(1, Ordering::Relaxed);
        Self(channel)
    }
}

impl Drop for CountedCq {
    fn drop(&mut self) {
        // SAFETY: a channel is not destroyed while it counts a CQ.
        // Release: pairs with `ibv_destroy_comp_channel`.
        unsafe { &*self.0 }.refcnt().fetch_sub(1, Ordering::Release);
    }
}

pub extern "C" fn ibv_create_comp_channel(context: Option<&Context>) -> *mut Channel {
    Call("ibv_create_comp_channel").on(context).or_null(|| {
        let context = context.ok_or(INVALID)?;
        let channel = device::Channel::new(context)?;
        let c =
            ibv_comp_channel { context: context.as_c(), fd: channel.fd().as_raw_fd(), refcnt: 0 };
        Ok(Channel::create_outliving(context, c, channel))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut Channel) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Channel::destroy(
            Call("ibv_destroy_comp_channel").on(channel.as_ref()),
            channel,
            |channel| {
                channel.check_unused().map(|()| channel.retire())?;
                // In a forked child, only the count tells.
                let has_cqs = channel.refcnt().load(Ordering::Acquire) > 0;
                if has_cqs { Err(Errno::BUSY.into()) } else { Ok(()) }
            },
        )
    }
}

/// A cancellation point, so nothing here may need dropping.
pub extern "C" fn ibv_get_cq_event(
    channel: Option<&Channel>,
    cq: Out<*mut ibv_cq>,
    cq_context: Out<*mut c_void>,
) -> c_int {
    or_minus_one(|| {
        let (Some(channel), Some(cq), Some(cq_context)) = (channel, cq, cq_context) else {
            return Err(INVALID);
        };
        Call("ibv_get_cq_event").check(channel.check_open())?;
        let source = *cq.write(ptr::with_exposed_provenance_mut(channel.get_cq_event()?));
        sanitizer::after_input();
        // SAFETY: the token is the CQ's address, and it lives until the event is acknowledged.
        cq_context.write(unsafe { (*source).cq_context });
        Ok(0)
    })
}
