//! `softverbs run`.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use softverbs_chaos::Plan;
use softverbs_device::LauncherStandby;
use softverbs_os::child::{self, Watched};
use softverbs_os::fabric::{self, Fabric, JoinError};
use softverbs_os::run::{RunDir, STRICT_TOPIC};
use softverbs_os::settings::{FabricName, Settings};
use softverbs_os::{clock, say};

use crate::Error;
use crate::capture::Stream;
use crate::environment::Environment;
use crate::faults::{self, Tally};
use crate::shell;

/// What the launcher has to stay for.
#[derive(Clone, Copy)]
pub struct Duties {
    /// Give the command a fabric of its own, and clear that away.
    pub isolate: bool,
    /// Sum up what the run's processes report.
    pub collect: bool,
    /// Say how often each of the run's fault rules fired.
    pub tally: bool,
    /// Leave the capture whole, however the command ends.
    pub capture: bool,
    /// If the command fails, say how to make the same choices again.
    pub tell_seed: bool,
}

impl Duties {
    fn has_any(self) -> bool {
        self.isolate || self.collect || self.tally || self.capture || self.tell_seed
    }
}

pub fn run(
    mut settings: Settings,
    duties: Duties,
    mut stream: Option<Stream>,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Infallible, Error> {
    let judges_fabric =
        settings.strict && (duties.isolate || !faults::is_judged_outside(&settings));
    // On the wire it stays in order to tell other hosts, should the command be killed.
    if !duties.has_any() && !judges_fabric && settings.wire.is_none() {
        // Become the command, so that whoever started us holds its process id.
        let mut command = command(&settings, program, arguments)?;
        return Err(not_started(program, child::exec(&mut command)));
    }
    if duties.isolate {
        (settings.fabric, settings.host) = (FabricName::unique(), None);
    }
    let reports = duties.collect.then(|| RunDir::create(&settings)).transpose();
    let reports = reports.map_err(JoinError::Dir)?;
    let outer = settings.clone();
    if let Some(reports) = &reports {
        settings.run_dir = Some(reports.path().into());
    }
    let tally = duties.tally.then(|| Tally::create(&mut settings)).transpose()?;
    let mut command = command(&settings, program, arguments)?;
    if stream.is_some() {
        command.stdout(io::stderr());
    }
    // Its rules, links and counters then last from one of the command's programs to the next.
    let (hold, start) = (Fabric::join(&settings)?, clock::uptime());
    tally.iter().try_for_each(|tally| tally.start(&settings, &hold))?;
    let mut standby = LauncherStandby::join(&settings).map_err(Error::Standby)?;
    let child = Watched::spawn(&mut command).map_err(|error| not_started(program, error))?;
    standby.iter_mut().for_each(LauncherStandby::start);
    stream.iter_mut().for_each(Stream::start);
    let status = child.wait().map_err(|error| Error::Io("wait for the command", error))?;
    drop(standby);
    tally.into_iter().for_each(|tally| tally.report(&settings));
    settings.capture.iter().filter(|_| duties.capture).for_each(|file| crate::capture::end(file));
    if judges_fabric {
        faults::report_unfired(&hold, start, &settings);
    }
    drop((hold, stream));
    let verdict = reports.map_or(Ok(()), |reports| sum_up(&reports, &outer));
    fabric::sweep(&settings);
    if duties.tell_seed && !(status.success() && verdict.is_ok()) {
        let plan = Plan { freedoms: settings.chaos, seed: settings.seed };
        say(format_args!("{}", replay_notice(plan)));
    }
    match verdict {
        Err(error) if status.success() => return Err(error),
        Err(error) => say(format_args!("{error}")),
        Ok(()) => {}
    }
    child::exit_like(status)
}

pub fn replay_notice(Plan { freedoms, seed }: Plan) -> String {
    let option = shell::chaos_option(freedoms);
    format!("the command failed under chaos; replay it with {option} --seed {seed}")
}

/// Tells what the processes reported. An error fails a run that would have succeeded.
fn sum_up(reports: &RunDir, outer: &Settings) -> Result<(), Error> {
    match (reports.lines(STRICT_TOPIC).len(), faults::judge_unfired(reports, outer)) {
        (0, 0) => Ok(()),
        (0, unfired) => Err(Error::NeverFired(unfired)),
        (findings, unfired) => {
            (unfired > 0).then(|| say(format_args!("{}", Error::NeverFired(unfired))));
            Err(Error::NotPortable(findings))
        }
    }
}

fn command(settings: &Settings, program: &OsStr, arguments: &[OsString]) -> Result<Command, Error> {
    let mut command = Command::new(program);
    let environment = Environment::prepare(settings)?;
    command.args(arguments);
    if crate::program::check_reach(program, settings) {
        command.envs(environment.variables()).envs(faults::script_variable(program, arguments));
    }
    Ok(command)
}

fn not_started(program: &OsStr, cause: io::Error) -> Error {
    let program = program.to_owned();
    match cause.kind() {
        ErrorKind::NotFound
            if program.as_bytes().contains(&b'/') && Path::new(&program).exists() =>
        {
            Error::NoInterpreter(program)
        }
        ErrorKind::NotFound => Error::NotFound(program),
        ErrorKind::PermissionDenied => Error::NotExecutable(program),
        _ => Error::NotStarted(program, cause),
    }
}
