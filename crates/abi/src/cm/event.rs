//! Taking an event, and what that does to the id's C objects.

use std::ffi::c_int;
use std::ptr;

use rustix::io::Errno;
use softverbs_cm::{self as cm, EventKind};
use softverbs_observe::calls;
use softverbs_os::set_errno;

use super::channel::{Channel, Event};
use super::id::Id;
use super::qp::{attach, stop_qp, take_response};
use crate::arguments::Out;
use crate::errno::{Call, INVALID, Result, or_minus_one};
use crate::sanitizer;
use crate::sys::cm::*;

/// A cancellation point, so nothing may need dropping while it waits.
fn take_event(channel: &Channel) -> Result<*mut Event> {
    loop {
        let mut event = channel.next_event()?;
        // SAFETY: the token is the id's address, and it lives until the event is acknowledged.
        let owner = unsafe { &*ptr::with_exposed_provenance::<Id>(event.token) };
        let is_end = matches!(event.kind, EventKind::Rejected | EventKind::Disconnected);
        if is_end && owner.has_failed_to_connect.get() {
            continue;
        }
        let (id, listen_id) = match event.request.take() {
            None => (apply_event(owner, &mut event), ptr::null_mut()),
            Some(request) => match admit(channel, owner, request, &event) {
                Ok(id) => (id, owner.as_c()),
                // The peer is rejected, and the listener gets no event.
                Err(_) => continue,
            },
        };
        let (kind, status, param) = (event.kind as u32, event.status, param(&event));
        let c = rdma_cm_event { id, listen_id, event: kind, status, param };
        return Ok(Event::create(c, event));
    }
}

fn admit(
    channel: &Channel,
    listener: &Id,
    request: cm::Id,
    event: &cm::Event,
) -> Result<*mut rdma_cm_id> {
    let new = Id::adopt(request, channel, &listener.public());
    // SAFETY: it was just made.
    let id = unsafe { &*new };
    id.offer.set(event.param);
    let leave = || if listener.is_synchronous.get() { id.migrate(None) } else { Ok(()) };
    // SAFETY: nobody else has it yet.
    id.publish().and_then(|()| leave()).inspect_err(|_| unsafe { Id::discard(new) })?;
    Ok(new.cast())
}

/// The pointers in it last as long as the event.
fn param(event: &cm::Event) -> rdma_event_param {
    let private_data_len = event.private_data.len() as u8;
    let private_data = match private_data_len {
        0 => ptr::with_exposed_provenance(event.argument as usize),
        _ => event.private_data.as_ptr().cast(),
    };
    let mut param = rdma_event_param::default();
    match (event.datagram, event.param) {
        (Some(peer), _) => {
            let (ah_attr, qp_num, qkey) = (peer.address.into(), peer.qpn.get(), peer.qkey);
            param.ud = rdma_ud_param { private_data, private_data_len, ah_attr, qp_num, qkey };
        }
        (None, offer) => {
            param.conn = rdma_conn_param {
                private_data,
                private_data_len,
                responder_resources: offer.responder_resources,
                initiator_depth: offer.initiator_depth,
                flow_control: offer.flow_control.into(),
                retry_count: offer.retry_count,
                rnr_retry_count: offer.rnr_retry_count,
                srq: offer.srq.into(),
                qp_num: offer.qpn.get(),
            };
        }
    }
    param
}

/// Does the library's part of an event, which may turn it into another.
fn apply_event(id: &Id, event: &mut cm::Event) -> *mut rdma_cm_id {
    use EventKind::*;
    let outcome = match event.kind {
        AddressResolved => id.publish().map_err(|error| (AddressError, error)),
        RouteResolved => id.publish().map_err(|error| (RouteError, error)),
        ConnectResponse => take_response(id, event).map_err(|error| (ConnectError, error)),
        MulticastJoin => attach(id, event).map_err(|error| (MulticastError, error)),
        Rejected => {
            stop_qp(id);
            Ok(())
        }
        _ => Ok(()),
    };
    if let Err((kind, error)) = outcome {
        // librdmacm puts what its own call returned in the status.
        (event.kind, event.status) = (kind, -1);
        set_errno(error.errno());
    }
    id.as_c()
}

/// Waits for a synchronous id's next event, having acknowledged the one before.
pub(super) fn await_event(id: &Id) -> Result<*mut Event> {
    id.keep_event(ptr::null_mut());
    // SAFETY: the channel is the id's own.
    unsafe { Channel::from_c(id.public().channel) }.ok_or(INVALID).and_then(take_event)
}

/// Makes a call that leads to an event, and on a synchronous id waits for that. On another, the
/// thread that takes the event may destroy the id before the call has returned.
pub(super) fn perform(id: &Id, call: impl FnOnce(&cm::Id) -> Result<(), cm::Error>) -> Result {
    let is_synchronous = id.is_synchronous.get();
    call(&id.manager)?;
    if is_synchronous { complete(id) } else { Ok(()) }
}

/// Waits for the event that a synchronous id's call leads to, and keeps it.
pub(super) fn complete(id: &Id) -> Result {
    let event = await_event(id)?;
    id.keep_event(event);
    // SAFETY: the id keeps it.
    outcome(unsafe { &*event })
}

/// How a synchronous call reports its event.
pub(super) fn outcome(event: &cm::Event) -> Result {
    match event.status {
        _ if event.kind == EventKind::DeviceRemoval => Err(Errno::NODEV.into()),
        0 => Ok(()),
        status @ -4095..0 => Err(Errno::from_raw_os_error(-status).into()),
        // librdmacm takes the status of a datagram service's refusal for an error number.
        status @ 1..4096 if event.kind != EventKind::Rejected => {
            Err(Errno::from_raw_os_error(status).into())
        }
        _ => Err(Errno::CONNREFUSED.into()),
    }
}

/// A cancellation point.
pub extern "C" fn rdma_get_cm_event(channel: Option<&Channel>, event: Out<*mut Event>) -> c_int {
    or_minus_one(|| {
        let (channel, event) = channel.zip(event).ok_or(INVALID)?;
        calls::check_wait("rdma_get_cm_event", Default::default())?;
        event.write(take_event(channel)?);
        sanitizer::after_input();
        Ok(0)
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn rdma_ack_cm_event(event: *mut Event) -> c_int {
    sanitizer::before_output();
    or_minus_one(|| {
        // SAFETY: the caller's promise.
        unsafe {
            Call("rdma_ack_cm_event").check(event.as_ref().ok_or(INVALID)?.check_open())?;
            Event::free(event);
        }
        Ok(0)
    })
}

pub extern "C" fn rdma_write_cm_event(
    id: Option<&Id>,
    kind: u32,
    status: c_int,
    arg: u64,
) -> c_int {
    Call("rdma_write_cm_event").on(id).or_status(|| match (id, EventKind::from_raw(kind)) {
        (Some(id), Some(kind @ (EventKind::User | EventKind::Internal))) => {
            Ok(id.manager.raise(kind, status, arg)?)
        }
        _ => Err(INVALID),
    })
}
