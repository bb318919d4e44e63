//! Stores and completions that have been accepted, and that the processor cannot see yet.
//!
//! Each work queue holds at most one batch. That takes effect all at once, with its stores in order
//! and then its completions, so a completion never comes before the data that it stands for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::work::Completion;

/// With more held than this, everything takes effect, so that memory and searches stay bounded.
const MOST_BYTES: usize = 8 << 20;
const MOST_STORES: usize = 256;
const WORD: u64 = 8;

/// A completion on its way to a CQ, with whatever else the device needs to add it.
#[derive(Clone, Copy, Debug)]
pub struct Entry<T> {
    pub completion: Completion,
    pub cq: u32,
    pub token: T,
}

/// What the scheduler does to the process. None of these may call the scheduler.
pub trait Effects<T> {
    /// Gives what the processor sees at bytes that are about to be stored to.
    fn load(&mut self, key: Key, address: u64, bytes: &mut [u8]);
    fn store(&mut self, store: Store, bytes: &mut [u8]);
    fn complete(&mut self, entry: Entry<T>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Ordered,
    /// Its region has `IBV_ACCESS_RELAXED_ORDERING`.
    Relaxed,
    /// A store to it can fail, or its key can change its meaning. So it is never stored late.
    Unpinned,
}

/// Part of a message, on its way to the process's memory.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    pub key: Key,
    pub address: u64,
    pub len: usize,
    /// The last byte must become visible last.
    pub ends_message: bool,
    pub memory: Memory,
    /// If it fills a receive's buffer, the QP that has taken the receive. The scheduler only passes it on.
    pub receiver: Option<Qpn>,
}

impl Store {
    pub(crate) fn range(&self) -> Range<u64> {
        self.address..self.address + self.len as u64
    }

    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.address < bytes.end && bytes.start < self.range().end
    }

    /// How many bytes come before its last aligned word.
    pub(crate) fn len_before_tail(&self) -> usize {
        (self.range().end.saturating_sub(1) / WORD * WORD).saturating_sub(self.address) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkQueue {
    /// By its QP's number.
    Send(u32),
    /// By a number that the QPs of an SRQ share. It also has the writes that arrive at them.
    Receive(u64),
}

/// A message, by its QP's number and its place there.
pub type MessageId = (u32, u64);

struct Held {
    /// Counts the stores of all batches.
    serial: u64,
    store: Store,
    bytes: Vec<u8>,
}

pub struct Batch<T> {
    pub due: Instant,
    /// The message that its first store is of.
    pub first_message: Option<MessageId>,
    /// All its stores are writes to relaxed memory.
    pub is_relaxed: bool,
    /// One of them is a write to memory that is not relaxed.
    pub has_ordered_write: bool,
    stores: Vec<Held>,
    pub completions: Vec<Entry<T>>,
}

impl<T> Batch<T> {
    pub fn has_stores(&self) -> bool {
        !self.stores.is_empty()
    }

    pub fn has_stores_to(&self, key: Key) -> bool {
        self.stores.iter().any(|held| held.store.key == key)
    }

    pub fn touches(&self, bytes: &Range<u64>) -> bool {
        self.stores.iter().any(|held| held.store.overlaps(bytes))
    }

    /// Whether it has an older store to some of the bytes of `other`.
    fn precedes(&self, other: &Self) -> bool {
        let precedes = |ours: &Held, theirs: &Held| {
            ours.serial < theirs.serial && ours.store.overlaps(&theirs.store.range())
        };
        self.stores.iter().any(|ours| other.stores.iter().any(|theirs| precedes(ours, theirs)))
    }
}

pub struct Batches<T> {
    all: BTreeMap<WorkQueue, Batch<T>>,
    serial: u64,
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), serial: 0 }
    }
}

impl<T> Batches<T> {
    pub fn get(&self, queue: WorkQueue) -> Option<&Batch<T>> {
        self.all.get(&queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkQueue, &Batch<T>)> {
        self.all.iter().map(|(&queue, batch)| (queue, batch))
    }

    /// The queue's batch, or a new one that is due at this time.
    pub fn open(&mut self, queue: WorkQueue, due: Instant) -> &mut Batch<T> {
        let (first_message, has_ordered_write, stores, completions) = Default::default();
        let new =
            Batch { due, first_message, is_relaxed: true, has_ordered_write, stores, completions };
        self.all.entry(queue).or_insert(new)
    }

    /// The queue's batch must be open.
    pub fn add_store(&mut self, queue: WorkQueue, store: Store, bytes: Vec<u8>) {
        let Some(Batch { stores, .. }) = self.all.get_mut(&queue) else { return };
        let goes_on = |last: &&mut Held| {
            (last.serial, last.store.key, last.store.range().end)
                == (self.serial, store.key, store.address)
                && !last.store.ends_message
        };
        if let Some(last) = stores.last_mut().filter(goes_on) {
            (last.store.len, last.store.ends_message) =
                (last.store.len + store.len, store.ends_message);
            last.bytes.extend(bytes);
        } else {
            self.serial += 1;
            stores.push(Held { serial: self.serial, store, bytes });
        }
    }

    pub fn flush(&mut self, queue: WorkQueue, effects: &mut impl Effects<T>) {
        self.flush_if(effects, |other, _| other == queue);
    }

    /// Lets the batches take effect that `chooses` picks. Those that have older stores to the same
    /// bytes go with them, so that the latest store is the one that stays.
    pub fn flush_if(
        &mut self,
        effects: &mut impl Effects<T>,
        chooses: impl Fn(WorkQueue, &Batch<T>) -> bool,
    ) {
        let mut chosen: Vec<_> = self.all.extract_if(.., |&queue, it| chooses(queue, it)).collect();
        let mut next = 0;
        while let Some((_, batch)) = chosen.get(next) {
            let earlier: Vec<_> =
                self.all.extract_if(.., |_, other| other.precedes(batch)).collect();
            chosen.extend(earlier);
            next += 1;
        }
        chosen.sort_by_key(|(_, batch)| batch.due);
        let mut stores: Vec<_> =
            chosen.iter_mut().flat_map(|(_, it)| it.stores.drain(..)).collect();
        stores.sort_by_key(|held| held.serial);
        for Held { store, mut bytes, .. } in stores {
            effects.store(store, &mut bytes);
        }
        chosen
            .into_iter()
            .flat_map(|(_, batch)| batch.completions)
            .for_each(|it| effects.complete(it));
    }

    pub fn is_full(&self) -> bool {
        let lens = || self.all.values().flat_map(|batch| &batch.stores).map(|held| held.store.len);
        lens().count() >= MOST_STORES || lens().sum::<usize>() >= MOST_BYTES
    }
}
