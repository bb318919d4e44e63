//! Shared receive queues.

use std::ffi::c_int;

use softverbs_device::{self as device, SrqAttr};

use super::memory::Pd;
use crate::errno::{Call, INVALID};
use crate::object::{Object, Out, store};
use crate::sys::*;

pub type Srq = Object<ibv_srq, device::Srq>;

pub extern "C" fn ibv_create_srq(
    pd: Option<&Pd>,
    init: Option<&mut ibv_srq_init_attr>,
) -> *mut Srq {
    Call("ibv_create_srq").or_null(|| {
        let (pd, init) = pd.zip(init).ok_or(INVALID)?;
        let srq = device::Srq::new(pd, init.attr.max_wr, init.attr.max_sge)?;
        SrqAttr { max_wr: init.attr.max_wr, max_sge: init.attr.max_sge, .. } = srq.query()?;
        let c = ibv_srq {
            context: pd.public().context,
            srq_context: init.srq_context,
            pd: pd.as_c(),
            handle: srq.number(),
            ..Default::default()
        };
        Ok(Srq::create_with_token(c, srq, device::Srq::set_token))
    })
}

pub extern "C" fn ibv_modify_srq(
    srq: Option<&Srq>,
    attr: Option<&mut ibv_srq_attr>,
    mask: u32,
) -> c_int {
    Call("ibv_modify_srq").or_errno(|| {
        let (srq, attr) = srq.zip(attr).ok_or(INVALID)?;
        if mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) != 0 {
            return Err(INVALID);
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
    Call("ibv_query_srq").or_errno(|| {
        let SrqAttr { max_wr, max_sge, limit } = srq.ok_or(INVALID)?.query()?;
        store(attr, ibv_srq_attr { max_wr, max_sge, srq_limit: limit })
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut Srq) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Srq::destroy(Call("ibv_destroy_srq"), srq, |srq| {
            Ok(srq.check_unused().map(|()| srq.retire())?)
        })
    }
}
