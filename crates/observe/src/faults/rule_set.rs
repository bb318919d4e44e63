//! The rules that apply to this process: those of its run, and then those of its fabric.
//!
//! Their counts outlive the process's contexts, since a program may open its device many times.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use softverbs_fault::{Action, Event, Process, Subject, errno_name};
use softverbs_os::fabric::Board;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::lineage::Pid;
use softverbs_os::mapping::Mapped;
use softverbs_os::rules::{Listed, Rules};
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation};

use super::rule::{ActiveRule, Origin};
use crate::journal::ProcessName;

pub struct RuleSet {
    settings: Settings,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The fabric's board, while the process is on that fabric.
    board: Weak<Mapped<Board>>,
    /// The epoch of the board's rules that `rules` follows.
    epoch: Option<u32>,
    rules: ActiveRules,
}

/// The rules as they were at one moment. Using them takes no lock.
#[derive(Clone, Default)]
pub struct ActiveRules(pub(super) Arc<[Arc<ActiveRule>]>);

impl RuleSet {
    /// There is one for each fabric.
    pub fn of(settings: &Settings) -> Arc<Self> {
        static SETS: ProcessLocal<Lock<Vec<Arc<RuleSet>>>> = ProcessLocal::new();
        let mut sets = SETS.get_or_init(Lock::default).lock();
        let known = sets.iter().find(|set| set.settings.has_fabric_of(settings)).cloned();
        known.unwrap_or_else(|| {
            let set = Arc::new(Self::new(settings));
            sets.push(set.clone());
            set
        })
    }

    fn new(settings: &Settings) -> Self {
        let totals = settings.fault_tally.as_ref().and_then(|it| Rules::in_file(it, false).ok());
        let watched = totals.as_ref().map(|totals| totals.list()).unwrap_or_default();
        let own = settings.faults.iter().enumerate().map(|(place, rule)| {
            // With no launcher to watch, a rule starts with the program's first call.
            let alone = || Listed::new(rule.clone(), place, place as u64 + 2);
            let known = watched.get(place).filter(|listed| listed.rule == *rule);
            known.cloned().unwrap_or_else(alone)
        });
        let rules = activate(own.collect(), &Origin::Run(totals.map(Arc::new)), settings).into();
        let state = Lock::new(State { rules: ActiveRules(rules), ..State::default() });
        Self { settings: settings.clone(), state }
    }

    /// The process has joined the fabric that has this board.
    pub fn follow(&self, board: &Arc<Mapped<Board>>) {
        let mut state = self.state.lock();
        (state.board, state.epoch) = (Arc::downgrade(board), None);
    }

    /// Takes no lock but its own.
    pub fn current(&self) -> ActiveRules {
        let state = &mut *self.state.lock();
        let board = state.board.upgrade().or_else(|| {
            state.epoch = None;
            cancellation::postponed(|| Board::peek(&self.settings)).map(Arc::new)
        });
        let epoch = board.as_ref().map(|board| board.rules.epoch());
        if state.epoch.is_none() || state.epoch != epoch {
            (state.epoch, state.rules) = (epoch, state.rules.updated(board, &self.settings));
        }
        state.rules.clone()
    }
}

impl ActiveRules {
    /// The same with the rules that `board` has now. Those that were there before keep their counts.
    fn updated(&self, board: Option<Arc<Mapped<Board>>>, settings: &Settings) -> Self {
        let mut listed = board.as_ref().map(|board| board.rules.list()).unwrap_or_default();
        let stays = |rule: &&Arc<ActiveRule>| {
            matches!(rule.origin, Origin::Run(_)) || listed.iter().any(|it| it.id == rule.listed.id)
        };
        let mut rules: Vec<_> = self.0.iter().filter(stays).cloned().collect();
        listed.retain(|listed| self.find(listed.id).is_none());
        if let Some(board) = board {
            rules.extend(activate(listed, &Origin::Fabric(board), settings));
        }
        Self(rules.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any of them takes a port down or makes an adapter fail.
    pub fn has_timed_rules(&self) -> bool {
        self.0.iter().any(|rule| rule.listed.rule.action.is_timed())
    }

    /// Whether any of them makes a call fail that polls, arms or waits for an event.
    pub fn has_polling_rules(&self) -> bool {
        self.0.iter().any(|rule| rule.listed.rule.action.fails_polling())
    }

    /// `None` if the rule has been removed.
    pub(super) fn find(&self, id: u64) -> Option<&ActiveRule> {
        self.0.iter().find(|rule| rule.listed.id == id).map(|rule| &**rule)
    }

    /// Counts the event for each rule that matches it, and returns the first that selects it.
    pub(super) fn select(&self, event: Event, subject: Subject) -> Option<&ActiveRule> {
        let matching = self.0.iter().filter(|rule| rule.listed.rule.matches(event, subject));
        let selecting = matching.filter(|rule| rule.count_match().is_some());
        selecting.fold(None, |first, rule| first.or(Some(rule)))
    }

    /// Decides whether the call `name` is refused.
    pub fn check_call(&self, name: &'static str, subject: Subject) -> Result<(), Errno> {
        if let Some(rule) = self.select(Event::Call(name), subject)
            && let Action::Fail { errno, .. } = rule.listed.rule.action
        {
            rule.fire(format_args!("{name} fails with {}", errno_name(errno)));
            return Err(Errno::from_raw_os_error(errno));
        }
        Ok(())
    }
}

/// Leaves out the rules that are for other processes.
fn activate(rules: Vec<Listed>, origin: &Origin, settings: &Settings) -> Vec<Arc<ActiveRule>> {
    let process = match rules.iter().any(|listed| listed.rule.names_processes()) {
        true => cancellation::postponed(|| Pid(std::process::id()).identify(settings)),
        false => Process::default(),
    };
    let ours = rules.into_iter().filter(|listed| listed.rule.is_for(&process));
    let ours = ours.filter(|listed| !settings.real || works_on_real_adapters(listed));
    ours.map(|listed| Arc::new(ActiveRule::new(listed, origin.clone(), settings))).collect()
}

/// If it does not, the process says so, once for each rule.
fn works_on_real_adapters(Listed { rule, id, .. }: &Listed) -> bool {
    static TOLD: ProcessLocal<Lock<BTreeSet<u64>>> = ProcessLocal::new();
    let Some(why) = rule.action.why_not_real() else { return true };
    if TOLD.get_or_init(Lock::default).lock().insert(*id) {
        let name = ProcessName::this_process();
        softverbs_os::say(format_args!("{name}: --real leaves out the rule {rule}: {why}"));
    }
    false
}
