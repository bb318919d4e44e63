//! Makes a cargo test of each case of a C program, in each of its settings.
//!
//! The program itself lists them; `tests/c/lib/case.h` describes the settings.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::{Arc, RwLock};
use std::{env, io};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use softverbs_proto::profile::Hardware;

use super::{Conditions, Sandbox, Stage};

/// The exit status of a case that this machine cannot run.
const SKIPPED: i32 = 77;

/// The `main` of a test target whose cases are in `tests/c/<name>`.
pub fn main(name: &str, libraries: &[&str]) -> io::Result<ExitCode> {
    let arguments = Arguments::from_args();
    let stage = Stage::new()?;
    let program = stage.add_cases(name, libraries)?;
    let listing = Command::new(&program).arg("--list").output()?;
    if !listing.status.success() || listing.stdout.is_empty() {
        return Err(io::Error::other(format!("{name} lists no cases: {listing:?}")));
    }

    let suite = Arc::new(Suite { stage, program, machine: RwLock::new(()) });
    let trial = |(case, setting): (&str, String)| {
        let (suite, run) = (Arc::clone(&suite), Run::new(case, &setting));
        let is_long = run.long;
        Trial::ignorable_test(format!("{case}::{setting}"), move || suite.perform(&run))
            .with_ignored_flag(is_long)
    };
    let listing = String::from_utf8_lossy(&listing.stdout);
    let trials = plan(&listing).into_iter().map(trial).collect();
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// Each case of the listing with each setting that it is to run in.
fn plan(listing: &str) -> Vec<(&str, String)> {
    let checks_all = env::var_os("SOFTVERBS_TEST_VALGRIND").is_some();
    let (mut runs, mut sampled_topics) = (Vec::new(), HashSet::new());
    for line in listing.lines() {
        let (case, settings) = line.split_once(' ').expect("a case is followed by its settings");
        let (native, settings): (Vec<_>, Vec<_>) =
            settings.split_whitespace().partition(|&word| word == "native");
        match (checks_all, native.is_empty()) {
            (false, may_be_checked) => {
                runs.extend(settings.iter().map(|&setting| (case, setting.into())));
                if may_be_checked && sampled_topics.insert(case.split("::").next()) {
                    // Two processes show more than one.
                    let apart = settings.iter().find(|it| it.starts_with("asleep"));
                    runs.push((case, format!("{}+valgrind+full", apart.unwrap_or(&settings[0]))));
                }
            }
            (true, true) => runs.extend(settings.iter().map(|it| (case, format!("{it}+valgrind")))),
            (true, false) => {}
        }
    }
    runs
}

/// One case in one setting.
struct Run {
    case: String,
    peer: String,
    conditions: Conditions,
    exclusive: bool,
    long: bool,
}

impl Run {
    fn new(case: &str, setting: &str) -> Self {
        let mut words = setting.split('+');
        let peer = words.next().unwrap_or_default().to_owned();
        let (mut conditions, mut exclusive, mut long) = (Conditions::default(), false, false);
        for word in words {
            match word {
                "seccomp" => conditions.seccomp = true,
                "undumpable" => conditions.undumpable = true,
                "ethernet" => conditions.options.extend(["--link", "ethernet"]),
                "wire" => {
                    conditions.options.extend(["--wire", "127.0.0.1"]);
                    conditions.private_network = true;
                }
                "lossy" => conditions.lossy = true,
                "chaos" => conditions.options.extend(["--chaos", "--seed", "1"]),
                "timed" => conditions.options.extend(["--rate", "2Gb/s", "--delay", "20us"]),
                "slow" => conditions.options.extend(["--rate", "100Mb/s", "--delay", "5ms"]),
                "two_devices" => conditions.options.extend(["--devices", "2"]),
                "shared_fabric" => conditions.shared_fabric = true,
                "valgrind" => conditions.valgrind = true,
                "exclusive" => exclusive = true,
                "full" => long = true,
                _ => match word.parse::<Hardware>() {
                    Ok(model) => conditions.options.extend(["--adapter", model.profiles()[0].name]),
                    Err(_) => panic!("{case} has the unknown setting {word}"),
                },
            }
        }
        Self { case: case.to_owned(), peer, conditions, exclusive, long }
    }
}

struct Suite {
    stage: Stage,
    program: PathBuf,
    /// Every run holds this; an exclusive one holds it for writing.
    machine: RwLock<()>,
}

impl Suite {
    fn perform(&self, run: &Run) -> Result<Completion, Failed> {
        let _alone = run.exclusive.then(|| self.machine.write());
        let _among_others = (!run.exclusive).then(|| self.machine.read());

        let sandbox = Sandbox::new(&self.stage)?;
        // The second run meets whatever the first left in the fabric.
        let times = if run.conditions.shared_fabric { 2 } else { 1 };
        for _ in 0..times {
            let outcome = sandbox.run(&run.conditions, &self.program, &[&run.case, &run.peer])?;
            match outcome.status.code() {
                Some(0) => {}
                Some(SKIPPED) => return Ok(Completion::ignored_with(outcome.output.trim())),
                _ => return Err(outcome.into()),
            }
        }
        match sandbox.leftovers()?.as_slice() {
            [] => Ok(Completion::Completed),
            files => Err(format!("left in the runtime directory: {files:?}").into()),
        }
    }
}
