//! A receive queue or an SRQ: one poster, and any number of takers in any process.
//!
//! Receives live in a pool of slots, since those of an SRQ finish out of order, and a ring of slot
//! numbers keeps the order of posting. A slot goes from free to posted, claimed, perhaps done, and
//! free again. Each step is one atomic write, so a taker may die anywhere.
//!
//! A taker may also be stopped anywhere, so a queue never moves. An SRQ grows by an extension
//! instead, which is laid out as a queue is, and continues the numbering of the cells and slots.

use softverbs_os::sync::{AtomicU64, Ordering, fence};
use softverbs_proto::ids::{Key, Lid, PdId, Qpn};
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Sge, Status};

use crate::chunks::{Chunks, Extent};
use crate::packing::{HALVES, pack, unpack};

// The words of a queue's header. The ring follows, and then the slots.
const POSTS: usize = 0;
/// May lag by one: whoever finds that receive taken moves it on.
const CLAIMS: usize = 1;
/// The owner's number for the queue's [`Poster`], and whether the queue is an SRQ.
const OWNER: usize = 2;
const LIMIT: usize = 3;
const PD: usize = 4;
const DEPTH: usize = 5;
/// The cells of the ring that are in use, and those that there is room for.
const CELLS: usize = 6;
/// The words of a slot, and the place of the extension plus one.
const STRIDE: usize = 7;
const HEADER: usize = 8;

// The words of a slot. Two for each SGE follow.
/// The phase, the number of SGEs, and the position in the ring, or the claimant's or owner's number.
const STATE: usize = 0;
const WR_ID: usize = 1;
/// Links the slot into the list of free ones, or into its owner's mailbox. While a DC target has
/// claimed it, this is the number of the initiator.
const NEXT: usize = 2;
const OUTCOME: usize = 3;
const SGES: usize = 6;

const FREE: u64 = 0;
const POSTED: u64 = 1;
const CLAIMED: u64 = 2;
const DONE: u64 = 3;
const COUNT: u64 = 0xfc;

const ENDS: [u32; 3] = [24, 24, 16];
const KIND: [u32; 6] = [8, 8, 8, 7, 1, 32];

const fn state(phase: u64, detail: u64) -> u64 {
    detail << 8 | phase
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub depth: u32,
    pub max_sge: u32,
}

impl Shape {
    const fn cells(self) -> usize {
        (self.depth as usize).next_power_of_two()
    }

    const fn stride(self) -> usize {
        SGES + 2 * self.max_sge as usize
    }

    pub const fn words(self) -> usize {
        HEADER + self.cells() + self.depth as usize * self.stride()
    }
}

/// The state of posting and releasing, which the owner keeps under a lock.
#[derive(Debug, Default)]
pub struct Poster {
    /// The first of the free slots, as a number plus one. Using these first keeps memory untouched.
    spare: u64,
    used: u32,
}

impl Poster {
    /// How many slots have ever held a receive. They have the lowest numbers.
    pub fn used(&self) -> u32 {
        self.used
    }
}

#[derive(Clone, Copy)]
pub struct ReceiveQueue<'a> {
    header: &'a [AtomicU64; HEADER],
    body: &'a [AtomicU64],
    /// Where its extensions are.
    chunks: Option<&'a Chunks>,
}

impl<'a> ReceiveQueue<'a> {
    /// The queue at the start of `words`.
    #[inline]
    pub fn at(words: &'a [AtomicU64]) -> Option<Self> {
        words.split_first_chunk().map(|(header, body)| Self { header, body, chunks: None })
    }

    /// The queue at `extent`, which can have extensions. `None` if its chunk cannot be mapped.
    #[inline(always)]
    pub(crate) fn in_chunks(chunks: &'a Chunks, extent: Extent) -> Option<Self> {
        Some(Self { chunks: Some(chunks), ..Self::at(chunks.words(extent)?)? })
    }

    /// Appends the queue at `extension` to this one, which has no extension yet. Both have the same
    /// number of SGEs, and a depth that is a power of two. [`Self::resize`] puts the room to use.
    pub fn extend(&self, extension: Extent) {
        let stride = pack([self.field(STRIDE), extension.0 + 1], HALVES);
        self.header[STRIDE].store(stride, Ordering::Release); // Pairs with `locate`.
    }

    /// The extension of the queue with this header that has the cell or the slot with this index,
    /// and its index there.
    fn locate(
        mut header: &'a [AtomicU64; HEADER],
        chunks: Option<&'a Chunks>,
        mut index: u32,
    ) -> Option<(Self, u32)> {
        loop {
            let [_, room] = unpack(header[CELLS].load(Ordering::Relaxed), HALVES);
            let [_, next] = unpack(header[STRIDE].load(Ordering::Acquire), HALVES);
            let extension = Self::in_chunks(chunks?, Extent(next.checked_sub(1)?))?;
            (header, index) = (extension.header, index.checked_sub(room.max(1))?);
            if index < extension.cells()[1] {
                return Some((extension, index));
            }
        }
    }

    // These two take and return what fits in registers, which keeps their callers' usual way short.

    #[cold]
    #[inline(never)]
    fn extension_cell(
        header: &'a [AtomicU64; HEADER],
        chunks: Option<&'a Chunks>,
        index: u32,
    ) -> Option<&'a AtomicU64> {
        Self::locate(header, chunks, index).and_then(|(it, index)| it.body.get(index as usize))
    }

    #[cold]
    #[inline(never)]
    fn extension_slot(
        header: &'a [AtomicU64; HEADER],
        chunks: Option<&'a Chunks>,
        number: u32,
    ) -> &'a [AtomicU64] {
        let slot = Self::locate(header, chunks, number);
        slot.and_then(|(it, index)| it.own_slot(index, it.cells()[1])).unwrap_or_default()
    }

    /// Makes the queue empty, whatever its memory held.
    pub fn initialise(&self, shape: Shape, pd: PdId, poster: u32, is_srq: bool) {
        let mut header = [0; HEADER];
        header[OWNER] = pack([poster, is_srq.into()], HALVES);
        (header[PD], header[DEPTH]) = (pd.0.into(), shape.depth.into());
        (header[CELLS], header[STRIDE]) =
            (pack([shape.cells() as u32; 2], HALVES), shape.stride() as u64);
        self.header
            .iter()
            .zip(header)
            .for_each(|(word, value)| word.store(value, Ordering::Relaxed));
    }

    #[inline]
    fn field(&self, at: usize) -> u32 {
        self.header[at].load(Ordering::Relaxed) as u32
    }

    #[inline]
    pub fn poster(&self) -> u32 {
        self.field(OWNER)
    }

    #[inline]
    pub fn is_srq(&self) -> bool {
        unpack(self.header[OWNER].load(Ordering::Relaxed), HALVES)[1] != 0
    }

    /// The domain of the receives' keys.
    #[inline]
    pub fn pd(&self) -> PdId {
        PdId(self.field(PD))
    }

    #[inline(always)]
    pub fn slot(&self, number: u32) -> Option<Receive<'a>> {
        let words = match self.cells() {
            [_, room] if number < room => self.own_slot(number, room)?,
            _ => Self::extension_slot(self.header, self.chunks, number),
        };
        let (fixed, sges) = words.split_first_chunk()?;
        Some(Receive { number, fixed, sges })
    }

    #[inline(always)]
    fn own_slot(&self, index: u32, room: u32) -> Option<&'a [AtomicU64]> {
        let stride = self.field(STRIDE) as usize;
        let start = room as usize + index as usize * stride;
        self.body.get(start..start + stride)
    }

    #[inline]
    fn cells(&self) -> [u32; 2] {
        unpack(self.header[CELLS].load(Ordering::Acquire), HALVES) // Pairs with `resize`.
    }

    #[inline]
    fn cell(&self, position: u64, [cells, room]: [u32; 2]) -> Option<&'a AtomicU64> {
        match position as u32 & cells.wrapping_sub(1) {
            index if index < room => self.body.get(index as usize),
            index => Self::extension_cell(self.header, self.chunks, index),
        }
    }

    /// How many receives it holds.
    pub fn depth(&self) -> u32 {
        self.field(DEPTH)
    }

    /// Makes it hold at least `depth`, while takers go on. It must have room for the next power of
    /// two, with its extensions. Slots that have been used stay.
    pub fn resize(&self, poster: &mut Poster, depth: u32) {
        let ([old, room], posts) = (self.cells(), self.header[POSTS].load(Ordering::Relaxed));
        let new = depth.next_power_of_two().max(if posts == 0 { 1 } else { old });
        // A position keeps its cell or gets one that was not in use, so both views stay right.
        let claims = self.header[CLAIMS].load(Ordering::Relaxed);
        for position in claims.max(posts.saturating_sub(old.into()))..posts {
            if let [Some(from), Some(to)] = [old, new].map(|it| self.cell(position, [it, room])) {
                to.store(from.load(Ordering::Relaxed), Ordering::Relaxed);
            }
        }
        self.header[CELLS].store(pack([new, room], HALVES), Ordering::Release);
        // Pairs with `claim`: whoever sees a later post in an old cell sees the new ring.
        fence(Ordering::Release);
        self.header[DEPTH].store(depth.max(poster.used).into(), Ordering::Relaxed);
    }

    /// False if every slot is in use. There must be room for `sges`.
    #[inline(always)]
    pub fn post(&self, poster: &mut Poster, wr_id: u64, sges: &[Sge]) -> bool {
        let position = self.header[POSTS].load(Ordering::Relaxed);
        let Some((cell, slot)) = self.cell(position, self.cells()).zip(self.free_slot(poster))
        else {
            return false;
        };
        slot.fixed[WR_ID].store(wr_id, Ordering::Relaxed);
        for ([addr, rest], sge) in slot.sges.as_chunks().0.iter().zip(sges) {
            addr.store(sge.addr, Ordering::Relaxed);
            rest.store(pack([sge.length, sge.lkey.0], HALVES), Ordering::Relaxed);
        }
        let count = (sges.len() as u64) << 2 & COUNT;
        slot.fixed[STATE].store(state(POSTED, position) | count, Ordering::Relaxed);
        cell.store(slot.number.into(), Ordering::Relaxed);
        self.header[POSTS].store(position + 1, Ordering::Release);
        true
    }

    #[inline(always)]
    fn free_slot(&self, poster: &mut Poster) -> Option<Receive<'a>> {
        match poster.spare.checked_sub(1) {
            Some(number) => (self.slot(number as u32))
                .inspect(|slot| poster.spare = slot.fixed[NEXT].load(Ordering::Relaxed)),
            None if poster.used == self.field(DEPTH) => None,
            None => self.slot(poster.used).inspect(|_| poster.used += 1),
        }
    }

    /// Takes the oldest receive for `qpn`. `note` learns each slot before it is tried, so that one
    /// claimed by a process that then dies can be found.
    #[inline(always)]
    pub fn claim(&self, qpn: Qpn, note: impl Fn(u32)) -> Option<Receive<'a>> {
        loop {
            let position = self.header[CLAIMS].load(Ordering::Acquire);
            // Acquire: pairs with `post`.
            if position >= self.header[POSTS].load(Ordering::Acquire) {
                return None;
            }
            let cells = self.cells();
            let slot = self.slot(self.cell(position, cells)?.load(Ordering::Relaxed) as u32)?;
            note(slot.number);
            let won = slot.change(state(POSTED, position), state(CLAIMED, qpn.get().into()));
            if !won {
                fence(Ordering::Acquire); // Pairs with `resize`.
                if self.field(CELLS) != cells[0] {
                    // The receive may still be there, in another cell.
                    continue;
                }
            }
            let claimed = &self.header[CLAIMS];
            let _ = claimed.compare_exchange(
                position,
                position + 1,
                Ordering::Release,
                Ordering::Relaxed,
            );
            if won {
                return Some(slot);
            }
        }
    }

    /// The same for a taker that no other runs beside, which so needs no atomic instruction.
    #[inline(always)]
    pub fn claim_alone(&self, qpn: Qpn, note: impl Fn(u32)) -> Option<Receive<'a>> {
        let mut position = self.header[CLAIMS].load(Ordering::Relaxed);
        // Acquire: pairs with `post`.
        while position < self.header[POSTS].load(Ordering::Acquire) {
            let number = self.cell(position, self.cells())?.load(Ordering::Relaxed) as u32;
            let (slot, posted) = (self.slot(number)?, state(POSTED, position));
            note(number);
            let won = slot.change_alone(posted, state(CLAIMED, qpn.get().into()));
            position += 1;
            self.header[CLAIMS].store(position, Ordering::Release);
            if won {
                return Some(slot);
            }
        }
        None
    }

    /// Lets a slot that was taken back be posted again.
    #[inline(always)]
    pub fn release(&self, poster: &mut Poster, number: u32) {
        let Some(slot) = self.slot(number) else { return };
        slot.fixed[NEXT].store(poster.spare, Ordering::Relaxed);
        poster.spare = u64::from(number) + 1;
    }

    /// The receives that wait for a message.
    #[inline]
    pub fn len(&self) -> u64 {
        let claimed = self.header[CLAIMS].load(Ordering::Relaxed);
        self.header[POSTS].load(Ordering::Relaxed).saturating_sub(claimed)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many receives have ever been posted.
    pub fn posts(&self) -> u64 {
        self.header[POSTS].load(Ordering::Relaxed)
    }

    pub fn limit(&self) -> u32 {
        self.field(LIMIT)
    }

    pub fn set_limit(&self, limit: u32) {
        self.header[LIMIT].store(limit.into(), Ordering::Relaxed);
    }

    /// True once for each limit that is set, when fewer receives than that are left.
    #[inline]
    pub fn passes_limit(&self) -> bool {
        let limit = self.limit();
        limit != 0
            && self.len() < limit.into()
            && self.header[LIMIT].swap(0, Ordering::Relaxed) != 0
    }
}

/// How a receive ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub completion: Completion,
    pub solicited: bool,
    /// The record that says where the completion goes: the QP's, or an XRC SRQ's.
    pub owner: Qpn,
    /// Its life at the time: a completion does not outlast a reset.
    pub life: u32,
}

/// One slot of a receive queue.
#[derive(Clone, Copy)]
pub struct Receive<'a> {
    pub number: u32,
    fixed: &'a [AtomicU64; SGES],
    sges: &'a [AtomicU64],
}

#[inline(always)]
fn read_sge([addr, rest]: &[AtomicU64; 2]) -> Sge {
    let [length, lkey] = unpack(rest.load(Ordering::Relaxed), HALVES);
    Sge { addr: addr.load(Ordering::Relaxed), length, lkey: Key(lkey) }
}

impl<'a> Receive<'a> {
    #[inline(always)]
    fn change(&self, from: u64, to: u64) -> bool {
        let step = |word| (word & !COUNT == from).then_some(word & COUNT | to);
        self.fixed[STATE].fetch_update(Ordering::AcqRel, Ordering::Acquire, step).is_ok()
    }

    #[inline(always)]
    fn change_alone(&self, from: u64, to: u64) -> bool {
        let word = self.fixed[STATE].load(Ordering::Acquire);
        if word & !COUNT == from {
            self.fixed[STATE].store(word & COUNT | to, Ordering::Release);
        }
        word & !COUNT == from
    }

    #[inline]
    pub fn is_claimed_by(&self, qpn: Qpn) -> bool {
        self.fixed[STATE].load(Ordering::Acquire) & !COUNT == state(CLAIMED, qpn.get().into())
    }

    #[inline(always)]
    pub fn sges(&self) -> impl Iterator<Item = Sge> + use<'a> {
        let count = (self.fixed[STATE].load(Ordering::Relaxed) & COUNT) >> 2;
        self.sges.as_chunks().0.iter().take(count as usize).map(read_sge)
    }

    /// The bytes that its buffers hold.
    #[inline(always)]
    pub fn room(&self) -> u64 {
        match self.only_sge() {
            Some(sge) => sge.length.into(),
            None => self.sges().map(|sge| u64::from(sge.length)).sum(),
        }
    }

    /// Most receives have one buffer, and so need no loop over [`Self::sges`].
    #[inline(always)]
    pub fn only_sge(&self) -> Option<Sge> {
        let has_one = self.fixed[STATE].load(Ordering::Relaxed) & COUNT == 1 << 2;
        self.sges.first_chunk().filter(|_| has_one).map(read_sge)
    }

    /// The QP whose message is filling it.
    pub fn claimant(&self) -> Option<Qpn> {
        let qpn = Qpn::new((self.fixed[STATE].load(Ordering::Relaxed) >> 8) as u32);
        self.is_claimed_by(qpn).then_some(qpn)
    }

    /// If its claimant is a DC target, the initiator whose message is filling it.
    pub fn sender(&self) -> Qpn {
        Qpn::new(self.fixed[NEXT].load(Ordering::Relaxed) as u32)
    }

    pub fn set_sender(&self, qpn: Qpn) {
        self.fixed[NEXT].store(qpn.get().into(), Ordering::Relaxed);
    }

    /// For the owner: ends a receive that `qpn` has claimed, and gives its `wr_id`.
    #[inline(always)]
    pub fn take_back(&self, qpn: Qpn) -> Option<u64> {
        (self.change(state(CLAIMED, qpn.get().into()), FREE))
            .then(|| self.fixed[WR_ID].load(Ordering::Relaxed))
    }

    /// The same for an owner's thread that holds the QP's record, so that no peer is finishing it.
    #[inline(always)]
    pub fn take_back_alone(&self, qpn: Qpn) -> Option<u64> {
        (self.change_alone(state(CLAIMED, qpn.get().into()), FREE))
            .then(|| self.fixed[WR_ID].load(Ordering::Relaxed))
    }

    /// For a peer: records how the receive ended. False if the owner has taken it back.
    pub fn finish(&self, outcome: &Outcome) -> bool {
        let Outcome { completion: done, solicited, owner, life } = *outcome;
        let (status, opcode, flags) = (done.status as u32, done.opcode as u32, done.flags.bits());
        let words = [
            pack([done.byte_len, done.imm], HALVES),
            pack([done.qpn.get(), done.src_qpn.get(), done.slid.0.into()], ENDS),
            pack([status, opcode, flags.into(), done.sl.into(), solicited.into(), life], KIND),
        ];
        for (place, word) in self.fixed[OUTCOME..].iter().zip(words) {
            place.store(word, Ordering::Relaxed);
        }
        self.change(state(CLAIMED, done.qpn.get().into()), state(DONE, owner.get().into()))
    }

    /// For the owner: undoes [`Self::finish`], so that the receive can be taken back.
    pub fn reopen(&self, qpn: Qpn) {
        self.change(state(DONE, qpn.get().into()), state(CLAIMED, qpn.get().into()));
    }

    /// For the owner: ends a receive that was finished and delivered.
    pub fn clear(&self) {
        self.fixed[STATE].store(FREE, Ordering::Relaxed);
    }

    /// What [`Self::finish`] recorded.
    pub fn outcome(&self) -> Outcome {
        let word = |at: usize| self.fixed[OUTCOME + at].load(Ordering::Relaxed);
        let [byte_len, imm] = unpack(word(0), HALVES);
        let [qpn, src_qpn, slid] = unpack(word(1), ENDS);
        let [status, opcode, flags, sl, solicited, life] = unpack(word(2), KIND);
        let completion = Completion {
            wr_id: self.fixed[WR_ID].load(Ordering::Relaxed),
            status: Status::from_raw(status).unwrap_or(Status::Flushed),
            opcode: CompletionOpcode::from_raw(opcode).unwrap_or(CompletionOpcode::Receive),
            flags: CompletionFlags::from_bits_retain(flags as u8),
            sl: sl as u8,
            byte_len,
            imm,
            qpn: Qpn::new(qpn),
            src_qpn: Qpn::new(src_qpn),
            slid: Lid(slid as u16),
            ..Completion::default()
        };
        let owner = Qpn::new((self.fixed[STATE].load(Ordering::Relaxed) >> 8) as u32);
        Outcome { completion, solicited: solicited != 0, owner, life }
    }

    pub(crate) fn link(&self) -> &'a AtomicU64 {
        &self.fixed[NEXT]
    }
}
