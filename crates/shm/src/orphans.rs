//! Remembers that a QP has received a message into orphaned pages, until the program polls that.
//!
//! Whoever copies the message makes the note, and the segment's owner takes it. The accesses are relaxed,
//! because the delivery of the receive's completion orders them.

use softverbs_os::memory::Release;
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::ids::Key;
use softverbs_proto::limits::MAX_QP;

use crate::packing::{HALVES, pack, unpack};

shareable! {
    pub struct OrphanedReceives {
        /// Until there has been a note, nobody needs to look for one.
        was_used: AtomicU32,
        /// The key and the release, by the index of the QP. No release has the number zero.
        notes: [AtomicU64; MAX_QP as usize],
    }
}

impl OrphanedReceives {
    /// A QP keeps its earliest note.
    pub fn note(&self, qp: u32, key: Key, release: Release) {
        self.was_used.store(1, Ordering::Relaxed);
        let (note, new) = (&self.notes[qp as usize], pack([key.0, release as u32], HALVES));
        let _ = note.compare_exchange(0, new, Ordering::Relaxed, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn may_have_notes(&self) -> bool {
        self.was_used.load(Ordering::Relaxed) != 0
    }

    pub fn take(&self, qp: u32) -> Option<(Key, Release)> {
        let note = self.notes.get(qp as usize).filter(|_| self.may_have_notes())?;
        let [key, release] = unpack(note.swap(0, Ordering::Relaxed), HALVES);
        Some((Key(key), Release::from_raw(release)?))
    }
}
