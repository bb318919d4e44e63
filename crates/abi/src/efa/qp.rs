//! Creating SRD QPs.

use std::mem::offset_of;

use softverbs_proto::qp::Transport;

use super::arguments::{check_owner, profile_of, read};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, invalid};
use crate::sys::efa::*;
use crate::sys::*;
use crate::verbs::context::Context;
use crate::verbs::create_qp::{Extras, create, create_ex};
use crate::verbs::memory::Pd;
use crate::verbs::qp::Qp;

fn transport(qp_type: u32, driver_qp_type: u32) -> Result<Option<Transport>> {
    match (qp_type, driver_qp_type) {
        (IBV_QPT_DRIVER, EFADV_QP_DRIVER_TYPE_SRD) => Ok(Some(Transport::Srd)),
        (IBV_QPT_DRIVER, _) => Err(UNSUPPORTED),
        _ => Err(invalid("qp_type is not IBV_QPT_DRIVER")),
    }
}

/// # Safety
/// The objects in `init` are null or valid.
pub unsafe extern "C" fn efadv_create_driver_qp(
    pd: Option<&Pd>,
    init: Option<&mut ibv_qp_init_attr>,
    driver_qp_type: u32,
) -> *mut Qp {
    // SAFETY: the caller's promise; the call is made only while the PD's context is open.
    Call("efadv_create_driver_qp").on(pd).or_null(|| unsafe {
        check_owner(pd.ok_or(INVALID)?.public().context)?;
        let init = init.ok_or(INVALID)?;
        let transport = transport(init.qp_type, driver_qp_type)?;
        create(pd, init, Extras::default(), transport)
    })
}

/// # Safety
/// The objects in `init` are null or valid, and `attr` is null or holds `len` bytes.
pub unsafe extern "C" fn efadv_create_qp_ex(
    context: Option<&Context>,
    init: Option<&mut ibv_qp_init_attr_ex>,
    attr: *const efadv_qp_init_attr,
    len: u32,
) -> *mut Qp {
    Call("efadv_create_qp_ex").on(context).or_null(|| {
        let init = profile_of(context).and(init.ok_or(INVALID))?;
        // SAFETY: the caller's promise.
        let attr = unsafe { read(attr, len, offset_of!(efadv_qp_init_attr, flags))? };
        if attr.comp_mask != 0 || attr.reserved != 0 {
            return Err(INVALID);
        } else if attr.flags != 0 || attr.wr_flags & !EFADV_WR_EX_WITH_PROCESSING_HINTS != 0 {
            return Err(UNSUPPORTED);
        }
        let transport = transport(init.qp_type, attr.driver_qp_type)?;
        // SAFETY: the caller's promise.
        unsafe { create_ex(init, transport) }
    })
}

/// Its one operation gives hints, which an adapter is free to ignore. So all QPs share it.
pub extern "C" fn efadv_qp_from_ibv_qp_ex(_: Option<&Qp>) -> *const efadv_qp {
    extern "C" fn ignore_hints(_: *const efadv_qp, _: u32) {}
    &const { efadv_qp { comp_mask: 0, wr_set_processing_hints: ignore_hints as Slot } }
}
