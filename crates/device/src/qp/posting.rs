//! Checks a send request, and makes a work queue element of it.

use std::sync::atomic::Ordering;

use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport, within};
use softverbs_proto::work::{Opcode, Placement};

use super::send_queue::{DatagramPath, Span, Wqe};
use super::{Core, QpSlot};
use crate::node::Node;
use crate::{Datagram, Error, Payload, SendRequest};

impl SendRequest<'_> {
    /// Without its buffers, and without what only datagrams and flushes have.
    #[inline(always)]
    pub(super) fn to_wqe(self, len: u64) -> Wqe {
        let Self { wr_id, opcode, flags, srqn, .. } = self;
        let (va, key) = if opcode.is_send() { (0, 0) } else { (self.remote_addr, self.rkey.0) };
        Wqe {
            wr_id,
            opcode,
            flags,
            len,
            va,
            key,
            imm: if opcode.uses_imm() { self.imm } else { 0 },
            srqn,
            placement: Placement::empty(),
            sges: Span::default(),
            bytes: Span::default(),
            path: DatagramPath::default(),
            is_own: false,
        }
    }
}

impl Core {
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// How many requests the program has posted since the QP was reset, modulo 2³².
    #[inline]
    pub fn posted(&self) -> u32 {
        self.queue.posted()
    }

    /// A request keeps its place until its completion, or a later one, is polled.
    #[inline]
    pub fn send_slots_used(&self, slot: &QpSlot) -> u32 {
        self.posted().wrapping_sub(slot.sends_polled.load(Ordering::Relaxed))
    }

    pub fn withdraw_from(&mut self, queued: usize) {
        self.queue.truncate(queued);
    }

    /// Adds a request to the send queue. It goes out with the next [`Self::transmit`].
    #[inline]
    pub fn enqueue(&mut self, node: &Node, request: &SendRequest<'_>) -> Result<(), Error> {
        let len = self.admit(node, request)?;
        self.push(request, len, false)
    }

    /// The same for a request of `len` bytes that the QP makes by itself.
    pub(super) fn enqueue_own(&mut self, request: &SendRequest<'_>, len: u32) {
        let _ = self.push(request, len.into(), true);
    }

    fn push(&mut self, request: &SendRequest<'_>, len: u64, is_own: bool) -> Result<(), Error> {
        let (opcode, mut wqe) = (request.opcode, Wqe { is_own, ..request.to_wqe(len) });
        let (header, operands);
        let mut prefix: &[u8] = &[];
        if self.setup.identity.transport == Transport::Ud {
            let datagram =
                request.datagram.ok_or(Error::Invalid("a datagram needs an address handle"))?;
            let Datagram { ah, qpn, qkey } = datagram;
            wqe.key = if qkey >> 31 == 0 { qkey } else { self.attr.qkey };
            header = ah.header(len + if opcode.has_immediate() { 4 } else { 0 });
            prefix = header.as_ref().map_or(prefix, |header| header);
            wqe.path = DatagramPath {
                destination: ah.destination,
                group: ah.group.filter(|_| qpn == Qpn::MULTICAST),
                qpn,
                sl: ah.reported_sl,
                has_grh: header.is_some(),
            };
        } else if opcode.is_atomic() {
            operands = [request.compare_add, request.swap].map(u64::to_ne_bytes);
            prefix = operands.as_flattened();
        } else if !opcode.has_data() {
            wqe.placement = self.note(request)?;
        }
        if !is_own {
            self.note_post(&mut wqe);
        }
        self.queue.push(wqe, request.payload, prefix);
        Ok(())
    }

    /// Checks and keeps what a request without data has instead.
    #[cold]
    fn note(&mut self, request: &SendRequest<'_>) -> Result<Placement, Error> {
        if !matches!(request.payload, Payload::Registered([]) | Payload::Inline([])) {
            return Err(Error::Invalid("a bind, an invalidation or a flush has no buffers"));
        }
        match (request.opcode, request.binding) {
            (Opcode::Flush, _) if request.placement.is_empty() => {
                return Err(Error::Invalid("a flush needs a placement type"));
            }
            (Opcode::Flush, _) => return Ok(request.placement),
            (Opcode::BindWindow, None) => return Err(Error::Invalid("a bind needs a window")),
            (Opcode::BindWindow, Some(binding)) => self.queue.push_binding(*binding),
            _ => {}
        }
        Ok(Placement::empty())
    }

    /// The checks that refuse a request at once, and its length.
    #[inline]
    fn admit(&self, node: &Node, request: &SendRequest<'_>) -> Result<u64, Error> {
        let (cap, transport) = (&self.setup.cap, self.setup.identity.transport);
        if matches!(self.attr.state, QpState::Reset | QpState::Init | QpState::Rtr) {
            return Err(Error::WrongState(self.attr.state));
        }
        if !request.opcode.runs_on(transport) {
            return Err(Error::WrongTransport(request.opcode, transport));
        }
        if self.send_slots_used(node.qps.at(self.setup.index)) >= cap.max_send_wr {
            return Err(self.why_full(node));
        }
        let (count, len) = match request.payload {
            Payload::Registered(list) => {
                (list.len(), list.iter().map(|sge| u64::from(sge.length)).sum())
            }
            Payload::Inline(_) if request.opcode.returns_data() => {
                return Err(Error::Invalid("a read or an atomic cannot be inline"));
            }
            Payload::Inline(pieces) => {
                let len = pieces.iter().map(|piece| piece.len() as u64).sum();
                within("the inline data", len, cap.max_inline_data)
                    .map_err(Error::RequestTooLarge)?;
                (pieces.len(), len)
            }
        };
        within("num_sge", count as u64, cap.max_send_sge).map_err(Error::RequestTooLarge)?;
        Ok(len)
    }
}
