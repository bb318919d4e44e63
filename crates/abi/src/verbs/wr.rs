//! The `ibv_wr_*` calls. They collect ordinary work requests, which `wr_complete` posts together.

use std::ffi::{c_int, c_void};

use softverbs_proto::profile::{Features, Profile};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{ATOMIC_LEN, Opcode, Placement};

use super::builder::{Batch, Builder, Remote};
use super::qp::Qp;
use super::{lone_send, post};
use crate::arguments::array;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, or_null};
use crate::sanitizer;
use crate::sys::*;

/// Checks `send_ops_flags`, most of whose bit numbers are opcodes.
pub fn check_operations(flags: u64, transport: Transport, profile: &Profile) -> Result {
    if !profile.has(Features::EXTENDED_QP) {
        return Err(softverbs_device::Error::Lacks(Features::EXTENDED_QP).into());
    }
    let opcode = |bit| match 1u32.checked_shl(bit)? {
        IBV_QP_EX_WITH_FLUSH => Some(Opcode::Flush),
        IBV_QP_EX_WITH_ATOMIC_WRITE => Some(Opcode::AtomicWrite),
        flag => Opcode::from_raw(bit).filter(|_| flag < IBV_QP_EX_WITH_FLUSH),
    };
    let is_offered = |it: Opcode| it.runs_on(transport) && profile.has(Features::for_opcode(it));
    let runs = |bit| opcode(bit).is_some_and(is_offered);
    if (0..u64::BITS).all(|bit| flags >> bit & 1 == 0 || runs(bit)) {
        Ok(())
    } else {
        Err(UNSUPPORTED)
    }
}

#[inline]
fn builder_of(qp: &Qp) -> Option<&Builder> {
    qp.check_open().ok().and_then(|()| qp.builder.as_deref())
}

pub extern "C" fn ibv_qp_to_qp_ex(qp: Option<&Qp>) -> *mut ibv_qp_ex {
    or_null(|| {
        let qp = qp.ok_or(INVALID)?;
        builder_of(qp).map(|_| qp.as_c()).ok_or(UNSUPPORTED)
    })
}

/// The table of operations of a QP that has a builder.
pub fn operations() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_start: start as Slot,
        wr_complete: complete as Slot,
        wr_abort: abort as Slot,
        wr_send: send as Slot,
        wr_send_imm: send_imm as Slot,
        wr_rdma_write: write as Slot,
        wr_rdma_write_imm: write_imm as Slot,
        wr_rdma_read: read as Slot,
        wr_atomic_cmp_swp: compare_swap as Slot,
        wr_atomic_fetch_add: fetch_add as Slot,
        wr_set_ud_addr: set_ud_addr as Slot,
        wr_set_sge: set_sge as Slot,
        wr_set_sge_list: set_sge_list as Slot,
        wr_set_inline_data: set_inline_data as Slot,
        wr_set_inline_data_list: set_inline_data_list as Slot,
        wr_bind_mw: bind_mw as Slot,
        wr_local_inv: local_inv as Slot,
        wr_send_inv: send_inv as Slot,
        wr_set_xrc_srqn: set_xrc_srqn as Slot,
        wr_atomic_write: atomic_write as Slot,
        wr_flush: flush as Slot,
        // The headers call it without looking, so null would crash a mistaken program.
        wr_send_tso: unsupported as Slot,
        ..Default::default()
    }
}

/// Takes one step in building the batch, unless an earlier one failed.
#[inline]
fn step(qp: &Qp, change: impl FnOnce(&mut Batch) -> Result) {
    if let Some(Ok(mut batch)) = builder_of(qp).map(|builder| builder.batch.try_borrow_mut())
        && batch.error.is_none()
    {
        batch.error = change(&mut batch).err();
    }
}

#[inline]
fn begin(qp: &Qp, opcode: Opcode, imm_data: u32, wr: ibv_send_wr_wr) {
    // SAFETY: the program sets these two fields before each call, inside the section.
    let (wr_id, flags) = unsafe { ((*qp.as_c()).wr_id, (*qp.as_c()).wr_flags) };
    // The call that gives the data decides whether it is inline.
    let send_flags = flags & !IBV_SEND_INLINE;
    let opcode = opcode as u32;
    step(qp, |batch| {
        batch.begin(ibv_send_wr { wr_id, opcode, send_flags, imm_data, wr, ..Default::default() })
    });
}

fn rdma(rkey: u32, remote_addr: u64) -> ibv_send_wr_wr {
    ibv_send_wr_wr { rdma: ibv_send_wr_rdma { remote_addr, rkey } }
}

fn atomic(rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) -> ibv_send_wr_wr {
    ibv_send_wr_wr { atomic: ibv_send_wr_atomic { remote_addr, compare_add, swap, rkey } }
}

extern "C" fn start(qp: &Qp) {
    if let Some(builder) = builder_of(qp) {
        builder.section.enter();
    }
}

/// Ends the batch after `post` has had it, whatever comes of that.
fn finish<T>(qp: &Qp, post: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
    let builder = qp.check_open().and_then(|()| builder_of(qp).ok_or(INVALID))?;
    let outcome = builder.batch.try_borrow_mut().map_or(Err(INVALID), |mut batch| {
        let outcome = batch.error.take().map_or_else(|| post(&mut batch), Err);
        batch.clear();
        outcome
    });
    builder.section.leave();
    outcome
}

/// # Safety
/// The address handles, windows and regions in the batch still exist.
unsafe extern "C" fn complete(qp: &Qp) -> c_int {
    let outcome = finish(qp, |batch| {
        batch.link();
        sanitizer::before_send(|| qp.pair.number().get());
        // SAFETY: the caller's promise; all other pointers lead into the batch.
        unsafe {
            if let [(wr, _)] = &batch.requests[..]
                && lone_send::try_post(qp, wr)
            {
                return Ok(());
            }
            post::send_all(qp, &batch.requests, &batch.remotes)
        }
    });
    outcome.map_or_else(|error| qp.refuse(Call("ibv_wr_complete"), error), |()| 0)
}

extern "C" fn abort(qp: &Qp) {
    let _ = finish(qp, |_| Ok(()));
}

pub extern "C" fn unsupported(qp: &Qp) {
    step(qp, |_| Err(UNSUPPORTED));
}

extern "C" fn send(qp: &Qp) {
    begin(qp, Opcode::Send, 0, Default::default());
}

extern "C" fn send_imm(qp: &Qp, imm_data: u32) {
    begin(qp, Opcode::SendWithImm, imm_data, Default::default());
}

extern "C" fn write(qp: &Qp, rkey: u32, remote_addr: u64) {
    begin(qp, Opcode::Write, 0, rdma(rkey, remote_addr));
}

extern "C" fn write_imm(qp: &Qp, rkey: u32, remote_addr: u64, imm_data: u32) {
    begin(qp, Opcode::WriteWithImm, imm_data, rdma(rkey, remote_addr));
}

extern "C" fn read(qp: &Qp, rkey: u32, remote_addr: u64) {
    begin(qp, Opcode::Read, 0, rdma(rkey, remote_addr));
}

extern "C" fn compare_swap(qp: &Qp, rkey: u32, remote_addr: u64, compare: u64, swap: u64) {
    begin(qp, Opcode::CompareSwap, 0, atomic(rkey, remote_addr, compare, swap));
}

extern "C" fn fetch_add(qp: &Qp, rkey: u32, remote_addr: u64, add: u64) {
    begin(qp, Opcode::FetchAdd, 0, atomic(rkey, remote_addr, add, 0));
}

extern "C" fn send_inv(qp: &Qp, rkey: u32) {
    begin(qp, Opcode::SendWithInvalidate, rkey, Default::default());
}

extern "C" fn local_inv(qp: &Qp, rkey: u32) {
    begin(qp, Opcode::LocalInvalidate, rkey, Default::default());
}

extern "C" fn bind_mw(qp: &Qp, mw: *mut ibv_mw, rkey: u32, info: Option<&ibv_mw_bind_info>) {
    begin(qp, Opcode::BindWindow, 0, Default::default());
    step(qp, |batch| {
        batch.latest()?.bind_mw =
            ibv_send_wr_bind_mw { mw, rkey, bind_info: *info.ok_or(INVALID)? };
        Ok(())
    });
}

/// # Safety
/// `word` is null or holds eight bytes.
unsafe extern "C" fn atomic_write(qp: &Qp, rkey: u32, remote_addr: u64, word: *mut c_void) {
    begin(qp, Opcode::AtomicWrite, 0, rdma(rkey, remote_addr));
    // SAFETY: the caller's promise.
    unsafe { set_inline_data(qp, word, ATOMIC_LEN as usize) };
}

extern "C" fn flush(qp: &Qp, rkey: u32, remote_addr: u64, len: usize, placement: u8, level: u8) {
    let len = match level.into() {
        IBV_FLUSH_RANGE => u32::try_from(len).ok(),
        IBV_FLUSH_MR => Some(0),
        _ => None,
    };
    begin(qp, Opcode::Flush, len.unwrap_or(0), rdma(rkey, remote_addr));
    step(qp, |batch| {
        let placement = len.and(Placement::from_bits(placement)).ok_or(INVALID)?;
        batch.requests.last_mut().ok_or(INVALID)?.1 = placement;
        Ok(())
    });
}

extern "C" fn set_xrc_srqn(qp: &Qp, remote_srqn: u32) {
    step(qp, |batch| batch.latest().map(|it| it.qp_type.xrc = ibv_send_wr_xrc { remote_srqn }));
}

/// Gives the latest request of a DC initiator or an SRD QP its destination.
pub fn set_address(qp: &Qp, ah: *mut ibv_ah, qpn: u32, key: u64) {
    step(qp, |batch| batch.set_remote(Remote { ah, qpn, key }));
}

extern "C" fn set_ud_addr(qp: &Qp, ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32) {
    if builder_of(qp).is_some() && qp.pair.transport() == Transport::Srd {
        return set_address(qp, ah, remote_qpn, remote_qkey.into());
    }
    step(qp, |batch| {
        batch.latest()?.wr.ud = ibv_send_wr_ud { ah, remote_qpn, remote_qkey };
        Ok(())
    });
}

extern "C" fn set_sge(qp: &Qp, lkey: u32, addr: u64, length: u32) {
    step(qp, |batch| batch.set_sges(&[ibv_sge { addr, length, lkey }]));
}

/// # Safety
/// `sges` is null or holds `count` elements.
unsafe extern "C" fn set_sge_list(qp: &Qp, count: usize, sges: *const ibv_sge) {
    // SAFETY: the caller's promise.
    step(qp, |batch| batch.set_sges(unsafe { array(sges, count)? }));
}

/// # Safety
/// `addr` is null or holds `length` bytes.
unsafe extern "C" fn set_inline_data(qp: &Qp, addr: *mut c_void, length: usize) {
    // SAFETY: the caller's promise.
    step(qp, |batch| unsafe { batch.set_inline(&[ibv_data_buf { addr, length }]) });
}

/// # Safety
/// `buffers` is null or holds `count` readable buffers.
unsafe extern "C" fn set_inline_data_list(qp: &Qp, count: usize, buffers: *const ibv_data_buf) {
    // SAFETY: the caller's promise.
    step(qp, |batch| unsafe { batch.set_inline(array(buffers, count)?) });
}
