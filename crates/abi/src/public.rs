//! What messages call each public structure, and where it has the kernel's handle of its object.

use crate::sys::cm::{rdma_cm_event, rdma_cm_id, rdma_event_channel};
use crate::sys::mlx5::{
    mlx5dv_devx_event_channel, mlx5dv_devx_obj, mlx5dv_devx_uar, mlx5dv_devx_umem,
};
use crate::sys::*;

pub trait Public {
    const KIND: &str;

    /// Linux finds the object by this field, so a set-up call fails if that has been overwritten.
    ///
    /// # Safety
    /// `this` is valid. Other threads may be writing its other fields.
    unsafe fn handle(_this: *const Self) -> u32 {
        0
    }
}

macro_rules! public {
    ($($type:ty: $kind:literal $(by $($field:ident).+)?,)+) => {$(
        impl Public for $type {
            const KIND: &str = $kind;
            $(unsafe fn handle(this: *const Self) -> u32 {
                // SAFETY: the caller's promise.
                unsafe { (*this).$($field).+ }
            })?
        }
    )+};
}

public! {
    ibv_device: "device",
    ibv_context: "context",
    verbs_context: "context",
    ibv_pd: "PD" by handle,
    ibv_td: "thread domain",
    ibv_xrcd: "XRC domain",
    ibv_mr: "region" by handle,
    ibv_mw: "window" by handle,
    ibv_dm: "device memory" by handle,
    (): "buffer",
    ibv_comp_channel: "completion channel",
    ibv_comp_cntr: "counter" by handle,
    ibv_cq_ex: "CQ" by handle,
    ibv_srq: "SRQ" by handle,
    ibv_qp_ex: "QP" by qp_base.handle,
    ibv_flow: "flow",
    ibv_wq: "work queue" by handle,
    ibv_rwq_ind_table: "indirection table",
    ibv_ah: "address handle" by handle,
    mlx5dv_devx_obj: "DEVX object",
    mlx5dv_devx_umem: "umem",
    mlx5dv_devx_uar: "UAR",
    mlx5dv_devx_event_channel: "event channel",
    rdma_event_channel: "event channel",
    rdma_cm_id: "id",
    rdma_cm_event: "event",
}
