//! The short way for the commonest request: RC, one piece, one buffer, and nothing to wait for.
//!
//! It decides nothing. Whatever is unusual or wrong it leaves, untouched, to the general way.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::write_bytes;
use softverbs_proto::adapter::Route;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::retry::Retries;
use softverbs_proto::work::{Opcode, SendFlags, Status};

use crate::carrier::link::FRAGMENT;
use crate::node::Node;
use crate::qp::{Core, QpSlot, Ticket};
use crate::{Payload, SendRequest};

impl Core {
    /// Sends the request and then queues it, for the sake of retries. `None` if it has done neither.
    #[inline(always)]
    pub fn send_directly(
        &mut self,
        node: &Node,
        slot: &QpSlot,
        request: &SendRequest<'_>,
    ) -> Option<()> {
        use Opcode::{Read, Send, SendWithImm, Write, WriteWithImm};
        let opcode = request.opcode;
        let len = match request.payload {
            Payload::Registered([sge]) => sge.length as usize,
            Payload::Inline([bytes]) if bytes.len() <= self.setup.cap.max_inline_data as usize => {
                Some(bytes.len()).filter(|_| opcode != Read)?
            }
            _ => return None,
        };
        let is_clear = matches!(opcode, Write | WriteWithImm | Send | SendWithImm | Read)
            && (1..=FRAGMENT as usize).contains(&len)
            && !(opcode == Read && self.joins_read_series(len as u64))
            && !request.flags.contains(SendFlags::FENCE)
            && (self.transport(), self.attr.state) == (Transport::Rc, QpState::Rts)
            && self.paths.is_current()
            && matches!(self.paths.label.route, Route::Adapter(_) | Route::AnyAdapter)
            && self.flight.pause.is_none()
            && self.flight.next.wqe == self.queue.len()
            && self.send_slots_used(slot) < self.setup.cap.max_send_wr;
        let lane = is_clear.then(|| self.choose_lane())?;
        let wqe = request.to_wqe(len as u64);
        let piece = self.piece_on(Transport::Rc, &wqe, 0, self.flight.next.psn);
        let peer = self.peer.as_deref()?;
        let link = peer.link(lane).ok()?;
        link.try_send(
            peer,
            self.flight.ticket,
            &piece,
            #[inline(always)]
            |to: &[AtomicU8]| {
                match request.payload {
                    Payload::Registered(_) if opcode == Read => {}
                    Payload::Registered(list) => {
                        let address = self.translate(node, &wqe, list[0])?;
                        // SAFETY: the range is registered, and deregistration waits for the link's lock.
                        unsafe { node.load(to, list[0].lkey, address) }
                            .map_err(|_| Status::LocalProtectionError)?;
                    }
                    Payload::Inline(pieces) => write_bytes(to, pieces[0]),
                }
                Ok(())
            },
        )?;
        self.queue.push(wqe, request.payload, &[]);
        self.flight.note_sent(&piece);
        self.paths.count(&piece);
        peer.ring(node);
        node.progress.keep_watch();
        Some(())
    }

    /// As [`Self::answered`] for a piece that was accepted, if that was a whole request and brings
    /// nothing back.
    #[inline(always)]
    pub fn acknowledged(&mut self, node: &Node, ticket: Ticket) -> Option<()> {
        let wqe = self.queue.get(0).filter(|_| ticket == self.flight.ticket)?;
        let is_plain = wqe.len <= FRAGMENT.into() && !wqe.opcode.returns_data();
        if !is_plain || self.transport().is_xrc() || self.flight.is_watched {
            return None;
        }
        self.flight.pieces -= 1;
        self.flight.retries = Retries::default();
        self.flight.answered.pass(wqe.len as u32, wqe.len as u32, self.attr.path_mtu);
        self.retire_oldest(node, Status::Success);
        Some(())
    }
}
