//! The command line.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Command, CommandFactory, FromArgMatches, Parser};
use softverbs_fault::{MAX_RULES, Rule};
use softverbs_os::settings::{self, FabricName, Settings};
use softverbs_proto::address::LinkLayer;

use crate::{Error, capture, faults};

const EXAMPLES: &str = "\
Examples:
  softverbs run -- ibv_devinfo
  softverbs run -- ib_write_bw &
  softverbs run -- ib_write_bw 127.0.0.1
  softverbs bench";

const RUN_EXAMPLES: &str = "\
Examples:
  A server and a client, from any two terminals:
    softverbs run -- ibv_rc_pingpong
    softverbs run -- ibv_rc_pingpong 127.0.0.1
  A test suite that meets no other, on two RoCE adapters:
    softverbs run --isolate --link ethernet --devices 2 -- make check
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

const ENV_EXAMPLES: &str = "\
Examples:
  eval \"$(softverbs env)\"
  eval \"$(softverbs env --fabric job-$$ --link ethernet)\"";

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
        /// Fail the run if the program does something that some hardware rejects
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
    /// Add, list or clear the fault rules of a fabric, while its programs run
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
    /// Show a fabric's processes, with their QPs, queues, regions and last errors
    #[command(after_help = STATUS_EXAMPLES)]
    Status {
        /// The fabric to show [default: that of the enclosing run, or default]
        #[arg(long, value_name = "NAME")]
        fabric: Option<FabricName>,
        /// Print everything, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Create a subnet from a topology file, and pull its cables
    #[command(subcommand, after_help = crate::fabric::EXAMPLES)]
    Fabric(crate::fabric::Action),
    /// The second process of `bench`.
    #[command(hide = true)]
    BenchPeer,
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

#[derive(Args)]
pub struct Options {
    /// Join this fabric; programs on different ones cannot meet [default: default]
    #[arg(long, value_name = "NAME")]
    fabric: Option<FabricName>,
    /// Be this node of a fabric made from a topology, by description or GUID [default: the first host]
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// The link layer that ports report [default: infiniband]
    #[arg(long, value_name = "infiniband|ethernet", value_parser = settings::parse_link)]
    link: Option<LinkLayer>,
    /// How many adapters there are: soft0, soft1, ... [default: 1]
    #[arg(long, value_name = "N", value_parser = settings::parse_devices)]
    devices: Option<u8>,
    /// Fail on purpose, as in fail,call=ibv_reg_mr,nth=3; repeatable; see `softverbs help fault`
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<Rule>,
    /// Rules with a rate make the same choices for the same seed [default: 0]
    #[arg(long, value_name = "N", value_parser = settings::parse_seed)]
    seed: Option<u64>,
    /// Write all traffic to this file as pcapng, for Wireshark
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Also speak RoCEv2 with other hosts, on this local IP address; implies --link ethernet
    #[arg(long, value_name = "ADDRESS", value_parser = settings::parse_wire)]
    wire: Option<IpAddr>,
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

    /// The inherited settings, with these options laid over them. A capture is begun.
    pub fn settings(self) -> Result<Settings, Error> {
        let mut outer = Settings::from_env()?;
        if self.faults.len() > MAX_RULES {
            return Err(Error::TooManyRules);
        } else if self.has_faults() {
            (outer.faults, outer.fault_tally) = (self.faults, None);
        }
        let stays = self.fabric.as_ref().is_none_or(|fabric| *fabric == outer.fabric);
        let wire = self.wire.or(outer.wire);
        if wire.is_some() && self.link == Some(LinkLayer::InfiniBand) {
            return Err(Error::InfiniBandOnWire);
        }
        let mut settings = Settings {
            fabric: self.fabric.unwrap_or(outer.fabric),
            host: self.host.or(outer.host.filter(|_| stays)),
            link: self.link.or(wire.map(|_| LinkLayer::Ethernet)).unwrap_or(outer.link),
            wire,
            devices: self.devices.unwrap_or(outer.devices),
            seed: self.seed.unwrap_or(outer.seed),
            quiet: self.quiet || outer.quiet,
            ..outer
        };
        if let Some(file) = self.capture {
            settings.capture = Some(capture::begin(file, settings.link)?);
        }
        Ok(settings)
    }
}
