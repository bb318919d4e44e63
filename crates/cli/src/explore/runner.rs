//! Makes one run of the command, and keeps what came of it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use softverbs_chaos::Plan;
use softverbs_os::fabric::JoinError;
use softverbs_os::run::RunDir;
use softverbs_os::settings::{CHAOS, RUN_DIR, Settings};

use super::supervisor::HUNG;
use crate::{Error, faults, run, shell};

/// Of a longer output, only the end is kept.
const MOST_OUTPUT: usize = 1 << 20;

pub struct Outcome {
    pub plan: Plan,
    /// `None` if the run has hung.
    pub status: Option<ExitStatus>,
    /// Standard output and standard error, interleaved.
    pub output: Vec<u8>,
    pub time: Duration,
    /// For a run without chaos, a line for each fault rule that never fired.
    pub unfired_rules: Vec<String>,
}

impl Outcome {
    pub fn has_failed(&self) -> bool {
        !self.status.is_some_and(|status| status.success())
    }

    /// Fails with the status of `run`, if that says that the command never started.
    pub fn check_started(&self) -> Result<(), Error> {
        let lines = self.output.split_inclusive(|&byte| byte == b'\n');
        let is_ours =
            !self.output.is_empty() && lines.into_iter().all(|it| it.starts_with(b"softverbs: "));
        match self.status.and_then(|status| status.code()) {
            Some(code @ 125..=127) if is_ours => {
                eprint!("{}", String::from_utf8_lossy(&self.output));
                Err(Error::RunFailed(code as u8))
            }
            _ => Ok(()),
        }
    }
}

pub struct Runner {
    launcher: PathBuf,
    /// The options of `run` that every run has.
    options: Vec<String>,
    command: Vec<OsString>,
    pub timeout: Duration,
}

impl Runner {
    pub fn new(
        options: Vec<String>,
        command: Vec<OsString>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let launcher =
            std::env::current_exe().map_err(|error| Error::Io("find this program", error))?;
        Ok(Self { launcher, options, command, timeout })
    }

    /// The words after `run`.
    fn arguments(&self, plan: Plan) -> impl Iterator<Item = OsString> {
        let chaos = (!plan.freedoms.is_empty()).then(|| shell::chaos_option(plan.freedoms));
        let seed = ["--seed".into(), plan.seed.to_string()];
        let options =
            chaos.into_iter().chain(seed).chain(self.options.clone()).chain(["--".into()]);
        options.map(OsString::from).chain(self.command.clone())
    }

    pub fn replay_line(&self, plan: Plan) -> String {
        format!("softverbs run {}", shell::line(self.arguments(plan)))
    }

    pub fn run(&self, plan: Plan, capture: Option<&Path>) -> Result<Outcome, Error> {
        let settings = Settings::from_env()?;
        let reports = plan.freedoms.is_empty().then(|| RunDir::create(&settings));
        let reports = reports.transpose().map_err(JoinError::Dir)?;
        self.try_run(plan, capture, reports.as_ref())
            .map_err(|error| Error::Io("make a run", error))
    }

    fn try_run(
        &self,
        plan: Plan,
        capture: Option<&Path>,
        reports: Option<&RunDir>,
    ) -> io::Result<Outcome> {
        let (mut command, start) = (Command::new(&self.launcher), Instant::now());
        command.args(["supervise", &format!("{}ns", self.timeout.as_nanos()), "--", "--isolate"]);
        command.args(capture.into_iter().flat_map(|file| ["--capture".as_ref(), file.as_os_str()]));
        command.args(self.arguments(plan)).env_remove(CHAOS);
        command.envs(reports.map(|reports| (RUN_DIR, reports.path())));
        // The supervisor ends the run if its standard input closes, as it does when we are killed.
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let _lifeline = child.stdin.take();
        let mut output = child.stderr.take().map(read_end).transpose()?.unwrap_or_default();
        // The report has a whole command line for that.
        let notice = format!("softverbs: {}\n", run::replay_notice(plan));
        output.truncate(output.strip_suffix(notice.as_bytes()).unwrap_or(&output).len());
        let ended = child.wait_with_output()?;
        let status = (ended.stdout != HUNG).then_some(ended.status);
        let unfired_rules = reports.map(faults::all_unfired).unwrap_or_default();
        Ok(Outcome { plan, status, output, time: start.elapsed(), unfired_rules })
    }
}

/// Reads until the end, and returns the last [`MOST_OUTPUT`] bytes.
fn read_end(mut pipe: impl Read) -> io::Result<Vec<u8>> {
    let (mut output, mut is_cut) = (Vec::new(), false);
    while pipe.by_ref().take(MOST_OUTPUT as u64).read_to_end(&mut output)? > 0 {
        is_cut |= output.drain(..output.len().saturating_sub(MOST_OUTPUT)).len() > 0;
    }
    let notice: &[u8] = if is_cut { b"[earlier output is left out]\n" } else { b"" };
    Ok([notice, &output].concat())
}
