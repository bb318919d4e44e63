//! Synchronous ids that come ready to listen or to connect.

use std::ffi::c_int;

use softverbs_cm::EventKind;

use super::address;
use super::event::{await_event, outcome, perform, rdma_ack_cm_event};
use super::id::{Id, rdma_destroy_id};
use super::queues::{create_qp, rdma_destroy_qp, rdma_destroy_srq};
use super::resolve::{bind, read_path, resolve};
use crate::arguments::{Out, array};
use crate::errno::{Call, INVALID, Result};
use crate::sys::cm::{RAI_PASSIVE, rdma_addrinfo, rdma_cm_id};
use crate::sys::{ibv_pd, ibv_qp_init_attr};

/// # Safety
/// The pointers in `info`, `pd` and the objects in `init` are null or valid.
unsafe fn prepare(
    id: &Id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> Result {
    let qp_type = id.public().qp_type;
    // SAFETY: the caller's promise.
    let local = unsafe { address::read_sized(info.ai_src_addr, info.ai_src_len) }?;
    if info.ai_flags & RAI_PASSIVE != 0 {
        id.update(|c| c.pd = pd);
        id.request_qp.set(init.map(|init| ibv_qp_init_attr { qp_type, ..*init }));
        return bind(id, local.ok_or(INVALID)?);
    }
    // SAFETY: the caller's promise.
    unsafe {
        resolve(
            id,
            local,
            address::read_sized(info.ai_dst_addr, info.ai_dst_len)?.ok_or(INVALID)?,
        )?;
        if info.ai_route_len == 0 {
            perform(id, |id| id.resolve_route())?;
        } else {
            let (mtu, sl) = read_path(info.ai_route, info.ai_route_len)?;
            perform(id, |id| id.set_route(mtu, sl))?;
        }
        let _ = id.preamble.set(array(info.ai_connect.cast(), info.ai_connect_len)?.into());
        init.map_or(Ok(()), |init| {
            init.qp_type = qp_type;
            create_qp(id, pd, init)
        })
    }
}

/// # Safety
/// The pointers in `info`, `pd` and the objects in `init` are null or valid.
pub unsafe extern "C" fn rdma_create_ep(
    id: Out<*mut Id>,
    info: Option<&rdma_addrinfo>,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    Call("rdma_create_ep").or_status(|| {
        let (id, info) = id.zip(info).ok_or(INVALID)?;
        let (ps, qp_type) = (info.ai_port_space, info.ai_qp_type);
        let new = Id::new(None, &rdma_cm_id { ps, qp_type, ..Default::default() })?;
        // SAFETY: the caller's promise; and nobody else has the new id.
        unsafe { prepare(&*new, info, pd, init).inspect_err(|_| Id::discard(new)) }?;
        id.write(new);
        Ok(())
    })
}

/// # Safety
/// `id` is null or valid, and is not used again.
pub unsafe extern "C" fn rdma_destroy_ep(id: *mut Id) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(endpoint) = id.as_ref() {
            rdma_destroy_qp(Some(endpoint));
            rdma_destroy_srq(Some(endpoint));
            rdma_destroy_id(id);
        }
    }
}

/// A cancellation point.
pub extern "C" fn rdma_get_request(listener: Option<&Id>, id: Out<*mut Id>) -> c_int {
    Call("rdma_get_request").on(listener).or_status(|| {
        let listener = listener.filter(|listener| listener.is_synchronous.get());
        let (listener, id) = listener.zip(id).ok_or(INVALID)?;
        let event = await_event(listener)?;
        // SAFETY: the event is ours, as is the new id in a request; and the program promised the
        // PD and the queues when it made the listener.
        unsafe {
            if (&*event).kind != EventKind::ConnectRequest {
                let outcome = outcome(&*event);
                rdma_ack_cm_event(event);
                return outcome.and(Err(INVALID));
            }
            let new = (*event).public().id.cast::<Id>();
            (*new).keep_event(event);
            if let Some(mut init) = listener.request_qp.get() {
                let pd = listener.public().pd;
                create_qp(&*new, pd, &mut init).inspect_err(|_| Id::discard(new))?;
            }
            id.write(new);
        }
        Ok(())
    })
}
