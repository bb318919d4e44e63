//! An index of the bytes that outstanding requests use, here and at their targets.

use std::collections::BTreeMap;
use std::ops::Range;

use softverbs_proto::ids::{Key, Qpn};

/// A search looks at no more uses than this, the nearest first, so that a post takes bounded time.
const LONGEST_SEARCH: usize = 512;

/// What a read, a write or an atomic names at its target.
#[derive(Clone, Copy)]
pub struct RemoteBytes {
    /// Equal for the QPs that lead to one process.
    pub process: u64,
    pub key: Key,
    pub address: u64,
    pub len: u32,
}

/// Addresses can be compared only within one of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Local,
    Remote { process: u64, key: u32 },
}

/// One range that a request reads or writes.
#[derive(Clone)]
pub struct Use {
    pub space: Space,
    pub bytes: Range<u64>,
    pub writes: bool,
}

impl Use {
    pub fn remote(RemoteBytes { process, key, address, len }: RemoteBytes, writes: bool) -> Self {
        let bytes = address..address.saturating_add(len.into());
        Self { space: Space::Remote { process, key: key.0 }, bytes, writes }
    }
}

/// A request, by its QP and its number there.
pub type RequestId = (Qpn, u32);

#[derive(Default)]
pub struct Overlaps {
    /// The end of each range, by whether it is written, its space, its start and its request.
    ends: BTreeMap<(bool, Space, u64, u32, u32), u64>,
    /// No range has ever been longer.
    longest: u64,
}

impl Overlaps {
    pub fn insert(&mut self, Use { space, bytes, writes }: &Use, (qpn, number): RequestId) {
        self.longest = self.longest.max(bytes.end - bytes.start);
        self.ends.insert((*writes, *space, bytes.start, qpn.get(), number), bytes.end);
    }

    pub fn remove(&mut self, Use { space, bytes, writes }: &Use, (qpn, number): RequestId) {
        self.ends.remove(&(*writes, *space, bytes.start, qpn.get(), number));
    }

    /// The requests that use some of the same bytes, where either of the two writes.
    pub fn conflicts(&self, new: &Use) -> impl Iterator<Item = RequestId> {
        let (space, Range { start, end }) = (new.space, new.bytes.clone());
        let kinds = [true, false].into_iter().take(1 + usize::from(new.writes));
        kinds.flat_map(move |writes| {
            let starts = (writes, space, start.saturating_sub(self.longest), 0, 0)
                ..(writes, space, end, 0, 0);
            let near = self.ends.range(starts).rev().take(LONGEST_SEARCH);
            near.filter(move |(_, end)| **end > start)
                .map(|(&(.., qpn, number), _)| (Qpn::new(qpn), number))
        })
    }
}
