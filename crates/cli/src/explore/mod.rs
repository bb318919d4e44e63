//! `softverbs explore`: runs a command under one seed after another, and explains the first failure.

mod narrow;
mod report;
mod runner;
mod supervisor;

use std::ffi::OsString;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use softverbs_chaos::{Freedoms, Plan};
use softverbs_os::say;
pub use supervisor::supervise;

use self::report::{Report, Verdict};
use self::runner::{Outcome, Runner};
use crate::Error;
use crate::options::{Options, Search};

const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
/// Chaos can make a quick command take some seconds, and a long one some times as long.
const LEAST_TIMEOUT: Duration = Duration::from_secs(20);
const SLOWDOWN: u32 = 20;

pub fn explore(
    search: Search,
    options: &Options,
    strict: bool,
    command: Vec<OsString>,
) -> Result<Report, Error> {
    if options.has_fabric() {
        return Err(Error::ExploreOnFabric);
    } else if options.has_wire() && search.jobs > 1 {
        return Err(Error::JobsOnWire);
    }
    // This refuses what `run` would, before any run's output could hide the reason.
    let mut chaotic = options.clone();
    chaotic.chaos = vec![options.chaos().unwrap_or(Freedoms::ALL)];
    let settings = chaotic.settings()?;
    let capture = settings.capture.filter(|_| options.has_capture());
    let (freedoms, first_seed) = (settings.chaos, options.seed.unwrap_or(1));
    let mut arguments = options.to_arguments();
    arguments.extend(strict.then(|| "--strict".into()));
    let mut runner = Runner::new(arguments, command, search.timeout.unwrap_or(FIRST_TIMEOUT))?;
    let progress = ProgressBar::new(search.runs).with_message("without chaos");
    progress.set_style(
        ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("the template is valid"),
    );
    progress.tick();

    let calm =
        runner.run(Plan { freedoms: Freedoms::NONE, seed: first_seed }, capture.as_deref())?;
    calm.check_started()?;
    runner.timeout = search.timeout.unwrap_or(LEAST_TIMEOUT + SLOWDOWN * calm.time);
    let (runs, verdict) = if calm.has_failed() {
        (0, Verdict::FailsWithoutChaos(calm))
    } else {
        // Nobody sees the output of a run that has passed, and it may have passed only for these.
        for line in &calm.unfired_rules {
            progress.suspend(|| say(format_args!("in the run without chaos, {line}")));
        }
        search_seeds(&runner, search, Plan { freedoms, seed: first_seed }, &progress)?
    };
    if let (Some(file), Verdict::Race(failure) | Verdict::Unrepeated(failure)) =
        (&capture, &verdict)
    {
        runner.run(failure.plan, Some(file))?;
    }
    progress.finish_and_clear();
    let replay = verdict.failure().map(|failure| runner.replay_line(failure.plan));
    Ok(Report { verdict, runs, replay, timeout: runner.timeout })
}

/// The verdict, and how many seeds were tried up to the one that it is about.
///
/// A seed may hit a race only by luck. A later one often hits it every time, and so can be traced.
fn search_seeds(
    runner: &Runner,
    search: Search,
    first: Plan,
    progress: &ProgressBar,
) -> Result<(u64, Verdict), Error> {
    let (mut tried, mut unrepeated) = (0, None);
    loop {
        progress.set_message("seeds");
        progress.set_position(tried);
        let Some(failure) = find_failure(runner, search.jobs, tried..search.runs, first, progress)?
        else {
            return Ok(unrepeated.unwrap_or((search.runs, Verdict::Passed)));
        };
        tried = failure.plan.seed.wrapping_sub(first.seed) + 1;
        let run = |plan: Plan| {
            progress.set_message(format!("a run failed; trying {}", report::label(plan)));
            runner.run(plan, None)
        };
        match narrow::narrow(failure, run)? {
            verdict @ Verdict::Unrepeated(_) => _ = unrepeated.get_or_insert((tried, verdict)),
            verdict => return Ok((tried, verdict)),
        }
    }
}

/// The first run that fails, of those whose seeds have these places after that of `first`.
fn find_failure(
    runner: &Runner,
    jobs: u16,
    places: Range<u64>,
    first: Plan,
    progress: &ProgressBar,
) -> Result<Option<Outcome>, Error> {
    // Emptying it ends the search. The runs that have begun go on, since theirs are the lower seeds.
    let places = Mutex::new(places);
    let work = || {
        let next = || places.lock().ok()?.next();
        while let Some(place) = next() {
            let outcome = runner.run(Plan { seed: first.seed.wrapping_add(place), ..first }, None);
            progress.inc(1);
            if !outcome.as_ref().is_ok_and(|outcome| !outcome.has_failed()) {
                places.lock().into_iter().for_each(|mut places| *places = 0..0);
                return Some((place, outcome));
            }
        }
        None
    };
    let failures: Vec<_> = std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        jobs.into_iter().filter_map(|job| job.join().ok()?).collect()
    });
    failures.into_iter().min_by_key(|&(place, _)| place).map(|(_, outcome)| outcome).transpose()
}
