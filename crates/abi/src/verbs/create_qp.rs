//! Creating queue pairs, and opening XRC target QPs.

use std::ffi::c_void;
use std::ptr;

use softverbs_device::{self as device, QpInit};
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::check_basic_blocks;
use softverbs_proto::qp::Transport;

use super::builder::Builder;
use super::context::Context;
use super::cq::Cq;
use super::memory::Pd;
use super::qp::{Hidden, Qp};
use super::srq::Srq;
use super::wq;
use super::wr;
use super::xrc::Xrcd;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, invalid};
use crate::object::Object;
use crate::sys::*;

fn transport(qp_type: u32, driver: Option<Transport>) -> Result<Transport> {
    let driver = driver.filter(|_| qp_type == IBV_QPT_DRIVER);
    Transport::from_qp_type(qp_type).or(driver).ok_or(match qp_type {
        IBV_QPT_DRIVER => UNSUPPORTED,
        _ => invalid("qp_type is not a type of QP"),
    })
}

/// What only the extended attributes can ask for.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    send_ops: Option<u64>,
    blocks_own_multicast: bool,
}

/// Writes the sizes that were granted back to `init`. `driver` is what `IBV_QPT_DRIVER` stands for.
///
/// # Safety
/// The CQs and the SRQ in `init` are null or valid.
pub unsafe fn create(
    pd: Option<&Pd>,
    init: &mut ibv_qp_init_attr,
    Extras { send_ops, blocks_own_multicast }: Extras,
    driver: Option<Transport>,
) -> Result<*mut Qp> {
    let (transport, pd) = (transport(init.qp_type, driver)?, pd.ok_or(invalid("the PD is null"))?);
    send_ops.map_or(Ok(()), |flags| wr::check_operations(flags, transport, pd.profile()))?;
    // Programs leave these unset for a QP that only sends.
    let (recv_cq, srq) =
        if transport.is_xrc() { (init.send_cq, ptr::null_mut()) } else { (init.recv_cq, init.srq) };
    // SAFETY: the caller's promise.
    let (send_cq, recv_cq, srq) =
        unsafe { (Cq::argument(init.send_cq)?, Cq::argument(recv_cq)?, Srq::argument(srq)?) };
    let wanted = QpInit {
        transport,
        send_cq: &send_cq.ok_or(invalid("send_cq is null"))?.queue,
        recv_cq: &recv_cq.ok_or(invalid("recv_cq is null"))?.queue,
        srq: srq.map(|srq| &**srq),
        cap: init.cap.into(),
        signal_all: init.sq_sig_all != 0,
    };
    check_basic_blocks(pd.profile(), transport, send_ops, wanted.cap)
        .map_err(device::Error::from)?;
    let pair = device::Qp::new(pd, &wanted)?;
    if blocks_own_multicast {
        pair.block_own_multicast()?;
    }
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
    Ok(into_object(pd, pair, qp_base, send_ops.is_some()))
}

/// Fills in what `pair` itself knows of `base`.
fn into_object<C, T>(
    owner: &Object<C, T>,
    pair: device::Qp,
    base: ibv_qp,
    extended: bool,
) -> *mut Qp {
    let (qp_num, qp_type) = (pair.number().get(), pair.transport().qp_type());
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
    Call("ibv_create_qp")
        .on(pd)
        .or_null(|| unsafe { create(pd, init.ok_or(INVALID)?, Extras::default(), None) })
}

/// # Safety
/// The objects in `init` are null or valid.
pub unsafe extern "C" fn create_qp_ex(
    context: Option<&Context>,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> *mut Qp {
    // SAFETY: the caller's promise.
    Call("ibv_create_qp_ex")
        .on(context)
        .or_null(|| unsafe { create_ex(init.ok_or(INVALID)?, None) })
}

/// As [`create`], with the extended attributes.
///
/// # Safety
/// The objects in `init` are null or valid.
pub unsafe fn create_ex(
    init: &mut ibv_qp_init_attr_ex,
    driver: Option<Transport>,
) -> Result<*mut Qp> {
    const KNOWN: u32 = IBV_QP_INIT_ATTR_PD
        | IBV_QP_INIT_ATTR_XRCD
        | IBV_QP_INIT_ATTR_CREATE_FLAGS
        | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let has = |flags| init.comp_mask & flags != 0;
    const RSS: u32 = IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
    let (known, flags) = match init.qp_type {
        // No context gets its own frames in any case.
        IBV_QPT_RAW_PACKET => (KNOWN | RSS, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB),
        IBV_QPT_UD => (KNOWN, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB),
        _ => (KNOWN, 0),
    };
    if has(!known) || has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && init.create_flags & !flags != 0 {
        return Err(UNSUPPORTED);
    }
    if init.qp_type == IBV_QPT_XRC_RECV && has(IBV_QP_INIT_ATTR_XRCD) {
        // SAFETY: the caller's promise.
        return unsafe { xrc_target(init.xrcd, None, init.qp_context) };
    }
    if !has(IBV_QP_INIT_ATTR_PD) {
        return Err(invalid("comp_mask lacks IBV_QP_INIT_ATTR_PD"));
    }
    if has(RSS) {
        // SAFETY: the caller's promise.
        let pd = unsafe { Pd::argument(init.pd) }?.ok_or(invalid("the PD is null"))?;
        let (context, qp_context) = (pd.public().context, init.qp_context);
        let base = ibv_qp { context, qp_context, pd: init.pd, ..Default::default() };
        // SAFETY: the caller's promise.
        return Ok(into_object(pd, unsafe { wq::create_rss_qp(pd, init) }?, base, false));
    }
    let send_ops = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then_some(&init.send_ops_flags).copied();
    let blocks_own_multicast = init.qp_type == IBV_QPT_UD
        && has(IBV_QP_INIT_ATTR_CREATE_FLAGS)
        && init.create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB != 0;
    let extras = Extras { send_ops, blocks_own_multicast };
    // SAFETY: the caller's promise; the extended attributes begin with the plain ones.
    unsafe { create(Pd::argument(init.pd)?, &mut *ptr::from_mut(init).cast(), extras, driver) }
}

/// A handle on a new target QP, or on the one with this number.
///
/// # Safety
/// `xrcd` is null or valid.
unsafe fn xrc_target(
    xrcd: *mut ibv_xrcd,
    number: Option<Qpn>,
    qp_context: *mut c_void,
) -> Result<*mut Qp> {
    // SAFETY: the caller's promise.
    let xrcd = unsafe { Xrcd::argument(xrcd) }?.ok_or(INVALID)?;
    let pair = softverbs_device::Qp::xrc_target(xrcd, number)?;
    let (context, state) = (xrcd.public().context, pair.query()?.state as u32);
    Ok(into_object(xrcd, pair, ibv_qp { context, qp_context, state, ..Default::default() }, false))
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
        unsafe { xrc_target(attr.xrcd, Some(Qpn::new(attr.qp_num)), qp_context) }
    })
}
