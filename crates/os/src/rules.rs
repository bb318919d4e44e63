//! A list of fault rules in shared memory, each with its start and its counts.
//!
//! A fabric has one for `softverbs fault`, and a run that is watched has one for its `--fault`s.
//! Counting there loses nothing when a process is killed.

use std::path::Path;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use softverbs_fault::{MAX_RULE_LEN, MAX_RULES, Rule};

use crate::fork::PrivateFd;
use crate::mapping::{Line, Mapped, SharedFile, read_bytes, write_bytes};
use crate::sync::{AtomicU32, AtomicU64, Ordering};
use crate::{clock, shareable};

const FREE: u64 = 0;
const BEING_WRITTEN: u64 = 1;
/// Enough for the processes of most runs. Later ones add to their rule's slot, which is slower.
const COUNTERS: usize = 64;

shareable! {
    pub struct Rules {
        epoch: Line<AtomicU32>,
        slots: [Slot; MAX_RULES],
        counters: [Line<Counter>; COUNTERS],
    }

    /// The matches of one rule in one process. It is never used for another, since that process may
    /// go on counting for a moment after the rule has been cleared.
    struct Counter {
        rule: AtomicU64,
        matched: AtomicU64,
    }

    struct Slot {
        id: AtomicU64,
        start: AtomicU64,
        matched: AtomicU64,
        fired: AtomicU64,
        /// Padded with spaces.
        text: [AtomicU8; MAX_RULE_LEN],
    }
}

/// A rule, and what has come of it in all processes.
#[derive(Clone, Debug)]
pub struct Listed {
    pub rule: Rule,
    pub place: usize,
    /// No other rule has it, at this place or elsewhere.
    pub id: u64,
    /// When it was added, by [`clock::uptime`].
    pub start: Duration,
    pub matched: u64,
    pub fired: u64,
}

impl Rules {
    /// Maps the list in a file of its own, which is made if `is_new`.
    pub fn in_file(path: &Path, is_new: bool) -> Result<Mapped<Self>, Errno> {
        let made = if is_new { OFlags::CREATE | OFlags::EXCL } else { OFlags::empty() };
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC | made;
        let open = || rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR);
        let file = SharedFile::from(PrivateFd::open(open)?);
        if is_new {
            file.grow(size_of::<Self>()).and_then(|()| file.reserve(0, size_of::<Self>()))?;
        }
        Mapped::new(&file)
    }

    /// Differs after any change to the list.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Starts the rule now. False if the list is full.
    pub fn add(&self, rule: &Rule) -> bool {
        let claim = |slot: &&Slot| {
            let (success, failure) = (Ordering::Acquire, Ordering::Relaxed);
            slot.id.compare_exchange(FREE, BEING_WRITTEN, success, failure).is_ok()
        };
        let Some(slot) = self.slots.iter().find(claim) else { return false };
        write_bytes(&slot.text, format!("{rule:MAX_RULE_LEN$}").as_bytes());
        slot.start.store(clock::uptime().as_nanos() as u64, Ordering::Relaxed);
        slot.matched.store(0, Ordering::Relaxed);
        slot.fired.store(0, Ordering::Relaxed);
        // Both pair with `list`, whose caller may have looked at the epoch first.
        slot.id.store(crate::random() | 1 << 63, Ordering::Release);
        self.epoch.fetch_add(1, Ordering::Release);
        true
    }

    pub fn clear(&self) {
        self.slots.iter().for_each(|slot| slot.id.store(FREE, Ordering::Release));
        self.epoch.fetch_add(1, Ordering::Release);
    }

    /// In the order in which they were added.
    pub fn list(&self) -> Vec<Listed> {
        let read = |(place, slot): (usize, &Slot)| {
            let id = Some(slot.id.load(Ordering::Acquire)).filter(|&id| id > BEING_WRITTEN)?;
            let mut text = [0; MAX_RULE_LEN];
            read_bytes(&mut text, &slot.text);
            let [start, matched, fired] =
                [&slot.start, &slot.matched, &slot.fired].map(|word| word.load(Ordering::Acquire));
            let counters = self.counters.iter().filter(|it| it.rule.load(Ordering::Relaxed) == id);
            let matched =
                counters.fold(matched, |sum, it| sum + it.matched.load(Ordering::Relaxed));
            let rule = str::from_utf8(&text).ok()?.parse().ok()?;
            let start = Duration::from_nanos(start);
            let is_whole = slot.id.load(Ordering::Relaxed) == id;
            is_whole.then_some(Listed { rule, place, id, start, matched, fired })
        };
        self.slots.iter().enumerate().filter_map(read).collect()
    }

    /// Gives the caller a [`Self::counter`] of its own for the rule's matches, while there are any
    /// left.
    pub fn claim_counter(&self, listed: &Listed) -> Option<usize> {
        let order = Ordering::Relaxed;
        self.counters
            .iter()
            .position(|it| it.rule.compare_exchange(FREE, listed.id, order, order).is_ok())
    }

    #[inline]
    pub fn counter(&self, index: usize) -> &AtomicU64 {
        &self.counters[index % COUNTERS].matched
    }

    /// Adds to the counts of the rule, if it is still there.
    #[inline]
    pub fn count(&self, listed: &Listed, matched: u64, fired: u64) {
        let slot = self.slots.get(listed.place);
        if let Some(slot) = slot.filter(|slot| slot.id.load(Ordering::Relaxed) == listed.id) {
            for (count, more) in [(&slot.matched, matched), (&slot.fired, fired)] {
                if more > 0 {
                    count.fetch_add(more, Ordering::Relaxed);
                }
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::mapping::Shareable;

    #[test]
    fn counts_stay_with_their_rule() {
        let (rules, rule) = (Rules::zeroed(), "delay,time=5µs".parse().unwrap());
        assert_eq!((0..=MAX_RULES).filter(|_| rules.add(&rule)).count(), MAX_RULES);
        let old = rules.list().remove(0);
        rules.clear();
        rules.add(&rule);
        rules.count(&old, 1, 1);
        rules.count(&rules.list()[0], 2, 2);
        for listed in [&old, &rules.list()[0]] {
            rules.counter(rules.claim_counter(listed).unwrap()).fetch_add(1, Ordering::Relaxed);
        }
        assert_eq!(std::iter::from_fn(|| rules.claim_counter(&old)).count(), COUNTERS - 2);
        let [new] = &rules.list()[..] else { panic!() };
        assert_eq!((&new.rule, new.matched, new.fired), (&rule, 3, 2));
    }
}
