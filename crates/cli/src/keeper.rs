//! `softverbs keep`: a private fabric for a test runner that starts the programs itself.
//!
//! The runner writes one request to a line, and gets a line of JSON for each. It gets the answer to
//! `begin` unasked, when the fabric is ready.
//!
//! | Request | Effect | Answer |
//! |---|---|---|
//! | `begin` | Opens a scope within the present one | The variables for its processes |
//! | `adopt PID` | Makes a process one of the scope's | Nothing |
//! | `report` | Has processes tell causes that they have told before | The news since the last report |
//! | `share` | Has the enclosing keeper get the messages too, for when this runner crashes | Nothing |
//! | `end` | Kills the scope's processes, and clears the fault rules | The processes that would not go |
//!
//! The fabric ends with its outermost scope, or with the runner, however that ends.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::{Value, json};
use softverbs_chaos::Plan;
use softverbs_device::LauncherStandby;
use softverbs_os::child::{Family, Owner};
use softverbs_os::clock;
use softverbs_os::fabric::{self, Fabric, JoinError};
use softverbs_os::run::{MESSAGE_TOPIC, RunDir, STRICT_TOPIC};
use softverbs_os::settings::{FabricName, Settings};

use crate::environment::Environment;
use crate::faults::Tally;
use crate::options::Options;
use crate::{Error, cache, capture, faults, program, run};

/// Calls `answer` with each line for the runner.
pub fn keep(options: Options, strict: bool, answer: impl Fn(Value)) -> Result<(), Error> {
    if options.has_fabric() {
        return Err(Error::TestOnFabric);
    }
    let owner = Owner::attend().map_err(|error| Error::Io("watch the test runner", error))?;
    let (has_faults, has_capture) = (options.has_faults(), options.has_capture());
    let mut settings = options.settings()?;
    (settings.fabric, settings.host) = (FabricName::unique(), None);
    settings.strict |= strict;
    let outcome = Keeper::start(&settings, has_faults).and_then(|it| it.serve(owner, answer));
    settings.capture.iter().filter(|_| has_capture).for_each(|file| capture::end(file));
    // The runner itself may still be on the fabric, and nobody would be there to clear up after that.
    let _ = fs::remove_dir_all(fabric::path_of(&settings));
    fabric::sweep(&settings);
    outcome
}

/// The variables that a program needs beside those of this process, which is in a scope.
pub fn environment(program: Option<&OsStr>) -> Result<Value, Error> {
    let settings = Settings::from_env()?;
    if program.is_some_and(|program| !program::check_reach_for_other(program, &settings)) {
        return Ok(json!({}));
    }
    // The test has added the fabric's rules itself, and needs no warning of them.
    let environment = Environment::prepare(&Settings { quiet: true, ..settings.clone() })?;
    let own = settings.to_env();
    Ok(to_json(environment.variables().chain(own.iter().map(|(name, it)| (*name, &**it)))))
}

/// The values are arrays of bytes, since paths need not be text.
fn to_json<'a>(variables: impl Iterator<Item = (&'a str, &'a OsStr)>) -> Value {
    variables.map(|(name, value)| (name, value.as_bytes())).collect()
}

struct Keeper {
    settings: Settings,
    variables: Vec<(&'static str, OsString)>,
    /// The outermost first.
    scopes: Vec<Family>,
    messages: File,
    findings: File,
    /// The uptime at which the latest scope began. Earlier rules were those of other tests.
    begun: Duration,
    /// How many rules the launchers of those tests have reported as never fired.
    earlier_runs: usize,
    _standby: Option<LauncherStandby>,
    fabric: Fabric,
    reports: RunDir,
}

impl Keeper {
    /// With `has_faults`, the rules of `settings` are the test's own, and are judged as added ones are.
    fn start(settings: &Settings, has_faults: bool) -> Result<Self, Error> {
        let reports = RunDir::create(settings).map_err(JoinError::Dir)?;
        let mut settings = Settings { run_dir: Some(reports.path().into()), ..settings.clone() };
        let rules = if has_faults { std::mem::take(&mut settings.faults) } else { Vec::new() };
        let fabric = Fabric::join(&settings)?;
        // Trouble is told now, and not when the first program starts.
        let cache = Environment::prepare(&settings)?.cache;
        let mut standby = LauncherStandby::join(&settings).map_err(Error::Standby)?;
        standby.iter_mut().for_each(LauncherStandby::start);
        let follow = |topic| reports.follow(topic).map_err(unreadable);
        let keeper = Self {
            // A program may be started without the variables from which the cache was chosen.
            variables: [settings.to_env(), vec![(cache::VARIABLE, cache.into())]].concat(),
            scopes: vec![Family::on_fabric(fabric.dir().path())],
            messages: follow(MESSAGE_TOPIC)?,
            findings: follow(STRICT_TOPIC)?,
            begun: clock::uptime(),
            earlier_runs: 0,
            _standby: standby,
            fabric,
            reports,
            settings,
        };
        for rule in &rules {
            keeper.fabric.add_rule(rule).map_err(faults::unwritable)?;
        }
        Ok(keeper)
    }

    fn serve(mut self, owner: Owner, answer: impl Fn(Value)) -> Result<(), Error> {
        answer(self.variables());
        for request in owner {
            let Some(scope) = self.scopes.last_mut() else { break };
            if let Some(Ok(pid)) = request.strip_prefix("adopt ").map(str::parse) {
                scope.adopt(pid);
                answer(Value::Null);
            } else if request == "begin" {
                let branch = scope.branch();
                self.scopes.push(branch);
                self.begun = clock::uptime();
                self.earlier_runs = Tally::reported_unfired(&self.reports).len();
                answer(self.variables());
            } else if request == "report" {
                answer(self.report()?);
            } else if request == "share" {
                self.share_messages()?;
                answer(Value::Null);
            } else if request == "end" {
                answer(self.end_scope().into());
            } else {
                return Err(Error::UnknownRequest(request));
            }
            if self.scopes.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn variables(&self) -> Value {
        let mark = self.scopes.last().map(Family::variable);
        to_json(self.variables.iter().chain(&mark).map(|(name, value)| (*name, &**value)))
    }

    fn report(&mut self) -> Result<Value, Error> {
        let (messages, findings) = (news(&mut self.messages)?, news(&mut self.findings)?);
        if !messages.is_empty() {
            self.reports.begin_round().map_err(unreadable)?;
        }
        let plan = Plan { freedoms: self.settings.chaos, seed: self.settings.seed };
        let replay = (!plan.freedoms.is_empty()).then(|| run::replay_notice(plan));
        let unfired = self.unfired();
        Ok(
            json!({ "messages": messages, "findings": findings, "unfired": unfired, "replay": replay }),
        )
    }

    /// Both keepers then read one file.
    fn share_messages(&mut self) -> Result<(), Error> {
        let Some(outer) = Settings::from_env()?.run_dir else { return Ok(()) };
        let own = self.reports.path().join(MESSAGE_TOPIC);
        let linked = fs::remove_file(&own).and_then(|()| symlink(outer.join(MESSAGE_TOPIC), own));
        self.messages =
            linked.and_then(|()| self.reports.follow(MESSAGE_TOPIC)).map_err(unreadable)?;
        Ok(())
    }

    /// A line for each rule of the scope that has not fired so far.
    fn unfired(&self) -> Vec<String> {
        let of_ended_runs =
            Tally::reported_unfired(&self.reports).into_iter().skip(self.earlier_runs);
        let of_runs = Tally::left_unfired(&self.reports).filter(|it| it.listed.start >= self.begun);
        let rules = faults::unfired_on(&self.fabric, self.begun).into_iter().chain(of_runs);
        rules.map(|it| it.verdict(None)).chain(of_ended_runs).collect()
    }

    fn end_scope(&mut self) -> Vec<i32> {
        let survivors = self.scopes.pop().map(Family::end).unwrap_or_default();
        // A fabric that has rules would wait for further programs.
        let _ = self.fabric.clear_rules();
        survivors
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        while !self.scopes.is_empty() {
            self.end_scope();
        }
    }
}

/// The lines that have been added since the last call.
fn news(file: &mut File) -> Result<Vec<String>, Error> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(String::from_utf8_lossy(&bytes).lines().map(String::from).collect())
}

fn unreadable(error: io::Error) -> Error {
    Error::Io("keep the test's reports in the runtime directory", error)
}
