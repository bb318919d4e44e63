//! The packets that a piece of a message, and the answer to it, would be on a link.

use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_proto::responder::Request;
use softverbs_proto::work::Opcode;

use crate::mad::{GSI_QKEY, Mad};
use crate::packet::{Aeth, Bth, Deth, Headers, Operation, Packet, Position, Service, Syndrome};
use crate::transport::{Piece, service_of};

fn word(bytes: &[u8], at: usize) -> u64 {
    bytes.as_chunks().0.get(at).map_or(0, |&word| u64::from_ne_bytes(word))
}

/// The part of `data` for each packet of the piece, with its PSN and its place in the message.
fn cut<'a>(
    piece: &Request,
    data: &'a [u8],
) -> impl Iterator<Item = (Psn, Position, &'a [u8])> + use<'a> {
    let (piece, mtu) = (*piece, piece.mtu.bytes());
    (0..piece.mtu.packets(piece.len)).map(move |index| {
        let (start, end) = (index * mtu, piece.len.min((index + 1) * mtu));
        let position = Position::new(piece.offset + start == 0, piece.offset + end == piece.total);
        let part = data.get(start as usize..end as usize).unwrap_or_default();
        (piece.psn.after(index), position, part)
    })
}

/// `data` is the piece's, with no network header; or an atomic's operands.
pub fn requests<'a>(piece: &Request, data: &'a [u8]) -> impl Iterator<Item = Packet<'a>> {
    // One packet asks for the whole of a read.
    let (request, count) = match piece.opcode {
        Opcode::Read => (Request { len: piece.total, ..*piece }, usize::from(piece.offset == 0)),
        _ => (*piece, usize::MAX),
    };
    let framer = Piece { request, tag: 0, operands: [word(data, 0), word(data, 1)] };
    cut(&request, data).take(count).map(move |(psn, _, part)| {
        let mut headers = framer.headers(psn);
        let is_last = request.opcode == Opcode::Read || psn.after(1) == request.next_psn();
        headers.bth.ack_request = is_last && request.transport.is_reliable();
        headers.bth.pkey = request.pkey.0;
        Packet { headers, payload: if headers.operation.has_payload() { part } else { &[] } }
    })
}

/// What a reliable responder says to a piece that it has not carried out.
pub fn refusal(piece: &Request, syndrome: Syndrome, msn: u32) -> Packet<'static> {
    let headers = Headers {
        service: service_of(piece.transport),
        operation: Operation::Acknowledge,
        bth: Bth { pkey: piece.pkey.0, dest_qpn: piece.src_qpn, psn: piece.psn, ..Bth::default() },
        aeth: Aeth::new(syndrome, msn),
        ..Headers::default()
    };
    Packet { headers, payload: &[] }
}

/// What it says to one that it has. `data` is what was fetched, and `msn` counts the messages
/// before this one.
pub fn responses<'a>(
    piece: &Request,
    data: &'a [u8],
    msn: u32,
) -> impl Iterator<Item = Packet<'a>> {
    let (opcode, last) = (piece.opcode, piece.mtu.packets(piece.len) as usize - 1);
    let ack = refusal(piece, Syndrome::Ack, msn.wrapping_add(piece.is_last().into())).headers;
    let skipped = if opcode == Opcode::Read { 0 } else { last };
    cut(piece, data).skip(skipped).map(move |(psn, position, part)| {
        let (operation, payload) = match opcode {
            Opcode::Read => (Operation::read_response(position), part),
            Opcode::Flush | Opcode::AtomicWrite => (Operation::ReadResponseOnly, &[][..]),
            _ if opcode.is_atomic() => (Operation::AtomicAcknowledge, &[][..]),
            _ => (Operation::Acknowledge, &[][..]),
        };
        let (bth, original) = (Bth { psn, ..ack.bth }, word(data, 0));
        Packet { headers: Headers { operation, bth, original, ..ack }, payload }
    })
}

/// A datagram from QP1 to QP1.
pub fn management(mad: &Mad, psn: Psn) -> Packet<'_> {
    const QP1: Qpn = Qpn::new(1);
    let headers = Headers {
        service: Service::Ud,
        bth: Bth { pkey: DEFAULT_PKEY, dest_qpn: QP1, psn, ..Bth::default() },
        deth: Deth { qkey: GSI_QKEY, src_qpn: QP1 },
        ..Headers::default()
    };
    Packet { headers, payload: mad }
}

#[cfg(test)]
mod tests {
    use softverbs_proto::qp::Transport;
    use softverbs_proto::work::Placement;

    use super::*;
    use crate::transport::datagram_request;

    #[test]
    fn the_newer_operations_have_their_own_packets() {
        use Operation::*;
        let data = [7; 8];
        for (opcode, len, request, response) in [
            (Opcode::SendWithInvalidate, 8, SendOnlyWithInvalidate, Acknowledge),
            (Opcode::AtomicWrite, 8, AtomicWrite, ReadResponseOnly),
            (Opcode::Flush, 0, Flush, ReadResponseOnly),
        ] {
            let piece = Request {
                transport: Transport::XrcSend,
                opcode,
                srqn: Qpn::new(9),
                placement: Placement::GLOBAL,
                len,
                total: len,
                ..datagram_request(&Headers::default(), 0)
            };
            let data = &data[..len as usize];
            let packets = requests(&piece, data).chain(responses(&piece, &[], 0));
            let seen: Vec<_> = packets
                .map(|Packet { headers: it, payload }| {
                    (it.service, it.operation, it.xrc.srq, payload)
                })
                .collect();
            assert_eq!(seen, [(Service::Xrc, request, 9, data), (Service::Xrc, response, 0, &[])]);
        }
    }
}
