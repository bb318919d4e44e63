//! The `mlx5dv_wr_*` calls, which add to a batch of the `ibv_wr_*` calls.

use std::ptr;

use super::parts::{ExtendedQp, QpPart, hca_of};
use crate::errno::{INVALID, or_null};
use crate::sys::mlx5::mlx5dv_qp_ex;
use crate::sys::*;
use crate::verbs::qp::Qp;
use crate::verbs::wr;

pub extern "C" fn mlx5dv_qp_ex_from_ibv_qp_ex(qp: Option<&Qp>) -> *mut mlx5dv_qp_ex {
    // The header calls each without looking, so null would crash a mistaken program.
    let refused = unsupported as Slot;
    let c = mlx5dv_qp_ex {
        comp_mask: 0,
        wr_set_dc_addr: set_dc_addr as Slot,
        // A QP without streams ignores the last argument, which names one.
        wr_set_dc_addr_stream: set_dc_addr as Slot,
        wr_mr_interleaved: refused,
        wr_mr_list: refused,
        wr_mkey_configure: refused,
        wr_set_mkey_access_flags: refused,
        wr_set_mkey_layout_list: refused,
        wr_set_mkey_layout_interleaved: refused,
        wr_set_mkey_sig_block: refused,
        wr_raw_wqe: refused,
        wr_memcpy: refused,
        wr_set_mkey_crypto: refused,
    };
    or_null(|| {
        let qp = qp.ok_or(INVALID)?.usable()?;
        // SAFETY: the QP is usable.
        unsafe { hca_of(qp.public().qp_base.context) }?;
        let extended = qp.vendor_part::<QpPart>()?.extended.get_or_init(|| ExtendedQp { c, qp });
        Ok(ptr::from_ref(extended).cast::<mlx5dv_qp_ex>().cast_mut())
    })
}

fn qp_of(extended: &ExtendedQp) -> &Qp {
    // SAFETY: it is a part of that QP.
    unsafe { &*extended.qp }
}

extern "C" fn unsupported(qp: &ExtendedQp) {
    wr::unsupported(qp_of(qp));
}

extern "C" fn set_dc_addr(qp: &ExtendedQp, ah: *mut ibv_ah, dct: u32, key: u64) {
    wr::set_address(qp_of(qp), ah, dct, key);
}
