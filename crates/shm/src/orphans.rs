//! Remembers that a message has gone to orphaned pages, until the program polls the receive's CQ.
//!
//! Whoever copies the message makes the note, and the segment's owner takes it. The accesses are relaxed,
//! because the delivery of the receive's completion orders them.

use softverbs_os::memory::Release;
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU64, Ordering};
use softverbs_proto::ids::Key;

use crate::packing::{pack, unpack};

/// The key, the CQ and the release. No release has the number zero, so a word of zero is no note.
const FIELDS: [u32; 3] = [32, 24, 8];

shareable! {
    pub struct OrphanedReceive {
        word: AtomicU64,
    }
}

impl OrphanedReceive {
    /// False if it holds a note for another CQ. One note stands for all receives of its CQ.
    pub fn note(&self, cq: u32, key: Key, release: Release) -> bool {
        let word = pack([key.0, cq, release as u32], FIELDS);
        let noted = self.word.compare_exchange(0, word, Ordering::Relaxed, Ordering::Relaxed);
        noted.err().is_none_or(|earlier| unpack(earlier, FIELDS)[1] == cq)
    }

    #[inline(always)]
    pub fn is_noted(&self) -> bool {
        self.word.load(Ordering::Relaxed) != 0
    }

    /// Takes the note, if `is_for` holds for the index of its CQ. The caller holds that CQ's lock.
    pub fn take_if(&self, is_for: impl FnOnce(u32) -> bool) -> Option<(Key, Release)> {
        let [key, cq, release] = unpack(self.word.load(Ordering::Relaxed), FIELDS);
        let release = Release::from_raw(release).filter(|_| is_for(cq))?;
        self.word.store(0, Ordering::Relaxed);
        Some((Key(key), release))
    }
}
