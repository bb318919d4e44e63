//! One test's runtime directory, and `softverbs run` inside it with a time limit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fmt, fs, io};

use tempfile::TempDir;

use super::stage::{Stage, create_private, ordinary_user, script};

const TIME_LIMIT_SECONDS: u32 = 240;
/// How `timeout` reports that the limit was reached.
const TIMED_OUT: i32 = 124;

/// What a command runs under.
#[derive(Clone, Default)]
pub struct Conditions {
    /// Options of `softverbs run`.
    pub options: Vec<&'static str>,
    /// Join the sandbox's default fabric instead of an isolated one.
    pub shared_fabric: bool,
    /// Refuse `process_vm_readv`, `process_vm_writev` and `ptrace`.
    pub seccomp: bool,
    /// Make every process non-dumpable.
    pub undumpable: bool,
    /// Run under memcheck, whose errors fail the command.
    pub valgrind: bool,
    /// Use a network namespace with only loopback, where one can be made.
    pub private_network: bool,
    /// Have that lose some RoCEv2 packets.
    pub lossy: bool,
}

pub struct Outcome {
    pub status: ExitStatus,
    /// Standard output and standard error, interleaved.
    pub output: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status.code() {
            Some(TIMED_OUT) => write!(f, "still ran after {TIME_LIMIT_SECONDS} s\n{}", self.output),
            _ => write!(f, "{}\n{}", self.status, self.output),
        }
    }
}

pub struct Sandbox<'a> {
    stage: &'a Stage,
    folder: TempDir,
}

impl<'a> Sandbox<'a> {
    pub fn new(stage: &'a Stage) -> io::Result<Self> {
        let sandbox = Self { stage, folder: TempDir::with_prefix_in("", stage.root())? };
        create_private(sandbox.folder.path())?;
        create_private(&sandbox.runtime_directory())?;
        Ok(sandbox)
    }

    /// Runs `program` on softverbs as an ordinary user.
    pub fn run(
        &self,
        conditions: &Conditions,
        program: impl AsRef<OsStr>,
        arguments: &[&str],
    ) -> io::Result<Outcome> {
        // A file, because a stray process would keep a pipe open.
        let log = self.folder.path().join("output");
        let writer = fs::File::create(&log)?;
        let status = self
            .launcher(conditions)
            .arg(program)
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.stage.path("home"))
            .env("TMPDIR", self.folder.path())
            .env("SOFTVERBS_DIR", self.runtime_directory())
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .status()?;
        Ok(Outcome { status, output: String::from_utf8_lossy(&fs::read(log)?).into_owned() })
    }

    /// The files and sockets in the runtime directory, at any depth.
    pub fn leftovers(&self) -> io::Result<Vec<PathBuf>> {
        files_under(&self.runtime_directory())
    }

    fn runtime_directory(&self) -> PathBuf {
        self.folder.path().join("run")
    }

    /// A chain of programs that each set one condition and start the next.
    fn launcher(&self, conditions: &Conditions) -> Command {
        let mut command = Command::new("timeout");
        command.arg("--kill-after=5").arg(TIME_LIMIT_SECONDS.to_string());
        if conditions.private_network {
            command.arg(script("private-network")).args(conditions.lossy.then_some("--lossy"));
        }
        if let Some(id) = ordinary_user() {
            command.args(["setpriv", "--clear-groups"]);
            command.args([format!("--reuid={id}"), format!("--regid={id}")]);
        }
        command.arg(self.stage.path("confine"));
        if conditions.seccomp {
            command.arg("--seccomp");
        }
        if conditions.undumpable {
            command.arg("--undumpable").arg(self.stage.path("undumpable.so"));
        }
        command.arg(self.stage.path("softverbs")).arg("run");
        if !conditions.shared_fabric {
            command.arg("--isolate");
        }
        command.args(&conditions.options).arg("--");
        if conditions.valgrind {
            // It runs one thread at a time, and by default lets one that polls starve the others.
            command.args(["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes"]);
        }
        command
    }
}

fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    Ok(files)
}
