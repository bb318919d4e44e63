//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command, CommandFactory, FromArgMatches, Parser, value_parser};
use softverbs_chaos::Freedoms;
use softverbs_fault::{MAX_RULES, Rule, parse_duration};
use softverbs_os::settings::{self, FabricName, Settings};
use softverbs_proto::address::LinkLayer;
use softverbs_proto::profile::Hardware;

use crate::adapters::{self, Choice, Memlock};
use crate::fabric::CableOptions;
use crate::wire::Wire;
use crate::{Error, capture, faults, real};

const EXAMPLES: &str = "\
Examples:
  softverbs run -- ibv_devinfo
  softverbs run -- ib_write_bw &
  softverbs run -- ib_write_bw 127.0.0.1
  softverbs explore -- ./test-suite
  softverbs bench";

const RUN_EXAMPLES: &str = "\
Examples:
  A server and a client, from any two terminals:
    softverbs run -- ibv_rc_pingpong
    softverbs run -- ibv_rc_pingpong 127.0.0.1
  A test suite that meets no other, on two RoCE adapters:
    softverbs run --isolate --link ethernet --devices 2 -- make check
  The cluster's adapter, and its limit on locked memory:
    softverbs run --adapter mlx5 --memlock 8M -- ./test-suite
  An adapter that reads late, reorders and acknowledges early, as hardware may:
    softverbs run --chaos --seed 7 -- ./test-suite
  Cables of 1 Gb/s that take 100 us each, shared by all who use them:
    softverbs run --rate 1Gb/s --delay 100us -- ./test-suite
  The machine's own adapters, with explanations and a fault:
    softverbs run --real --fault error,nth=100,status=RETRY_EXC_ERR -- ./job
  Two hosts, over RoCEv2:
    softverbs run --wire 10.0.0.1 -- rping -s
    softverbs run --wire 10.0.0.2 -- rping -c -a 10.0.0.1 -C 10

Inside another run, an option that is left out keeps the outer value.

Exit status:
  The command's own; 127 if it was not found, 126 if it could not be started,
  125 if softverbs failed, 2 for a mistake in these options;
  1 if the command succeeded but --strict found fault with it.

Environment:
  SOFTVERBS_DIR    Where processes meet [default: /dev/shm/softverbs-UID]
  SOFTVERBS_CACHE  Where the libraries are unpacked [default: ~/.cache/softverbs]";

const EXPLORE_HELP: &str = "\
The first run has no chaos. At the first failure after that, explore finds the fewest freedoms that
still make the command fail, shows that run's output, and prints the line that replays it.
Each run has a private fabric and no standard input, and leaves no process behind.

Examples:
  softverbs explore -- ./test-suite
  softverbs explore --runs 500 --jobs 4 --timeout 20s --strict --json -- ctest

Exit status:
  0 if every run passed, 1 if one failed; otherwise as for run.";

const ENV_EXAMPLES: &str = "\
Examples:
  eval \"$(softverbs env)\"
  eval \"$(softverbs env --fabric job-$$ --link ethernet)\"";

const ADAPTERS_EXAMPLES: &str = "\
Examples:
  softverbs adapters
  softverbs run --adapter mlx5 -- ibv_devinfo -v";

const BENCH_EXAMPLES: &str = "\
Examples:
  softverbs bench
  softverbs bench --json > results.json";

const STATUS_EXAMPLES: &str = "\
Examples:
  softverbs status
  softverbs status --fabric lab --json";

/// RDMA without the hardware: runs unmodified verbs programs on a built-in adapter
#[derive(Parser)]
#[command(name = "softverbs", version, after_help = EXAMPLES)]
pub enum Invocation {
    /// Run a command, and all that it starts, on softverbs
    #[command(after_help = RUN_EXAMPLES, override_usage = "softverbs run [OPTIONS] -- <COMMAND>...")]
    Run {
        #[command(flatten)]
        options: Options,
        /// Use a private fabric that ends with the command
        #[arg(long, conflicts_with_all = ["fabric", "host"])]
        isolate: bool,
        /// Fail the run if the program does what some hardware rejects, or a fault rule never fires
        #[arg(long)]
        strict: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Run a command under one --chaos seed after another, to find a race that hardware would
    #[command(after_help = EXPLORE_HELP, override_usage = "softverbs explore [OPTIONS] -- <COMMAND>...")]
    // It takes these only to refuse them with a reason.
    #[command(mut_arg("fabric", |arg| arg.hide(true)), mut_arg("host", |arg| arg.hide(true)))]
    Explore {
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        options: Options,
        /// Accepted for the sake of `run`'s command lines: every run has a private fabric.
        #[arg(long, hide = true)]
        isolate: bool,
        /// Fail a run if the program does what some hardware rejects, or a fault rule never fires
        #[arg(long)]
        strict: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print what `run` would set, as shell exports
    #[command(after_help = ENV_EXAMPLES)]
    Env {
        #[command(flatten)]
        options: Options,
        /// Accepted only to be refused with a reason.
        #[arg(long, hide = true)]
        isolate: bool,
        /// Likewise.
        #[arg(long, hide = true)]
        strict: bool,
    },
    /// List the adapters that --adapter can name
    #[command(after_help = ADAPTERS_EXAMPLES)]
    Adapters,
    /// Add, list or remove the fault rules of a fabric, while its programs run
    #[command(after_help = faults::HELP)]
    Fault {
        /// The fabric [default: that of the enclosing run, or default]
        #[arg(long, value_name = "NAME", global = true)]
        fabric: Option<FabricName>,
        #[command(subcommand)]
        command: faults::Command,
    },
    /// Measure latency, rate and bandwidth between two processes, and check the data
    #[command(after_help = BENCH_EXAMPLES)]
    Bench {
        /// Print the results as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a fabric's ports and fault rules, and its processes with their QPs, queues, regions and last errors
    #[command(after_help = STATUS_EXAMPLES)]
    Status {
        /// The fabric to show [default: that of the enclosing run, or default]
        #[arg(long, value_name = "NAME")]
        fabric: Option<FabricName>,
        /// Print everything, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Create a subnet from a topology file, and pull or slow its cables
    #[command(subcommand, after_help = crate::fabric::EXAMPLES)]
    Fabric(crate::fabric::Action),
    /// The second process of `bench`.
    #[command(hide = true)]
    BenchPeer,
    /// Prints why the machine has no adapter for `--real`, or nothing.
    #[command(hide = true)]
    FindAdapter,
    /// One run of `explore`.
    #[command(hide = true)]
    Supervise {
        #[arg(value_parser = parse_time)]
        timeout: Duration,
        #[arg(last = true)]
        run: Vec<OsString>,
    },
    /// The fabric of the pytest plugin.
    #[command(hide = true)]
    Keep {
        #[command(flatten)]
        options: Options,
        #[arg(long)]
        strict: bool,
    },
    /// Prints the environment for a program on such a fabric.
    #[command(hide = true)]
    KeepEnv { program: Option<OsString> },
    /// Writes the libraries, the manual page and the shell completions.
    #[command(hide = true)]
    PackageFiles { prefix: PathBuf },
}

impl Invocation {
    pub fn from_command_line() -> Result<Self, clap::Error> {
        Self::from_arg_matches(&share_examples(Self::command()).try_get_matches()?)
    }
}

/// A command with no examples of its own shows those of its group.
fn share_examples(group: Command) -> Command {
    let examples = group.get_after_help().cloned().unwrap_or_default();
    group.mut_subcommands(|command| match command.get_after_help() {
        Some(_) => share_examples(command),
        None => share_examples(command.after_help(examples.clone())),
    })
}

/// The options that only `explore` has.
#[derive(Args, Clone, Copy)]
pub struct Search {
    /// How many seeds to try, counting from --seed or from 1
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    pub runs: u64,
    /// A run that takes longer has hung [default: 10min for the first, then 20s plus 20 times that
    /// run's]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub timeout: Option<Duration>,
    /// How many runs go on at once; they must not share a TCP port or a file
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: u16,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

/// A bare number is in seconds, as for `timeout`.
fn parse_time(text: &str) -> Result<Duration, String> {
    let text = text.to_lowercase().replace(' ', "");
    let time = parse_duration(&text).or_else(|_| parse_duration(&format!("{text}s")));
    let time = time.map_err(|expected| format!("it must be {expected}"))?;
    Some(time).filter(|time| !time.is_zero()).ok_or_else(|| "it must be more than zero".into())
}

const CHAOS_HELP: &str =
    "Take the freedoms that hardware has, to bring out races: all of them, or those named";

#[derive(Args, Clone)]
pub struct Options {
    /// Join this fabric; programs on different ones cannot meet [default: default]
    #[arg(long, value_name = "NAME")]
    fabric: Option<FabricName>,
    /// Be this node of a fabric made from a topology, by description or GUID [default: the first host]
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Use this machine's own adapters, with the explanations, faults and checks that need only this end
    #[arg(long)]
    real: bool,
    /// Be one of `softverbs adapters`, or those in the saved output of ibv_devinfo -v [default: soft]
    #[arg(long, value_name = "NAME|FILE", value_parser = adapters::parse_choice)]
    adapter: Option<Choice>,
    /// Limit the memory that a process's regions and queues may lock [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = adapters::parse_memlock)]
    memlock: Option<Memlock>,
    /// The link layer that ports report [default: infiniband, or the adapter's usual one]
    #[arg(long, value_name = "infiniband|ethernet", value_parser = settings::parse_link)]
    link: Option<LinkLayer>,
    /// How many adapters there are: soft0, soft1, ... [default: 1]
    #[arg(long, value_name = "N", value_parser = settings::parse_devices)]
    devices: Option<u8>,
    #[command(flatten)]
    cable: CableOptions,
    /// Fail on purpose, as in fail,call=ibv_reg_mr,nth=3; repeatable; see `softverbs help fault`
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<Rule>,
    #[arg(
        long,
        value_name = "NAME,...",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "all",
        help = CHAOS_HELP,
        long_help = format!("{CHAOS_HELP}\n\nThe names are {}.", Freedoms::ALL.to_string().replace(',', ", "))
    )]
    pub chaos: Vec<Freedoms>,
    /// The same seed gives --chaos and rules with a rate the same choices [default: 0; any with
    /// --chaos]
    #[arg(long, value_name = "N", value_parser = settings::parse_seed)]
    pub seed: Option<u64>,
    /// Write all traffic to this file as pcapng, for Wireshark; - is standard output, and the
    /// command's own output then goes to standard error
    #[arg(long, value_name = "FILE")]
    pub capture: Option<PathBuf>,
    /// Also speak RoCEv2 with other hosts, on this local IP address, or on the one that this host has
    /// on an interface (eth0) or in a subnet (10.0.0.0/24); implies --link ethernet
    #[arg(long, value_name = "ADDRESS|INTERFACE|SUBNET")]
    wire: Option<Wire>,
    /// Do not explain failed operations on standard error
    #[arg(long)]
    quiet: bool,
}

impl Options {
    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn has_capture(&self) -> bool {
        self.capture.is_some()
    }

    /// `None` if `--chaos` is not given.
    pub fn chaos(&self) -> Option<Freedoms> {
        (!self.chaos.is_empty()).then(|| self.chaos.iter().flat_map(|list| list.iter()).collect())
    }

    pub fn has_fabric(&self) -> bool {
        self.fabric.is_some() || self.host.is_some()
    }

    pub fn has_wire(&self) -> bool {
        self.wire.is_some()
    }

    /// Those that describe the simulated adapters, with their values.
    fn adapter_options(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let link = self.link.map(|link| ("--link", settings::link_name(link).into()));
        let devices = self.devices.map(|count| ("--devices", count.to_string()));
        let wire = self.wire.as_ref().map(|wire| ("--wire", wire.to_string()));
        let adapter = self.adapter.as_ref().map(|choice| ("--adapter", choice.argument.clone()));
        let size = |Memlock(bytes)| bytes.map_or("unlimited".into(), |bytes| format!("{bytes}B"));
        let memlock = self.memlock.map(|limit| ("--memlock", size(limit)));
        let pairs = [adapter, memlock, link, devices, wire].into_iter().flatten();
        pairs.chain(self.cable.to_arguments())
    }

    /// Those that describe the adapters and their faults, as words for another `run`.
    pub fn to_arguments(&self) -> Vec<String> {
        let faults = self.faults.iter().map(|rule| ("--fault", rule.to_string()));
        let pairs = self.adapter_options().chain(faults);
        let words = pairs.flat_map(|(option, value)| [option.into(), value]);
        let flags = [self.real.then_some("--real"), self.quiet.then_some("--quiet")];
        words.chain(flags.into_iter().flatten().map(Into::into)).collect()
    }

    /// The inherited settings, with these options laid over them. A capture is begun.
    pub fn settings(self) -> Result<Settings, Error> {
        let has_faults = self.has_faults();
        let settings = self.over_inherited()?;
        has_faults.then(|| faults::warn_of_missing_ports(&settings));
        Ok(settings)
    }

    fn over_inherited(self) -> Result<Settings, Error> {
        let (mut outer, chaos) = (Settings::from_env()?, self.chaos());
        let is_real = self.real || outer.real;
        let others =
            [self.host.as_ref().map(|_| "--host"), self.capture.as_ref().map(|_| "--capture")];
        let mut simulated =
            self.adapter_options().map(|(option, _)| option).chain(others.into_iter().flatten());
        if let Some(option) = simulated.next().filter(|_| is_real) {
            return Err(real::conflict(option).into());
        }
        if chaos.is_some() && outer.chaos.is_empty() && outer.seed == 0 {
            // It is short, for a person to copy.
            outer.seed = softverbs_os::random() % 1_000_000;
        }
        if self.faults.len() > MAX_RULES {
            return Err(Error::TooManyRules);
        } else if self.has_faults() {
            (outer.faults, outer.fault_tally) = (self.faults, None);
        }
        if is_real {
            outer.fabric = self.fabric.unwrap_or(outer.fabric);
            (outer.chaos, outer.seed) =
                (chaos.unwrap_or(outer.chaos), self.seed.unwrap_or(outer.seed));
            return Ok(real::settings(Settings { quiet: self.quiet || outer.quiet, ..outer })?);
        }
        let stays = self.fabric.as_ref().is_none_or(|fabric| *fabric == outer.fabric);
        let wire = self.wire.as_ref().map(Wire::address).transpose()?.or(outer.wire);
        if wire.is_some() && self.link == Some(LinkLayer::InfiniBand) {
            return Err(Error::InfiniBandOnWire);
        }
        let fabric = self.fabric.clone().unwrap_or(outer.fabric.clone());
        let hardware = match &self.adapter {
            Some(choice) => choice.hardware,
            None if stays && outer.hardware != Hardware::default() => outer.hardware,
            None => {
                let there = Settings { fabric: fabric.clone(), ..outer.clone() };
                crate::fabric::hardware_of(&there)?.unwrap_or(outer.hardware)
            }
        };
        let cable = outer.cable.and(self.cable.cable());
        if wire.is_some() && cable.is_timed() {
            return Err(Error::TimingOnWire);
        }
        let link = self.link.or(wire.map(|_| LinkLayer::Ethernet));
        let (link, devices) = match hardware {
            Hardware::Described(_) if self.link.is_some() => {
                return Err(Error::FixedByFile("--link"));
            }
            Hardware::Described(_) if self.devices.is_some() => {
                return Err(Error::FixedByFile("--devices"));
            }
            _ => adapters::fit(hardware, link, self.devices, &outer)?,
        };
        let mut settings = Settings {
            fabric,
            host: self.host.or(outer.host.filter(|_| stays)),
            hardware,
            memlock: self.memlock.map_or(outer.memlock, |limit| limit.0),
            link,
            wire,
            devices,
            cable,
            chaos: chaos.unwrap_or(outer.chaos),
            seed: self.seed.unwrap_or(outer.seed),
            quiet: self.quiet || outer.quiet,
            ..outer
        };
        self.adapter.iter().filter(|_| !settings.quiet).for_each(Choice::print_notes);
        if let Some(file) = self.capture {
            settings.capture = Some(capture::begin(file, settings.link)?);
        }
        Ok(settings)
    }
}
