//! Joining and leaving multicast groups.

use std::ffi::{c_int, c_void};

use libc::sockaddr;

use super::address;
use super::event::perform;
use super::id::Id;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED};
use crate::sys::cm::*;

/// # Safety
/// `group` is null, or as long as its family says.
unsafe fn join(id: &Id, group: *const sockaddr, send_only: bool, context: *mut c_void) -> Result {
    // SAFETY: the caller's promise.
    let group = unsafe { address::read(group) }?;
    perform(id, |manager| manager.join(group, send_only, context.expose_provenance() as u64))
}

/// # Safety
/// `group` is null, or as long as its family says.
pub unsafe extern "C" fn rdma_join_multicast(
    id: Option<&Id>,
    group: *const sockaddr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    Call("rdma_join_multicast")
        .on(id)
        .or_status(|| unsafe { join(id.ok_or(INVALID)?, group, false, context) })
}

/// # Safety
/// The address in `attr` is null, or as long as its family says.
pub unsafe extern "C" fn rdma_join_multicast_ex(
    id: Option<&Id>,
    attr: Option<&rdma_cm_join_mc_attr_ex>,
    context: *mut c_void,
) -> c_int {
    const REQUIRED: u32 = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    Call("rdma_join_multicast_ex").on(id).or_status(|| {
        let (id, attr) = id.zip(attr).ok_or(INVALID)?;
        let send_only = match (attr.comp_mask, attr.join_flags) {
            (REQUIRED, RDMA_MC_JOIN_FLAG_FULLMEMBER) => false,
            (REQUIRED, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER) => true,
            (mask, _) if mask > REQUIRED => return Err(UNSUPPORTED),
            _ => return Err(INVALID),
        };
        // SAFETY: the caller's promise.
        unsafe { join(id, attr.addr, send_only, context) }
    })
}

/// # Safety
/// `group` is null, or as long as its family says.
pub unsafe extern "C" fn rdma_leave_multicast(id: Option<&Id>, group: *const sockaddr) -> c_int {
    Call("rdma_leave_multicast").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let (gid, lid) = id.manager.leave(unsafe { address::read(group) }?)?;
        // The QP is not attached if it only sends, or if the join's event was never taken.
        let _ = id.qp().map(|qp| qp.pair.detach_multicast(gid, lid));
        Ok(())
    })
}
