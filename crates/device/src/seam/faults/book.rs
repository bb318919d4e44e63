//! The rules that apply to this process, and how far it has counted for each.
//!
//! Counts outlive the process's contexts, since a program may open its device many times.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use softverbs_fault::{Dice, Event, Phase, Process, Subject};
use softverbs_os::fabric::Board;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::mapping::Mapped;
use softverbs_os::rules::{Listed, Rules};
use softverbs_os::settings::Settings;
use softverbs_os::sync::{Guard, Lock};
use softverbs_os::{cancellation, clock};

use crate::seam::journal::Who;

pub struct Book {
    settings: Settings,
    /// Where the launcher reads the counts of the run's own rules.
    tally: Option<Mapped<Rules>>,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The fabric's, while the process is on it.
    board: Weak<Mapped<Board>>,
    /// That of the board's rules as `entries` has them.
    epoch: Option<u32>,
    entries: Vec<Entry>,
}

pub struct Entry {
    pub listed: Listed,
    is_the_fabrics: bool,
    dice: Dice,
    matches: u64,
    has_fired: bool,
}

/// A rule's choice of one call or operation.
#[derive(Clone, Copy, PartialEq)]
pub struct Strike {
    rule: u64,
    ordinal: u64,
}

/// The book, open and up to date.
pub struct Pages<'a> {
    book: &'a Book,
    board: Option<Arc<Mapped<Board>>>,
    state: Guard<'a, State>,
}

impl Book {
    /// There is one for each fabric.
    pub fn of(settings: &Settings) -> Arc<Self> {
        static BOOKS: ProcessLocal<Lock<Vec<Arc<Book>>>> = ProcessLocal::new();
        let mut books = BOOKS.get_or_init(Lock::default).lock();
        let known = books.iter().find(|book| book.settings.has_fabric_of(settings)).cloned();
        known.unwrap_or_else(|| {
            let book = Arc::new(Self::new(settings));
            books.push(book.clone());
            book
        })
    }

    fn new(settings: &Settings) -> Self {
        let tally = settings.fault_tally.as_ref().and_then(|path| Rules::in_file(path, false).ok());
        let tallied = tally.as_ref().map(|tally| tally.list()).unwrap_or_default();
        let own = settings.faults.iter().enumerate().map(|(place, rule)| {
            // With no launcher to watch, a rule starts with the program's first call.
            let alone = || {
                let (rule, id, start) = (rule.clone(), place as u64 + 2, clock::uptime());
                Listed { rule, place, id, start, matched: 0, fired: 0 }
            };
            let known = tallied.get(place).filter(|listed| listed.rule == *rule);
            known.cloned().unwrap_or_else(alone)
        });
        let entries = entries(own.collect(), false, settings.seed).collect();
        let state = Lock::new(State { entries, ..State::default() });
        Self { settings: settings.clone(), tally, state }
    }

    pub fn follow(&self, board: &Arc<Mapped<Board>>) {
        let mut state = self.state.lock();
        (state.board, state.epoch) = (Arc::downgrade(board), None);
    }

    /// Takes no lock but its own.
    pub fn open(&self) -> Pages<'_> {
        let mut state = self.state.lock();
        let board = state.board.upgrade().or_else(|| {
            state.epoch = None;
            cancellation::postponed(|| Board::peek(&self.settings)).map(Arc::new)
        });
        let epoch = board.as_ref().map(|board| board.rules.epoch());
        if state.epoch.is_none() || state.epoch != epoch {
            state.epoch = epoch;
            state
                .adopt(board.iter().flat_map(|board| board.rules.list()).collect(), &self.settings);
        }
        Pages { book: self, board, state }
    }
}

impl State {
    /// Makes these the fabric's rules. Those that were there before keep their counts.
    fn adopt(&mut self, mut rules: Vec<Listed>, settings: &Settings) {
        let stays = |entry: &Entry| rules.iter().any(|listed| listed.id == entry.listed.id);
        self.entries.retain(|entry| !entry.is_the_fabrics || stays(entry));
        rules.retain(|listed| self.entries.iter().all(|entry| entry.listed.id != listed.id));
        self.entries.extend(entries(rules, true, settings.seed));
    }
}

/// Leaves out the rules that are for other processes.
fn entries(rules: Vec<Listed>, is_the_fabrics: bool, seed: u64) -> impl Iterator<Item = Entry> {
    let process =
        if rules.is_empty() { Process::default() } else { cancellation::postponed(this_process) };
    rules.into_iter().filter(move |listed| listed.rule.is_for(&process)).map(move |listed| {
        let dice = Dice::new(seed, listed.place);
        Entry { listed, is_the_fabrics, dice, matches: 0, has_fired: false }
    })
}

/// A program goes by the name that it was started with, its file's, and a script by its own.
fn this_process() -> Process {
    let read = |path| std::fs::read(path).unwrap_or_default();
    let (command, name) = (read("/proc/self/cmdline"), read("/proc/self/comm"));
    let file = std::fs::read_link("/proc/self/exe").unwrap_or_default();
    let started_as = command.split(|&byte| byte == 0).next().unwrap_or_default();
    let names = [started_as, file.as_os_str().as_encoded_bytes(), name.trim_ascii_end()];
    let names = names.map(|name| String::from_utf8_lossy(name).into_owned()).into();
    Process { id: std::process::id(), names }
}

impl Entry {
    pub fn phase(&self, now: Duration) -> Phase {
        self.listed.rule.phase(now.saturating_sub(self.listed.start))
    }
}

impl Pages<'_> {
    pub fn entries(&self) -> &[Entry] {
        &self.state.entries
    }

    /// Counts the event for each rule that it matches, and returns those that strike it.
    pub fn judge(&mut self, event: Event, subject: Subject) -> Vec<(usize, Strike)> {
        let mut strikes = Vec::new();
        for at in 0..self.entries().len() {
            let entry = &mut self.state.entries[at];
            let Listed { rule, id, .. } = &entry.listed;
            if rule.matches(event, subject) && entry.phase(clock::uptime()) == Phase::During {
                entry.matches += 1;
                if rule.strikes(entry.dice, entry.matches) {
                    strikes.push((at, Strike { rule: *id, ordinal: entry.matches }));
                }
                self.count(at, 1, 0);
            }
        }
        strikes
    }

    /// Where the rule is now, unless it has been cleared.
    pub fn find(&self, strike: Strike) -> Option<usize> {
        self.entries().iter().position(|entry| entry.listed.id == strike.rule)
    }

    /// Where the rule is, if it also strikes the message's `attempt`th retry.
    pub fn find_again(&self, strike: Strike, attempt: u32) -> Option<usize> {
        self.find(strike).filter(|&at| {
            let entry = &self.entries()[at];
            entry.phase(clock::uptime()) == Phase::During
                && entry.listed.rule.strikes_again(entry.dice, strike.ordinal, attempt)
        })
    }

    /// Counts that a rule has had its effect, and the first time tells the user what that was.
    pub fn fire(&mut self, at: usize, effect: fmt::Arguments<'_>) {
        let entry = &mut self.state.entries[at];
        let is_first = !std::mem::replace(&mut entry.has_fired, true);
        if is_first && !self.book.settings.quiet {
            let (who, rule) = (Who::this_process(), &entry.listed.rule);
            softverbs_os::say(format_args!("{who}: {effect}, by the rule {rule}"));
        }
        // A timed rule fires once, however often the process opens its device.
        if is_first || !entry.listed.rule.action.is_timed() {
            self.count(at, 0, 1);
        }
    }

    fn count(&self, at: usize, matched: u64, fired: u64) {
        let entry = &self.entries()[at];
        let rules = match entry.is_the_fabrics {
            true => self.board.as_ref().map(|board| &board.rules),
            false => self.book.tally.as_deref(),
        };
        rules.inspect(|rules| rules.count(&entry.listed, matched, fired));
    }
}
