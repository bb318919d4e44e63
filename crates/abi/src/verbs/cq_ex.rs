//! Polling an extended CQ: one completion at a time, read through accessors.

use std::ffi::c_int;

use rustix::io::Errno;

use super::cq::Cq;
use crate::errno::{INVALID, or_errno};
use crate::sys::*;

/// What the accessors can give.
pub const FIELDS: u32 = IBV_WC_EX_WITH_BYTE_LEN
    | IBV_WC_EX_WITH_IMM
    | IBV_WC_EX_WITH_QP_NUM
    | IBV_WC_EX_WITH_SRC_QP
    | IBV_WC_EX_WITH_SLID
    | IBV_WC_EX_WITH_SL
    | IBV_WC_EX_WITH_DLID_PATH_BITS;

/// The table of operations of every CQ.
pub fn operations() -> ibv_cq_ex {
    macro_rules! reader {
        ($field:ident: $type:ty) => {{
            extern "C" fn read(cq: &Cq) -> $type {
                cq.current.get().$field.into()
            }
            read as Slot
        }};
    }
    ibv_cq_ex {
        start_poll: start_poll as Slot,
        next_poll: next_poll as Slot,
        end_poll: end_poll as Slot,
        read_opcode: reader!(opcode: u32),
        read_vendor_err: reader!(vendor_err: u32),
        read_byte_len: reader!(byte_len: u32),
        read_imm_data: reader!(imm_data: u32),
        read_qp_num: reader!(qp_num: u32),
        read_src_qp: reader!(src_qp: u32),
        read_wc_flags: reader!(wc_flags: u32),
        read_slid: reader!(slid: u32),
        read_sl: reader!(sl: u8),
        read_dlid_path_bits: reader!(dlid_path_bits: u8),
        ..Default::default()
    }
}

/// On success, this thread has `current` to itself until `end_poll`.
extern "C" fn start_poll(cq: &Cq, attr: Option<&ibv_poll_cq_attr>) -> c_int {
    if attr.is_some_and(|attr| attr.comp_mask != 0) {
        return INVALID.report();
    }
    cq.polling.enter();
    let outcome = next_poll(cq);
    if outcome != 0 {
        cq.polling.leave();
    }
    outcome
}

extern "C" fn next_poll(cq: &Cq) -> c_int {
    or_errno(|| {
        if cq.queue.poll(1, |completion| cq.current.set(completion.into()))? == 0 {
            return Err(Errno::NOENT.into());
        }
        let (c, ibv_wc { wr_id, status, .. }) = (cq.as_c(), cq.current.get());
        // SAFETY: between `start_poll` and `end_poll`, only this thread uses these two fields.
        unsafe { ((*c).wr_id, (*c).status) = (wr_id, status) };
        Ok(())
    })
}

extern "C" fn end_poll(cq: &Cq) {
    cq.polling.leave();
}
