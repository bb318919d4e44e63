//! The packets that a fragment of a message, and the answer to it, would be on a link.

use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_proto::responder::Request;
use softverbs_proto::work::Opcode;

use crate::framing::{self, service_of};
use crate::mad::{GSI_QKEY, Mad};
use crate::packet::{Aeth, Bth, Deth, Headers, Operation, Packet, Position, Service, Syndrome};

fn word(bytes: &[u8], at: usize) -> u64 {
    bytes.as_chunks().0.get(at).map_or(0, |&word| u64::from_ne_bytes(word))
}

/// The part of `data` for each packet of the fragment, with its PSN and its place in the message.
fn cut<'a>(
    fragment: &Request,
    data: &'a [u8],
) -> impl Iterator<Item = (Psn, Position, &'a [u8])> + use<'a> {
    let (fragment, mtu) = (*fragment, fragment.mtu.bytes());
    (0..fragment.mtu.packets(fragment.len)).map(move |index| {
        let (start, end) = (index * mtu, fragment.len.min((index + 1) * mtu));
        let position =
            Position::new(fragment.offset + start == 0, fragment.offset + end == fragment.total);
        let part = data.get(start as usize..end as usize).unwrap_or_default();
        (fragment.psn.after(index), position, part)
    })
}

/// `data` is the fragment's, with no network header; or an atomic's operands. `key` is the DC key, or
/// the Q_Key of SRD.
pub fn requests<'a>(
    fragment: &Request,
    key: u64,
    data: &'a [u8],
) -> impl Iterator<Item = Packet<'a>> {
    // One packet asks for the whole of a read.
    let (request, count) = match fragment.opcode {
        Opcode::Read => {
            (Request { len: fragment.total, ..*fragment }, usize::from(fragment.offset == 0))
        }
        _ => (*fragment, usize::MAX),
    };
    let (operands, mtu) = ([word(data, 0), word(data, 1)], request.mtu.bytes());
    cut(&request, data).take(count).map(move |(psn, _, part)| {
        let before = psn.since(request.psn) * mtu;
        let (offset, rest) = (request.offset + before, request.len - before);
        let len = if request.opcode == Opcode::Read { rest } else { rest.min(mtu) };
        let mut headers = framing::headers(&Request { psn, offset, len, ..request }, operands);
        let is_last = request.opcode == Opcode::Read || psn.after(1) == request.next_psn();
        headers.bth.ack_request = is_last && request.transport.is_reliable();
        headers.bth.pkey = request.pkey.0;
        (headers.initiator.oldest, headers.initiator.key) = (request.psn, key);
        Packet { headers, payload: if headers.operation.has_payload() { part } else { &[] } }
    })
}

/// What a reliable responder says to a fragment that it has not carried out.
pub fn refusal(fragment: &Request, syndrome: Syndrome, msn: u32) -> Packet<'static> {
    let headers = Headers {
        service: service_of(fragment.transport),
        operation: Operation::Acknowledge,
        bth: Bth {
            pkey: fragment.pkey.0,
            dest_qpn: fragment.src_qpn,
            psn: fragment.psn,
            ..Bth::default()
        },
        aeth: Aeth::new(syndrome, msn),
        ..Headers::default()
    };
    Packet { headers, payload: &[] }
}

/// What it says to one that it has. `data` is what was fetched, and `msn` counts the messages
/// before this one.
pub fn responses<'a>(
    fragment: &Request,
    data: &'a [u8],
    msn: u32,
) -> impl Iterator<Item = Packet<'a>> {
    let (opcode, last) = (fragment.opcode, fragment.mtu.packets(fragment.len) as usize - 1);
    let ack = refusal(fragment, Syndrome::Ack, msn.wrapping_add(fragment.is_last().into())).headers;
    let skipped = if opcode == Opcode::Read { 0 } else { last };
    cut(fragment, data).skip(skipped).map(move |(psn, position, part)| {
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
    use crate::framing::datagram_request;

    #[test]
    fn the_newer_operations_have_their_own_packets() {
        use Operation::*;
        let data = [7; 8];
        for (opcode, len, request, response) in [
            (Opcode::SendWithInvalidate, 8, SendOnlyWithInvalidate, Acknowledge),
            (Opcode::AtomicWrite, 8, AtomicWrite, ReadResponseOnly),
            (Opcode::Flush, 0, Flush, ReadResponseOnly),
        ] {
            let fragment = Request {
                transport: Transport::XrcSend,
                opcode,
                srqn: Qpn::new(9),
                placement: Placement::GLOBAL,
                len,
                total: len,
                ..datagram_request(&Headers::default(), 0)
            };
            let data = &data[..len as usize];
            let packets = requests(&fragment, 0, data).chain(responses(&fragment, &[], 0));
            let seen: Vec<_> = packets
                .map(|Packet { headers: it, payload }| {
                    (it.service, it.operation, it.xrc.srq, payload)
                })
                .collect();
            assert_eq!(seen, [(Service::Xrc, request, 9, data), (Service::Xrc, response, 0, &[])]);
        }
    }
}
