//! Making and destroying event channels.

use std::os::fd::AsRawFd;

use softverbs_cm::{self as cm};
use softverbs_os::cancellation;

use crate::errno::{Call, Result};
use crate::object::Object;
use crate::sys::cm::*;

pub type Channel = Object<rdma_event_channel, cm::Channel>;

pub type Event = Object<rdma_cm_event, cm::Event>;

pub(super) fn create_channel() -> Result<*mut Channel> {
    let channel = cm::Channel::new()?;
    Ok(Channel::create(rdma_event_channel { fd: channel.fd().as_raw_fd() }, channel))
}

pub extern "C" fn rdma_create_event_channel() -> *mut Channel {
    Call("rdma_create_event_channel").or_null(create_channel)
}

/// Ends the ids that are still on it. Their structures and QPs stay the program's to destroy.
///
/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut Channel) {
    // SAFETY: the caller's promise.
    let Some(open) = (unsafe { channel.as_ref() }) else { return };
    if Call("rdma_destroy_event_channel").check(open.check_open()).is_ok() {
        cancellation::postponed(|| {
            open.close();
            // SAFETY: the caller's promise.
            unsafe { Channel::free(channel) };
        });
    }
}
