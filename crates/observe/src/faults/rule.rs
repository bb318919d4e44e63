//! One rule that applies to this process, and how far the process has counted for it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use softverbs_fault::{Dice, Phase};
use softverbs_os::clock;
use softverbs_os::fabric::Board;
use softverbs_os::fork::SlowPath;
use softverbs_os::mapping::Mapped;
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
    #[inline]
    fn totals(&self) -> Option<&Rules> {
        match self {
            Self::Fabric(board) => Some(&board.rules),
            Self::Run(totals) => totals.as_deref().map(|totals| &**totals),
        }
    }
}

pub struct ActiveRule {
    pub listed: Listed,
    pub origin: Origin,
    /// When it begins and ceases to hold, by [`clock::now`].
    period: [u64; 2],
    dice: Dice,
    /// The process's own counter among the totals. With that, a match costs one atomic operation.
    counter: Option<usize>,
    /// Counts in its place if there is none.
    matches: AtomicU64,
    has_fired: AtomicBool,
    /// The user has been told of its effect, or does not want to be.
    is_told: AtomicBool,
    /// Present if the calls that poll have to ask the rules.
    _slow_path: Option<SlowPath>,
    run_dir: Option<PathBuf>,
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
            period: [start, end_of(Phase::During)],
            dice: Dice::new(settings.seed, listed.place),
            counter: origin.totals().and_then(|totals| totals.claim_counter(&listed)),
            listed,
            origin,
            matches: AtomicU64::new(0),
            has_fired: AtomicBool::new(false),
            is_told: AtomicBool::new(settings.quiet),
            run_dir: settings.run_dir.clone(),
        }
    }

    #[inline(always)]
    pub fn holds_now(&self) -> bool {
        let [start, end] = self.period;
        (start == 0 || clock::has_reached(start)) && !clock::has_reached(end)
    }

    /// Counts an event that the rule matches. Returns the event's ordinal if the rule selects it.
    #[inline(always)]
    pub fn count_match(&self) -> Option<u64> {
        if !self.holds_now() {
            return None;
        }
        let matches = match self.origin.totals().zip(self.counter) {
            Some((totals, index)) => totals.counter(index),
            None => {
                self.add_to_totals(1, 0);
                &self.matches
            }
        };
        let ordinal = matches.fetch_add(1, Ordering::Relaxed) + 1;
        self.listed.rule.strikes(self.dice, ordinal).then_some(ordinal)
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

    fn add_to_totals(&self, matched: u64, fired: u64) {
        self.origin.totals().inspect(|totals| totals.count(&self.listed, matched, fired));
    }
}
