//! Polling an extended CQ: one completion at a time, read through accessors.

use std::ffi::c_int;

use rustix::io::Errno;
use softverbs_os::clock;
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{Completion, CompletionFlags};

use super::cq::Cq;
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, or_errno};
use crate::sanitizer;
use crate::sys::*;

/// What the accessors can give.
pub const FIELDS: u32 = IBV_WC_EX_WITH_BYTE_LEN
    | IBV_WC_EX_WITH_IMM
    | IBV_WC_EX_WITH_QP_NUM
    | IBV_WC_EX_WITH_SRC_QP
    | IBV_WC_EX_WITH_SLID
    | IBV_WC_EX_WITH_SL
    | IBV_WC_EX_WITH_DLID_PATH_BITS
    | IBV_WC_EX_WITH_TM_INFO
    | TIMES;

pub const TIMES: u32 =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

/// The table of operations of a CQ. One that is single-threaded takes no lock between calls.
pub fn operations(single_threaded: bool) -> ibv_cq_ex {
    macro_rules! reader {
        ($field:ident: $type:ty) => {{
            extern "C" fn read(cq: &Cq) -> $type {
                ibv_wc::from(&cq.current.get()).$field.into()
            }
            read as Slot
        }};
    }
    let (start_poll, end_poll) = match single_threaded {
        true => (start_poll::<false> as Slot, end_poll::<false> as Slot),
        false => (start_poll::<true> as Slot, end_poll::<true> as Slot),
    };
    ibv_cq_ex {
        start_poll,
        next_poll: next_poll as Slot,
        end_poll,
        read_opcode: reader!(opcode: u32),
        read_vendor_err: read_vendor_err as Slot,
        read_byte_len: reader!(byte_len: u32),
        read_imm_data: reader!(imm_data: u32),
        read_qp_num: reader!(qp_num: u32),
        read_src_qp: reader!(src_qp: u32),
        read_wc_flags: reader!(wc_flags: u32),
        read_slid: reader!(slid: u32),
        read_sl: reader!(sl: u8),
        read_dlid_path_bits: reader!(dlid_path_bits: u8),
        read_flow_tag: read_flow_tag as Slot,
        read_tm_info: read_tm_info as Slot,
        read_completion_ts: read_time as Slot,
        read_completion_wallclock_ns: read_wall_clock as Slot,
        ..Default::default()
    }
}

extern "C" fn read_tm_info(cq: &Cq, out: Out<ibv_wc_tm_info>) {
    let is_match = cq.current.get().flags.contains(CompletionFlags::TM_MATCH);
    let info = if is_match { cq.queue.tag_info() } else { TagInfo::default() };
    let _ = store(out, ibv_wc_tm_info { tag: info.tag, r#priv: info.app_ctx });
}

extern "C" fn read_vendor_err(cq: &Cq) -> u32 {
    cq.queue.profile().vendor_error(cq.current.get().status)
}

/// A frame has its tag where other messages have their immediate data or their key.
extern "C" fn read_flow_tag(cq: &Cq) -> u32 {
    let Completion { flags, imm, .. } = cq.current.get();
    if flags.intersects(CompletionFlags::WITH_IMM | CompletionFlags::WITH_INV) { 0 } else { imm }
}

extern "C" fn read_time(cq: &Cq) -> u64 {
    cq.current.get().time
}

extern "C" fn read_wall_clock(cq: &Cq) -> u64 {
    clock::to_wall_clock(read_time(cq))
}

/// On success, this thread has `current` to itself until `end_poll`.
extern "C" fn start_poll<const LOCKS: bool>(cq: &Cq, attr: Option<&ibv_poll_cq_attr>) -> c_int {
    if attr.is_some_and(|attr| attr.comp_mask != 0) {
        return INVALID.report();
    }
    if let Err(error) = Call("ibv_start_poll").check(cq.check_open()) {
        return error.report();
    }
    if LOCKS {
        cq.polling.enter();
    }
    let outcome = step("ibv_start_poll", cq);
    if outcome != 0 {
        end_poll::<LOCKS>(cq);
    }
    outcome
}

extern "C" fn next_poll(cq: &Cq) -> c_int {
    step("ibv_next_poll", cq)
}

/// Moves on to the next completion, for the call `name`.
#[inline(always)]
fn step(name: &'static str, cq: &Cq) -> c_int {
    or_errno(|| {
        if cq.queue.poll_as(name, 1, |completion| cq.current.set(*completion))? == 0 {
            return Err(Errno::NOENT.into());
        }
        let (c, completion @ Completion { wr_id, status, .. }) = (cq.as_c(), cq.current.get());
        sanitizer::after_completion(&completion);
        // SAFETY: between `start_poll` and `end_poll`, only this thread uses these two fields.
        unsafe { ((*c).wr_id, (*c).status) = (wr_id, status as u32) };
        Ok(())
    })
}

extern "C" fn end_poll<const LOCKS: bool>(cq: &Cq) {
    if LOCKS {
        cq.polling.leave();
    }
}
