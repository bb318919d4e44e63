//! The ids and the names by which a fault rule can mean a process: its own, and those of the
//! launchers, shells and scripts that have started it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use softverbs_fault::{Process, script_of};

use crate::fabric;
use crate::process;
use crate::settings::Settings;
use crate::stat::Stat;

/// Holds a launcher's process id, a colon, and the script that is its command. A script that ends with
/// `exec` leaves no other trace of its name.
pub const SCRIPT_VARIABLE: &str = "SOFTVERBS_SCRIPT";

/// The first process adopts orphans, and so need not have started its children.
const INIT: u32 = 1;

/// What `/proc` shows of one process.
#[derive(Clone, Copy)]
pub struct Pid(pub u32);

impl Pid {
    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        process::ids().map(Self)
    }

    fn is_this(self) -> bool {
        self.0 == std::process::id()
    }

    /// `/proc` may be that of another PID namespace, where only `self` is sure to be right.
    fn path(self, file: &str) -> PathBuf {
        let dir = if self.is_this() { "self".into() } else { self.0.to_string() };
        ["/proc", &dir, file].iter().collect()
    }

    fn read(self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap_or_default()
    }

    fn parent(self) -> Option<Self> {
        Stat::read(self.path("stat"))?.parent().filter(|&id| id != 0).map(Self)
    }

    /// From its parent on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |it| it.parent())
    }

    /// False also for one that has ended, and only waits for its parent to notice.
    pub fn is_alive(self) -> bool {
        Stat::read(self.path("stat")).is_some_and(|stat| !stat.is_zombie())
    }

    /// The file of its program.
    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(self.path("exe")).ok()
    }

    /// Of another process, as it was when its program started.
    pub fn variable(self, name: &str) -> Option<OsString> {
        if self.is_this() {
            return std::env::var_os(name);
        }
        let (all, start) = (self.read("environ"), format!("{name}="));
        let value =
            all.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(start.as_bytes()))?;
        Some(OsString::from_vec(value.into()))
    }

    fn arguments(self) -> Vec<String> {
        String::from_utf8_lossy(&self.read("cmdline")).split('\0').map(Into::into).collect()
    }

    /// The script that it runs, as it was named and by its whole path.
    fn script(self) -> Vec<String> {
        let arguments = self.arguments();
        let Some(script) = script_of(&arguments) else { return Vec::new() };
        let path = fs::read_link(self.path("cwd")).unwrap_or_default().join(script);
        vec![script.into(), path.to_string_lossy().into()]
    }

    /// An ancestor that is on the fabric is a program in its own right. A rule for it, or for whatever
    /// has started it, leaves its children alone.
    pub fn identify(self, settings: &Settings) -> Process {
        let members = fabric::member_pids(settings);
        let is_wrapper = |it: &Self| it.0 != INIT && !members.contains(&it.0);
        let wrappers: Vec<_> = self.ancestors().take_while(is_wrapper).collect();
        let lineage = || wrappers.iter().chain([&self]);
        let mut names: Vec<_> = self.arguments().into_iter().take(1).collect();
        names.extend(self.program().map(|file| file.to_string_lossy().into()));
        names.push(String::from_utf8_lossy(self.read("comm").trim_ascii_end()).into());
        names.extend(lineage().flat_map(|it| it.script()));
        let command = self.variable(SCRIPT_VARIABLE).unwrap_or_default();
        if let Some((launcher, script)) = command.to_string_lossy().split_once(':')
            && lineage().any(|it| launcher.parse() == Ok(it.0))
        {
            names.push(script.into());
        }
        Process { id: self.0, wrappers: wrappers.iter().map(|it| it.0).collect(), names }
    }
}
