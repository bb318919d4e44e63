//! `mlx5dv_init_obj`, which shows an object as the hardware has it.
//!
//! A queue gets its buffer in the hardware's format only here, so other programs pay nothing for it.

use std::ffi::c_int;

use softverbs_mlx5::{DirectCq, DirectQp, DirectSrq};
use softverbs_prm::av;
use softverbs_prm::doorbell::BLUEFLAME_LEN;
use softverbs_prm::wqe::BLOCK;

use super::create::{entry_len, report};
use super::parts::{AhPart, CqPart, QpPart, SrqPart, hca, hca_of};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED};
use crate::object::Object;
use crate::public::Public;
use crate::sys::mlx5::*;
use crate::verbs::ah::Ah;
use crate::verbs::context::Context;
use crate::verbs::cq::Cq;
use crate::verbs::dm::Dm;
use crate::verbs::memory::Pd;
use crate::verbs::qp::Qp;
use crate::verbs::srq::Srq;

/// # Safety
/// `obj` is null or has the pairs that `types` names, and their pointers are null or valid.
pub unsafe extern "C" fn mlx5dv_init_obj(obj: *const mlx5dv_obj, types: u64) -> c_int {
    const KNOWN: u32 = MLX5DV_OBJ_QP
        | MLX5DV_OBJ_CQ
        | MLX5DV_OBJ_SRQ
        | MLX5DV_OBJ_DM
        | MLX5DV_OBJ_AH
        | MLX5DV_OBJ_PD;
    Call("mlx5dv_init_obj").or_errno(|| {
        if obj.is_null() {
            return Err(INVALID);
        } else if types & !u64::from(KNOWN) != 0 {
            return Err(UNSUPPORTED);
        }
        macro_rules! show {
            ($($flag:ident => $kind:ident,)+) => {$(
                if types & u64::from($flag) != 0 {
                    // SAFETY: the caller's promise.
                    unsafe { with_pair((*obj).$kind, $kind) }?;
                }
            )+};
        }
        show! {
            MLX5DV_OBJ_QP => qp,
            MLX5DV_OBJ_CQ => cq,
            MLX5DV_OBJ_SRQ => srq,
            MLX5DV_OBJ_DM => dm,
            MLX5DV_OBJ_AH => ah,
            MLX5DV_OBJ_PD => pd,
        }
        Ok(())
    })
}

/// Each `show` below needs a usable object, and an output that has the fields that its mask names.
///
/// # Safety
/// The pair's pointers are null, or valid for those types.
unsafe fn with_pair<C: Public, T, Out>(
    pair: mlx5dv_obj_pair,
    show: unsafe fn(&Object<C, T>, *mut Out) -> Result,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let object = Object::argument(pair.r#in)?.filter(|_| !pair.out.is_null());
        show(object.ok_or(INVALID)?, pair.out.cast())
    }
}

unsafe fn qp(qp: &Qp, out: *mut mlx5dv_qp) -> Result {
    // SAFETY: the promises of `with_pair`.
    let hca = unsafe { hca_of(qp.public().qp_base.context) }?;
    let direct = qp.vendor_part::<QpPart>()?.direct.get_or(|| DirectQp::allocate(hca, &qp.pair))?;
    report(hca, qp, true)?;
    let sq = direct.sends.as_ref().map(|sends| mlx5dv_qp_queue {
        buf: sends.memory.address(),
        wqe_cnt: sends.blocks,
        stride: BLOCK as u32,
    });
    let rq = direct.receives.as_ref().map(|receives| &receives.ring).map(|ring| mlx5dv_qp_queue {
        buf: ring.buffer.address(),
        wqe_cnt: ring.shape.count,
        stride: ring.shape.stride as u32,
    });
    // SAFETY: as above.
    unsafe {
        ((*out).dbrec, (*out).comp_mask) = (direct.record.address(), 0);
        ((*out).sq, (*out).rq) = (sq.unwrap_or_default(), rq.unwrap_or_default());
        (*out).bf = mlx5dv_qp_bf { reg: direct.uar.send_register(), size: BLUEFLAME_LEN };
    }
    Ok(())
}

unsafe fn cq(cq: &Cq, out: *mut mlx5dv_cq) -> Result {
    // SAFETY: the promises of `with_pair`.
    let (hca, part) = (unsafe { hca_of(cq.public().context) }?, cq.vendor_part::<CqPart>()?);
    let entry_len = part.entry_len.get().map_or_else(|| entry_len(None), |&len| Ok(len))?;
    let direct = part.direct.get_or(|| DirectCq::allocate(hca, &cq.queue, entry_len))?;
    let shown = mlx5dv_cq {
        buf: direct.memory.buffer.address(),
        dbrec: direct.memory.record.address(),
        cqe_cnt: direct.memory.entries,
        cqe_size: entry_len as u32,
        cq_uar: direct.uar.address(),
        cqn: direct.number,
        comp_mask: 0,
    };
    // SAFETY: as above.
    unsafe { out.write(shown) };
    Ok(())
}

unsafe fn srq(srq: &Srq, out: *mut mlx5dv_srq) -> Result {
    // SAFETY: the promises of `with_pair`.
    let hca = unsafe { hca_of(srq.public().context) }?;
    let direct = srq.vendor_part::<SrqPart>()?.0.get_or(|| DirectSrq::allocate(hca, srq))?;
    let ring = &direct.receives.ring;
    // SAFETY: as above.
    unsafe {
        ((*out).buf, (*out).dbrec) = (ring.buffer.address(), ring.record.address());
        ((*out).stride, (*out).head, (*out).tail) =
            (ring.shape.stride as u32, 0, ring.shape.count - 1);
        (*out).comp_mask &= u64::from(MLX5DV_SRQ_MASK_SRQN);
        if (*out).comp_mask != 0 {
            (*out).srqn = direct.number;
        }
    }
    Ok(())
}

unsafe fn dm(dm: &Dm, out: *mut mlx5dv_dm) -> Result {
    // SAFETY: the promises of `with_pair`.
    unsafe {
        hca_of(dm.public().context)?;
        let bytes = dm.all_bytes();
        ((*out).buf, (*out).length) = (bytes.as_ptr().expose_provenance(), bytes.len() as u64);
        (*out).comp_mask = 0;
    }
    Ok(())
}

unsafe fn ah(ah: &Ah, out: *mut mlx5dv_ah) -> Result {
    // SAFETY: the promises of `with_pair`.
    let context = unsafe { Context::from_c(ah.public().context) };
    let link = hca(context).and(context.ok_or(INVALID))?.adapter().link;
    let av = ah.vendor_part::<AhPart>()?.0.get_or_init(|| av::encode(ah.vector(), link));
    // SAFETY: as above.
    unsafe { out.write(mlx5dv_ah { av: av.as_ptr(), comp_mask: 0 }) };
    Ok(())
}

unsafe fn pd(pd: &Pd, out: *mut mlx5dv_pd) -> Result {
    // SAFETY: the promises of `with_pair`.
    unsafe {
        out.write(mlx5dv_pd { pdn: hca_of(pd.public().context)?.number_pd(pd)?, comp_mask: 0 })
    };
    Ok(())
}
