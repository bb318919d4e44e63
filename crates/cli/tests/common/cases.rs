//! Makes a cargo test of each case of a C program, in each of its settings.
//!
//! The program itself lists them; `tests/c/lib/case.h` describes the settings.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::{Arc, RwLock};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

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
    let mut trials = Vec::new();
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        let (case, settings) = line.split_once(' ').expect("a case is followed by its settings");
        for setting in settings.split_whitespace() {
            let (suite, run) = (Arc::clone(&suite), Run::new(case, setting));
            let name = format!("{case}::{setting}");
            let is_long = run.long;
            trials.push(
                Trial::ignorable_test(name, move || suite.perform(&run)).with_ignored_flag(is_long),
            );
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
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
                "two_devices" => conditions.options.extend(["--devices", "2"]),
                "shared_fabric" => conditions.shared_fabric = true,
                "valgrind" => conditions.valgrind = true,
                "exclusive" => exclusive = true,
                "full" => long = true,
                _ => panic!("{case} has the unknown setting {word}"),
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
