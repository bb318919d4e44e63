//! XRC domains.

use std::ffi::c_int;

use softverbs_device::{self as device, Want};

use super::context::Context;
use crate::errno::{Call, INVALID, UNSUPPORTED};
use crate::object::Object;
use crate::sys::*;

pub type Xrcd = Object<ibv_xrcd, device::Xrcd>;

pub extern "C" fn open_xrcd(
    context: Option<&Context>,
    init: Option<&ibv_xrcd_init_attr>,
) -> *mut Xrcd {
    const NEEDED: u32 = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    Call("ibv_open_xrcd").on(context).or_null(|| {
        let (context, init) = context.zip(init).ok_or(INVALID)?;
        if init.comp_mask != NEEDED {
            return Err(if init.comp_mask & !NEEDED != 0 { UNSUPPORTED } else { INVALID });
        }
        let want = match (init.oflags & libc::O_CREAT, init.oflags & libc::O_EXCL) {
            (0, _) => Want::Existing,
            (_, 0) => Want::Either,
            _ => Want::New,
        };
        let xrcd = device::Xrcd::open(context, Some(init.fd).filter(|&fd| fd != -1), want)?;
        Ok(Xrcd::create_in(context, ibv_xrcd { context: context.as_c() }, xrcd))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn close_xrcd(xrcd: *mut Xrcd) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Xrcd::destroy(Call("ibv_close_xrcd").on(xrcd.as_ref()), xrcd, |xrcd| {
            Ok(xrcd.check_unused()?)
        })
    }
}
