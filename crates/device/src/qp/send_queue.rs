//! Send requests, from their posting to their completion.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use softverbs_engine::requester::Work;
use softverbs_observe::explain::requester::RequestHistory;
use softverbs_os::Errno;
use softverbs_os::fifo::Fifo;
use softverbs_os::loan::{Lender, Purpose};
use softverbs_proto::grh::Grh;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::retry::Retries;
use softverbs_proto::window::Binding;
use softverbs_proto::work::{Opcode, Payload, Placement, SendFlags, Sge};

use super::routing::Destination;

/// A work queue element. The fields that are usually constant lie together, and so take few stores.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Wqe {
    pub buffers: Buffers,
    pub wr_id: u64,
    pub va: u64,
    /// The bytes of the program's message, or `u32::MAX` if there are more.
    pub len: u32,
    pub key: u32,
    pub imm: u32,
    pub srqn: Qpn,
    pub opcode: Opcode,
    pub placement: Placement,
    /// The QP has made it, so it does not count against the depth of the queue.
    pub is_own: bool,
    /// It is the QP's own, and repeats a read of the program's for `--chaos`.
    pub is_repeat: bool,
    /// `--chaos` has read its buffers already.
    pub is_copied: bool,
    /// It is one packet from one buffer, and an acknowledgement completes it without a trace.
    pub is_silent: bool,
    pub flags: SendFlags,
}

impl Wqe {
    #[inline(always)]
    pub fn work(&self) -> Work {
        Work {
            opcode: self.opcode,
            len: self.len,
            is_fenced: self.flags.contains(SendFlags::FENCE),
        }
    }
}

/// Where a request's data is.
#[derive(Clone, Copy)]
pub enum Buffers {
    /// Most requests have one SGE, which is not empty.
    One(Sge),
    /// The message is `bytes`, and then what the SGEs hold. The bytes are a datagram's header, inline
    /// data, or an atomic's operands.
    List { bytes: Span, sges: Span },
}

/// Where a request goes that names its own destination.
#[derive(Clone, Copy, Default)]
pub struct DatagramPath {
    pub destination: Destination,
    pub group: Option<Gid>,
    pub qpn: Qpn,
    pub sl: u8,
    pub has_grh: bool,
}

/// What a request of a DC initiator or an SRD QP has besides its path.
#[derive(Default)]
pub struct Target {
    /// The DC key, or the Q_Key.
    pub key: u64,
    /// For captures, and for a destination on another host.
    pub grh: Option<Grh>,
    /// The rest is for SRD, which decides once whether a request is held, and retries each alone.
    pub has_been_offered: bool,
    pub hold: Option<Duration>,
    pub retries: Retries,
    pub history: Option<Box<RequestHistory>>,
}

/// An SRD request that has left the send queue without a completion.
pub struct TakenRequest {
    pub wqe: Wqe,
    bytes: Vec<u8>,
    sges: Vec<Sge>,
    path: DatagramPath,
    pub target: Target,
}

/// A run of items in a [`Store`], which counts them from the first that it ever had.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Span {
    start: u32,
    len: u32,
}

/// A queue whose runs of items stay contiguous.
struct Store<T> {
    items: Vec<T>,
    /// The count of the first item in the vector.
    base: u32,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { items: Vec::new(), base: 0 }
    }
}

impl<T> Store<T> {
    #[inline(always)]
    fn offset(&self, count: u32) -> usize {
        count.wrapping_sub(self.base) as usize
    }

    #[inline(always)]
    fn get(&self, span: Span) -> &[T] {
        &self.items[self.offset(span.start)..][..span.len as usize]
    }

    /// Returns the span of all that `add` appends.
    #[inline(always)]
    fn append(&mut self, add: impl FnOnce(&mut Vec<T>)) -> Span {
        let before = self.items.len();
        add(&mut self.items);
        Span {
            start: self.base.wrapping_add(before as u32),
            len: (self.items.len() - before) as u32,
        }
    }

    /// Frees the oldest span. Items move only when half are free, so each moves once on average.
    #[inline(always)]
    fn release(&mut self, span: Span) {
        let free = self.offset(span.start) + span.len as usize;
        if free == self.items.len() {
            self.items.clear();
        } else if 2 * free >= self.items.len() {
            self.items.drain(..free);
        } else {
            return;
        }
        self.base = self.base.wrapping_add(free as u32);
    }
}

/// It grows to what is used of it, so that an idle QP is small whatever its depth. A request's
/// *place* is counted from the oldest that has not completed.
#[derive(Default)]
pub struct SendQueue {
    wqes: Fifo<Wqe>,
    sges: Store<Sge>,
    bytes: Store<u8>,
    /// On UD, DC and SRD, one for each request.
    pub datagrams: VecDeque<DatagramPath>,
    /// The same on the last two.
    pub targets: VecDeque<Target>,
    /// One for each request that binds a window.
    pub bindings: VecDeque<Binding>,
    /// These count the program's requests since the QP was reset, modulo 2³².
    posted: u32,
    completed: u32,
    /// This counts the QP's own that have completed, and those that were taken out.
    own_completed: u32,
    /// How many requests are not silent, and the number of the latest of those.
    reporting: u32,
    latest_reporting: u32,
}

impl SendQueue {
    /// The allocator of a parent domain supplies room for all `depth` WQEs at once.
    pub fn new(lender: Option<&Arc<dyn Lender>>, depth: u32) -> Result<Self, Errno> {
        Ok(Self { wqes: Fifo::lent_by(lender, depth, Purpose::SendQueue)?, ..Self::default() })
    }

    pub fn clear(&mut self) {
        self.wqes.clear();
        *self = Self { wqes: std::mem::take(&mut self.wqes), ..Self::default() };
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.wqes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.wqes.is_empty()
    }

    /// How many requests came before the one at this place, the QP's own too, modulo 2³².
    #[inline]
    pub fn number(&self, place: usize) -> u32 {
        self.completed.wrapping_add(self.own_completed).wrapping_add(place as u32)
    }

    #[inline]
    pub fn completed(&self) -> u32 {
        self.completed
    }

    #[inline]
    pub fn posted(&self) -> u32 {
        self.posted
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> Option<&Wqe> {
        self.wqes.get(place)
    }

    pub fn get_mut(&mut self, place: usize) -> Option<&mut Wqe> {
        self.wqes.get_mut(place)
    }

    /// Adds a request of the QP's own that repeats the read at this place.
    pub fn repeat(&mut self, place: usize) {
        let Some(&read) = self.get(place) else { return };
        let sges = self.data(&read).1.to_vec();
        let (flags, buffers) =
            (SendFlags::empty(), self.keep_buffers(&[], Payload::Registered(&sges)));
        if let Some(&Target { key, grh, .. }) = self.targets.get(place) {
            self.datagrams.push_back(self.datagrams[place]);
            self.targets.push_back(Target { key, grh, ..Target::default() });
        }
        self.push(Wqe { flags, is_own: true, is_repeat: true, imm: 0, buffers, ..read });
    }

    /// Removes the oldest request of an SRD QP, which still counts as posted and not completed.
    pub fn take_oldest(&mut self) -> Option<TakenRequest> {
        let (wqe, path) = (Wqe { is_copied: false, ..*self.get(0)? }, *self.datagrams.front()?);
        let (target, (bytes, sges)) = (std::mem::take(self.targets.front_mut()?), self.data(&wqe));
        let taken = TakenRequest { wqe, bytes: bytes.to_vec(), sges: sges.to_vec(), path, target };
        self.get_mut(0)?.is_own = true;
        self.pop();
        Some(taken)
    }

    /// It becomes the latest request, with a new number.
    pub fn put_back(&mut self, TakenRequest { wqe, bytes, sges, path, target }: TakenRequest) {
        let buffers = self.keep_buffers(&bytes, Payload::Registered(&sges));
        self.datagrams.push_back(path);
        self.targets.push_back(target);
        self.push(Wqe { buffers, ..wqe });
        self.posted = self.posted.wrapping_sub(1);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Wqe> {
        self.wqes.iter()
    }

    /// The request's own bytes, and the SGEs that follow them.
    #[inline(always)]
    pub fn data<'a>(&'a self, wqe: &'a Wqe) -> (&'a [u8], &'a [Sge]) {
        match &wqe.buffers {
            Buffers::One(sge) => (&[], std::slice::from_ref(sge)),
            Buffers::List { bytes, sges } => (self.bytes.get(*bytes), self.sges.get(*sges)),
        }
    }

    /// Keeps `prefix` and then `payload`, for the request that is pushed next.
    #[inline(always)]
    pub fn keep_buffers(&mut self, prefix: &[u8], payload: Payload<'_>) -> Buffers {
        match (prefix, payload) {
            ([], Payload::Registered(&[Sge { addr, length: length @ 1.., lkey }])) => {
                Buffers::One(Sge { addr, length, lkey })
            }
            (_, Payload::Registered(sges)) => self.keep_list(prefix, &[], sges),
            (_, Payload::Inline(pieces)) => self.keep_list(prefix, pieces, &[]),
        }
    }

    #[inline(always)]
    fn keep_list(&mut self, prefix: &[u8], pieces: &[&[u8]], sges: &[Sge]) -> Buffers {
        let bytes = self.bytes.append(|items| {
            if !prefix.is_empty() {
                items.extend_from_slice(prefix);
            }
            pieces.iter().for_each(|piece| items.extend_from_slice(piece));
        });
        // Adapters skip an empty element without a look at its key.
        let sges = self.sges.append(|items| items.extend(sges.iter().filter(|sge| sge.length > 0)));
        Buffers::List { bytes, sges }
    }

    #[inline(always)]
    pub fn push(&mut self, wqe: Wqe) {
        self.posted = self.posted.wrapping_add(u32::from(!wqe.is_own));
        if !wqe.is_silent {
            (self.reporting, self.latest_reporting) = (self.reporting + 1, self.number(self.len()));
        }
        self.wqes.push_back(wqe);
    }

    /// Removes the oldest request.
    #[inline(always)]
    pub fn pop(&mut self) {
        let Some(wqe) = self.wqes.get(0) else { return };
        let count = if wqe.is_own { &mut self.own_completed } else { &mut self.completed };
        *count = count.wrapping_add(1);
        self.reporting -= u32::from(!wqe.is_silent);
        if matches!(wqe.buffers, Buffers::List { .. }) || !self.datagrams.is_empty() {
            self.release_extras();
        }
        self.wqes.skip(1);
    }

    /// Removes up to `most` of the oldest requests while they are silent, and returns their number.
    #[inline(always)]
    pub fn pop_silent(&mut self, most: u32) -> u32 {
        let silent = match self.reporting {
            0 => self.len(),
            1 => self.latest_reporting.wrapping_sub(self.number(0)) as usize,
            _ => self.iter().take(most as usize).take_while(|wqe| wqe.is_silent).count(),
        };
        let count = silent.min(most as usize);
        self.wqes.skip(count);
        self.completed = self.completed.wrapping_add(count as u32);
        count as u32
    }

    /// Frees what the oldest request has besides its WQE.
    #[inline(never)]
    fn release_extras(&mut self) {
        self.datagrams.pop_front();
        self.targets.pop_front();
        if let Some(&Wqe { opcode, buffers: Buffers::List { bytes, sges }, .. }) = self.get(0) {
            self.bytes.release(bytes);
            self.sges.release(sges);
            self.bindings.pop_front_if(|_| opcode == Opcode::BindWindow);
        }
    }

    /// Takes back all but the oldest `len` requests. Those are the program's.
    pub fn truncate(&mut self, len: usize) {
        for wqe in self.wqes.iter().skip(len) {
            self.posted = self.posted.wrapping_sub(1);
            self.bindings.pop_back_if(|_| wqe.opcode == Opcode::BindWindow);
            if let Buffers::List { bytes, sges } = wqe.buffers {
                self.bytes.items.truncate(self.bytes.offset(bytes.start));
                self.sges.items.truncate(self.sges.offset(sges.start));
            }
        }
        self.datagrams.truncate(len);
        self.targets.truncate(len);
        self.wqes.truncate(len);
        let places =
            (0..self.len()).filter(|&place| self.get(place).is_some_and(|it| !it.is_silent));
        (self.reporting, self.latest_reporting) =
            places.fold((0, 0), |(count, _), place| (count + 1, self.number(place)));
    }
}

#[cfg(test)]
mod tests {
    use softverbs_proto::ids::Key;

    use super::*;

    #[test]
    fn each_request_keeps_its_data_while_others_come_and_go() {
        let (mut queue, mut model, mut seed) =
            (SendQueue::default(), VecDeque::<(Vec<u8>, Vec<Sge>)>::new(), 1u64);
        for step in 0..20_000u64 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let count = (seed >> 40) as usize % 4;
            match seed >> 61 {
                0..4 => {
                    let prefix = vec![step as u8; (seed >> 50) as usize % 3];
                    let sges = vec![Sge { addr: step, length: 1, lkey: Key(1) }; count];
                    let buffers = queue.keep_buffers(&prefix, Payload::Registered(&sges));
                    let (opcode, flags, placement) =
                        (Opcode::Send, SendFlags::empty(), Placement::empty());
                    let (len, va, key, imm, srqn, is_own, is_repeat, is_copied) =
                        Default::default();
                    let is_silent = matches!(buffers, Buffers::One(_));
                    queue.push(Wqe {
                        wr_id: step,
                        opcode,
                        flags,
                        placement,
                        is_own,
                        is_repeat,
                        is_copied,
                        is_silent,
                        len,
                        va,
                        key,
                        imm,
                        srqn,
                        buffers,
                    });
                    model.push_back((prefix, sges));
                }
                4 => {
                    let oldest = model.iter().take(count);
                    let silent = oldest
                        .take_while(|(bytes, sges)| bytes.is_empty() && sges.len() == 1)
                        .count();
                    assert_eq!(queue.pop_silent(count as u32) as usize, silent);
                    model.drain(..silent);
                }
                5..7 => _ = (queue.pop(), model.pop_front()),
                _ => _ = (queue.truncate(4 * count), model.truncate(4 * count)),
            }
            let kept = queue.iter().map(|wqe| queue.data(wqe));
            assert!(kept.eq(model.iter().map(|(bytes, sges)| (&bytes[..], &sges[..]))));
            assert_eq!(queue.posted().wrapping_sub(queue.completed()) as usize, model.len());
        }
    }
}
