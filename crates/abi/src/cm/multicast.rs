//! Joining and leaving multicast groups.

use std::ffi::{c_int, c_void};

use libc::sockaddr;
use softverbs_cm as cm;

use super::id::Id;
use super::{address, done};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED};
use crate::sys::cm::*;
use crate::verbs::multicast::ibv_attach_mcast;

impl Id {
    /// # Safety
    /// `group` is null, or as long as its family says.
    unsafe fn join(&self, group: *const sockaddr, send_only: bool, context: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        let group = unsafe { address::read(group) }?;
        self.perform(|id| id.join(group, send_only, context.expose_provenance() as u64))
    }

    /// Attaches the id's QP to the group that `joined` reports, if it is to receive.
    pub(super) fn attach(&self, joined: &cm::Event) -> Result {
        let group = joined.datagram.and_then(|peer| Some((peer.address.grh?, peer.address.dlid)));
        match self.qp().zip(group).filter(|_| !joined.send_only) {
            Some((qp, (grh, lid))) => done(ibv_attach_mcast(Some(qp), Some(&grh.dgid.0), lid.0)),
            None => Ok(()),
        }
    }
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
        .or_status(|| unsafe { id.ok_or(INVALID)?.join(group, false, context) })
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
        unsafe { id.join(attr.addr, send_only, context) }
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
