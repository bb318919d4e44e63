//! The QP, the SRQ and the CQs that the library makes for an id.

use std::ffi::c_int;
use std::{mem, ptr};

use rustix::io::Errno;
use softverbs_proto::qp::{QpState, Transport};

use super::id::Id;
use super::qp::step_qp;
use super::{adapters, made};
use crate::errno::{Call, Error, INVALID, Result};
use crate::sys::*;
use crate::verbs::channel::{ibv_create_comp_channel, ibv_destroy_comp_channel};
use crate::verbs::context::Context;
use crate::verbs::cq::ibv_destroy_cq;
use crate::verbs::create_cq::ibv_create_cq;
use crate::verbs::create_qp::create_qp_ex;
use crate::verbs::qp::ibv_destroy_qp;
use crate::verbs::srq::{create_srq_ex, ibv_destroy_srq};

const fn mistake(cause: &'static str) -> Error {
    Error::mistake(Errno::INVAL, cause)
}

/// `given`, or else `default`.
fn either<T>(given: *mut T, default: *mut T) -> *mut T {
    if given.is_null() { default } else { given }
}

fn context_of(id: &Id) -> Result<&Context> {
    // SAFETY: the shared contexts stay open.
    unsafe { Context::from_c(id.public().verbs) }
        .ok_or(mistake("the id has no device yet; bind it to an address, or resolve one"))
}

/// `given`, or else the id's.
///
/// # Safety
/// `given` is null or valid.
unsafe fn choose_pd(id: &Id, given: *mut ibv_pd) -> Result<*mut ibv_pd> {
    let (verbs, pd) = (context_of(id)?.as_c(), either(given, id.public().pd));
    // SAFETY: the caller's promise.
    match unsafe { pd.as_ref() } {
        Some(theirs) if theirs.context == verbs => Ok(pd),
        _ => Err(mistake("the PD was not allocated on id->verbs")),
    }
}

/// A CQ with a channel of its own. The id is its context.
fn create_cq(id: &Id, entries: u32) -> Result<(*mut ibv_cq, *mut ibv_comp_channel)> {
    let verbs = Some(context_of(id)?);
    let channel = made(ibv_create_comp_channel(verbs))?;
    // SAFETY: the channel was just made, and nobody else has it.
    unsafe {
        made(ibv_create_cq(verbs, entries as c_int, id.as_c().cast(), channel.as_ref(), 0))
            .inspect_err(|_| _ = ibv_destroy_comp_channel(channel))
            .map(|cq| (cq.cast(), channel.cast()))
    }
}

/// The id's, which is made if there is none and `entries` is not zero.
fn ensure_send_cq(id: &Id, entries: u32) -> Result<*mut ibv_cq> {
    if id.public().send_cq.is_null() && entries > 0 {
        let made = create_cq(id, entries)?;
        id.update(|c| (c.send_cq, c.send_cq_channel) = made);
    }
    Ok(id.public().send_cq)
}

/// As [`ensure_send_cq`].
fn ensure_recv_cq(id: &Id, entries: u32) -> Result<*mut ibv_cq> {
    if id.public().recv_cq.is_null() && entries > 0 {
        let made = create_cq(id, entries)?;
        id.update(|c| (c.recv_cq, c.recv_cq_channel) = made);
    }
    Ok(id.public().recv_cq)
}

fn is_xrc_target(id: &Id) -> bool {
    id.public().qp_type == Transport::XrcRecv as u32
}

fn destroy_cqs(id: &Id) {
    // The CQ is the SRQ's then.
    if is_xrc_target(id) && !id.public().srq.is_null() {
        return;
    }
    let pairs = id.update(|c| {
        let send = (mem::take(&mut c.send_cq), mem::take(&mut c.send_cq_channel));
        [send, (mem::take(&mut c.recv_cq), mem::take(&mut c.recv_cq_channel))]
    });
    let [(send_cq, send_channel), (recv_cq, recv_channel)] = pairs;
    // SAFETY: they were the id's. A program may have put one object in both fields.
    unsafe {
        for cq in distinct(send_cq, recv_cq) {
            ibv_destroy_cq(cq.cast());
        }
        for channel in distinct(send_channel, recv_channel) {
            ibv_destroy_comp_channel(channel.cast());
        }
    }
}

/// Fills in the queues, or the XRC domain, that `init` leaves open.
fn fill_in_queues(id: &Id, init: &mut ibv_qp_init_attr_ex) -> Result {
    if init.qp_type == Transport::XrcRecv as u32 {
        if init.comp_mask & IBV_QP_INIT_ATTR_XRCD == 0 || init.xrcd.is_null() {
            init.xrcd = adapters::xrc_domain(context_of(id)?)?;
            init.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
        }
        return Ok(());
    }
    if init.send_cq.is_null() {
        init.send_cq = ensure_send_cq(id, init.cap.max_send_wr)?;
    }
    if init.recv_cq.is_null() {
        init.recv_cq = ensure_recv_cq(id, init.cap.max_recv_wr)?;
    }
    init.srq = either(init.srq, id.public().srq);
    Ok(())
}

/// # Safety
/// The objects in `init` are null or valid.
unsafe fn create_extended_qp(id: &Id, init: &mut ibv_qp_init_attr_ex) -> Result {
    let c = id.public();
    if !c.qp.is_null() {
        return Err(mistake("the id has a QP already"));
    }
    let differs = |given, own| either(given, own) != either(own, given);
    if differs(init.send_cq, c.send_cq) || differs(init.recv_cq, c.recv_cq) {
        return Err(mistake("the id has other CQs already"));
    }
    let has_pd = init.comp_mask & IBV_QP_INIT_ATTR_PD != 0;
    // SAFETY: the caller's promise.
    init.pd = unsafe { choose_pd(id, if has_pd { init.pd } else { ptr::null_mut() }) }?;
    init.comp_mask |= IBV_QP_INIT_ATTR_PD;

    let states = [QpState::Init, QpState::Rtr, QpState::Rts];
    let states = if id.is_datagram() { &states[..] } else { &states[..1] };
    // SAFETY: the caller's promise; and nobody else has the new QP.
    let qp = fill_in_queues(id, init).and_then(|()| unsafe {
        let qp = made(create_qp_ex(Some(context_of(id)?), Some(init)))?;
        step_qp(id, &*qp, states, None).inspect_err(|_| _ = ibv_destroy_qp(qp)).map(|()| qp)
    });
    let qp = qp.inspect_err(|_| destroy_cqs(id))?;
    id.update(|c| (c.qp, c.pd) = (qp.cast(), init.pd));
    Ok(())
}

/// # Safety
/// `pd` and the objects in `init` are null or valid.
pub(super) unsafe fn create_qp(id: &Id, pd: *mut ibv_pd, init: &mut ibv_qp_init_attr) -> Result {
    let mut extended = ibv_qp_init_attr_ex { pd, ..Default::default() };
    // SAFETY: the caller's promise; the extended attributes begin with the plain ones.
    unsafe {
        (&raw mut extended).cast::<ibv_qp_init_attr>().write(*init);
        extended.comp_mask = IBV_QP_INIT_ATTR_PD;
        create_extended_qp(id, &mut extended)?;
        *init = (&raw const extended).cast::<ibv_qp_init_attr>().read();
    }
    Ok(())
}

/// # Safety
/// The objects that the mask in `init` names are null or valid.
unsafe fn create_srq(id: &Id, init: &mut ibv_srq_init_attr_ex) -> Result {
    let mask = init.comp_mask;
    let has = |flag| mask & flag != 0;
    if !has(IBV_SRQ_INIT_ATTR_TYPE) {
        return Err(mistake("comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE"));
    }
    let pd = if has(IBV_SRQ_INIT_ATTR_PD) { init.pd } else { ptr::null_mut() };
    // SAFETY: the caller's promise.
    init.pd = unsafe { choose_pd(id, pd) }?;
    init.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
    if init.srq_type == IBV_SRQT_XRC {
        if !has(IBV_SRQ_INIT_ATTR_XRCD) || init.xrcd.is_null() {
            init.xrcd = adapters::xrc_domain(context_of(id)?)?;
        }
        if !has(IBV_SRQ_INIT_ATTR_CQ) || init.cq.is_null() {
            init.cq = ensure_recv_cq(id, init.attr.max_wr)?;
        }
        init.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    }
    // SAFETY: the caller's promise.
    let srq = made(unsafe { create_srq_ex(Some(context_of(id)?), Some(init)) })?;
    id.update(|c| c.srq = srq.cast());
    Ok(())
}

/// Those of the two that are not null, each once.
fn distinct<T>(first: *mut T, second: *mut T) -> impl Iterator<Item = *mut T> {
    [first].into_iter().chain((second != first).then_some(second)).filter(|it| !it.is_null())
}

/// # Safety
/// `pd` and the objects in `init` are null or valid.
pub unsafe extern "C" fn rdma_create_qp(
    id: Option<&Id>,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    // SAFETY: the caller's promise.
    Call("rdma_create_qp")
        .on(id)
        .or_status(|| unsafe { create_qp(id.ok_or(INVALID)?, pd, init.ok_or(INVALID)?) })
}

/// # Safety
/// The objects in `init` are null or valid.
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: Option<&Id>,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> c_int {
    // SAFETY: the caller's promise.
    Call("rdma_create_qp_ex")
        .on(id)
        .or_status(|| unsafe { create_extended_qp(id.ok_or(INVALID)?, init.ok_or(INVALID)?) })
}

pub extern "C" fn rdma_destroy_qp(id: Option<&Id>) {
    let Some(id) = id else { return };
    let qp = id.update(|c| mem::take(&mut c.qp));
    if !qp.is_null() {
        // SAFETY: it was the id's.
        unsafe { ibv_destroy_qp(qp.cast()) };
    }
    destroy_cqs(id);
}

/// # Safety
/// `pd` is null or valid.
pub unsafe extern "C" fn rdma_create_srq(
    id: Option<&Id>,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_srq_init_attr>,
) -> c_int {
    Call("rdma_create_srq").on(id).or_status(|| {
        let (id, init) = id.zip(init).ok_or(INVALID)?;
        let ibv_srq_init_attr { srq_context, attr } = *init;
        let comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE;
        let srq_type = if is_xrc_target(id) { IBV_SRQT_XRC } else { IBV_SRQT_BASIC };
        let mut extended = ibv_srq_init_attr_ex {
            srq_context,
            attr,
            comp_mask,
            srq_type,
            pd,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { create_srq(id, &mut extended) }?;
        init.attr = extended.attr;
        Ok(())
    })
}

/// # Safety
/// The objects in `init` are null or valid.
pub unsafe extern "C" fn rdma_create_srq_ex(
    id: Option<&Id>,
    init: Option<&mut ibv_srq_init_attr_ex>,
) -> c_int {
    // SAFETY: the caller's promise.
    Call("rdma_create_srq_ex")
        .on(id)
        .or_status(|| unsafe { create_srq(id.ok_or(INVALID)?, init.ok_or(INVALID)?) })
}

pub extern "C" fn rdma_destroy_srq(id: Option<&Id>) {
    let Some(id) = id else { return };
    let srq = id.update(|c| mem::take(&mut c.srq));
    if !srq.is_null() {
        // SAFETY: it was the id's.
        unsafe { ibv_destroy_srq(srq.cast()) };
    }
    if is_xrc_target(id) {
        destroy_cqs(id);
    }
}
