//! Posting one RC send or write with one buffer, as most calls do.
//!
//! Such a request takes the same steps as any other. But each function here is compiled for one kind
//! of request, and so lacks the branches for all the others.

use std::ffi::c_int;
use std::ptr;

use softverbs_device::{Payload, SendRequest};
use softverbs_proto::ids::Key;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, SendFlags, Sge};

use super::qp::Qp;
use crate::arguments::{Out, array, store};
use crate::errno::{Call, Result};
use crate::sys::*;

/// Up to this length, a message is one packet and lies in its slot.
const SHORT: u32 = 64;

/// Posts the request for which [`poster`] returned it, as `ibv_post_send` does. The request's buffer
/// must be valid if it is inline.
pub type Poster = unsafe fn(&Qp, *mut ibv_send_wr, Out<*mut ibv_send_wr>, &Call) -> c_int;

/// `None` if the request is of another kind.
#[inline(always)]
pub fn poster(qp: &Qp, wr: &ibv_send_wr) -> Option<Poster> {
    const SEND: u32 = Opcode::Send as u32;
    const WRITE: u32 = Opcode::Write as u32;
    if qp.pair.transport() != Transport::Rc || wr.num_sge != 1 || wr.sg_list.is_null() {
        return None;
    }
    match (wr.opcode, wr.send_flags & IBV_SEND_INLINE != 0) {
        (WRITE, false) => Some(post::<true, false>),
        (SEND, false) => Some(post::<false, false>),
        (WRITE, true) => Some(post::<true, true>),
        (SEND, true) => Some(post::<false, true>),
        _ => None,
    }
}

/// The fields that every kind of request has.
#[inline(always)]
pub fn new_request<'a>(wr: &ibv_send_wr, opcode: Opcode, payload: Payload<'a>) -> SendRequest<'a> {
    let flags = SendFlags::from_bits_truncate(wr.send_flags as u8);
    SendRequest { wr_id: wr.wr_id, flags, ..SendRequest::new(opcode, payload) }
}

/// # Safety
/// As [`Poster`] says.
unsafe fn post<const IS_WRITE: bool, const IS_INLINE: bool>(
    qp: &Qp,
    wr: *mut ibv_send_wr,
    bad: Out<*mut ibv_send_wr>,
    call: &Call,
) -> c_int {
    // SAFETY: `poster` has seen the request, and that it has one SGE.
    let (request, &Sge { addr, length, lkey }) = unsafe { (&*wr, &*(*wr).sg_list.cast()) };
    // SAFETY: the caller's promise.
    let outcome = unsafe {
        if !IS_INLINE && (1..=SHORT).contains(&length) {
            post_buffer::<IS_WRITE, false>(qp, request, addr, length, lkey)
        } else {
            post_any_length::<IS_WRITE, IS_INLINE>(qp, request)
        }
    };
    let Err(error) = outcome else { return 0 };
    let _ = store(bad, wr);
    qp.refuse(*call, error)
}

/// # Safety
/// As for [`post`].
#[inline(never)]
unsafe fn post_any_length<const IS_WRITE: bool, const IS_INLINE: bool>(
    qp: &Qp,
    wr: &ibv_send_wr,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let Sge { addr, length, lkey } = *wr.sg_list.cast();
        post_buffer::<IS_WRITE, IS_INLINE>(qp, wr, addr, length, lkey)
    }
}

/// # Safety
/// With `IS_INLINE`, the buffer can be read.
#[inline(always)]
unsafe fn post_buffer<const IS_WRITE: bool, const IS_INLINE: bool>(
    qp: &Qp,
    wr: &ibv_send_wr,
    addr: u64,
    length: u32,
    lkey: Key,
) -> Result {
    qp.check_open()?;
    let (sges, pieces) = ([Sge { addr, length, lkey }], &mut [&[][..]]);
    let payload = if IS_INLINE {
        // SAFETY: the caller's promise.
        pieces[0] = unsafe { array(ptr::with_exposed_provenance(addr as usize), length)? };
        Payload::Inline(pieces)
    } else {
        Payload::Registered(&sges)
    };
    let mut request = new_request(wr, if IS_WRITE { Opcode::Write } else { Opcode::Send }, payload);
    if IS_WRITE {
        // SAFETY: a write uses this member of the union.
        let rdma = unsafe { &wr.wr.rdma };
        (request.remote_addr, request.rkey) = (rdma.remote_addr, Key(rdma.rkey));
    }
    Ok(qp.pair.post_rc_send(&request)?)
}
