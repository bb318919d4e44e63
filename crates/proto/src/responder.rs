//! The checks on an incoming request, in order (IBA 9.9.3).

mod refusal;
mod request;

use crate::address::Mtu;
use crate::ids::{Key, PdId, Pkey, Psn, Qpn};
use crate::qp::{QpState, Transport};
use crate::region::{Access, KeyFault, Region, RegionKind};
use crate::work::{ATOMIC_LEN, Opcode};
pub use refusal::{Answer, Damage, Refusal};
pub use request::Request;

/// What the responder knows of the QP that a request names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Responder {
    pub transport: Transport,
    pub state: QpState,
    pub adapter: u16,
    pub pkey: Pkey,
    pub pd: PdId,
    /// Empty of read and atomic rights if the QP has no resources for them.
    pub access: Access,
    pub max_dest_rd_atomic: u8,
    pub mtu: Mtu,
    pub qkey: u32,
    pub peer: Qpn,
    pub expected_psn: Psn,
}

/// What the checks look up in the responder's process.
pub trait Resources {
    fn region(&self, key: Key) -> Option<Region>;
    /// The room in the receive that the message fills, taken from the queue if it has none yet.
    fn receive(&mut self) -> Option<u64>;
    /// On XRC, whether the domain has the SRQ that the request names.
    fn has_srq(&self) -> bool {
        true
    }
    /// On SRD, whether the process has an address handle for the port with this id.
    fn has_address_handle(&self, _port: u16) -> bool {
        true
    }
}

/// Where an admitted request's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At this address of the process.
    Memory(u64),
    /// At this offset of the receive's buffers.
    Receive(u32),
    /// It has none.
    Empty,
}

/// Runs every check on `request`, the cheapest and most general first.
#[inline(always)]
pub fn admit(
    request: &Request,
    qp: &Responder,
    resources: &mut impl Resources,
) -> Result<Place, Refusal> {
    check_qp(request, qp)?;
    check_sequence(request, qp)?;
    check_length(request, qp)?;
    check_operation(request, qp)?;
    ensure(resources.has_srq(), Refusal::NoSuchSrq)?;
    if request.opcode.is_send() {
        let place = check_receive(request, resources)?;
        if request.opcode == Opcode::SendWithInvalidate && request.is_last() {
            check_invalidation(request, qp, resources).map_err(Refusal::InvalidateKey)?;
        }
        return Ok(place);
    }
    let is_known =
        request.transport != Transport::Srd || resources.has_address_handle(request.slid.0);
    ensure(is_known, Refusal::UnknownPeer)?;
    let place = check_remote_key(request, qp, resources);
    if request.opcode.consumes_receive()
        && request.is_last()
        && (place.is_ok() || request.is_one_write_with_imm())
    {
        resources.receive().ok_or(Refusal::NoReceive)?;
    }
    place
}

#[inline(always)]
fn ensure(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

#[inline(always)]
fn check_qp(request: &Request, qp: &Responder) -> Result<(), Refusal> {
    ensure(request.route.reaches(qp.adapter), Refusal::NoSuchQp)?;
    ensure(!matches!(qp.state, QpState::Reset | QpState::Init), Refusal::NotReady)?;
    ensure(qp.state != QpState::Error, Refusal::InError)?;
    ensure(request.transport.counterpart() == qp.transport, Refusal::WrongTransport)?;
    ensure(request.pkey.admits(qp.pkey), Refusal::WrongPkey)?;
    match qp.transport {
        Transport::Uc | Transport::RawPacket => Ok(()),
        Transport::Ud => ensure(request.key == qp.qkey, Refusal::WrongQkey),
        Transport::Srd => ensure(request.qkey == qp.qkey, Refusal::WrongQkey),
        // The acknowledgement would go to another QP, so the requester would hear nothing.
        _ => ensure(request.src_qpn == qp.peer, Refusal::WrongSource),
    }
}

#[inline(always)]
fn check_sequence(request: &Request, qp: &Responder) -> Result<(), Refusal> {
    // An unreliable responder takes up the sequence at the start of any message (9.8.2.2).
    let restarts = !qp.transport.is_reliable() && request.offset == 0;
    let is_unordered = request.transport == Transport::Srd;
    ensure(restarts || is_unordered || request.psn == qp.expected_psn, Refusal::OutOfSequence)
}

#[inline(always)]
fn check_length(request: &Request, qp: &Responder) -> Result<(), Refusal> {
    let end = request.offset.checked_add(request.len);
    ensure(end.is_some_and(|end| end <= request.total), Refusal::WrongLength)?;
    let whole_operand = request.len == ATOMIC_LEN && request.total == ATOMIC_LEN;
    ensure(whole_operand || !request.opcode.is_one_word(), Refusal::WrongLength)?;
    // Ends that disagree on the MTU get by until a message needs a second packet.
    let agreed = request.mtu == qp.mtu || request.total <= request.mtu.min(qp.mtu).bytes();
    ensure(agreed || qp.transport == Transport::Ud, Refusal::WrongMtu)
}

#[inline(always)]
fn check_operation(request: &Request, qp: &Responder) -> Result<(), Refusal> {
    let opcode = request.opcode;
    let exists = opcode.runs_on(request.transport) && !opcode.is_local();
    ensure(exists && qp.access.contains(request.remote_access()), Refusal::Forbidden)?;
    let has_resources = !opcode.returns_data() || request.imm < qp.max_dest_rd_atomic.into();
    ensure(has_resources, Refusal::TooManyReads)?;
    ensure(!opcode.is_one_word() || is_aligned(request.va), Refusal::Misaligned)
}

#[inline(always)]
fn check_receive(request: &Request, resources: &mut impl Resources) -> Result<Place, Refusal> {
    let room = resources.receive().ok_or(Refusal::NoReceive)?;
    let needed = request.total.checked_add(request.headroom());
    ensure(needed.is_some_and(|needed| u64::from(needed) <= room), Refusal::ReceiveTooSmall)?;
    Ok(Place::Receive(request.headroom() + request.offset))
}

/// Checks the whole message each time, so that one that overruns its region writes nothing.
#[inline(always)]
fn check_remote_key(
    request: &Request,
    qp: &Responder,
    resources: &impl Resources,
) -> Result<Place, Refusal> {
    if request.opcode == Opcode::Flush {
        return check_flush(request, qp, resources).map_err(Refusal::RemoteKey);
    } else if request.total == 0 {
        return Ok(Place::Empty); // C9-88: neither the key nor the address is looked at.
    }
    let access = request.opcode.remote_access();
    let region = find(Key(request.key), request, resources).map_err(Refusal::RemoteKey)?;
    let start =
        region.translate(qp.pd, access, request.va, request.total).map_err(Refusal::RemoteKey)?;
    // An iova can put an aligned address on misaligned memory.
    ensure(!request.opcode.is_one_word() || is_aligned(start), Refusal::Misaligned)?;
    Ok(Place::Memory(start.wrapping_add(request.offset.into())))
}

#[inline(always)]
fn find(key: Key, request: &Request, resources: &impl Resources) -> Result<Region, KeyFault> {
    let region = resources.region(key).ok_or(KeyFault::Unknown)?;
    if region.serves(request.dest_qpn) { Ok(region) } else { Err(KeyFault::OtherQp) }
}

/// Every earlier write is visible by the time its turn comes, so a flush has nothing more to do.
#[inline(always)]
fn check_flush(
    request: &Request,
    qp: &Responder,
    resources: &impl Resources,
) -> Result<Place, KeyFault> {
    let region = find(Key(request.key), request, resources)?;
    let va = if request.imm == 0 { region.iova } else { request.va };
    region.translate(qp.pd, request.remote_access(), va, request.imm).map(|_| Place::Empty)
}

#[inline(always)]
fn check_invalidation(
    request: &Request,
    qp: &Responder,
    resources: &impl Resources,
) -> Result<(), KeyFault> {
    match find(Key(request.imm), request, resources)? {
        region if region.pd != qp.pd => Err(KeyFault::OtherPd),
        Region { kind: RegionKind::WindowOf(_), .. } => Ok(()),
        _ => Err(KeyFault::WrongKind),
    }
}

#[inline(always)]
fn is_aligned(address: u64) -> bool {
    address.is_multiple_of(ATOMIC_LEN.into())
}
