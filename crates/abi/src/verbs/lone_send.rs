//! Posting one RC send or write with one buffer, as most calls do.
//!
//! Such a request takes the same steps as any other. But each function here is compiled for one kind
//! of request, and so lacks the branches for all the others.

use std::hint::assert_unchecked;
use std::ptr;

use softverbs_device::{Payload, SendRequest};
use softverbs_os::opaque;
use softverbs_proto::ids::Key;
use softverbs_proto::work::{Opcode, SendFlags, Sge};

use super::qp::Qp;
use crate::arguments::array;
use crate::sys::*;

/// Up to this length, a message is one packet and lies in its slot.
const SHORT: u32 = 64;

/// Returns whether it has posted the request. If not, it has changed nothing, and the caller posts
/// the request as it would any other.
///
/// # Safety
/// The request's SGEs are null or valid, and so is its buffer if it is inline.
#[inline(always)]
pub unsafe fn try_post(qp: &Qp, wr: &ibv_send_wr) -> bool {
    const SEND: u32 = Opcode::Send as u32;
    const WRITE: u32 = Opcode::Write as u32;
    // SAFETY: the caller's promise.
    unsafe {
        let (1, Some(sge)) = (wr.num_sge, wr.sg_list.as_ref()) else { return false };
        match (wr.opcode, wr.send_flags & IBV_SEND_INLINE != 0) {
            (WRITE, false) => post_registered::<true>(qp, wr, sge),
            (SEND, false) => post_registered::<false>(qp, wr, sge),
            (WRITE, true) => post_inline::<true>(qp, wr, sge),
            (SEND, true) => post_inline::<false>(qp, wr, sge),
            _ => false,
        }
    }
}

/// The fields that every kind of request has.
#[inline(always)]
pub fn new_request<'a>(wr: &ibv_send_wr, opcode: Opcode, payload: Payload<'a>) -> SendRequest<'a> {
    let flags = SendFlags::from_bits_truncate(wr.send_flags as u8);
    SendRequest { wr_id: wr.wr_id, flags, ..SendRequest::new(opcode, payload) }
}

#[inline(always)]
fn post_registered<const IS_WRITE: bool>(qp: &Qp, wr: &ibv_send_wr, sge: &ibv_sge) -> bool {
    let length @ 1..=SHORT = sge.length else { return post_any_length::<IS_WRITE>(qp, wr, sge) };
    let length = opaque(length);
    // SAFETY: that has just been tested. Knowing the bound, the compiler drops the branches for long
    // messages. It forgets one that it has only tested, but not one that it could not know.
    unsafe { assert_unchecked(length.wrapping_sub(1) < SHORT) };
    let sge = Sge { addr: sge.addr, length, lkey: Key(sge.lkey) };
    post::<IS_WRITE>(qp, wr, Payload::Registered(&[sge]))
}

#[inline(never)]
fn post_any_length<const IS_WRITE: bool>(qp: &Qp, wr: &ibv_send_wr, sge: &ibv_sge) -> bool {
    let sge = Sge { addr: sge.addr, length: sge.length, lkey: Key(sge.lkey) };
    post::<IS_WRITE>(qp, wr, Payload::Registered(&[sge]))
}

/// # Safety
/// The buffer can be read.
#[inline(never)]
unsafe fn post_inline<const IS_WRITE: bool>(qp: &Qp, wr: &ibv_send_wr, sge: &ibv_sge) -> bool {
    // SAFETY: the caller's promise.
    match unsafe { array(ptr::with_exposed_provenance(sge.addr as usize), sge.length) } {
        Ok(bytes) => post::<IS_WRITE>(qp, wr, Payload::Inline(&[bytes])),
        Err(_) => false,
    }
}

#[inline(always)]
fn post<const IS_WRITE: bool>(qp: &Qp, wr: &ibv_send_wr, payload: Payload<'_>) -> bool {
    // Given a reference, the compiler would read each field once and keep it.
    let wr = ptr::from_ref(wr);
    qp.check_open().is_ok()
        && qp.pair.try_post_send(
            #[inline(always)]
            move || {
                // SAFETY: it is the caller's reference.
                let wr = unsafe { &*wr };
                let opcode = if IS_WRITE { Opcode::Write } else { Opcode::Send };
                let mut request = new_request(wr, opcode, payload);
                if IS_WRITE {
                    // SAFETY: a write uses this member of the union.
                    let rdma = unsafe { &wr.wr.rdma };
                    (request.remote_addr, request.rkey) = (rdma.remote_addr, Key(rdma.rkey));
                }
                request
            },
        )
}
