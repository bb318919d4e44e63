//! The peers that a process has traffic with, so that an empty poll need not look at all its peers.
//!
//! A sender publishes work, makes a `SeqCst` fence, and calls [`ReadySet::insert`]. A poller calls
//! [`ReadySet::remove`] for a peer that has gone quiet, and then looks for work once more. The two
//! fences make sure that one of them sees what the other did.

use softverbs_os::fabric::MemberId;
use softverbs_os::mapping::Line;
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, Ordering, fence};

shareable! {
    pub struct ReadySet<const MEMBERS: usize> {
        version: Line<AtomicU32>,
        /// A flag for each member, by its first block of QP numbers. Every send tests one, and a bit
        /// would take more instructions.
        flags: [AtomicU32; MEMBERS],
    }
}

impl<const MEMBERS: usize> ReadySet<MEMBERS> {
    #[inline(always)]
    fn flag(&self, member: MemberId) -> &AtomicU32 {
        &self.flags[member.first_block() as usize % MEMBERS]
    }

    #[inline(always)]
    pub fn contains(&self, member: MemberId) -> bool {
        self.flag(member).load(Ordering::Relaxed) != 0
    }

    /// Writes nothing if the member is there already.
    #[inline(always)]
    pub fn insert(&self, member: MemberId) {
        if !self.contains(member) {
            self.add(member);
        }
    }

    #[cold]
    fn add(&self, member: MemberId) {
        self.flag(member).swap(1, Ordering::Relaxed);
        self.note_change();
    }

    pub fn remove(&self, member: MemberId) {
        self.flag(member).swap(0, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.note_change();
    }

    /// Differs after each change, so that a poller can keep its own list of the members.
    #[inline(always)]
    pub fn version(&self) -> u32 {
        self.version.load(Ordering::Acquire) // Pairs with `note_change`.
    }

    /// Has the pollers make their lists again.
    pub fn note_change(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }
}
