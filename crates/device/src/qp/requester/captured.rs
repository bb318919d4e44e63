//! The requester's part in a capture. It runs only while the fabric has a rule or a capture.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::read_bytes;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_wire::capture::{Path, exchange};
use softverbs_wire::packet::{Nak, Syndrome};

use super::Cursor;
use crate::node::Node;
use crate::qp::Core;
use crate::qp::send_queue::Wqe;
use crate::seam::capture::Audience;

fn copy(payload: &[AtomicU8]) -> Vec<u8> {
    let mut bytes = vec![0; payload.len()];
    read_bytes(&mut bytes, payload);
    bytes
}

impl Core {
    /// The connection manager records its own messages, by the paths that they stand for.
    fn audience(&self, node: &Node, wqe: &Wqe) -> Option<Audience> {
        match wqe.path.group {
            _ if self.is_manager() || wqe.opcode.is_local() => None,
            Some(group) => {
                let members = node.members_of(group).unwrap_or_default();
                node.audience(members.iter().filter_map(|&(_, qpn)| node.member_with(qpn)))
            }
            None => node.audience(self.peer.as_ref().map(|peer| peer.member)),
        }
    }

    /// The piece at `cursor` as a link would carry it: with its network header apart from its data.
    fn on_link(&self, node: &Node, wqe: &Wqe, cursor: Cursor) -> (Path, Request) {
        let piece = self.piece(wqe, cursor);
        let ends = [piece.src_qpn, piece.dest_qpn];
        let path = node.link_path(self.setup.adapter, &self.attr.address, ends);
        if self.transport() != Transport::Ud {
            return (path, piece);
        }
        let header = [const { AtomicU8::new(0) }; GRH_LEN];
        self.queue.copy_bytes(wqe, &header[..if piece.has_grh { GRH_LEN } else { 0 }]);
        let grh = copy(&header).first_chunk().and_then(Grh::parse);
        let len = piece.mtu.bytes().min(wqe.len as u32);
        (
            Path { dlid: wqe.path.destination.dlid, sl: piece.sl, grh, ..path },
            Request { len, total: len, ..piece },
        )
    }

    /// The next piece is about to be published, to `target`. Recording it now puts it before
    /// whatever it leads to.
    #[cold]
    pub(super) fn capture_piece(&self, node: &Node, wqe: &Wqe, target: Qpn, payload: &[AtomicU8]) {
        // A multicast is one packet, however many copies it takes.
        let members = wqe.path.group.and_then(|group| node.members_of(group));
        let is_first =
            members.is_none_or(|members| members.first().is_some_and(|it| it.1 == target));
        let Some(audience) = self.audience(node, wqe).filter(|_| is_first) else { return };
        let (path, piece) = self.on_link(node, wqe, self.flight.next);
        let data = copy(payload.get(if piece.has_grh { GRH_LEN } else { 0 }..).unwrap_or_default());
        audience.record(|file| {
            exchange::requests(&piece, &data).for_each(|packet| file.add(&path, &packet));
        });
    }

    /// The next piece goes nowhere. Its buffers are not read, so its first packet is shown with zeros.
    #[cold]
    pub(super) fn capture_loss(&self, node: &Node, wqe: &Wqe, why: &str) {
        let Some(audience) = self.audience(node, wqe) else { return };
        let (path, piece) = self.on_link(node, wqe, self.flight.next);
        let blank = vec![0; piece.mtu.bytes() as usize];
        if let Some(packet) = exchange::requests(&piece, &blank).next() {
            audience.record(|file| file.add_noted(&path, &packet, why));
        }
    }

    /// A rule has had the responder refuse the oldest piece.
    #[cold]
    pub(super) fn capture_refusal(&self, node: &Node, syndrome: Syndrome, why: &str) {
        let Some(wqe) = self.queue.get(0) else { return };
        let (path, piece) = self.on_link(node, wqe, self.flight.answered);
        let packet = exchange::refusal(&piece, syndrome, self.queue.number(0));
        if let Some(audience) = self.audience(node, wqe) {
            audience.record(|file| file.add_noted(&path.reversed(), &packet, why));
        }
    }

    /// As [`Self::answered`].
    #[cold]
    pub(super) fn capture_answer(
        &self,
        node: &Node,
        wqe: &Wqe,
        payload: &[AtomicU8],
        refusal: Option<(Refusal, u8)>,
    ) {
        let audience = self.transport().is_reliable().then(|| self.audience(node, wqe));
        let Some(audience) = audience.flatten() else { return };
        if let Some((refusal, rnr_timer)) = refusal {
            let syndrome = match refusal {
                Refusal::OutOfSequence => Some(Syndrome::Nak(Nak::Sequence)),
                _ => Syndrome::of(refusal.answer(rnr_timer)),
            };
            return syndrome.into_iter().for_each(|it| self.capture_refusal(node, it, ""));
        }
        let (path, piece) = self.on_link(node, wqe, self.flight.answered);
        let data = if wqe.opcode.returns_data() { copy(payload) } else { Vec::new() };
        audience.record(|file| {
            let packets = exchange::responses(&piece, &data, self.queue.number(0));
            packets.for_each(|packet| file.add(&path.reversed(), &packet));
        });
    }
}
