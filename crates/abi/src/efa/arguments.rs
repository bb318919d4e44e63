//! What the calls of libefa all take: an EFA device, and structures that come with their length.

use std::ptr;

use softverbs_proto::profile::{Driver, Profile};

use crate::arguments::{array, store_sized};
use crate::errno::{INVALID, Result, UNSUPPORTED, invalid};
use crate::sys::ibv_context;
use crate::verbs::context::Context;

pub fn profile_of(context: Option<&Context>) -> Result<&'static Profile> {
    let profile = context.ok_or(INVALID)?.usable()?.adapter().profile;
    if profile.driver == Driver::Efa { Ok(profile) } else { Err(UNSUPPORTED) }
}

/// Fails unless the context that an object names is of an EFA device.
///
/// # Safety
/// `context` is null or valid.
pub unsafe fn check_owner(context: *mut ibv_context) -> Result {
    // SAFETY: the caller's promise.
    profile_of(unsafe { Context::from_c(context) }).map(drop)
}

/// Reads a structure of `len` bytes, which must be at least `least`. What it lacks is zero.
///
/// # Safety
/// `from` is null or holds `len` bytes, and any bytes make a valid `T`.
pub unsafe fn read<T: Default>(from: *const T, len: u32, least: usize) -> Result<T> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(from.cast::<u8>(), len)? };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if known.len() < least || unknown.iter().any(|&byte| byte != 0) {
        return Err(invalid("inlen is too small, or fields beyond the known ones are set"));
    }
    let mut value = T::default();
    // SAFETY: `known` fits, and the caller's promise keeps the value valid.
    unsafe { ptr::from_mut(&mut value).cast::<u8>().copy_from(known.as_ptr(), known.len()) };
    Ok(value)
}

/// The same for one that is filled in.
///
/// # Safety
/// `to` is null or has room for `len` bytes.
pub unsafe fn write<T>(to: *mut T, len: u32, least: usize, value: &T) -> Result {
    if (len as usize) < least {
        return Err(invalid("inlen is too small"));
    }
    // SAFETY: the caller's promise.
    unsafe { store_sized(to, len as usize, value) }
}
