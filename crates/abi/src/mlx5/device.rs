//! Finding, opening and querying an mlx5 adapter.

use std::ffi::c_int;

use softverbs_proto::profile::Features;

use super::parts::{hca, is_mlx5};
use crate::errno::{Call, INVALID, UNSUPPORTED, invalid, or_null};
use crate::sys::mlx5::*;
use crate::verbs::context::Context;
use crate::verbs::device::Device;
use crate::verbs::open::ibv_open_device;
use crate::verbs::query::on_demand_operations;

pub extern "C" fn mlx5dv_is_supported(device: Option<&Device>) -> bool {
    device.is_some_and(|device| is_mlx5(device.device.adapter()))
}

/// Every context has DEVX, as with current kernels.
///
/// # Safety
/// `attr` is null or valid.
pub unsafe extern "C" fn mlx5dv_open_device(
    device: Option<&Device>,
    attr: *const mlx5dv_context_attr,
) -> *mut Context {
    // SAFETY: the caller's promise.
    let (flags, mask) =
        unsafe { if attr.is_null() { (0, 0) } else { ((*attr).flags, (*attr).comp_mask) } };
    if !mlx5dv_is_supported(device) || mask != 0 {
        or_null(|| Err(UNSUPPORTED))
    } else if flags & !MLX5DV_CONTEXT_FLAGS_DEVX != 0 {
        Call("mlx5dv_open_device").or_null(|| Err(invalid("flags has an unknown bit")))
    } else {
        ibv_open_device(device)
    }
}

/// # Safety
/// `out` is null, or has the fields that its mask names.
pub unsafe extern "C" fn mlx5dv_query_device(
    context: Option<&Context>,
    out: *mut mlx5dv_context,
) -> c_int {
    const ANSWERED: u32 = MLX5DV_CONTEXT_MASK_DC_ODP_CAPS
        | MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS
        | MLX5DV_CONTEXT_MASK_DCI_STREAMS
        | MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM;
    Call("mlx5dv_query_device").on(context).or_errno(|| {
        hca(context)?;
        let adapter = context.filter(|_| !out.is_null()).ok_or(INVALID)?.adapter();
        let (features, limits) = (adapter.features(), &adapter.profile.limits);
        let with_dc = |value: u32| if features.contains(Features::DC) { value } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            let mask = (*out).comp_mask as u32 & ANSWERED;
            ((*out).version, (*out).flags) = (0, MLX5DV_CONTEXT_FLAGS_CQE_V1.into());
            (*out).comp_mask = mask.into();
            if mask & MLX5DV_CONTEXT_MASK_DC_ODP_CAPS != 0 {
                (*out).dc_odp_caps = with_dc(on_demand_operations(adapter));
            }
            if mask & MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS != 0 {
                (*out).num_lag_ports = 0;
            }
            if mask & MLX5DV_CONTEXT_MASK_DCI_STREAMS != 0 {
                (*out).dci_streams_caps = [0; 2];
            }
            if mask & MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM != 0 {
                (*out).max_dc_rd_atom = with_dc(limits.max_qp_rd_atom).into();
                (*out).max_dc_init_rd_atom = with_dc(limits.max_qp_init_rd_atom).into();
            }
        }
        Ok(())
    })
}
