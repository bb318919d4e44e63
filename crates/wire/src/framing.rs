//! From a request to its packets' headers, and back.

use softverbs_proto::address::Mtu;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Lid, Pkey, Psn, Qpn};
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::{ATOMIC_LEN, Opcode, Placement};

use crate::packet::{
    AtomicEth, Bth, Deth, Feth, Headers, InitiatorEth, Operation, Position, Reth, Service, XrcEth,
};

/// The selectivity of a flush that covers its whole region.
const WHOLE_REGION: u8 = 1;

pub const fn service_of(transport: Transport) -> Service {
    match transport {
        Transport::Rc => Service::Rc,
        Transport::Dci | Transport::Dct => Service::Dc,
        Transport::Srd => Service::Srd,
        Transport::Uc => Service::Uc,
        // A raw packet QP adds no header, so nothing asks for its service.
        Transport::Ud | Transport::RawPacket => Service::Ud,
        Transport::XrcSend | Transport::XrcRecv => Service::Xrc,
    }
}

pub fn bth(dest_qpn: Qpn, psn: Psn) -> Bth {
    Bth { pkey: DEFAULT_PKEY, dest_qpn, psn, ..Bth::default() }
}

/// The headers of the packet that carries `request`. Its `len` is that of the payload, or for a read
/// that of the data to fetch. An atomic's operands are what to add or compare, and what to swap in.
/// On DC and SRD, the caller adds what a request does not tell of its connection.
#[inline]
pub fn headers(request: &Request, [first, swap]: [u64; 2]) -> Headers {
    let Request { opcode, key, va, imm, total, offset, len, .. } = *request;
    let position = Position::new(offset == 0, offset + len == total);
    let mut headers = Headers {
        service: service_of(request.transport),
        bth: bth(request.dest_qpn, request.psn),
        xrc: XrcEth { srq: request.srqn.get() },
        initiator: InitiatorEth {
            src_qpn: request.src_qpn,
            mtu: request.mtu as u8,
            oldest: request.psn,
            key: request.qkey.into(),
            ..InitiatorEth::default()
        },
        deth: Deth { qkey: key, src_qpn: request.src_qpn },
        reth: Reth { va, rkey: key, len: total },
        immediate: imm.to_ne_bytes(),
        ieth: imm,
        ..Headers::default()
    };
    headers.bth.solicited = request.solicited && position.ends() && opcode.consumes_receive();
    headers.bth.reads_ahead = if opcode.returns_data() && offset == 0 { imm as u8 } else { 0 };
    headers.operation = match opcode {
        Opcode::Write | Opcode::WriteWithImm => Operation::write(position, opcode.has_immediate()),
        Opcode::Read => {
            headers.reth.va = va.wrapping_add(offset.into());
            headers.reth.len = len;
            Operation::ReadRequest
        }
        Opcode::CompareSwap => {
            headers.atomic = AtomicEth { va, rkey: key, swap_or_add: swap, compare: first };
            Operation::CompareSwap
        }
        Opcode::FetchAdd => {
            headers.atomic = AtomicEth { va, rkey: key, swap_or_add: first, compare: 0 };
            Operation::FetchAdd
        }
        Opcode::Flush => {
            let selectivity = if imm == 0 { WHOLE_REGION } else { 0 };
            headers.feth = Feth { selectivity, placement: request.placement.bits() };
            headers.reth.len = imm;
            Operation::Flush
        }
        Opcode::AtomicWrite => Operation::AtomicWrite,
        _ => {
            let invalidates = opcode == Opcode::SendWithInvalidate;
            Operation::send(position, opcode.has_immediate(), invalidates)
        }
    };
    headers
}

/// The operands that [`headers`] was given, if the packet has them in a header.
pub fn operands(headers: &Headers) -> Option<[u64; 2]> {
    let AtomicEth { compare, swap_or_add, .. } = headers.atomic;
    match headers.operation {
        Operation::CompareSwap => Some([compare, swap_or_add]),
        Operation::FetchAdd => Some([swap_or_add, 0]),
        _ => None,
    }
}

/// What a packet with `len` bytes of payload asks for, if it is the whole of its message.
#[inline(always)]
pub fn request(headers: &Headers, len: u32, src_qpn: Qpn, mtu: Mtu) -> Request {
    let Headers { operation, reth, atomic, feth, .. } = *headers;
    let opcode = match operation {
        Operation::ReadRequest => Opcode::Read,
        Operation::CompareSwap => Opcode::CompareSwap,
        Operation::FetchAdd => Opcode::FetchAdd,
        Operation::Flush => Opcode::Flush,
        Operation::AtomicWrite => Opcode::AtomicWrite,
        _ if operation.has_ieth() => Opcode::SendWithInvalidate,
        _ => match (operation.is_write(), operation.has_immediate()) {
            (true, false) => Opcode::Write,
            (true, true) => Opcode::WriteWithImm,
            (false, false) => Opcode::Send,
            (false, true) => Opcode::SendWithImm,
        },
    };
    let (key, va, len, total) = match opcode {
        _ if opcode.is_atomic() => (atomic.rkey, atomic.va, ATOMIC_LEN, ATOMIC_LEN),
        _ if opcode.is_send() => (headers.deth.qkey, 0, len, len),
        Opcode::Flush => (reth.rkey, reth.va, 0, 0),
        _ => (reth.rkey, reth.va, len, reth.len),
    };
    Request {
        transport: match headers.service {
            Service::Rc => Transport::Rc,
            Service::Uc => Transport::Uc,
            Service::Ud => Transport::Ud,
            Service::Xrc => Transport::XrcSend,
            Service::Dc => Transport::Dci,
            Service::Srd => Transport::Srd,
        },
        opcode,
        solicited: headers.bth.solicited,
        has_grh: false,
        mtu,
        sl: 0,
        slid: Lid(0),
        route: Route::Wire,
        pkey: Pkey::DEFAULT,
        src_qpn,
        dest_qpn: headers.bth.dest_qpn,
        srqn: Qpn::new(headers.xrc.srq),
        qkey: if headers.service == Service::Srd { headers.initiator.key as u32 } else { 0 },
        psn: headers.bth.psn,
        offset: 0,
        len,
        total,
        key,
        va,
        imm: match opcode {
            Opcode::SendWithInvalidate => headers.ieth,
            Opcode::Flush if feth.selectivity == WHOLE_REGION => 0,
            Opcode::Flush => reth.len,
            _ if opcode.returns_data() => headers.bth.reads_ahead.into(),
            _ => u32::from_ne_bytes(headers.immediate),
        },
        placement: Placement::from_bits_truncate(feth.placement),
    }
}

/// What a UD packet asks for. The host puts the network header before its `len` bytes.
pub fn datagram_request(headers: &Headers, len: u32) -> Request {
    let request = request(headers, len + GRH_LEN as u32, headers.deth.src_qpn, Mtu::MAX);
    Request { has_grh: true, ..request }
}
