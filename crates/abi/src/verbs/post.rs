//! Posting work requests.

use std::ffi::c_int;
use std::mem::{MaybeUninit, offset_of};
use std::ptr;

use rustix::io::Errno;
use softverbs_device::{Datagram, Payload, SendBatch, SendRequest, TagOperation, TagRequest};
use softverbs_os::tsan;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::limits::MAX_SGE;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Placement, Sge};

use super::ah::Ah;
use super::builder::Remote;
use super::lone_send::{self, new_request};
use super::qp::Qp;
use super::srq::Srq;
use super::window;
use crate::arguments::{Out, array, store};
use crate::errno::{Call, Error, INVALID, Result, invalid};
use crate::sanitizer;
use crate::sys::*;

// The program's lists of SGEs are read in place.
const _: () = assert!(
    size_of::<Sge>() == size_of::<ibv_sge>()
        && offset_of!(Sge, length) == offset_of!(ibv_sge, length)
        && offset_of!(Sge, lkey) == offset_of!(ibv_sge, lkey)
);

/// Posts a list of requests until one is refused, and stores that one in `bad`.
///
/// # Safety
/// `request` is null or valid, as is each pointer that `next` finds.
#[inline(always)]
unsafe fn post_list<T>(
    refuse: impl FnOnce(Error) -> c_int,
    mut request: *mut T,
    bad: Out<*mut T>,
    next: impl Fn(&T) -> *mut T,
    mut post: impl FnMut(&T) -> Result,
) -> c_int {
    // SAFETY: the caller's promise.
    while let Some(current) = unsafe { request.as_ref() } {
        if let Err(error) = post(current) {
            // Some programs pass null, expecting no failure.
            let _ = store(bad, request);
            return refuse(error);
        }
        request = next(current);
    }
    0
}

/// # Safety
/// The request's SGEs, its inline data, and the objects that it names are null or valid.
#[inline(always)]
unsafe fn push(
    batch: &mut SendBatch<'_>,
    transport: Transport,
    wr: &ibv_send_wr,
    placement: Placement,
    remote: Option<Remote>,
) -> Result {
    let Some(opcode) = Opcode::from_raw(wr.opcode) else {
        return Err(invalid("the opcode is unknown"));
    };
    let count = if opcode.has_data() { wr.num_sge } else { 0 };
    // SAFETY: the caller's promise.
    let sges = unsafe { array(wr.sg_list.cast(), count)? };
    let mut pieces = [MaybeUninit::uninit(); MAX_SGE as usize];
    // Adapters ignore the flag where the buffers are to be written.
    let payload = if wr.send_flags & IBV_SEND_INLINE != 0 && !opcode.returns_data() {
        let Some(pieces) = pieces.get_mut(..sges.len()) else {
            return Err(Error::mistake(Errno::NOMEM, "num_sge is above what any QP can have"));
        };
        for (piece, &Sge { addr, length, .. }) in pieces.iter_mut().zip(sges) {
            let bytes = ptr::with_exposed_provenance::<u8>(addr as usize);
            // SAFETY: the caller's promise.
            piece.write(unsafe { array(bytes, length)? });
        }
        // SAFETY: the loop wrote every piece.
        Payload::Inline(unsafe { pieces.assume_init_ref() })
    } else {
        Payload::Registered(sges)
    };

    let mut request = SendRequest { placement, ..new_request(wr, opcode, payload) };
    if opcode.uses_imm() {
        request.imm = wr.imm_data;
    }
    let binding;
    // SAFETY: the opcode and the transport say which member of the union is in use.
    unsafe {
        if transport == Transport::XrcSend {
            request.srqn = Qpn::new(wr.qp_type.xrc.remote_srqn);
        }
        if opcode == Opcode::BindWindow {
            binding = window::posted_binding(&wr.bind_mw)?;
            request.binding = Some(&binding);
        } else if opcode.is_atomic() {
            let atomic = &wr.wr.atomic;
            (request.remote_addr, request.rkey) = (atomic.remote_addr, Key(atomic.rkey));
            (request.compare_add, request.swap) = (atomic.compare_add, atomic.swap);
        } else if !opcode.is_send() {
            (request.remote_addr, request.rkey) = (wr.wr.rdma.remote_addr, Key(wr.wr.rdma.rkey));
        } else if matches!(transport, Transport::Ud | Transport::Srd) && remote.is_none() {
            let ibv_send_wr_ud { ah, remote_qpn, remote_qkey } = wr.wr.ud;
            let ah = ah.cast::<Ah>().as_ref();
            let ah = ah.ok_or(invalid("a datagram needs an address handle in wr.ud.ah"))?;
            ah.check_open()?;
            request.datagram = Some(Datagram { ah, qpn: Qpn::new(remote_qpn), qkey: remote_qkey });
        }
        if let Some(Remote { ah, qpn, key }) = remote {
            let ah = ah.cast::<Ah>().as_ref().ok_or(invalid("the address handle is null"))?;
            ah.check_open()?;
            request.datagram = Some(Datagram { ah, qpn: Qpn::new(qpn), qkey: key as u32 });
            request.dc_key = key;
        }
    }
    Ok(batch.push(&request)?)
}

/// # Safety
/// `wr` is a list of requests that are valid for [`push`].
pub unsafe extern "C" fn post_send(
    qp: &Qp,
    wr: *mut ibv_send_wr,
    bad: Out<*mut ibv_send_wr>,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match wr.as_ref().filter(|wr| wr.next.is_null() && !tsan::is_on()) {
            Some(lone) if lone_send::try_post(qp, lone) => 0,
            _ => post_sends(qp, wr, bad),
        }
    }
}

/// # Safety
/// As for [`post_send`].
#[inline(never)]
unsafe fn post_sends(qp: &Qp, wr: *mut ibv_send_wr, bad: Out<*mut ibv_send_wr>) -> c_int {
    let refuse = |error| qp.refuse(Call("ibv_post_send"), error);
    sanitizer::before_send(|| qp.public().qp_base.qp_num);
    let transport = qp.pair.transport();
    match qp.check_open().and_then(|()| Ok(qp.pair.send_batch()?)) {
        // SAFETY: the caller's promise.
        Ok(mut batch) => unsafe {
            post_list(
                refuse,
                wr,
                bad,
                |wr| wr.next,
                #[inline(always)]
                |wr| push(&mut batch, transport, wr, Placement::empty(), None),
            )
        },
        Err(error) => {
            let _ = store(bad, wr);
            refuse(error)
        }
    }
}

/// Posts all of `requests`, or none. A flush has a placement, for which C has no field.
///
/// # Safety
/// Each is valid for [`push`].
pub unsafe fn send_all(
    qp: &Qp,
    requests: &[(ibv_send_wr, Placement)],
    remotes: &[Option<Remote>],
) -> Result {
    let (mut batch, transport) = (qp.pair.send_batch()?, qp.pair.transport());
    let mut remotes = remotes.iter().copied();
    // SAFETY: the caller's promise.
    let outcome = requests.iter().try_for_each(|(wr, placement)| unsafe {
        push(&mut batch, transport, wr, *placement, remotes.next().flatten())
    });
    outcome.inspect_err(|_| batch.abort())
}

/// # Safety
/// `wr` is a list of requests whose SGEs are null or valid.
#[inline(always)]
pub(super) unsafe fn post_receives(
    refuse: impl FnOnce(Error) -> c_int,
    wr: *mut ibv_recv_wr,
    bad: Out<*mut ibv_recv_wr>,
    post: impl Fn(u64, &[Sge]) -> Result,
) -> c_int {
    sanitizer::before_output();
    // SAFETY: the caller's promise.
    unsafe {
        post_list(
            refuse,
            wr,
            bad,
            |wr| wr.next,
            |wr| post(wr.wr_id, array(wr.sg_list.cast(), wr.num_sge)?),
        )
    }
}

/// # Safety
/// As for [`post_receives`].
pub unsafe extern "C" fn post_recv(
    qp: &Qp,
    wr: *mut ibv_recv_wr,
    bad: Out<*mut ibv_recv_wr>,
) -> c_int {
    // SAFETY: the caller's promise.
    let (wr_id, sge) = unsafe {
        // Most calls post one buffer, and so need none of the loops.
        let lone = wr.as_ref().filter(|wr| wr.next.is_null() && wr.num_sge == 1);
        match lone.and_then(|wr| Some((wr.wr_id, *wr.sg_list.cast::<Sge>().as_ref()?))) {
            Some(receive) => receive,
            None => return post_receive_list(qp, wr, bad),
        }
    };
    sanitizer::before_output();
    let Err(error) = post_receive(qp, wr_id, &[sge]) else { return 0 };
    let _ = store(bad, wr);
    qp.refuse(Call("ibv_post_recv"), error)
}

#[inline(always)]
fn post_receive(qp: &Qp, wr_id: u64, sges: &[Sge]) -> Result {
    qp.check_open()?;
    Ok(qp.pair.post_recv(wr_id, sges)?)
}

/// # Safety
/// As for [`post_receives`].
#[inline(never)]
unsafe fn post_receive_list(qp: &Qp, wr: *mut ibv_recv_wr, bad: Out<*mut ibv_recv_wr>) -> c_int {
    let refuse = |error| qp.refuse(Call("ibv_post_recv"), error);
    // SAFETY: the caller's promise.
    unsafe { post_receives(refuse, wr, bad, |wr_id, sges| post_receive(qp, wr_id, sges)) }
}

/// # Safety
/// As for [`post_receives`].
pub unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    wr: *mut ibv_recv_wr,
    bad: Out<*mut ibv_recv_wr>,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        post_receives(
            |error| {
                let error = if srq.check_open().is_ok() { error.on(srq.profile()) } else { error };
                Call("ibv_post_srq_recv").refuse(error)
            },
            wr,
            bad,
            |wr_id, sges| srq.check_open().and_then(|()| Ok(srq.post_recv(wr_id, sges)?)),
        )
    }
}

/// # Safety
/// The SGEs of a request that adds a buffer are null or valid.
unsafe fn tag_request(wr: &ibv_ops_wr) -> Result<TagRequest<'_>> {
    let operation = match wr.opcode {
        IBV_WR_TAG_ADD => {
            let ibv_ops_wr_add { recv_wr_id, sg_list, num_sge, tag, mask } = wr.tm.add;
            // SAFETY: the caller's promise.
            let sges = unsafe { array(sg_list.cast(), num_sge)? };
            TagOperation::Add { recv_wr_id, sges, tag, mask }
        }
        IBV_WR_TAG_DEL => TagOperation::Delete { handle: wr.tm.handle },
        IBV_WR_TAG_SYNC => TagOperation::Synchronise,
        _ => return Err(INVALID),
    };
    let unexpected = (wr.flags & IBV_OPS_TM_SYNC != 0).then_some(&wr.tm.unexpected_cnt).copied();
    let signalled = wr.flags & IBV_OPS_SIGNALED != 0;
    Ok(TagRequest { wr_id: wr.wr_id, operation, signalled, unexpected })
}

/// # Safety
/// `wr` is a list of requests that are valid for [`tag_request`].
pub unsafe extern "C" fn post_srq_ops(
    srq: &Srq,
    mut wr: *mut ibv_ops_wr,
    bad: Out<*mut ibv_ops_wr>,
) -> c_int {
    sanitizer::before_output();
    // SAFETY: the caller's promise.
    while let Some(current) = unsafe { wr.as_mut() } {
        // SAFETY: the caller's promise.
        let request = srq.check_open().and_then(|()| unsafe { tag_request(current) });
        match request.and_then(|it| Ok(srq.post_tag_request(&it)?)) {
            Ok(handle) => handle.into_iter().for_each(|handle| current.tm.handle = handle),
            Err(error) => {
                let _ = store(bad, wr);
                return Call("ibv_post_srq_ops").refuse(error);
            }
        }
        wr = current.next;
    }
    0
}
