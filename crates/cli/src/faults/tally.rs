//! Counts what comes of a run's rules, and finds the rules that never fired.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use softverbs_os::fabric::{Board, Fabric, JoinError};
use softverbs_os::mapping::Mapped;
use softverbs_os::rules::{Listed, Rules};
use softverbs_os::run::{self, RunDir};
use softverbs_os::say;
use softverbs_os::settings::Settings;

use super::entry::{Entry, Source};
use crate::Error;

/// A line for each rule that a launcher within the run has found never to have fired.
const UNFIRED_TOPIC: &str = "unfired";
/// The same for the rules that a strict run within the run has failed for, and so has dealt with.
const JUDGED_TOPIC: &str = "judged";
const EXTENSION: &str = "faults";

pub fn unwritable(cause: impl Into<std::io::Error>) -> Error {
    Error::Io("keep fault rules in the runtime directory", cause.into())
}

/// By this link in a run's directory, `fault list` finds the tallies of a fabric.
fn link_name(settings: &Settings) -> String {
    format!("{}.tally", settings.fabric)
}

fn entries_in(file: &Path, source: Source) -> impl Iterator<Item = Entry> + use<> {
    let list = Rules::in_file(file, false).map(|rules| rules.list()).unwrap_or_default();
    list.into_iter().map(move |listed| Entry::new(listed, source))
}

fn paths_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Where the processes of a run count what comes of its rules.
pub struct Tally {
    rules: Mapped<Rules>,
    file: PathBuf,
    _dir: RunDir,
}

impl Tally {
    /// The file lies with the launcher that judges the run, if there is one. That then finds it even if
    /// this launcher is killed, as those of a failover test often are.
    pub fn create(settings: &mut Settings) -> Result<Self, Error> {
        let dir = RunDir::create(settings).map_err(JoinError::Dir)?;
        let home = settings.run_dir.as_deref().filter(|it| it.is_dir()).unwrap_or(dir.path());
        let file = home.join(format!("{:016x}.{EXTENSION}", softverbs_os::random()));
        let rules = Rules::in_file(&file, true).map_err(unwritable)?;
        symlink(&file, dir.path().join(link_name(settings))).map_err(unwritable)?;
        settings.fault_tally = Some(file.clone());
        Ok(Self { rules, file, _dir: dir })
    }

    /// `after` counts from here.
    pub fn start(&self, settings: &Settings, fabric: &Fabric) -> Result<(), Error> {
        let board = fabric.board().map_err(unwritable)?;
        settings.faults.iter().for_each(|rule| _ = self.rules.add(rule, board.rules.next_number()));
        Ok(())
    }

    pub fn report(self, settings: &Settings) {
        for listed in self.rules.list() {
            report(&Entry::new(listed, Source::Run { is_ours: true }), settings);
        }
    }

    /// The rules that have not fired, of those launchers within a run that were killed or still run.
    pub fn left_unfired(reports: &RunDir) -> impl Iterator<Item = Entry> + use<> {
        let files =
            paths_in(reports.path()).filter(|it| it.extension() == Some(EXTENSION.as_ref()));
        let left = files.flat_map(|file| entries_in(&file, Source::Run { is_ours: false }));
        left.filter(|entry| !entry.has_fired())
    }

    /// A line for each rule that never fired, from those launchers within a run that have ended in order.
    pub fn reported_unfired(reports: &RunDir) -> Vec<String> {
        reports.lines(UNFIRED_TOPIC)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

/// Tells the user what has come of the rule, and the launcher that judges the run if that is nothing.
fn report(entry: &Entry, settings: &Settings) {
    let verdict = entry.verdict(Some(settings));
    say(format_args!("{verdict}"));
    if !entry.has_fired() {
        let _ = run::report(settings, UNFIRED_TOPIC, &verdict);
    }
}

/// The rules of the fabric, of the runs on it, and of the run that this process is in, by their ids.
pub fn present_rules(settings: &Settings) -> Vec<Entry> {
    let added = Board::peek(settings).map(|board| board.rules.list()).unwrap_or_default();
    let mut rules: Vec<_> = added.into_iter().map(|it| Entry::new(it, Source::Fabric)).collect();
    let own = settings.fault_tally.as_ref();
    rules.extend(own.into_iter().flat_map(|file| entries_in(file, Source::Run { is_ours: true })));
    let uncounted = settings.faults.iter().filter(|_| own.is_none());
    rules.extend(uncounted.map(|rule| Entry::new(Listed::new(rule.clone(), 0, 0), Source::Env)));
    let links = paths_in(&settings.runtime_dir()).map(|dir| dir.join(link_name(settings)));
    let others = links.filter_map(|link| fs::read_link(link).ok()).filter(|it| Some(it) != own);
    rules.extend(others.flat_map(|file| entries_in(&file, Source::Run { is_ours: false })));
    rules.sort_by_key(|entry| entry.listed.number);
    rules
}

/// The rules of `fault add` that have not fired, with those that were removed since this uptime.
pub fn unfired_on(fabric: &Fabric, since: Duration) -> Vec<Entry> {
    let mut rules = fabric.board().map(|board| board.rules.list()).unwrap_or_default();
    rules.extend(fabric.removed_unfired().into_iter().filter(|it| it.end >= Some(since)));
    rules.sort_by_key(|listed| listed.number);
    let entries = rules.into_iter().map(|listed| Entry::new(listed, Source::Fabric));
    entries.filter(|entry| !entry.has_fired()).collect()
}

/// Whether a launcher around this one judges the rules of the fabric. It does so when its whole command
/// has ended, so a rule may be meant for a later program than ours.
pub fn is_judged_outside(settings: &Settings) -> bool {
    Settings::from_env().is_ok_and(|outer| outer.run_dir.is_some() && outer.has_fabric_of(settings))
}

/// For a strict run that began at this uptime, and has ended.
pub fn report_unfired(fabric: &Fabric, start: Duration, settings: &Settings) {
    unfired_on(fabric, start).iter().for_each(|entry| report(entry, settings));
}

/// How many rules never fired in the run that has these reports. It tells of those whose launchers have
/// not, and reports them all to the launcher around this one, which has the settings `outer`.
pub fn judge_unfired(reports: &RunDir, outer: &Settings) -> usize {
    let left = Tally::left_unfired(reports).map(|entry| entry.verdict(None));
    (left.inspect(|verdict| say(format_args!("{verdict}"))))
        .chain(Tally::reported_unfired(reports))
        .inspect(|verdict| _ = run::report(outer, JUDGED_TOPIC, verdict))
        .count()
}

/// A line for each rule that never fired, from a launcher that has ended, whether or not it was strict.
pub fn all_unfired(reports: &RunDir) -> Vec<String> {
    [Tally::reported_unfired(reports), reports.lines(JUDGED_TOPIC)].concat()
}
