//! Send requests, from their posting to their completion.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_os::fifo::Fifo;
use softverbs_os::loan::Purpose;
use softverbs_os::mapping::write_bytes;
use softverbs_proto::ids::{Gid, Key, Qpn};
use softverbs_proto::qp::{QpState, Transport, within};
use softverbs_proto::window::Binding;
use softverbs_proto::work::{Opcode, Placement, SendFlags, Sge};

use super::path::Destination;
use super::{Core, QpSlot};
use crate::node::Node;
use crate::{Ah, Error, Pd};

/// A request's own bytes: what it sends, or where what it fetches goes.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Registered(&'a [Sge]),
    /// Joined and copied during the post. Each piece counts as an SGE.
    Inline(&'a [&'a [u8]]),
}

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub ah: &'a Ah,
    pub qpn: Qpn,
    /// With the high bit set, the QP's own is sent instead.
    pub qkey: u32,
}

/// Fields that the opcode or the transport has no use for are ignored.
#[derive(Clone, Copy)]
pub struct SendRequest<'a> {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub payload: Payload<'a>,
    /// The immediate data; or the key to invalidate; or the bytes to flush, zero for the region.
    pub imm: u32,
    pub remote_addr: u64,
    pub rkey: Key,
    pub compare_add: u64,
    pub swap: u64,
    pub datagram: Option<Datagram<'a>>,
    /// On XRC, the SRQ that the request is for.
    pub srqn: Qpn,
    pub placement: Placement,
    pub binding: Option<&'a Binding>,
}

impl<'a> SendRequest<'a> {
    /// A signalled request, with zero in every other field.
    #[inline]
    pub fn new(opcode: Opcode, payload: Payload<'a>) -> Self {
        Self {
            wr_id: 0,
            opcode,
            flags: SendFlags::SIGNALED,
            payload,
            imm: 0,
            remote_addr: 0,
            rkey: Key(0),
            compare_add: 0,
            swap: 0,
            datagram: None,
            srqn: Qpn::new(0),
            placement: Placement::empty(),
            binding: None,
        }
    }
}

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

/// A run of one of the send queue's side queues, by its count since the beginning.
#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    pub len: u32,
}

impl Span {
    /// What is left after the first `count`.
    pub fn skip(self, count: u32) -> Self {
        Self { start: self.start.wrapping_add(count), len: self.len - count }
    }
}

/// A work queue element.
#[derive(Clone, Copy)]
pub struct Wqe {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    /// The bytes of the program's message.
    pub len: u64,
    pub va: u64,
    pub key: u32,
    pub imm: u32,
    pub srqn: Qpn,
    pub placement: Placement,
    pub sges: Span,
    /// Goes before what the SGEs hold: a datagram's header, inline data, or an atomic's operands.
    pub bytes: Span,
    pub path: DatagramPath,
    /// The QP has made it, so it does not count against the depth of the queue.
    pub is_own: bool,
}

#[derive(Clone, Copy, Default)]
pub struct DatagramPath {
    pub destination: Destination,
    pub group: Option<Gid>,
    pub qpn: Qpn,
    pub sl: u8,
    pub has_grh: bool,
}

/// A queue that remembers how much has left it.
struct Side<T> {
    items: Fifo<T>,
    removed: u32,
}

impl<T> Default for Side<T> {
    fn default() -> Self {
        Self { items: Fifo::default(), removed: 0 }
    }
}

impl<T: Copy> Side<T> {
    #[inline]
    fn end(&self) -> Span {
        Span { start: self.removed.wrapping_add(self.items.len() as u32), len: 0 }
    }

    #[inline]
    fn offset(&self, span: Span) -> usize {
        span.start.wrapping_sub(self.removed) as usize
    }

    #[inline]
    fn remove_first(&mut self, len: u32) {
        self.items.skip(len as usize);
        self.removed = self.removed.wrapping_add(len);
    }

    fn clear(&mut self) {
        self.items.clear();
        self.removed = 0;
    }
}

/// It grows to what is used of it, so that an idle QP is small whatever its depth.
#[derive(Default)]
pub struct SendQueue {
    wqes: Side<Wqe>,
    sges: Side<Sge>,
    bytes: Side<u8>,
    /// One for each request that binds a window.
    bindings: Fifo<Binding>,
    /// How many of the requests are the QP's own.
    own: u32,
    /// And how many of those have left it.
    own_removed: u32,
}

impl SendQueue {
    /// The allocator of a parent domain supplies room for all `depth` WQEs at once.
    pub fn new(pd: &Pd, depth: u32) -> Result<Self, Error> {
        let items = Fifo::lent_by(pd.lender(), depth, Purpose::SendQueue)?;
        Ok(Self { wqes: Side { items, removed: 0 }, ..Self::default() })
    }

    pub fn clear(&mut self) {
        self.wqes.clear();
        self.sges.clear();
        self.bytes.clear();
        self.bindings.clear();
        self.own = 0;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.wqes.items.len()
    }

    /// How many requests came before the one at this place, with wrapping.
    pub fn number(&self, at: usize) -> u32 {
        self.wqes.removed.wrapping_add(self.own_removed).wrapping_add(at as u32)
    }

    /// How many requests have been removed in all.
    #[inline]
    pub fn completed(&self) -> u32 {
        self.wqes.removed
    }

    /// Counted from the oldest that has not completed.
    #[inline]
    pub fn get(&self, at: usize) -> Option<&Wqe> {
        self.wqes.items.get(at)
    }

    #[inline]
    pub fn sges(&self, wqe: &Wqe) -> impl Iterator<Item = Sge> {
        let start = self.sges.offset(wqe.sges);
        (start..start + wqe.sges.len as usize).map_while(|at| self.sges.items.get(at).copied())
    }

    #[inline]
    pub fn copy_bytes(&self, wqe: &Wqe, to: &[AtomicU8]) {
        let (start, (front, back)) = (self.bytes.offset(wqe.bytes), self.bytes.items.as_slices());
        let first = front.get(start..).unwrap_or_default();
        write_bytes(to, first);
        if let Some(rest) = to.get(first.len()..) {
            write_bytes(rest, &back[start.saturating_sub(front.len())..]);
        }
    }

    /// `prefix` goes before the payload in the message.
    #[inline(always)]
    pub(super) fn push(&mut self, wqe: Wqe, payload: Payload<'_>, prefix: &[u8]) {
        let (mut sges, mut bytes) = (self.sges.end(), self.bytes.end());
        self.bytes.items.extend(prefix);
        match payload {
            // Adapters skip an empty element without a look at its key.
            Payload::Registered(list) => {
                for sge in list {
                    if sge.length > 0 {
                        self.sges.items.push_back(*sge);
                    }
                }
            }
            Payload::Inline(pieces) => {
                for piece in pieces {
                    self.bytes.items.extend(piece);
                }
            }
        }
        sges.len = self.sges.end().start.wrapping_sub(sges.start);
        bytes.len = self.bytes.end().start.wrapping_sub(bytes.start);
        self.wqes.items.push_back(Wqe { sges, bytes, ..wqe });
    }

    /// That of the oldest request that has one.
    pub fn next_binding(&self) -> Option<&Binding> {
        self.bindings.get(0)
    }

    /// Removes the oldest, and says how many of the program's requests have been removed in all.
    #[inline(always)]
    pub fn pop(&mut self) -> u32 {
        if let Some(&Wqe { opcode, sges, bytes, is_own, .. }) = self.get(0) {
            if opcode == Opcode::BindWindow {
                self.bindings.skip(1);
            }
            self.wqes.items.skip(1);
            if is_own {
                (self.own, self.own_removed) = (self.own - 1, self.own_removed.wrapping_add(1));
            } else {
                self.wqes.removed = self.wqes.removed.wrapping_add(1);
            }
            self.sges.remove_first(sges.len);
            self.bytes.remove_first(bytes.len);
        }
        self.wqes.removed
    }

    /// Takes back all but the oldest `len`.
    pub fn truncate(&mut self, len: usize) {
        if let Some(&first) = self.get(len) {
            self.sges.items.truncate(self.sges.offset(first.sges));
            self.bytes.items.truncate(self.bytes.offset(first.bytes));
            let binds =
                (0..len).filter_map(|at| self.get(at)).filter(|it| it.opcode == Opcode::BindWindow);
            self.bindings.truncate(binds.count());
            self.wqes.items.truncate(len);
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
        self.queue.completed().wrapping_add(self.queue.len() as u32 - self.queue.own)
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
        self.queue.own += u32::from(self.push(request, len.into(), true).is_ok());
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
            (Opcode::BindWindow, Some(binding)) => self.queue.bindings.push_back(*binding),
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
