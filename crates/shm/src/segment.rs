//! Everything of a process that its peers may need: one sparse file, however many QPs it has.
//!
//! Fixed tables come first. Receive queues follow in [`Chunks`].

use softverbs_os::fabric::{BLOCK_BITS, BLOCKS, SHORT_BLOCK_BITS};
use softverbs_os::mapping::{Line, Mapped, SharedFile};
use softverbs_os::memory::{CopyOrder, ORDERS, PageMap};
use softverbs_os::sync::{AtomicU32, Ordering};
use softverbs_os::{Errno, shareable};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::efa;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Qpn};
use softverbs_proto::limits::{MAX_ADAPTERS, MAX_MR, MAX_QP};
use softverbs_proto::region::Region;

use crate::chunks::{Chunks, Extent};
use crate::doorbell::Doorbell;
use crate::journal::Journal;
use crate::keys::{self, KeyEntry};
use crate::lock::SharedLock;
use crate::mailbox::Mailbox;
use crate::orphans::OrphanedReceives;
use crate::qp::QpRecord;
use crate::ready::ReadySet;
use crate::receive::ReceiveQueue;

/// Threads are spread over this many lanes, so that they seldom share a cache line or a lock.
pub const LANES: usize = 8;
pub const ACCESS_SLOTS: usize = ORDERS;
/// As many as sixteen EFA adapters have. Further ones share the counts of their address handles.
const EFA_PDS: usize = 4096;
const SHORT_BLOCKS: usize = 1 << (efa::QPN_BITS - SHORT_BLOCK_BITS);
/// Chunks start on a page boundary, whatever the page size.
const FIRST_CHUNK: usize = size_of::<Tables>().next_multiple_of(1 << 20);

shareable! {
    /// A peer holds one of these while it executes requests for the segment's owner.
    pub struct AccessSlot {
        pub lock: SharedLock,
        /// The QP that it works on, for the owner to repair should it die.
        pub qpn: AtomicU32,
    }

    pub struct Tables {
        pub doorbell: Line<Doorbell>,
        pub ready: ReadySet<{ BLOCKS as usize }>,
        /// Where a thread last waited by polling, plus one.
        pub processor: Line<AtomicU32>,
        /// For each lane, whether its last poll found nothing, so that another is likely to follow.
        pub polling: [Line<AtomicU32>; LANES],
        /// For how many milliseconds a sender leaves requests to the owner, before it takes over.
        pub patience: AtomicU32,
        /// Under `--chaos`, the owner holds data that has arrived, which a takeover would overtake.
        pub holds_arrivals: AtomicU32,
        /// The owner may have receives that only it can see, in queues that its program fills.
        pub has_doorbells: AtomicU32,
        pub access_slots: [Line<AccessSlot>; ACCESS_SLOTS],
        /// The copies of the peer in each access slot.
        pub orders: [Line<CopyOrder>; ACCESS_SLOTS],
        /// By address. A peer's atomic is a read and a write, so all executors take turns.
        pub atomics: [Line<SharedLock>; 64],
        pub mailbox: Line<Mailbox<{ MAX_QP as usize / 64 }>>,
        /// For each of the owner's adapters whose port a rule has taken down, that port plus one.
        unplugged: [AtomicU32; MAX_ADAPTERS as usize],
        pub journal: Line<Journal>,
        /// For each block of QP numbers, its place among the owner's, plus one.
        blocks: [AtomicU32; BLOCKS as usize],
        /// The same, for an owner that takes short blocks.
        short_blocks: [AtomicU32; SHORT_BLOCKS],
        pub qps: [QpRecord; MAX_QP as usize],
        pub keys: [KeyEntry; MAX_MR as usize],
        pub orphaned_receives: OrphanedReceives,
        address_handles: [[AtomicU32; softverbs_proto::efa::PEERS]; EFA_PDS],
    }
}

pub struct Segment {
    tables: Mapped<Tables>,
    pub chunks: Chunks,
}

impl std::ops::Deref for Segment {
    type Target = Tables;

    #[inline]
    fn deref(&self) -> &Tables {
        &self.tables
    }
}

impl Segment {
    pub fn create() -> Result<Self, Errno> {
        Self::open(SharedFile::create(FIRST_CHUNK)?)
    }

    pub fn open(file: SharedFile) -> Result<Self, Errno> {
        Ok(Self { tables: Mapped::new(&file)?, chunks: Chunks::new(file, FIRST_CHUNK) })
    }

    pub fn file(&self) -> &SharedFile {
        &self.chunks.file
    }

    pub fn set_unplugged(&self, adapter: Adapter, is_unplugged: bool) {
        let port = if is_unplugged { u32::from(adapter.port.id) + 1 } else { 0 };
        self.unplugged[usize::from(adapter.index)].store(port, Ordering::Relaxed);
    }

    /// Whether a rule has taken down the port with this id.
    pub fn is_unplugged(&self, port: u16) -> bool {
        self.unplugged.iter().any(|known| known.load(Ordering::Relaxed) == u32::from(port) + 1)
    }

    /// `None` if its chunk cannot be mapped.
    #[inline(always)]
    pub fn receive_queue(&self, extent: Extent) -> Option<ReceiveQueue<'_>> {
        ReceiveQueue::in_chunks(&self.chunks, extent)
    }
}

#[inline(always)]
fn index_in(places: &[AtomicU32], block_bits: u32, qpn: Qpn) -> Option<u32> {
    let place = places.get((qpn.get() >> block_bits) as usize)?.load(Ordering::Acquire);
    Some(place.checked_sub(1)? << block_bits | qpn.get() & ((1 << block_bits) - 1))
}

impl Tables {
    /// For the owner: QP numbers of `block` have the records from `place` blocks on.
    pub fn add_block(&self, block: u32, block_bits: u32, place: u32) {
        let places = if block_bits == BLOCK_BITS { &self.blocks[..] } else { &self.short_blocks };
        places[block as usize % places.len()].store(place + 1, Ordering::Release);
    }

    /// The index and the record for a QP number, if that is one of the owner's.
    #[inline(always)]
    pub fn qp(&self, qpn: Qpn) -> Option<(u32, &QpRecord)> {
        let index = index_in(&self.blocks, BLOCK_BITS, qpn).or_else(|| self.short_index(qpn))?;
        Some((index, self.qps.get(index as usize)?))
    }

    #[cold]
    fn short_index(&self, qpn: Qpn) -> Option<u32> {
        index_in(&self.short_blocks, SHORT_BLOCK_BITS, qpn)
    }

    #[inline(always)]
    pub fn region(&self, key: Key) -> Option<Region> {
        self.keys.get(keys::index_of(key))?.find(key)
    }

    /// Where the pages are of the region or window that has just been found with this key.
    #[inline(always)]
    pub fn page_map(&self, key: Key) -> &PageMap {
        let entry = &self.keys[keys::index_of(key)];
        entry.parent().map_or(&entry.pages, |parent| self.pages_of_parent(parent))
    }

    #[cold]
    #[inline(never)]
    fn pages_of_parent(&self, parent: Key) -> &PageMap {
        &self.keys[keys::index_of(parent)].pages
    }

    /// Both of those at once, if the key is of an ordinary region.
    #[inline(always)]
    pub fn ordinary_region(&self, key: Key) -> Option<(Region, &PageMap)> {
        let entry = self.keys.get(keys::index_of(key))?;
        Some((entry.find_ordinary(key)?, &entry.pages))
    }

    /// The records that have ever had a QP, by index. They are taken in order, so the rest of the
    /// table stays untouched.
    pub fn used_qps(&self) -> impl Iterator<Item = (u32, &QpRecord)> {
        (0..).zip(&self.qps).take_while(|(_, it)| it.identity().is_some() || it.progress().life > 0)
    }

    /// As [`Self::used_qps`]. A window that was never bound leaves a gap.
    pub fn used_keys(&self) -> impl Iterator<Item = &KeyEntry> {
        let runs = self.keys.chunks(4096);
        runs.take_while(|run| run.iter().any(KeyEntry::was_used)).flatten()
    }

    pub fn atomic_lock(&self, address: u64) -> &SharedLock {
        &self.atomics[(address / 8) as usize % self.atomics.len()]
    }

    /// Puts a working QP in the error state, and leaves the rest to the owner.
    #[cold]
    pub fn fail_qp(&self, qpn: Qpn, event: Option<EventKind>) {
        if let Some((index, _)) = self.qp(qpn).filter(|(_, record)| record.fail(event)) {
            self.mailbox.mark(index);
        }
    }

    /// On EFA, how many address handles a PD has for the peer with this number.
    pub fn address_handles(&self, pd: PdId, port: u16) -> Option<&AtomicU32> {
        self.address_handles[pd.0 as usize % EFA_PDS].get(usize::from(port))
    }

    pub fn has_address_handle(&self, pd: PdId, port: u16) -> bool {
        self.address_handles(pd, port).is_some_and(|count| count.load(Ordering::Relaxed) > 0)
    }

    pub fn holds_arrivals(&self) -> bool {
        self.holds_arrivals.load(Ordering::Acquire) != 0
    }

    pub fn is_polling(&self) -> bool {
        self.polling.iter().any(|lane| lane.load(Ordering::Relaxed) != 0)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use softverbs_os::fabric::LAYOUT_VERSION;
    use softverbs_proto::limits::{MAX_SGE, MAX_WR};

    use super::*;
    use crate::chunks::CHUNK;
    use crate::receive::Shape;
    use crate::ring::Slot;

    #[test]
    fn a_new_layout_comes_with_a_new_version() {
        let sizes = [size_of::<Tables>(), size_of::<Slot>()];
        assert_eq!((LAYOUT_VERSION, sizes), (13, [71_904_768, 128]));
    }

    #[test]
    fn a_chunk_exists_once_grown_and_holds_the_largest_queue() {
        let (segment, extent) = (Segment::create().unwrap(), Extent::at(CHUNK));
        assert!(segment.receive_queue(extent).is_none());
        segment.chunks.grow(2).unwrap();
        let queue = segment.receive_queue(extent).unwrap();
        queue.initialise(Shape { depth: MAX_WR, max_sge: MAX_SGE }, Default::default(), 0, false);
        assert!(queue.slot(MAX_WR - 1).is_some());
    }
}
