//! Why the launcher itself failed: one line, with the cause and the cure.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use softverbs_fault::MAX_RULES;
use softverbs_management::SiteError;
use softverbs_os::fabric::{JoinError, PortError};
use softverbs_os::settings::{FabricName, SettingsError};
use softverbs_os::udp::NotUsable;

use crate::adapters::NoSuchLink;
use crate::bench::BenchError;
use crate::cache::CacheError;
use crate::fabric::FabricError;
use crate::real::RealError;
use crate::wire::NoAddress;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error(transparent)]
    Fabric(#[from] JoinError),
    #[error(transparent)]
    Site(#[from] SiteError),
    #[error(transparent)]
    Subnet(#[from] FabricError),
    #[error(transparent)]
    Interface(#[from] NotUsable),
    #[error(transparent)]
    NoAddress(#[from] NoAddress),
    #[error("cannot answer other hosts: {0}")]
    Standby(softverbs_device::Error),
    #[error(transparent)]
    Port(#[from] PortError),
    #[error("--wire carries RoCEv2, which runs on Ethernet; leave out --link infiniband")]
    InfiniBandOnWire,
    #[error(
        "--rate and --delay describe a fabric's own cables, and --wire uses a real network; leave one \
         out, and slow the interface with `tc qdisc add ... netem`"
    )]
    TimingOnWire,
    #[error(transparent)]
    NoSuchLink(#[from] NoSuchLink),
    #[error("the adapters of a file have their own number and link layers; leave out {0}")]
    FixedByFile(&'static str),
    #[error(transparent)]
    Real(#[from] RealError),
    #[error("the benchmark failed: {0}")]
    Bench(#[from] BenchError),
    #[error("env leaves no process to end an isolated fabric; use run --isolate, or --fabric NAME")]
    NobodyToWatch,
    #[error("env leaves no process to collect the findings of --strict; use run --strict")]
    NobodyToJudge,
    #[error("--strict fails this run: it did what some hardware rejects (findings above: {0})")]
    NotPortable(usize),
    #[error(
        "--strict fails this run: a fault that it was given never came (rules that never fired: {0})"
    )]
    NeverFired(usize),
    #[error("explore gives each run a private fabric; leave out --fabric and --host")]
    ExploreOnFabric,
    #[error("each test has a private fabric; leave out fabric and host")]
    TestOnFabric,
    #[error("{0:?} is not a request of this version; install the plugin and the command together")]
    UnknownRequest(String),
    #[error("runs with one --wire address cannot go on at once; leave out --jobs")]
    JobsOnWire,
    /// It has said why, and this is its exit status.
    #[error("explore cannot go on, since softverbs run could not start the command")]
    RunFailed(u8),
    #[error("a run or a fabric takes up to {MAX_RULES} fault rules; leave some out, or clear them")]
    TooManyRules,
    #[error(
        "fabric {0} has no fault rule {1}; `softverbs fault list` shows its rules, which end with its \
         last program"
    )]
    NoSuchRule(FabricName, String),
    #[error("rule {0} is from --fault, and ends with its command; only added rules can be removed")]
    RuleOfRun(String),
    #[error(
        "process {0} does not exist, so the rule could never fire; `softverbs status` lists them"
    )]
    NoSuchProcess(u32),
    #[error("process {0} is on fabric {1}; name that, or leave out --fabric")]
    OnOtherFabric(u32, FabricName),
    /// With a word on those that do.
    #[error("fabric {0} does not exist; {1}")]
    NoSuchFabric(FabricName, String),
    #[error("only run can capture to standard output; name a file")]
    NobodyToStream,
    #[error(
        "a capture is binary, and standard output is a terminal; pipe it, as in `| tshark -r -`"
    )]
    CaptureToTerminal,
    #[error(
        "cannot capture to {0:?}: {1}; name a regular file in a directory that you can write to, \
         or - for standard output"
    )]
    Capture(PathBuf, io::Error),
    #[error(
        "command {0:?} not found; install it, or check its spelling and your PATH, which may lack \
         /usr/sbin"
    )]
    NotFound(OsString),
    #[error("the interpreter of {0:?} was not found; install it, or correct the file's #! line")]
    NoInterpreter(OsString),
    #[error("command {0:?} is not executable; name a program, or allow this one with chmod +x")]
    NotExecutable(OsString),
    #[error("cannot start {0:?}: {1}")]
    NotStarted(OsString, io::Error),
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
}

impl Error {
    /// As `env`, `timeout` and the shells have it, to stay clear of the command's own statuses.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotPortable(_) | Self::NeverFired(_) => 1,
            Self::TooManyRules
            | Self::NoSuchRule(..)
            | Self::RuleOfRun(_)
            | Self::NoSuchProcess(_)
            | Self::OnOtherFabric(..)
            | Self::NobodyToStream
            | Self::CaptureToTerminal
            | Self::Real(RealError::Conflict(..))
            | Self::NobodyToWatch
            | Self::NobodyToJudge
            | Self::ExploreOnFabric
            | Self::TestOnFabric
            | Self::JobsOnWire
            | Self::NoSuchLink(..)
            | Self::FixedByFile(_)
            | Self::InfiniBandOnWire
            | Self::TimingOnWire => 2,
            Self::RunFailed(status) => *status,
            Self::NotFound(_) | Self::NoInterpreter(_) => 127,
            Self::NotExecutable(_) | Self::NotStarted(..) => 126,
            _ => 125,
        }
    }
}
