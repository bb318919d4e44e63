//! Finds and ends processes that descend from another process than this one.
//!
//! The kernel forgets where an orphan came from. So a process is known by a mark in its environment,
//! which its children inherit. One that has overwritten its environment, as those that set their
//! title do, is still known by its parent, or by having the fabric's files mapped.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::process;
use crate::stat::Stat;

/// Holds the marks of all the families that a process is in, the outermost first.
const VARIABLE: &str = "SOFTVERBS_OWNER";

/// How long a process may take to die, or to get through `exec`.
const PATIENCE: Duration = Duration::from_secs(10);

/// What `/proc` says of a process.
#[derive(Clone, Copy)]
pub(super) struct Process {
    pub pid: Pid,
    pub parent: i32,
    /// In clock ticks since boot. With the id, it tells a process from any other.
    start: u64,
    is_zombie: bool,
    /// False for a thread of the kernel, and at the very end of a process.
    has_memory: bool,
    /// Otherwise, an environment that reads as empty has just not been laid out yet.
    has_empty_environment: bool,
}

impl Process {
    fn of(pid: Pid) -> Option<Self> {
        let stat = Stat::read(format!("/proc/{pid}/stat"))?;
        let field = |number| stat.field(number);
        Some(Self {
            pid,
            parent: stat.parent()?.cast_signed(),
            start: field(22)?.parse().ok()?,
            is_zombie: stat.is_zombie(),
            has_memory: field(23)? != "0",
            has_empty_environment: field(50) == field(51) && field(51) != Some("0"),
        })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        process::ids().filter_map(|id| Self::of(Pid::from_raw(id.cast_signed())?))
    }

    fn is(&self, other: &Self) -> bool {
        (self.pid, self.start) == (other.pid, other.start)
    }

    fn read(&self, file: &str) -> Option<Vec<u8>> {
        fs::read(format!("/proc/{}/{file}", self.pid)).ok()
    }
}

/// The processes that were started with one mark, and all that descend from them.
pub struct Family {
    mark: OsString,
    /// Whoever has a file of this directory mapped belongs too.
    fabric: Option<PathBuf>,
    adopted: Vec<Process>,
}

impl Family {
    /// It lies within the family of this process, if that has one.
    pub fn on_fabric(directory: &Path) -> Self {
        // The kernel shows paths without links.
        let fabric = fs::canonicalize(directory).ok().map(|path| path.join(""));
        Self { fabric, ..Self::within(env::var_os(VARIABLE).unwrap_or_default()) }
    }

    /// A part of this one, which can be ended alone.
    pub fn branch(&self) -> Self {
        Self::within(self.mark.clone())
    }

    fn within(mut mark: OsString) -> Self {
        mark.push(format!("/{:016x}", crate::random()));
        Self { mark, fabric: None, adopted: Vec::new() }
    }

    /// What its processes must have in their environment.
    pub fn variable(&self) -> (&'static str, OsString) {
        (VARIABLE, self.mark.clone())
    }

    /// The process belongs from now on, whatever it does to its environment.
    pub fn adopt(&mut self, pid: u32) {
        self.adopted.extend(pid.try_into().ok().and_then(Pid::from_raw).and_then(Process::of));
    }

    /// Kills them, and waits until they are gone. Returns the ids of those that would not go.
    /// Processes that are older than this one are left alone, and so is its parent.
    pub fn end(mut self) -> Vec<i32> {
        let deadline = Instant::now() + PATIENCE;
        // The `/proc` of another PID namespace has ids that mean other processes here.
        let is_ours = fs::read_link("/proc/self").is_ok_and(|it| it == getpid().to_string());
        let Some(own) = Process::of(getpid()).filter(|_| is_ours) else { return Vec::new() };
        let may_belong = |it: &Process| {
            let is_exempt = it.pid == own.pid || it.pid.as_raw_pid() == own.parent;
            it.start >= own.start && !it.is_zombie && !is_exempt
        };
        let mut was_clear = false;
        loop {
            let candidates: Vec<_> = Process::all().filter(may_belong).collect();
            let (mut has_grown, mut is_in_doubt) = (false, false);
            for process in &candidates {
                if self.has(process) {
                    continue;
                }
                let parent = candidates.iter().find(|it| it.pid.as_raw_pid() == process.parent);
                let belongs = if parent.is_some_and(|it| self.has(it)) {
                    Some(true)
                } else {
                    self.is_marked(process)
                };
                is_in_doubt |= belongs.is_none();
                if belongs == Some(true) {
                    self.adopted.push(*process);
                    has_grown = true;
                }
            }
            let members: Vec<_> = candidates.iter().filter(|it| self.has(it)).collect();
            let is_late = Instant::now() > deadline;
            // While more turn up they are only stopped, since a death would make orphans.
            let signal = if has_grown && !is_late { Signal::STOP } else { Signal::KILL };
            let reached = members.iter().filter(|it| kill_process(it.pid, signal).is_ok()).count();
            // A daemon that forks and exits during one look is seen by the next.
            let is_clear = reached == 0 && !has_grown && !is_in_doubt;
            if is_late || std::mem::replace(&mut was_clear, is_clear) && is_clear {
                let survivors = members.iter().filter(|it| Process::of(it.pid).is_some());
                return survivors.map(|it| it.pid.as_raw_pid()).collect();
            }
            crate::thread::sleep(Duration::from_millis(1));
        }
    }

    fn has(&self, process: &Process) -> bool {
        self.adopted.iter().any(|it| it.is(process))
    }

    /// `None` if it is in the middle of `exec`, where that cannot be told.
    fn is_marked(&self, process: &Process) -> Option<bool> {
        let Some(environment) = process.read("environ") else { return Some(false) };
        if environment.is_empty() && process.has_memory && !process.has_empty_environment {
            return None;
        }
        let entry = [VARIABLE.as_bytes(), b"=", self.mark.as_bytes()].concat();
        let maps = |directory: &OsStr| {
            let maps = process.read("maps").unwrap_or_default();
            maps.windows(directory.len()).any(|bytes| bytes == directory.as_bytes())
        };
        Some(
            environment.split(|&byte| byte == 0).any(|it| it.starts_with(&entry))
                || self.fabric.as_ref().is_some_and(|it| maps(it.as_os_str())),
        )
    }
}
