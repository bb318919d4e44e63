//! Creating CQs and QPs with libmlx5's further attributes.

use std::env;
use std::sync::Arc;

use softverbs_mlx5::{Hca, Reported};
use softverbs_prm::qpc::Reporting;
use softverbs_proto::qp::Transport;

use super::parts::{CqPart, QpPart, hca};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, invalid};
use crate::sys::mlx5::*;
use crate::sys::*;
use crate::verbs::context::Context;
use crate::verbs::cq::Cq;
use crate::verbs::qp::Qp;
use crate::verbs::{create_cq, create_qp};

/// The size of a CQ's entries: what the program has asked for, or else its environment.
pub(super) fn entry_len(asked: Option<u16>) -> Result<usize> {
    let from_environment = || env::var("MLX5_CQE_SIZE").ok().map(|text| text.parse().unwrap_or(0));
    match asked.or_else(from_environment).unwrap_or(64) {
        len @ (64 | 128) => Ok(len.into()),
        _ => Err(invalid("cqe_size and MLX5_CQE_SIZE must be 64 or 128")),
    }
}

/// # Safety
/// As for `ibv_create_cq_ex`; and `more` is null, or has the fields that its mask names.
pub unsafe extern "C" fn mlx5dv_create_cq(
    context: Option<&Context>,
    attr: Option<&ibv_cq_init_attr_ex>,
    more: *const mlx5dv_cq_init_attr,
) -> *mut Cq {
    const KNOWN: u32 = MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    // SAFETY: the caller's promise. The new CQ is nobody else's yet.
    Call("mlx5dv_create_cq").on(context).or_null(|| unsafe {
        hca(context)?;
        let mask = if more.is_null() { 0 } else { (*more).comp_mask };
        let has = |flag: u32| mask & u64::from(flag) != 0;
        if mask & !u64::from(KNOWN) != 0
            || has(MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) && (*more).flags != 0
        {
            return Err(UNSUPPORTED);
        }
        let len = entry_len(has(MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE).then(|| (*more).cqe_size))?;
        let cq = create_cq::create_ex(context, attr)?;
        (*cq).vendor_part::<CqPart>()?.entry_len.get_or_init(|| len);
        Ok(cq)
    })
}

/// A short message goes into its CQE unless the program has said otherwise, or it is a datagram.
pub(super) fn report(hca: &Arc<Hca>, qp: &Qp, may_scatter: bool) -> Result {
    let scatters = if may_scatter && qp.pair.transport() != Transport::Ud { usize::MAX } else { 0 };
    let reporting = Reporting { user_index: 0, scatters };
    qp.vendor_part::<QpPart>()?
        .reported
        .get_or(|| Reported::new(hca, &qp.pair, reporting))
        .map(drop)
}

/// # Safety
/// As for `ibv_create_qp_ex`; and `more` is null, or has the fields that its mask names.
pub unsafe extern "C" fn mlx5dv_create_qp(
    context: Option<&Context>,
    init: Option<&mut ibv_qp_init_attr_ex>,
    more: *const mlx5dv_qp_init_attr,
) -> *mut Qp {
    const KNOWN: u32 = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS
        | MLX5DV_QP_INIT_ATTR_MASK_DC
        | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
    const SCATTERING: u32 =
        MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    // SAFETY: the caller's promise. The new QP is nobody else's yet.
    Call("mlx5dv_create_qp").on(context).or_null(|| unsafe {
        let (hca, init) = (hca(context)?, init.ok_or(INVALID)?);
        let mask = if more.is_null() { 0 } else { (*more).comp_mask };
        let has = |flag: u32| mask & u64::from(flag) != 0;
        let flags =
            if has(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) { (*more).create_flags } else { 0 };
        if mask & !u64::from(KNOWN) != 0
            || flags & !SCATTERING != 0
            || has(MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) && (*more).send_ops_flags != 0
        {
            return Err(UNSUPPORTED);
        } else if flags == SCATTERING {
            return Err(invalid("create_flags both allows and disables scattering to CQEs"));
        } else if has(MLX5DV_QP_INIT_ATTR_MASK_DC) != (init.qp_type == IBV_QPT_DRIVER) {
            return Err(invalid("IBV_QPT_DRIVER and MLX5DV_QP_INIT_ATTR_MASK_DC need each other"));
        }
        let dc = has(MLX5DV_QP_INIT_ATTR_MASK_DC).then(|| (*more).dc_init_attr);
        let transport = dc.map(|dc| match dc.dc_type {
            MLX5DV_DCTYPE_DCI => Ok(Transport::Dci),
            MLX5DV_DCTYPE_DCT => Ok(Transport::Dct),
            _ => Err(invalid("dc_type is neither MLX5DV_DCTYPE_DCI nor MLX5DV_DCTYPE_DCT")),
        });
        let qp = create_qp::create_ex(init, transport.transpose()?)?;
        let finish = || {
            if let Some(dc) = dc.filter(|dc| dc.dc_type == MLX5DV_DCTYPE_DCT) {
                (&*qp).pair.set_dc_key(dc.dct_access_key)?;
            }
            report(hca, &*qp, flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE == 0)
        };
        finish().map(|()| qp).inspect_err(|_| Qp::free(qp))
    })
}
