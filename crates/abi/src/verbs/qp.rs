//! Creating, changing and destroying queue pairs.

use std::ffi::c_int;
use std::ptr;

use softverbs_device::seam::{Aim, Subject, Target};
use softverbs_device::{self as device, QpInit};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpState, Transport};

use super::context::Context;
use super::cq::Cq;
use super::memory::Pd;
use super::srq::Srq;
use super::wr::{self, Builder};
use super::xrc;
use crate::errno::{Call, Error, INVALID, Result, UNSUPPORTED, invalid};
use crate::object::{Object, Out, store};
use crate::sys::*;

/// Every QP has room for the extended structure, which begins with the plain one.
pub type Qp = Object<ibv_qp_ex, Hidden>;

pub struct Hidden {
    pub pair: device::Qp,
    pub(super) builder: Option<Box<Builder>>,
}

impl Qp {
    /// As [`Call::refuse`], for a call on this QP.
    #[cold]
    pub(super) fn refuse(&self, call: Call, error: Error) -> c_int {
        call.refuse(error.about(Subject::Qp(Qpn::new(self.public().qp_base.qp_num))))
    }

    /// Keeps the `state` field as libibverbs does: what the latest call found.
    fn note_state(&self, state: QpState) {
        // SAFETY: the field is ours to write; the program reads it after the call.
        unsafe { (*self.as_c()).qp_base.state = state as u32 };
    }
}

fn transport(qp_type: u32) -> Result<Transport> {
    Transport::from_raw(qp_type).ok_or(match qp_type {
        IBV_QPT_RAW_PACKET | IBV_QPT_DRIVER => UNSUPPORTED,
        _ => invalid("qp_type is not a type of QP"),
    })
}

/// Writes the sizes that were granted back to `init`.
///
/// # Safety
/// The CQs and the SRQ in `init` are null or valid.
unsafe fn create(
    pd: Option<&Pd>,
    init: &mut ibv_qp_init_attr,
    send_ops: Option<u64>,
) -> Result<*mut Qp> {
    let (transport, pd) = (transport(init.qp_type)?, pd.ok_or(invalid("the PD is null"))?);
    send_ops.map_or(Ok(()), |flags| wr::check_operations(flags, transport))?;
    // Programs leave these unset for a QP that only sends.
    let (recv_cq, srq) =
        if transport.is_xrc() { (init.send_cq, ptr::null_mut()) } else { (init.recv_cq, init.srq) };
    // SAFETY: the caller's promise.
    let (send_cq, recv_cq, srq) =
        unsafe { (Cq::from_c(init.send_cq), Cq::from_c(recv_cq), Srq::from_c(srq)) };
    let wanted = QpInit {
        transport,
        send_cq: &send_cq.ok_or(invalid("send_cq is null"))?.queue,
        recv_cq: &recv_cq.ok_or(invalid("recv_cq is null"))?.queue,
        srq: srq.map(|srq| &**srq),
        cap: init.cap.into(),
        signal_all: init.sq_sig_all != 0,
    };
    let pair = device::Qp::new(pd, &wanted)?;
    init.cap = pair.cap().into();
    let qp_base = ibv_qp {
        context: pd.public().context,
        qp_context: init.qp_context,
        pd: pd.as_c(),
        send_cq: init.send_cq,
        recv_cq: init.recv_cq,
        srq: init.srq,
        ..Default::default()
    };
    Ok(hand_out(pd, pair, qp_base, send_ops.is_some()))
}

/// Fills in what `pair` itself knows of `base`.
pub(super) fn hand_out<C, T>(
    owner: &Object<C, T>,
    pair: device::Qp,
    base: ibv_qp,
    extended: bool,
) -> *mut Qp {
    let (qp_num, qp_type) = (pair.number().get(), pair.transport() as u32);
    let qp_base = ibv_qp { handle: qp_num, qp_num, qp_type, ..base };
    let builder = extended.then(|| Box::new(Builder::new(pair.cap())));
    let c = ibv_qp_ex { qp_base, ..wr::operations() };
    Qp::create_in_with_token(owner, c, Hidden { pair, builder }, |qp, token| {
        qp.pair.set_token(token)
    })
}

/// # Safety
/// The CQs and the SRQ in `init` are null or valid.
pub unsafe extern "C" fn ibv_create_qp(
    pd: Option<&Pd>,
    init: Option<&mut ibv_qp_init_attr>,
) -> *mut Qp {
    // SAFETY: the caller's promise.
    Call("ibv_create_qp").on(pd).or_null(|| unsafe { create(pd, init.ok_or(INVALID)?, None) })
}

/// # Safety
/// The objects in `init` are null or valid.
pub unsafe extern "C" fn create_qp_ex(
    context: Option<&Context>,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> *mut Qp {
    const KNOWN: u32 = IBV_QP_INIT_ATTR_PD
        | IBV_QP_INIT_ATTR_XRCD
        | IBV_QP_INIT_ATTR_CREATE_FLAGS
        | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    Call("ibv_create_qp_ex").on(context).or_null(|| {
        let init = init.ok_or(INVALID)?;
        let has = |flags| init.comp_mask & flags != 0;
        if has(!KNOWN) || has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && init.create_flags != 0 {
            return Err(UNSUPPORTED);
        }
        if init.qp_type == IBV_QPT_XRC_RECV && has(IBV_QP_INIT_ATTR_XRCD) {
            // SAFETY: the caller's promise.
            return unsafe { xrc::target(init.xrcd, None, init.qp_context) };
        }
        if !has(IBV_QP_INIT_ATTR_PD) {
            return Err(invalid("comp_mask lacks IBV_QP_INIT_ATTR_PD"));
        }
        let send_ops =
            has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then_some(&init.send_ops_flags).copied();
        // SAFETY: the caller's promise; the extended attributes begin with the plain ones.
        unsafe { create(Pd::from_c(init.pd), &mut *ptr::from_mut(init).cast(), send_ops) }
    })
}

pub extern "C" fn ibv_modify_qp(qp: Option<&Qp>, attr: Option<&ibv_qp_attr>, mask: u32) -> c_int {
    Call("ibv_modify_qp").on(qp).or_errno(|| {
        let (qp, attr) = qp.zip(attr).ok_or(INVALID)?;
        let mask = AttrMask::from_bits_retain(mask);
        let state = qp.pair.modify(&attr.select(mask)?, mask);
        qp.note_state(state.map_err(|it| Error::from(it).about(Subject::Qp(qp.pair.number())))?);
        Ok(())
    })
}

/// The mask is only a hint, so every attribute is given.
pub extern "C" fn ibv_query_qp(
    qp: Option<&Qp>,
    attr: Out<ibv_qp_attr>,
    mask: u32,
    init: Out<ibv_qp_init_attr>,
) -> c_int {
    Call("ibv_query_qp").on(qp).or_errno(|| {
        let qp = qp.ok_or(INVALID)?;
        let (current, cap) = (qp.pair.query()?, qp.pair.cap());
        qp.note_state(current.state);
        if AttrMask::from_bits_retain(mask).contains(AttrMask::CAP) {
            qp.pair.accept_grant();
        }
        store(attr, ibv_qp_attr::new(&current, cap))?;
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = qp.public().qp_base;
        let (cap, sq_sig_all) = (cap.into(), qp.pair.signals_all().into());
        store(
            init,
            ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all },
        )
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Qp::destroy(Call("ibv_destroy_qp").on(qp.as_ref()), qp, |qp| {
            Ok(qp.pair.check_unused().map(|()| qp.pair.retire())?)
        })
    }
}

impl Aim for Hidden {
    fn target(&self) -> Target {
        self.pair.target()
    }
}
