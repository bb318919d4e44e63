//! What an executor leaves for a process to finish in its private memory: receives that need a
//! completion, and QPs that need an event or a flush. Only that process can see either, so a peer
//! that works for it while it is stopped need not touch its CQs.

use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};

use crate::chunks::Extent;
use crate::packing::{HALVES, pack, unpack};
use crate::receive::Receive;

const EMPTY: u64 = 0;
/// Ends the list like `EMPTY`, but says that the owner is still at work on what it took.
const COLLECTING: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Deliveries(u64);

shareable! {
    pub struct Mailbox<const WORDS: usize> {
        /// The latest finished receive, which links to the one before.
        receives: AtomicU64,
        any_marked: AtomicU32,
        marked: [AtomicU64; WORDS],
    }
}

impl<const WORDS: usize> Mailbox<WORDS> {
    pub fn deliver(&self, queue: Extent, receive: &Receive<'_>) {
        let _ = self.receives.fetch_update(Ordering::Release, Ordering::Relaxed, |earlier| {
            receive.link().store(earlier, Ordering::Relaxed);
            Some(pack([queue.0, receive.number + 1], HALVES))
        });
    }

    /// False only when every delivered receive has been dealt with.
    #[inline]
    pub fn has_receives(&self) -> bool {
        self.receives.load(Ordering::Acquire) != EMPTY // Pairs with the end of `collect`.
    }

    /// Names the receives that have been delivered so far.
    pub fn deliveries(&self) -> Deliveries {
        Deliveries(self.receives.load(Ordering::Acquire))
    }

    /// Hands the delivered receives to `complete`, oldest first. One thread at a time.
    pub fn collect<'a>(
        &self,
        find: impl Fn(Extent, u32) -> Option<Receive<'a>>,
        mut complete: impl FnMut(Extent, Receive<'a>),
    ) {
        while !self.collect_only(self.deliveries(), &find, &mut complete) {}
    }

    /// As [`Self::collect`], but it takes none if more than `seen` have been delivered. Says whether
    /// the mailbox is empty.
    pub fn collect_only<'a>(
        &self,
        Deliveries(mut link): Deliveries,
        find: impl Fn(Extent, u32) -> Option<Receive<'a>>,
        mut complete: impl FnMut(Extent, Receive<'a>),
    ) -> bool {
        let follow = |link: u64| {
            let [queue, number] = unpack(link, HALVES);
            let number = number.checked_sub(1).filter(|_| link != COLLECTING)?;
            Some((Extent(queue), find(Extent(queue), number)?))
        };
        let replace = |old, new, order| {
            self.receives.compare_exchange(old, new, order, Ordering::Relaxed).is_ok()
        };
        // Acquire: pairs with `deliver`.
        if !replace(link, COLLECTING, Ordering::Acquire) {
            return false;
        }
        let mut newer = EMPTY;
        while let Some((_, receive)) = follow(link) {
            (newer, link) = (link, receive.link().swap(newer, Ordering::Relaxed));
        }
        while let Some((queue, receive)) = follow(newer) {
            newer = receive.link().load(Ordering::Relaxed);
            complete(queue, receive);
        }
        replace(COLLECTING, EMPTY, Ordering::Release)
    }

    /// Asks the owner to look at the QP with this index.
    pub fn mark(&self, index: u32) {
        if let Some(word) = self.marked.get(index as usize / 64) {
            word.fetch_or(1 << (index % 64), Ordering::Release);
            self.any_marked.swap(1, Ordering::Release);
        }
    }

    #[inline]
    pub fn has_marks(&self) -> bool {
        self.any_marked.load(Ordering::Relaxed) != 0
    }

    pub fn take_marks(&self, mut attend: impl FnMut(u32)) {
        // Both acquires pair with `mark`.
        self.any_marked.swap(0, Ordering::Acquire);
        for (first, word) in (0..).step_by(64).zip(&self.marked) {
            if word.load(Ordering::Relaxed) != 0 {
                let bits = word.swap(0, Ordering::Acquire);
                (0..64).filter(|bit| bits >> bit & 1 != 0).for_each(|bit| attend(first + bit));
            }
        }
    }
}
