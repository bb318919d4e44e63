//! Asynchronous events.

use std::ffi::c_int;
use std::ptr;

use softverbs_observe::calls::{self, Scoped};
use softverbs_proto::event::EventKind;

use super::context::Context;
use super::cq::Cq;
use super::qp::Qp;
use super::srq::Srq;
use crate::arguments::Out;
use crate::errno::{Call, INVALID, or_minus_one};
use crate::sanitizer;
use crate::sys::*;

/// A cancellation point, so nothing here may need dropping.
pub extern "C" fn ibv_get_async_event(
    context: Option<&Context>,
    out: Out<ibv_async_event>,
) -> c_int {
    or_minus_one(|| {
        let (context, out) = context.zip(out).ok_or(INVALID)?;
        Call("ibv_get_async_event").check(context.check_open())?;
        calls::check_wait("ibv_get_async_event", context.adapter().scope().subject)?;
        let event = context.next_event()?;
        sanitizer::after_input();
        // The token is the address of the CQ, QP or SRQ, or the port's number. All share one place.
        let element = ibv_async_event_element { qp: ptr::with_exposed_provenance_mut(event.token) };
        out.write(ibv_async_event { element, event_type: event.kind as u32 });
        Ok(0)
    })
}

/// # Safety
/// `event` came from `ibv_get_async_event`, and has not been acknowledged yet.
pub unsafe extern "C" fn ibv_ack_async_event(event: Option<&ibv_async_event>) {
    use EventKind::*;
    let Some(&ibv_async_event { element, event_type }) = event else { return };
    let Some(kind) = EventKind::from_raw(event_type) else { return };
    // SAFETY: the kind tells which object it is, and that lives until this acknowledgement.
    unsafe {
        match kind {
            CqError => {
                Cq::from_c(element.cq).map(|cq| cq.acknowledging().queue.acknowledge_async_event())
            }
            SrqLimitReached => {
                Srq::from_c(element.srq).map(|srq| srq.acknowledging().acknowledge_async_event())
            }
            DeviceFatal | PortActive | PortError | LidChange | PkeyChange | SmChange
            | ClientReregister | GidChange => None,
            QpFatal
            | QpRequestError
            | QpAccessError
            | CommunicationEstablished
            | SendQueueDrained
            | LastWqeReached => {
                Qp::from_c(element.qp).map(|qp| qp.acknowledging().pair.acknowledge_async_event())
            }
        }
    };
}
