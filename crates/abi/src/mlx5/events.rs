//! DEVX's event channels.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use softverbs_mlx5::EventChannel;
use softverbs_prm::command::event::{EQE_LEN, eqe};

use super::devx::Devx;
use super::parts::hca;
use crate::arguments::{array, array_mut};
use crate::errno::{Call, INVALID, UNSUPPORTED, invalid, or_minus_one};
use crate::object::Object;
use crate::sys::mlx5::*;
use crate::verbs::context::Context;

type Channel = Object<mlx5dv_devx_event_channel, Arc<EventChannel>>;

const COOKIE_LEN: usize = size_of::<u64>();

/// It outlives its context, since a thread may still wait in it.
pub extern "C" fn mlx5dv_devx_create_event_channel(
    context: Option<&Context>,
    flags: u32,
) -> *mut Channel {
    Call("mlx5dv_devx_create_event_channel").on(context).or_null(|| {
        hca(context)?;
        if flags & !MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA != 0 {
            return Err(invalid("flags has an unknown bit"));
        }
        let channel = EventChannel::new(flags != 0)?;
        Ok(Channel::create(mlx5dv_devx_event_channel { fd: channel.fd().as_raw_fd() }, channel))
    })
}

/// # Safety
/// As for [`Object::free`].
pub unsafe extern "C" fn mlx5dv_devx_destroy_event_channel(channel: *mut Channel) {
    // SAFETY: the caller's promise.
    unsafe { Channel::free(channel) }
}

/// Events of the adapter as a whole, which need no object, are not provided.
///
/// # Safety
/// `types` is null or has `size` bytes.
pub unsafe extern "C" fn mlx5dv_devx_subscribe_devx_event(
    channel: Option<&Channel>,
    object: Option<&Devx>,
    size: u16,
    types: *const u16,
    cookie: u64,
) -> c_int {
    Call("mlx5dv_devx_subscribe_devx_event").or_errno(|| {
        let (channel, object) =
            (channel.ok_or(INVALID)?.usable()?, object.ok_or(UNSUPPORTED)?.usable()?);
        // SAFETY: the caller's promise.
        unsafe { array(types, size / 2) }?.iter().try_for_each(|&number| {
            Ok(object.subscribe(channel, number.try_into().or(Err(INVALID))?, cookie)?)
        })
    })
}

/// A cancellation point, so nothing here may need dropping.
///
/// # Safety
/// `out` is null or has room for `room` bytes.
pub unsafe extern "C" fn mlx5dv_devx_get_event(
    channel: Option<&Channel>,
    out: *mut u8,
    room: usize,
) -> isize {
    or_minus_one(|| {
        let channel = channel.ok_or(INVALID)?.usable()?;
        let len = COOKIE_LEN + if channel.omits_data { 0 } else { EQE_LEN };
        // SAFETY: the caller's promise.
        let out = unsafe { array_mut(out, room.min(len)) }?.get_mut(..len).ok_or(INVALID)?;
        let (event, (cookie, data)) = (channel.next()?, out.split_at_mut(COOKIE_LEN));
        cookie.copy_from_slice(&event.cookie.to_ne_bytes());
        data.copy_from_slice(&eqe(event.event_type, event.number)[..data.len()]);
        Ok(len as c_int)
    }) as isize
}
