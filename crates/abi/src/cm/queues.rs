//! The QP, the SRQ and the CQs that the library makes for an id.

use std::ffi::c_int;
use std::{mem, ptr};

use rustix::io::Errno;
use softverbs_proto::qp::{QpState, Transport};

use super::id::Id;
use super::{adapters, made};
use crate::errno::{Call, Error, INVALID, Result};
use crate::sys::*;
use crate::verbs::channel::{ibv_create_comp_channel, ibv_destroy_comp_channel};
use crate::verbs::context::Context;
use crate::verbs::cq::{ibv_create_cq, ibv_destroy_cq};
use crate::verbs::qp::{create_qp_ex, ibv_destroy_qp};
use crate::verbs::srq::{create_srq_ex, ibv_destroy_srq};

const fn mistake(cause: &'static str) -> Error {
    Error::mistake(Errno::INVAL, cause)
}

/// `given`, or else `default`.
fn either<T>(given: *mut T, default: *mut T) -> *mut T {
    if given.is_null() { default } else { given }
}

impl Id {
    fn verbs(&self) -> Result<&Context> {
        // SAFETY: the shared contexts stay open.
        unsafe { Context::from_c(self.public().verbs) }
            .ok_or(mistake("the id has no device yet; bind it to an address, or resolve one"))
    }

    /// `given`, or else the id's.
    ///
    /// # Safety
    /// `given` is null or valid.
    unsafe fn choose_pd(&self, given: *mut ibv_pd) -> Result<*mut ibv_pd> {
        let (verbs, pd) = (self.verbs()?.as_c(), either(given, self.public().pd));
        // SAFETY: the caller's promise.
        match unsafe { pd.as_ref() } {
            Some(theirs) if theirs.context == verbs => Ok(pd),
            _ => Err(mistake("the PD was not allocated on id->verbs")),
        }
    }

    /// A CQ with a channel of its own. The id is its context.
    fn create_cq(&self, entries: u32) -> Result<(*mut ibv_cq, *mut ibv_comp_channel)> {
        let verbs = Some(self.verbs()?);
        let channel = made(ibv_create_comp_channel(verbs))?;
        // SAFETY: the channel was just made, and nobody else has it.
        unsafe {
            made(ibv_create_cq(verbs, entries as c_int, self.as_c().cast(), channel.as_ref(), 0))
                .inspect_err(|_| _ = ibv_destroy_comp_channel(channel))
                .map(|cq| (cq.cast(), channel.cast()))
        }
    }

    /// The id's, which is made if there is none and `entries` is not zero.
    fn send_cq(&self, entries: u32) -> Result<*mut ibv_cq> {
        if self.public().send_cq.is_null() && entries > 0 {
            let made = self.create_cq(entries)?;
            self.update(|c| (c.send_cq, c.send_cq_channel) = made);
        }
        Ok(self.public().send_cq)
    }

    /// As [`Self::send_cq`].
    fn recv_cq(&self, entries: u32) -> Result<*mut ibv_cq> {
        if self.public().recv_cq.is_null() && entries > 0 {
            let made = self.create_cq(entries)?;
            self.update(|c| (c.recv_cq, c.recv_cq_channel) = made);
        }
        Ok(self.public().recv_cq)
    }

    fn is_xrc_target(&self) -> bool {
        self.public().qp_type == Transport::XrcRecv as u32
    }

    fn destroy_cqs(&self) {
        // The CQ is the SRQ's then.
        if self.is_xrc_target() && !self.public().srq.is_null() {
            return;
        }
        let pairs = self.update(|c| {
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
    fn furnish(&self, init: &mut ibv_qp_init_attr_ex) -> Result {
        if init.qp_type == Transport::XrcRecv as u32 {
            if init.comp_mask & IBV_QP_INIT_ATTR_XRCD == 0 || init.xrcd.is_null() {
                init.xrcd = adapters::xrc_domain(self.verbs()?)?;
                init.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
            }
            return Ok(());
        }
        if init.send_cq.is_null() {
            init.send_cq = self.send_cq(init.cap.max_send_wr)?;
        }
        if init.recv_cq.is_null() {
            init.recv_cq = self.recv_cq(init.cap.max_recv_wr)?;
        }
        init.srq = either(init.srq, self.public().srq);
        Ok(())
    }

    /// # Safety
    /// The objects in `init` are null or valid.
    unsafe fn create_qp_ex(&self, init: &mut ibv_qp_init_attr_ex) -> Result {
        let c = self.public();
        if !c.qp.is_null() {
            return Err(mistake("the id has a QP already"));
        }
        let differs = |given, own| either(given, own) != either(own, given);
        if differs(init.send_cq, c.send_cq) || differs(init.recv_cq, c.recv_cq) {
            return Err(mistake("the id has other CQs already"));
        }
        let has_pd = init.comp_mask & IBV_QP_INIT_ATTR_PD != 0;
        // SAFETY: the caller's promise.
        init.pd = unsafe { self.choose_pd(if has_pd { init.pd } else { ptr::null_mut() }) }?;
        init.comp_mask |= IBV_QP_INIT_ATTR_PD;

        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        let states = if self.is_datagram() { &states[..] } else { &states[..1] };
        // SAFETY: the caller's promise; and nobody else has the new QP.
        let qp = self.furnish(init).and_then(|()| unsafe {
            let qp = made(create_qp_ex(Some(self.verbs()?), Some(init)))?;
            self.step(&*qp, states, None).inspect_err(|_| _ = ibv_destroy_qp(qp)).map(|()| qp)
        });
        let qp = qp.inspect_err(|_| self.destroy_cqs())?;
        self.update(|c| (c.qp, c.pd) = (qp.cast(), init.pd));
        Ok(())
    }

    /// # Safety
    /// `pd` and the objects in `init` are null or valid.
    pub(super) unsafe fn create_qp(&self, pd: *mut ibv_pd, init: &mut ibv_qp_init_attr) -> Result {
        let mut extended = ibv_qp_init_attr_ex { pd, ..Default::default() };
        // SAFETY: the caller's promise; the extended attributes begin with the plain ones.
        unsafe {
            (&raw mut extended).cast::<ibv_qp_init_attr>().write(*init);
            extended.comp_mask = IBV_QP_INIT_ATTR_PD;
            self.create_qp_ex(&mut extended)?;
            *init = (&raw const extended).cast::<ibv_qp_init_attr>().read();
        }
        Ok(())
    }

    /// # Safety
    /// The objects that the mask in `init` names are null or valid.
    unsafe fn create_srq(&self, init: &mut ibv_srq_init_attr_ex) -> Result {
        let mask = init.comp_mask;
        let has = |flag| mask & flag != 0;
        if !has(IBV_SRQ_INIT_ATTR_TYPE) {
            return Err(mistake("comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE"));
        }
        let pd = if has(IBV_SRQ_INIT_ATTR_PD) { init.pd } else { ptr::null_mut() };
        // SAFETY: the caller's promise.
        init.pd = unsafe { self.choose_pd(pd) }?;
        init.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
        if init.srq_type == IBV_SRQT_XRC {
            if !has(IBV_SRQ_INIT_ATTR_XRCD) || init.xrcd.is_null() {
                init.xrcd = adapters::xrc_domain(self.verbs()?)?;
            }
            if !has(IBV_SRQ_INIT_ATTR_CQ) || init.cq.is_null() {
                init.cq = self.recv_cq(init.attr.max_wr)?;
            }
            init.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        }
        // SAFETY: the caller's promise.
        let srq = made(unsafe { create_srq_ex(Some(self.verbs()?), Some(init)) })?;
        self.update(|c| c.srq = srq.cast());
        Ok(())
    }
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
        .or_status(|| unsafe { id.ok_or(INVALID)?.create_qp(pd, init.ok_or(INVALID)?) })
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
        .or_status(|| unsafe { id.ok_or(INVALID)?.create_qp_ex(init.ok_or(INVALID)?) })
}

pub extern "C" fn rdma_destroy_qp(id: Option<&Id>) {
    let Some(id) = id else { return };
    let qp = id.update(|c| mem::take(&mut c.qp));
    if !qp.is_null() {
        // SAFETY: it was the id's.
        unsafe { ibv_destroy_qp(qp.cast()) };
    }
    id.destroy_cqs();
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
        let srq_type = if id.is_xrc_target() { IBV_SRQT_XRC } else { IBV_SRQT_BASIC };
        let mut extended = ibv_srq_init_attr_ex {
            srq_context,
            attr,
            comp_mask,
            srq_type,
            pd,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { id.create_srq(&mut extended) }?;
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
        .or_status(|| unsafe { id.ok_or(INVALID)?.create_srq(init.ok_or(INVALID)?) })
}

pub extern "C" fn rdma_destroy_srq(id: Option<&Id>) {
    let Some(id) = id else { return };
    let srq = id.update(|c| mem::take(&mut c.srq));
    if !srq.is_null() {
        // SAFETY: it was the id's.
        unsafe { ibv_destroy_srq(srq.cast()) };
    }
    if id.is_xrc_target() {
        id.destroy_cqs();
    }
}
