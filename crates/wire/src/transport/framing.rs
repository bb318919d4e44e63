//! From a request to its packets' headers, and back.

use softverbs_proto::adapter::Route;
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Lid, Pkey, Psn, Qpn};
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_proto::work::{ATOMIC_LEN, Opcode, Placement};

use crate::packet::{
    AtomicEth, Bth, Deth, Feth, Headers, Operation, Position, Reth, Service, XrcEth,
};

/// The selectivity of a flush that covers its whole region.
const WHOLE_REGION: u8 = 1;

pub const fn service_of(transport: Transport) -> Service {
    match transport {
        Transport::Rc => Service::Rc,
        Transport::Uc => Service::Uc,
        Transport::Ud => Service::Ud,
        Transport::XrcSend | Transport::XrcRecv => Service::Xrc,
    }
}

pub(super) fn bth(dest_qpn: Qpn, psn: Psn) -> Bth {
    Bth { pkey: DEFAULT_PKEY, dest_qpn, psn, ..Bth::default() }
}

/// Whether a response of its own, and no acknowledgement, completes the request.
pub(super) const fn is_fetch(opcode: Opcode) -> bool {
    opcode.returns_data() || matches!(opcode, Opcode::Flush | Opcode::AtomicWrite)
}

/// Part of a message, or all of it. Each piece of a read is a request of its own on the wire.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub request: Request,
    /// Names the message to the host.
    pub tag: u32,
    /// Of an atomic: what to add or to compare with, and what to swap in.
    pub operands: [u64; 2],
}

impl Piece {
    /// Where in the message the data of the packet with this PSN starts, and its length.
    pub(super) fn extent(&self, psn: Psn) -> (u32, u32) {
        let Request { offset, len, mtu, .. } = self.request;
        let before = psn.since(self.request.psn) * mtu.bytes();
        (offset + before, (len - before).min(mtu.bytes()))
    }

    /// The headers of the packet with this PSN. A read asks for the rest of the piece from there.
    pub fn headers(&self, psn: Psn) -> Headers {
        let Request { opcode, key, va, imm, total, .. } = self.request;
        let (request, (offset, len)) = (&self.request, self.extent(psn));
        let position = Position::new(offset == 0, offset + len == total);
        let mut headers = Headers {
            service: service_of(request.transport),
            bth: bth(request.dest_qpn, psn),
            xrc: XrcEth { srq: request.srqn.get() },
            deth: Deth { qkey: key, src_qpn: request.src_qpn },
            reth: Reth { va, rkey: key, len: total },
            immediate: imm.to_ne_bytes(),
            ieth: imm,
            ..Headers::default()
        };
        headers.bth.solicited = request.solicited && position.ends() && opcode.consumes_receive();
        headers.bth.reads_ahead = if opcode.returns_data() && offset == 0 { imm as u8 } else { 0 };
        let [first, swap] = self.operands;
        headers.operation = match opcode {
            Opcode::Write | Opcode::WriteWithImm => {
                Operation::write(position, opcode.has_immediate())
            }
            Opcode::Read => {
                headers.reth.va = va.wrapping_add(offset.into());
                headers.reth.len = request.offset + request.len - offset;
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
}

/// What a packet with `len` bytes of payload asks for, if it is the whole of its message.
pub(super) fn request(headers: &Headers, len: u32, src_qpn: Qpn, mtu: Mtu) -> Request {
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
