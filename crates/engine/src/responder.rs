//! The responder: checks a request, moves its data, and says what follows from it (IBA 9.9.3).
//!
//! The checks themselves are [`admit`]. The responder keeps no state of its own, because any thread
//! of any process may run it: its host holds the QP meanwhile.

use std::sync::atomic::AtomicU8;

use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Psn};
use softverbs_proto::qp::Transport;
use softverbs_proto::region::{Access, KeyFault};
use softverbs_proto::responder::{Damage, Place, Refusal, Request, Resources, Responder, admit};
use softverbs_proto::work::{Opcode, Sge, Status, WordOperation, window};

/// Bytes in the responder's process, at an address that the region with `key` has just given.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub key: Key,
    pub address: u64,
    /// A receive has named the bytes, and not the request.
    pub is_receive_buffer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFailure {
    Unmapped,
    /// The host cannot make the copy just now.
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotExecuted {
    /// Try again later. Whatever was done of the request can be done again.
    Busy,
    /// Nothing has happened to the QP yet: that is left to [`refuse`].
    Refused(Refusal),
}

impl CopyFailure {
    fn blaming(self, refusal: fn(KeyFault) -> Refusal) -> NotExecuted {
        match self {
            Self::Unmapped => NotExecuted::Refused(refusal(KeyFault::Unmapped)),
            Self::Busy => NotExecuted::Busy,
        }
    }
}

/// One QP and the memory of its process, held while a request is executed.
pub trait ResponderHost: Resources {
    /// The buffers of the receive that [`Resources::receive`] has taken, and the domain of their keys.
    fn receive_buffers(&self) -> Option<(impl Iterator<Item = Sge>, PdId)>;

    /// The same if there is just one buffer, where that is quicker to find out.
    fn only_receive_buffer(&self) -> Option<(Sge, PdId)> {
        None
    }

    fn load(&self, from: Location, to: &[AtomicU8]) -> Result<(), CopyFailure>;

    /// With `ends_message`, the last byte must become visible last.
    fn store(&self, to: Location, from: &[AtomicU8], ends_message: bool)
    -> Result<(), CopyFailure>;

    /// Applies an atomic. `operands` are two words, and the old value replaces the first.
    fn modify(
        &self,
        at: Location,
        operation: WordOperation,
        operands: &[AtomicU8],
    ) -> Result<(), CopyFailure>;

    /// A request has been accepted, and the next must have this PSN.
    fn expect(&self, psn: Psn);

    fn invalidate(&self, key: Key);

    /// Completes the receive that the message has taken, if it has taken one.
    fn complete_receive(&self, request: &Request, status: Status);

    /// Puts the QP in the error state.
    fn fail(&self, event: Option<EventKind>);
}

/// Executes one request. `payload` has its data, or takes what it fetches.
#[inline(always)]
pub fn execute(
    host: &mut impl ResponderHost,
    qp: &Responder,
    request: &Request,
    payload: &[AtomicU8],
) -> Result<(), NotExecuted> {
    let place = admit(request, qp, host).map_err(NotExecuted::Refused)?;
    transfer(host, request, place, payload)?;
    accept(host, request);
    Ok(())
}

/// Fetches part of a read that was accepted earlier, and changes nothing. Its key is checked again.
pub fn read(
    host: &mut impl ResponderHost,
    qp: &Responder,
    request: &Request,
    payload: &[AtomicU8],
) -> Result<(), NotExecuted> {
    let qp = Responder { expected_psn: request.psn, ..*qp };
    let place = admit(request, &qp, host).map_err(NotExecuted::Refused)?;
    transfer(host, request, place, payload)
}

#[inline(always)]
fn transfer(
    host: &impl ResponderHost,
    request: &Request,
    place: Place,
    payload: &[AtomicU8],
) -> Result<(), NotExecuted> {
    let at = match place {
        Place::Empty => return Ok(()),
        Place::Receive(offset) => {
            if let Some((sge, pd)) = host.only_receive_buffer().filter(|_| !payload.is_empty()) {
                // The checks have found that the message fits.
                let start = (sge.lkey, sge.addr.wrapping_add(offset.into()));
                return store_in_buffer(host, start, pd, payload, request.is_last());
            }
            let Some((sges, pd)) = host.receive_buffers() else { return Ok(()) };
            return scatter(host, (sges, pd), offset, payload, request.is_last());
        }
        Place::Memory(address) => {
            Location { key: Key(request.key), address, is_receive_buffer: false }
        }
    };
    let copied = match request.opcode.word_operation() {
        Some(operation) => host.modify(at, operation, payload),
        None if request.opcode == Opcode::Read => host.load(at, payload),
        None => host.store(at, payload, request.is_last()),
    };
    copied.map_err(|failure| failure.blaming(Refusal::RemoteKey))
}

/// Stores `payload` at `offset` of a receive's buffers.
#[inline(always)]
pub fn scatter(
    host: &impl ResponderHost,
    (sges, pd): (impl Iterator<Item = Sge>, PdId),
    offset: u32,
    mut payload: &[AtomicU8],
    ends_message: bool,
) -> Result<(), NotExecuted> {
    for Sge { addr, length, lkey } in window(sges, offset, payload.len() as u32) {
        let bytes;
        (bytes, payload) = payload.split_at(length as usize);
        store_in_buffer(host, (lkey, addr), pd, bytes, ends_message && payload.is_empty())?;
    }
    Ok(())
}

#[inline(always)]
fn store_in_buffer(
    host: &impl ResponderHost,
    (key, addr): (Key, u64),
    pd: PdId,
    bytes: &[AtomicU8],
    ends_message: bool,
) -> Result<(), NotExecuted> {
    let refuse = |fault| NotExecuted::Refused(Refusal::ReceiveKey(fault));
    let region = host.region(key).ok_or(refuse(KeyFault::Unknown))?;
    let address =
        region.translate(pd, Access::LOCAL_WRITE, addr, bytes.len() as u32).map_err(refuse)?;
    host.store(Location { key, address, is_receive_buffer: true }, bytes, ends_message)
        .map_err(|failure| failure.blaming(Refusal::ReceiveKey))
}

/// Does what follows once a request's data is in place.
#[inline(always)]
pub fn accept(host: &impl ResponderHost, request: &Request) {
    if !matches!(request.transport, Transport::Ud | Transport::Srd | Transport::RawPacket) {
        host.expect(request.next_psn());
    }
    if request.is_last() {
        if request.opcode == Opcode::SendWithInvalidate {
            host.invalidate(Key(request.imm));
        }
        host.complete_receive(request, Status::Success);
    }
}

/// Does to the QP what a refusal calls for.
#[cold]
pub fn refuse(host: &impl ResponderHost, request: &Request, refusal: Refusal) {
    match refusal.damage(request) {
        Damage::None => {}
        Damage::Qp(event) => host.fail(Some(event)),
        Damage::Receive(status) => {
            // In this order, whoever sees the completion sees the state too.
            if !request.transport.is_connectionless() {
                host.fail(None);
            }
            host.complete_receive(request, status);
        }
    }
}
