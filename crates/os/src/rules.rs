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
        last_number: Line<AtomicU64>,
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
        number: AtomicU64,
        start: AtomicU64,
        /// Not zero once it has applied to a process.
        has_applied: AtomicU64,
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
    /// What users know it by. The rules of a fabric and of its runs are numbered together, from 1.
    pub number: u64,
    /// When it was added, by [`clock::uptime`].
    pub start: Duration,
    /// When it was removed.
    pub end: Option<Duration>,
    /// Some process that it is for has made a call or opened an adapter.
    pub has_applied: bool,
    pub matched: u64,
    pub fired: u64,
}

impl Listed {
    /// A rule that starts now, and is in no list.
    pub fn new(rule: Rule, place: usize, id: u64) -> Self {
        let (start, end, has_applied) = (clock::uptime(), None, false);
        Self { rule, place, id, number: 0, start, end, has_applied, matched: 0, fired: 0 }
    }

    /// What is worth keeping of a rule that was removed before it fired, as one line.
    pub(crate) fn to_line(&self) -> String {
        let Self { rule, number, matched, .. } = self;
        let [start, end] = [self.start, self.end.unwrap_or_default()].map(|it| it.as_nanos());
        format!("{number} {start} {end} {} {matched} {rule}\n", u8::from(self.has_applied))
    }

    pub(crate) fn from_line(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let mut next = || fields.next()?.parse::<u64>().ok();
        let (number, start, end, applied, matched) = (next()?, next()?, next()?, next()?, next()?);
        let (start, end) = (Duration::from_nanos(start), Some(Duration::from_nanos(end)));
        let blank = Self::new(fields.next()?.parse().ok()?, 0, FREE);
        Some(Self { number, start, end, has_applied: applied != 0, matched, ..blank })
    }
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

    /// A [`Listed::number`] that this list has not given out before.
    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Starts the rule now. False if the list is full.
    pub fn add(&self, rule: &Rule, number: u64) -> bool {
        let claim = |slot: &&Slot| {
            let (success, failure) = (Ordering::Acquire, Ordering::Relaxed);
            slot.id.compare_exchange(FREE, BEING_WRITTEN, success, failure).is_ok()
        };
        let Some(slot) = self.slots.iter().find(claim) else { return false };
        write_bytes(&slot.text, format!("{rule:MAX_RULE_LEN$}").as_bytes());
        slot.start.store(clock::uptime().as_nanos() as u64, Ordering::Relaxed);
        slot.number.store(number, Ordering::Relaxed);
        for word in [&slot.has_applied, &slot.matched, &slot.fired] {
            word.store(0, Ordering::Relaxed);
        }
        // Both pair with `list`, whose caller may have looked at the epoch first.
        slot.id.store(crate::random() | 1 << 63, Ordering::Release);
        self.epoch.fetch_add(1, Ordering::Release);
        true
    }

    /// Returns the rule as it ended, unless another has removed it first.
    pub fn remove(&self, listed: Listed) -> Option<Listed> {
        let slot = self.slot_of(&listed)?;
        let fired = slot.fired.load(Ordering::Relaxed);
        slot.id.compare_exchange(listed.id, FREE, Ordering::Release, Ordering::Relaxed).ok()?;
        self.epoch.fetch_add(1, Ordering::Release);
        Some(Listed { end: Some(clock::uptime()), fired, ..listed })
    }

    fn slot_of(&self, listed: &Listed) -> Option<&Slot> {
        self.slots.get(listed.place).filter(|slot| slot.id.load(Ordering::Relaxed) == listed.id)
    }

    /// In the order in which they were added.
    pub fn list(&self) -> Vec<Listed> {
        let read = |(place, slot): (usize, &Slot)| {
            let id = Some(slot.id.load(Ordering::Acquire)).filter(|&id| id > BEING_WRITTEN)?;
            let mut text = [0; MAX_RULE_LEN];
            read_bytes(&mut text, &slot.text);
            let words = [&slot.number, &slot.start, &slot.has_applied, &slot.matched, &slot.fired];
            let [number, start, applied, matched, fired] =
                words.map(|it| it.load(Ordering::Acquire));
            let counters = self.counters.iter().filter(|it| it.rule.load(Ordering::Relaxed) == id);
            let matched =
                counters.fold(matched, |sum, it| sum + it.matched.load(Ordering::Relaxed));
            let rule = str::from_utf8(&text).ok()?.parse().ok()?;
            let (start, end, has_applied) = (Duration::from_nanos(start), None, applied != 0);
            let is_whole = slot.id.load(Ordering::Relaxed) == id;
            is_whole.then_some(Listed {
                rule,
                place,
                id,
                number,
                start,
                end,
                has_applied,
                matched,
                fired,
            })
        };
        let mut list: Vec<_> = self.slots.iter().enumerate().filter_map(read).collect();
        list.sort_unstable_by_key(|listed| listed.number);
        list
    }

    /// The calling process is one that the rule is for.
    pub fn note_applied(&self, listed: &Listed) {
        self.slot_of(listed).inspect(|slot| slot.has_applied.store(1, Ordering::Relaxed));
    }

    /// Gives the caller a counter of its own for the rule's matches, while there are any left.
    pub fn claim_counter(&self, listed: &Listed) -> Option<&AtomicU64> {
        let order = Ordering::Relaxed;
        self.counters
            .iter()
            .find(|it| it.rule.compare_exchange(FREE, listed.id, order, order).is_ok())
            .map(|it| &it.matched)
    }

    /// Adds to the counts of the rule, if it is still there.
    #[inline]
    pub fn count(&self, listed: &Listed, matched: u64, fired: u64) {
        if let Some(slot) = self.slot_of(listed) {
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
        assert_eq!(
            (0..=MAX_RULES).filter(|_| rules.add(&rule, rules.next_number())).count(),
            MAX_RULES
        );
        let old = rules.list().remove(0);
        assert_eq!(rules.list().into_iter().filter_map(|it| rules.remove(it)).count(), MAX_RULES);
        rules.add(&rule, rules.next_number());
        assert!(rules.remove(old.clone()).is_none());
        rules.count(&old, 1, 1);
        rules.count(&rules.list()[0], 2, 2);
        for listed in [&old, &rules.list()[0]] {
            rules.claim_counter(listed).unwrap().fetch_add(1, Ordering::Relaxed);
        }
        assert_eq!(std::iter::from_fn(|| rules.claim_counter(&old)).count(), COUNTERS - 2);
        let [new] = &rules.list()[..] else { panic!() };
        assert_eq!((&new.rule, new.matched, new.fired), (&rule, 3, 2));
    }
}
