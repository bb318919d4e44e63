//! One shell of an ordinary user, in a private network, that follows a page.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use libtest_mimic::Failed;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::common::{Stage, create_private, ordinary_user, script};
use crate::page::{Block, Page};
use crate::steps::{Step, steps_of};

const PAGE_LIMIT_SECONDS: u32 = 400;
/// How long a program in the background may take to print what the page shows.
const OUTPUT_LIMIT: Duration = Duration::from_secs(60);

/// Whether sessions can run side by side, which they cannot if they share the machine's ports.
pub fn has_private_network() -> bool {
    let probe = Command::new(script("private-network")).arg("true").output();
    probe.is_ok_and(|probe| probe.stderr.is_empty())
}

pub struct Session {
    /// It reads commands, answers each with its exit status, and sends their output to a file.
    shell: Child,
    statuses: Lines<BufReader<ChildStdout>>,
    /// That of the page's latest command.
    status: u8,
    folder: TempDir,
}

impl Session {
    pub fn start(stage: &Stage) -> Result<Self, Failed> {
        let folder = TempDir::with_prefix_in("", stage.root())?;
        let home = folder.path().join("home");
        create_private(folder.path())?;
        create_private(&home)?;

        let mut command = Command::new("timeout");
        command.arg("--signal=KILL").arg(PAGE_LIMIT_SECONDS.to_string());
        command.arg(script("private-network"));
        if let Some(id) = ordinary_user() {
            command.args(["setpriv", "--clear-groups"]);
            command.args([format!("--reuid={id}"), format!("--regid={id}")]);
        }
        let mut shell = command
            .arg("bash")
            .current_dir(&home)
            .env_clear()
            // Debian's users have no sbin in theirs, so a page must say where it needs that.
            .env("PATH", format!("{}:/usr/bin:/bin", stage.root().display()))
            .env("HOME", &home)
            .env("TMPDIR", folder.path())
            .env("SOFTVERBS_DIR", folder.path().join("run"))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("output"))?)
            .spawn()?;
        let statuses = BufReader::new(shell.stdout.take().expect("it is piped")).lines();
        let mut session = Self { shell, statuses, status: 0, folder };
        // A test that is interrupted closes the shell's input, and so ends its programs too.
        session.require("trap 'kill -KILL 0' EXIT")?;
        Ok(session)
    }

    pub fn follow(&mut self, page: &Page) -> Result<(), Failed> {
        page.blocks.iter().try_for_each(|block| {
            self.follow_block(block).map_err(|failure| {
                let why = failure.message().unwrap_or_default();
                format!("{}:{}: {why}", page.path.display(), block.line).into()
            })
        })
    }

    /// Runs a command that is not on a page.
    pub fn require(&mut self, command: &str) -> Result<(), Failed> {
        match self.succeeds(command)? {
            true => Ok(()),
            false => Err(format!("{command}\nfailed:\n{}", self.output_from(0)?).into()),
        }
    }

    pub fn save(&mut self, name: &str, contents: &str) -> Result<(), Failed> {
        let (name, contents) = (quoted(name), quoted(contents));
        self.require(&format!("install -D /dev/null {name} && printf %s {contents} >{name}"))
    }

    fn follow_block(&mut self, block: &Block) -> Result<(), Failed> {
        if let Some(name) = &block.marks.file {
            self.save(name, &block.code)?;
        }
        for step in steps_of(block)? {
            let start = fs::read(self.folder.path().join("output"))?.len();
            if let Err(failure) = self.take(&step, start) {
                let (why, output) =
                    (failure.message().unwrap_or_default(), self.output_from(start)?);
                return Err(format!("{why}\n$ {}\n{output}", step.command).into());
            }
        }
        Ok(())
    }

    fn take(&mut self, step: &Step, start: usize) -> Result<(), Failed> {
        // The test's own commands in between must not change what `$?` gives.
        self.status = self.run(&format!("(exit {}); {}", self.status, step.command))?;
        match (self.status == 0, step.must_fail()) {
            (true, true) => return Err("the command should fail, but succeeds".into()),
            (false, false) => return Err("the command fails".into()),
            _ => {}
        }
        if let Some(port) = step.port().filter(|port| !matches!(self.listens(port), Ok(true))) {
            return Err(format!("the server ends without listening on port {port}").into());
        }
        let since = Instant::now();
        loop {
            let more_may_come = self.succeeds(r#"[[ $(jobs -r) ]]"#)?;
            match step.missing_from(&self.output_from(start)?) {
                None => return Ok(()),
                Some(_) if more_may_come && since.elapsed() < OUTPUT_LIMIT => {
                    thread::sleep(Duration::from_millis(50))
                }
                Some(line) => return Err(format!("the command does not print: {line}").into()),
            }
        }
    }

    /// Waits until the latest job listens on that port of TCP or of rdma_cm, or has ended.
    fn listens(&mut self, port: &str) -> Result<bool, Failed> {
        self.succeeds(&format!(
            "(until ss -Hltn 'sport = :{port}' | grep -q . ||
                softverbs status 2>&1 | grep -q 'listens at .*\\b{port}\\b'
             do kill -0 $! && sleep 0.05 || exit; done)"
        ))
    }

    fn succeeds(&mut self, command: &str) -> Result<bool, Failed> {
        Ok(self.run(command)? == 0)
    }

    fn run(&mut self, command: &str) -> Result<u8, Failed> {
        let input = self.shell.stdin.as_mut().expect("it is piped");
        writeln!(input, "eval {} </dev/null >&2; echo $?", quoted(command))?;
        let ended = || format!("the shell has ended, or the page took {PAGE_LIMIT_SECONDS} s");
        Ok(self.statuses.next().ok_or_else(ended)??.parse()?)
    }

    fn output_from(&self, start: usize) -> Result<String, Failed> {
        let output = fs::read(self.folder.path().join("output"))?;
        Ok(String::from_utf8_lossy(&output[start..]).into_owned())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Either fails only if there is nothing left to end.
        let _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
        let _ = self.shell.wait();
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
