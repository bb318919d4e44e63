//! One rule that applies to this process, and how far the process has counted for it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use softverbs_fault::{Dice, Phase};
use softverbs_os::biased::BiasedLock;
use softverbs_os::clock;
use softverbs_os::fabric::Board;
use softverbs_os::fork::SlowPath;
use softverbs_os::mapping::{Mapped, MappedField};
use softverbs_os::rules::{Listed, Rules};
use softverbs_os::settings::Settings;

use crate::journal::ProcessName;

/// Where a rule comes from, which is also where the counts of all processes are summed.
#[derive(Clone)]
pub enum Origin {
    Fabric(Arc<Mapped<Board>>),
    /// The list is absent if no launcher watches the run.
    Run(Option<Arc<Mapped<Rules>>>),
}

impl Origin {
    fn totals(&self) -> Option<&Rules> {
        match self {
            Self::Fabric(board) => Some(&board.rules),
            Self::Run(totals) => totals.as_deref().map(|totals| &**totals),
        }
    }

    fn claim_counter(&self, listed: &Listed) -> Option<MappedField<AtomicU64>> {
        match self {
            Self::Fabric(board) => MappedField::find(board, |it| it.rules.claim_counter(listed)),
            Self::Run(totals) => MappedField::find(totals.as_ref()?, |it| it.claim_counter(listed)),
        }
    }
}

pub struct ActiveRule {
    pub listed: Listed,
    pub origin: Origin,
    /// When it begins and ceases to hold, by [`clock::now`]. `None` if it always holds.
    period: Option<[u64; 2]>,
    dice: Dice,
    /// The process's own counter among the totals. With that, a match costs no atomic operation.
    counter: Option<MappedField<AtomicU64>>,
    matches: BiasedLock<Matches>,
    has_fired: AtomicBool,
    /// The user has been told of its effect, or does not want to be.
    is_told: AtomicBool,
    /// Present if the calls that poll have to ask the rules.
    _slow_path: Option<SlowPath>,
    run_dir: Option<PathBuf>,
}

#[derive(Default)]
struct Matches {
    count: u64,
    /// The rule selects no match before the one with this ordinal.
    next_candidate: u64,
}

/// Not inlined, so that a rule that always holds pays nothing for the clock.
#[inline(never)]
fn is_now(&[start, end]: &[u64; 2]) -> bool {
    (start == 0 || clock::has_reached(start)) && !clock::has_reached(end)
}

impl ActiveRule {
    pub fn new(listed: Listed, origin: Origin, settings: &Settings) -> Self {
        let end_of = |phase| {
            let end = listed.rule.end_of(phase).map(|age| (listed.start + age).as_nanos());
            end.and_then(|end| end.try_into().ok()).unwrap_or(u64::MAX)
        };
        let start = if listed.rule.after().is_zero() { 0 } else { end_of(Phase::Before) };
        origin.totals().inspect(|totals| totals.note_applied(&listed));
        Self {
            _slow_path: listed.rule.action.fails_polling().then(SlowPath::require),
            period: Some([start, end_of(Phase::During)]).filter(|&it| it != [0, u64::MAX]),
            dice: Dice::new(settings.seed, listed.place),
            counter: origin.claim_counter(&listed),
            listed,
            origin,
            matches: BiasedLock::default(),
            has_fired: AtomicBool::new(false),
            is_told: AtomicBool::new(settings.quiet),
            run_dir: settings.run_dir.clone(),
        }
    }

    #[inline(always)]
    pub fn holds_now(&self) -> bool {
        self.period.as_ref().is_none_or(is_now)
    }

    /// Counts an event that the rule matches. Returns the event's ordinal if the rule selects it.
    #[inline(always)]
    pub fn count_match(&self) -> Option<u64> {
        if !self.holds_now() {
            return None;
        }
        let matches = &mut *self.matches.lock();
        let ordinal = matches.count + 1;
        matches.count = ordinal;
        match &self.counter {
            Some(counter) => counter.store(ordinal, Ordering::Relaxed),
            None => self.add_to_totals(1, 0),
        }
        (ordinal >= matches.next_candidate && self.selects_latest(matches)).then_some(ordinal)
    }

    #[inline(never)]
    fn selects_latest(&self, matches: &mut Matches) -> bool {
        matches.next_candidate = self.listed.rule.next_candidate(matches.count);
        self.listed.rule.strikes(self.dice, matches.count)
    }

    /// Whether a message that it has selected is selected again on its `attempt`th retry.
    pub fn selects_retry(&self, ordinal: u64, attempt: u32) -> bool {
        self.holds_now() && self.listed.rule.strikes_again(self.dice, ordinal, attempt)
    }

    /// Counts that the rule has had its effect, and the first time tells the user what that was.
    #[cold]
    pub fn fire(&self, effect: fmt::Arguments<'_>) {
        self.count_firing();
        if !self.is_told.swap(true, Ordering::Relaxed) {
            let (process, rule) = (ProcessName::this_process(), &self.listed.rule);
            softverbs_os::run::say(
                self.run_dir.as_deref(),
                format_args!("{process}: {effect}, by the rule {rule}"),
            );
        }
    }

    pub fn count_firing(&self) {
        // A timed rule fires once, however often the process opens its device.
        if !self.has_fired.swap(true, Ordering::Relaxed) || !self.listed.rule.action.is_timed() {
            self.add_to_totals(0, 1);
        }
    }

    #[inline(never)]
    fn add_to_totals(&self, matched: u64, fired: u64) {
        self.origin.totals().inspect(|totals| totals.count(&self.listed, matched, fired));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_share_one_count_and_each_selected_match_goes_to_one_of_them() {
        const MATCHES: u64 = 100_000;
        softverbs_os::barrier::prepare();
        let listed = Listed::new("drop,nth=2500-,every=1000".parse().unwrap(), 0, 2);
        let rule = &ActiveRule::new(listed, Origin::Run(None), &Settings::default());
        let count = move || Vec::from_iter((0..MATCHES).filter_map(|_| rule.count_match()));
        let mut selected: Vec<_> = std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(count));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        selected.sort_unstable();
        assert_eq!(selected, Vec::from_iter((3000..=3 * MATCHES).step_by(1000)));
    }
}
