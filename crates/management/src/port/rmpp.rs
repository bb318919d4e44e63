//! RMPP for agents that deal in segments (IBA 13.6).
//!
//! Only whole transfers cross the subnet. So the port stands in for the far end: it acknowledges and
//! joins what such an agent sends, and hands it what arrives a window at a time.

use std::collections::VecDeque;

use softverbs_subnet::Packet;
use softverbs_subnet::mad::rmpp::{
    self, ACK, DATA, FIRST, HEADER_END, LAST, PAYLOAD_LEN, SEGMENT, TYPE,
};
use softverbs_subnet::mad::{CLASS, MAD_LEN, METHOD, TRANSACTION, class, method, opa, segment_len};

/// Older ones are forgotten, as if they had timed out.
const MAX_TRANSFERS: usize = 64;
const WINDOW: u64 = 64;

struct Transfer {
    packet: Packet,
    /// The segments that have been handed over, or taken.
    segments: u64,
}

#[derive(Default)]
pub(super) struct Transfers {
    incoming: VecDeque<Transfer>,
    outgoing: VecDeque<Transfer>,
}

/// What follows from a MAD that the agent sends.
#[derive(Default)]
pub(super) struct Sent {
    pub replies: Vec<Packet>,
    pub whole: Option<Packet>,
}

fn header_len(mad: &[u8]) -> usize {
    class::rmpp_header_len(mad[CLASS]).unwrap_or(HEADER_END)
}

fn take(transfers: &mut VecDeque<Transfer>, mad: &[u8]) -> Option<Transfer> {
    let name = |mad: &[u8]| (mad[CLASS], TRANSACTION.get(mad));
    transfers.remove(transfers.iter().position(|it| name(&it.packet.mad) == name(mad))?)
}

fn keep(transfers: &mut VecDeque<Transfer>, transfer: Transfer) {
    transfers.push_front(transfer);
    transfers.truncate(MAX_TRANSFERS);
}

impl Transfer {
    fn count(&self) -> u64 {
        let (mad, header) = (&self.packet.mad, header_len(&self.packet.mad));
        (mad.len() - header).div_ceil(segment_len(mad) - header).max(1) as u64
    }

    fn next_segment(&mut self) -> Packet {
        let (whole, header) = (&self.packet.mad, header_len(&self.packet.mad));
        let mut chunks = whole[header..].chunks(segment_len(whole) - header);
        let mut mad =
            [&whole[..header], chunks.nth(self.segments as usize).unwrap_or_default()].concat();
        self.segments += 1;
        if self.segments > 1 {
            let is_last = self.segments == self.count();
            let payload = if is_last { mad.len() - HEADER_END } else { 0 };
            FIRST.set(&mut mad, false);
            LAST.set(&mut mad, is_last);
            SEGMENT.set(&mut mad, self.segments);
            PAYLOAD_LEN.set(&mut mad, payload as u64);
        }
        if !opa::is_opa(&mad) {
            mad.resize(MAD_LEN, 0);
        }
        Packet { mad, ..self.packet }
    }
}

impl Transfers {
    /// The first segment of a transfer that has arrived.
    pub fn receive(&mut self, packet: Packet) -> Packet {
        let mut transfer = Transfer { packet, segments: 0 };
        let first = transfer.next_segment();
        keep(&mut self.incoming, transfer);
        first
    }

    pub fn send(&mut self, packet: Packet) -> Sent {
        match packet.mad[TYPE] {
            DATA => self.take_segment(packet),
            ACK => Sent { replies: self.open_window(&packet.mad), whole: None },
            // A stop or an abort.
            _ => {
                take(&mut self.incoming, &packet.mad);
                take(&mut self.outgoing, &packet.mad);
                Sent::default()
            }
        }
    }

    fn open_window(&mut self, ack: &[u8]) -> Vec<Packet> {
        let Some(mut transfer) = take(&mut self.incoming, ack) else { return Vec::new() };
        let last = PAYLOAD_LEN.get(ack).min(transfer.count());
        let segments = (transfer.segments..last).map(|_| transfer.next_segment()).collect();
        if transfer.segments < transfer.count() {
            keep(&mut self.incoming, transfer);
        }
        segments
    }

    fn take_segment(&mut self, segment: Packet) -> Sent {
        let (mad, header) = (&segment.mad, header_len(&segment.mad));
        let start =
            || Transfer { packet: Packet { mad: mad[..header].into(), ..segment }, segments: 0 };
        let mut transfer = take(&mut self.outgoing, mad).unwrap_or_else(start);
        let is_next = SEGMENT.get(mad) == transfer.segments + 1;
        let is_last = is_next && LAST.get(mad) != 0;
        if is_next {
            let end = if is_last { HEADER_END + PAYLOAD_LEN.get(mad) as usize } else { mad.len() };
            transfer.packet.mad.extend(&mad[header..end.clamp(header, mad.len())]);
            transfer.segments += 1;
        }
        let mut ack = Packet { mad: mad.clone(), ..segment };
        ack.mad[header..].fill(0);
        (ack.mad[METHOD], ack.mad[TYPE]) = (mad[METHOD] ^ method::RESPONSE, ACK);
        [FIRST, LAST].iter().for_each(|flag| flag.set(&mut ack.mad, false));
        SEGMENT.set(&mut ack.mad, transfer.segments);
        PAYLOAD_LEN.set(&mut ack.mad, transfer.segments + WINDOW);
        if !is_last {
            keep(&mut self.outgoing, transfer);
            return Sent { replies: vec![ack], whole: None };
        }
        rmpp::seal(&mut transfer.packet.mad);
        Sent { replies: vec![ack], whole: Some(transfer.packet) }
    }
}

#[cfg(test)]
mod tests {
    use softverbs_proto::ids::{Lid, Pkey};

    use super::*;

    #[test]
    fn a_transfer_survives_being_cut_up_and_joined() {
        let sizes = [0, 1, 200, 201, 400, 1992, 1993, 200 * 150 + 7];
        for (data, version) in sizes.into_iter().flat_map(|it| [(it, 1), (it, opa::BASE_VERSION)]) {
            let mut mad: Vec<u8> = (0..56 + data).map(|at| (at % 251) as u8).collect();
            (mad[0], mad[CLASS]) = (version, class::ADMINISTRATION);
            rmpp::seal(&mut mad);
            let whole = Packet { lid: Lid(3), path_bits: 0, sl: 1, pkey: Pkey::DEFAULT, mad };
            let (mut cutter, mut joiner) = (Transfers::default(), Transfers::default());
            let mut segments = VecDeque::from([cutter.receive(whole.clone())]);
            let joined = loop {
                assert!(segments.len() <= WINDOW as usize);
                let Sent { mut replies, whole } = joiner.send(segments.pop_front().unwrap());
                segments.extend(cutter.send(replies.remove(0)).replies);
                if let Some(joined) = whole {
                    break joined;
                }
            };
            assert_eq!(joined, whole);
            assert!(
                segments.is_empty() && cutter.incoming.is_empty() && joiner.outgoing.is_empty()
            );
        }
    }
}
