//! What libefa tells of a device, an address handle and a region.

use std::ffi::c_int;
use std::mem::offset_of;

use softverbs_proto::efa;

use super::arguments::{check_owner, profile_of, read, write};
use crate::errno::{INVALID, Result, UNSUPPORTED, or_errno};
use crate::sys::efa::*;
use crate::verbs::ah::Ah;
use crate::verbs::context::Context;
use crate::verbs::memory::Mr;

/// # Safety
/// `attr` is null or has room for `len` bytes.
pub unsafe extern "C" fn efadv_query_device(
    context: Option<&Context>,
    attr: *mut efadv_device_attr,
    len: u32,
) -> c_int {
    or_errno(|| {
        let limits = &profile_of(context)?.limits;
        let value = efadv_device_attr {
            comp_mask: 0,
            max_sq_wr: limits.max_qp_wr,
            max_rq_wr: limits.max_recv_wr,
            max_sq_sge: limits.max_sge as u16,
            max_rq_sge: limits.max_recv_sge as u16,
            inline_buf_size: limits.max_inline_data as u16,
            inline_buf_size_ex: limits.max_inline_data as u16,
            device_caps: EFADV_DEVICE_ATTR_CAPS_RDMA_READ
                | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY
                | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID
                | EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE,
            max_rdma_size: efa::MAX_RDMA,
        };
        // SAFETY: the caller's promise.
        unsafe { write(attr, len, offset_of!(efadv_device_attr, device_caps), &value) }
    })
}

/// # Safety
/// As for [`efadv_query_device`].
pub unsafe extern "C" fn efadv_query_ah(
    ah: Option<&Ah>,
    attr: *mut efadv_ah_attr,
    len: u32,
) -> c_int {
    or_errno(|| {
        let ahn = ah.ok_or(INVALID)?.usable()?.efa_number().ok_or(UNSUPPORTED)?;
        let value = efadv_ah_attr { ahn, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { write(attr, len, offset_of!(efadv_ah_attr, reserved), &value) }
    })
}

/// No memory lies behind a device's interconnect, so none of the ids is valid.
///
/// # Safety
/// As for [`efadv_query_device`].
pub unsafe extern "C" fn efadv_query_mr(
    mr: Option<&Mr>,
    attr: *mut efadv_mr_attr,
    len: u32,
) -> c_int {
    // SAFETY: the caller's promise; the context of a usable region is open.
    or_errno(|| unsafe {
        check_owner(mr.ok_or(INVALID)?.usable()?.public().context)?;
        write(attr, len, size_of::<efadv_mr_attr>(), &Default::default())
    })
}

/// These two calls return a depth, or a negative error number.
fn depth_or_errno(depth: impl FnOnce() -> Result<u32>) -> c_int {
    depth().map_or_else(|error| -error.report(), u32::cast_signed)
}

/// # Safety
/// `attr` is null or holds `len` bytes.
pub unsafe extern "C" fn efadv_get_max_sq_depth(
    context: Option<&Context>,
    attr: *const efadv_sq_depth_attr,
    len: u32,
) -> c_int {
    depth_or_errno(|| {
        let limits = &profile_of(context)?.limits;
        // SAFETY: the caller's promise.
        let attr = unsafe { read(attr, len, size_of::<efadv_sq_depth_attr>())? };
        let fits = attr.comp_mask == 0
            && attr.max_send_sge <= limits.max_sge
            && attr.max_rdma_sge <= limits.max_sge_rd
            && attr.max_inline_data <= limits.max_inline_data;
        match attr.flags {
            0 => fits.then_some(limits.max_qp_wr).ok_or(INVALID),
            _ => Err(UNSUPPORTED),
        }
    })
}

/// # Safety
/// `attr` is null or holds `len` bytes.
pub unsafe extern "C" fn efadv_get_max_rq_depth(
    context: Option<&Context>,
    attr: *const efadv_rq_depth_attr,
    len: u32,
) -> c_int {
    depth_or_errno(|| {
        let limits = &profile_of(context)?.limits;
        let least = offset_of!(efadv_rq_depth_attr, max_recv_sge) + size_of::<u32>();
        // SAFETY: the caller's promise.
        let attr = unsafe { read(attr, len, least)? };
        let fits = attr.comp_mask == 0 && attr.max_recv_sge <= limits.max_recv_sge;
        fits.then(|| efa::deepest_receive_queue(limits, attr.max_recv_sge)).ok_or(INVALID)
    })
}
