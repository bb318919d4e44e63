//! XRC domains, and handles on their target QPs.

use std::ffi::{c_int, c_void};
use std::ptr;

use softverbs_device::{self as device, Want};
use softverbs_proto::ids::Qpn;

use super::context::Context;
use super::qp::{self, Qp};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED};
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

/// A handle on a new target QP, or on the one with this number.
///
/// # Safety
/// `xrcd` is null or valid.
pub unsafe fn target(
    xrcd: *mut ibv_xrcd,
    number: Option<Qpn>,
    qp_context: *mut c_void,
) -> Result<*mut Qp> {
    // SAFETY: the caller's promise.
    let xrcd = unsafe { Xrcd::from_c(xrcd) }.ok_or(INVALID)?;
    let pair = xrcd.target(number)?;
    let (context, state) = (xrcd.public().context, pair.query()?.state as u32);
    Ok(qp::hand_out(xrcd, pair, ibv_qp { context, qp_context, state, ..Default::default() }, false))
}

/// # Safety
/// The domain in `attr` is null or valid.
pub unsafe extern "C" fn open_qp(
    context: Option<&Context>,
    attr: Option<&ibv_qp_open_attr>,
) -> *mut Qp {
    const NEEDED: u32 = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    Call("ibv_open_qp").on(context).or_null(|| {
        let attr = attr.ok_or(INVALID)?;
        if attr.comp_mask & !IBV_QP_OPEN_ATTR_CONTEXT != NEEDED || attr.qp_type != IBV_QPT_XRC_RECV
        {
            return Err(INVALID);
        }
        let qp_context = if attr.comp_mask == NEEDED { ptr::null_mut() } else { attr.qp_context };
        // SAFETY: the caller's promise.
        unsafe { target(attr.xrcd, Some(Qpn::new(attr.qp_num)), qp_context) }
    })
}
