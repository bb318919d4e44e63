//! What a QP promises beyond the specification.

use std::ffi::c_int;

use softverbs_proto::qp::{AttrMask, QpAttr};

use super::qp::Qp;
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, Result, invalid};
use crate::sys::*;

/// Enhanced connection establishment lets two adapters of one vendor agree on extensions of the
/// transport. This one needs none, so the two ends always agree on the empty set.
fn ece_of(qp: Option<&Qp>) -> Result<ibv_ece> {
    Ok(ibv_ece {
        vendor_id: qp.ok_or(INVALID)?.pair.profile().identity.vendor_id,
        options: 0,
        comp_mask: 0,
    })
}

pub extern "C" fn ibv_query_ece(qp: Option<&Qp>, ece: Out<ibv_ece>) -> c_int {
    Call("ibv_query_ece").on(qp).or_errno(|| store(ece, ece_of(qp)?))
}

/// Leaves the options that were accepted in `ece`.
pub extern "C" fn ibv_set_ece(qp: Option<&Qp>, ece: Option<&mut ibv_ece>) -> c_int {
    Call("ibv_set_ece").on(qp).or_errno(|| {
        let (ours, ece) = (ece_of(qp)?, ece.filter(|ece| ece.comp_mask == 0).ok_or(INVALID)?);
        if ece.vendor_id != ours.vendor_id {
            return Err(invalid("the options are another vendor's"));
        }
        *ece = ours;
        Ok(())
    })
}

/// Packets leave evenly, which is within any size of burst.
pub extern "C" fn modify_qp_rate_limit(
    qp: Option<&Qp>,
    attr: Option<&ibv_qp_rate_limit_attr>,
) -> c_int {
    Call("ibv_modify_qp_rate_limit").on(qp).or_errno(|| {
        let (qp, attr) = qp.zip(attr.filter(|attr| attr.comp_mask == 0)).ok_or(INVALID)?;
        let attr = QpAttr { rate_limit: attr.rate_limit, ..QpAttr::default() };
        Ok(qp.pair.modify(&attr, AttrMask::RATE_LIMIT).map(drop)?)
    })
}

/// The last byte of a message lands last, but the others in any order. That is less than either
/// of the promises that this call can make.
pub extern "C" fn ibv_query_qp_data_in_order(_qp: Option<&Qp>, _opcode: u32, _flags: u32) -> c_int {
    0
}
