//! Send requests, from their posting to their completion.

use std::sync::atomic::AtomicU8;

use softverbs_os::fifo::Fifo;
use softverbs_os::loan::Purpose;
use softverbs_os::mapping::write_bytes;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::window::Binding;
use softverbs_proto::work::{Opcode, Placement, SendFlags, Sge};

use super::path::Destination;
use crate::{Error, Payload, Pd};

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

    /// How many requests the program has posted in all, modulo 2³².
    #[inline]
    pub fn posted(&self) -> u32 {
        self.completed().wrapping_add(self.len() as u32 - self.own)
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
        self.own += u32::from(wqe.is_own);
        self.wqes.items.push_back(Wqe { sges, bytes, ..wqe });
    }

    /// For the request that is pushed next.
    pub(super) fn push_binding(&mut self, binding: Binding) {
        self.bindings.push_back(binding);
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
