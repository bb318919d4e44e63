//! Tells a requester what a response packet means (IBA 9.7.5 and 9.7.6).

use std::sync::atomic::AtomicU8;

use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::packet::{Headers, Nak, Operation, Service, Syndrome};

use super::Discard;
use crate::requester::{Requester, RequesterHost};

pub fn handle_response(
    requester: &mut Requester,
    host: &mut impl RequesterHost,
    headers: &Headers,
    payload: &[AtomicU8],
) -> Result<(), Discard> {
    let psn = headers.bth.psn;
    if !requester.awaits_response_to(psn) {
        return Err(Discard::Duplicate);
    }
    let syndrome = headers.aeth.meaning().ok_or(Discard::Refused)?;
    let has_data = headers.operation != Operation::Acknowledge;
    let is_srd = headers.service == Service::Srd;
    let is_of_srd = matches!(syndrome, Syndrome::Nak(Nak::InvalidRdRequest | Nak::BadReceive));
    if has_data && syndrome != Syndrome::Ack || is_of_srd && !is_srd {
        return Err(Discard::Refused);
    }
    // Any response acknowledges what came before it (9.7.5.1.2).
    let is_plain_ack = syndrome == Syndrome::Ack && !has_data;
    if !requester.handle_ack(host, psn.after(is_plain_ack.into())) {
        requester.handle_sequence_nak(host);
        return Err(Discard::OutOfSequence);
    }
    match syndrome {
        Syndrome::Ack if is_plain_ack => {}
        Syndrome::Ack => handle_data(requester, host, headers, payload),
        // That ends the connection. The host may try the request again, on another.
        Syndrome::ReceiverNotReady(_) if is_srd => requester.fail(Status::RnrRetryExceeded),
        Syndrome::ReceiverNotReady(timer) => requester.handle_rnr_nak(host, timer),
        Syndrome::Nak(Nak::Sequence) => requester.handle_sequence_nak(host),
        Syndrome::Nak(Nak::InvalidRequest) => requester.fail(Status::RemoteInvalidRequest),
        Syndrome::Nak(Nak::RemoteAccess) => requester.fail(Status::RemoteAccessError),
        Syndrome::Nak(Nak::RemoteOperation) => requester.fail(Status::RemoteOperationError),
        Syndrome::Nak(Nak::InvalidRdRequest) => requester.fail(Status::RemoteInvalidRdRequest),
        Syndrome::Nak(Nak::BadReceive) => requester.fail(Status::BadResponse),
    }
    Ok(())
}

/// The packet comes from another host, so it may not suit the request at all.
fn handle_data(
    requester: &mut Requester,
    host: &mut impl RequesterHost,
    headers: &Headers,
    payload: &[AtomicU8],
) {
    let is_read_response = headers.operation.is_read_response();
    match host.work(0).map(|work| (work.opcode, requester.oldest_fragment(work).len)) {
        Some((Opcode::Read, len)) if is_read_response && payload.len() != len as usize => {
            requester.fail(Status::LocalLengthError);
        }
        Some((opcode, _)) if opcode.is_atomic() && !is_read_response => {
            requester.handle_data(host, &headers.original.to_ne_bytes().map(AtomicU8::new));
        }
        Some((Opcode::Read | Opcode::Flush | Opcode::AtomicWrite, _)) if is_read_response => {
            requester.handle_data(host, payload);
        }
        _ => requester.fail(Status::BadResponse),
    }
}
