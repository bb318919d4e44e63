//! Shared receive queues.

use std::ffi::{c_int, c_void};

use softverbs_device::{self as device, SrqAttr};
use softverbs_proto::profile::Features;

use super::context::Context;
use super::cq::Cq;
use super::memory::Pd;
use super::xrc::Xrcd;
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, invalid};
use crate::object::Object;
use crate::sys::*;

pub type Srq = Object<ibv_srq, device::Srq>;

/// Writes the sizes that were granted back to `attr`.
fn into_object(
    srq: device::Srq,
    pd: &Pd,
    attr: &mut ibv_srq_attr,
    srq_context: *mut c_void,
) -> Result<*mut Srq> {
    SrqAttr { max_wr: attr.max_wr, max_sge: attr.max_sge, .. } = srq.query()?;
    let (context, handle) = (pd.public().context, srq.number());
    let c = ibv_srq { context, srq_context, pd: pd.as_c(), handle, ..Default::default() };
    Ok(Srq::create_in_with_token(pd, c, srq, device::Srq::set_token))
}

pub extern "C" fn ibv_create_srq(
    pd: Option<&Pd>,
    init: Option<&mut ibv_srq_init_attr>,
) -> *mut Srq {
    Call("ibv_create_srq").on(pd).or_null(|| {
        let (pd, init) = pd.zip(init).ok_or(INVALID)?;
        let srq = device::Srq::new(pd, init.attr.max_wr, init.attr.max_sge)?;
        into_object(srq, pd, &mut init.attr, init.srq_context)
    })
}

/// # Safety
/// The objects that the mask in `init` names are null or valid.
pub unsafe extern "C" fn create_srq_ex(
    context: Option<&Context>,
    init: Option<&mut ibv_srq_init_attr_ex>,
) -> *mut Srq {
    Call("ibv_create_srq_ex").on(context).or_null(|| {
        let init = init.ok_or(INVALID)?;
        let has = |flag| init.comp_mask & flag != 0;
        if init.comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED {
            return Err(UNSUPPORTED);
        }
        // SAFETY: the caller's promise.
        let (pd, cq, xrcd) = unsafe {
            (
                has(IBV_SRQ_INIT_ATTR_PD).then(|| Pd::argument(init.pd)).transpose()?.flatten(),
                has(IBV_SRQ_INIT_ATTR_CQ).then(|| Cq::argument(init.cq)).transpose()?.flatten(),
                has(IBV_SRQ_INIT_ATTR_XRCD)
                    .then(|| Xrcd::argument(init.xrcd))
                    .transpose()?
                    .flatten(),
            )
        };
        let pd = pd.ok_or(invalid("it needs a pd, and IBV_SRQ_INIT_ATTR_PD in comp_mask"))?;
        let srq = device::Srq::new(pd, init.attr.max_wr, init.attr.max_sge)?;
        let kind = if has(IBV_SRQ_INIT_ATTR_TYPE) { init.srq_type } else { IBV_SRQT_BASIC };
        let srq = match (kind, cq, xrcd) {
            (IBV_SRQT_BASIC, ..) => srq,
            (IBV_SRQT_XRC, Some(cq), Some(xrcd)) => srq.in_domain(xrcd, &cq.queue)?,
            (IBV_SRQT_TM, Some(cq), _) if has(IBV_SRQ_INIT_ATTR_TM) => {
                srq.matching(&cq.queue, init.tm_cap.max_num_tags, init.tm_cap.max_ops)?
            }
            (IBV_SRQT_XRC, ..) => return Err(invalid("an XRC SRQ needs cq and xrcd in comp_mask")),
            (IBV_SRQT_TM, ..) => return Err(invalid("tags need cq and tm_cap in comp_mask")),
            _ => return Err(invalid("srq_type is not a type of SRQ")),
        };
        into_object(srq, pd, &mut init.attr, init.srq_context)
    })
}

pub extern "C" fn get_srq_num(srq: Option<&Srq>, number: Out<u32>) -> c_int {
    Call("ibv_get_srq_num").on(srq).or_errno(|| {
        let srq = srq.ok_or(INVALID)?;
        // Programs ask for that of a DC target's SRQ, which nothing tells from any other.
        let own = srq.profile().has(Features::DC).then(|| softverbs_mlx5::srq_number(srq));
        store(number, srq.xrc_number().map(|it| it.get()).or(own).ok_or(UNSUPPORTED)?)
    })
}

pub extern "C" fn ibv_modify_srq(
    srq: Option<&Srq>,
    attr: Option<&mut ibv_srq_attr>,
    mask: u32,
) -> c_int {
    Call("ibv_modify_srq").on(srq).or_errno(|| {
        let (srq, attr) = srq.zip(attr).ok_or(INVALID)?;
        if mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) != 0 {
            return Err(invalid("the mask takes IBV_SRQ_MAX_WR and IBV_SRQ_LIMIT only"));
        }
        let given = |flag, field: &u32| (mask & flag != 0).then_some(field).copied();
        srq.modify(given(IBV_SRQ_MAX_WR, &attr.max_wr), given(IBV_SRQ_LIMIT, &attr.srq_limit))?;
        if mask & IBV_SRQ_MAX_WR != 0 {
            attr.max_wr = srq.query()?.max_wr;
        }
        Ok(())
    })
}

pub extern "C" fn ibv_query_srq(srq: Option<&Srq>, attr: Out<ibv_srq_attr>) -> c_int {
    Call("ibv_query_srq").on(srq).or_errno(|| {
        let SrqAttr { max_wr, max_sge, limit } = srq.ok_or(INVALID)?.query()?;
        store(attr, ibv_srq_attr { max_wr, max_sge, srq_limit: limit })
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut Srq) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Srq::destroy(Call("ibv_destroy_srq").on(srq.as_ref()), srq, |srq| {
            Ok(srq.check_unused().map(|()| srq.retire())?)
        })
    }
}
