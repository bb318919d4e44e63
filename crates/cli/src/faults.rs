//! `softverbs fault`, and what `run` says about its rules.

use clap::Subcommand;
use softverbs_fault::{Action, Phase, Rule};
use softverbs_os::fabric::{Board, Fabric, JoinError};
use softverbs_os::mapping::Mapped;
use softverbs_os::rules::{Listed, Rules};
use softverbs_os::run::RunDir;
use softverbs_os::settings::{FabricName, Settings};
use softverbs_os::{Errno, clock, say};

use crate::Error;

pub const HELP: &str = "\
Rules, for `fault add` and for `run --fault`:
  fail,call=ibv_reg_mr,nth=3,errno=ENOMEM      a verbs or rdma_cm call fails
  error,op=send,nth=100,status=RETRY_EXC_ERR   a request fails, and its QP with it
  delay,op=write,time=5ms                      requests are late, but in order
  drop,rate=0.01                               messages are lost; RC sends them again
  port-down,after=2s,for=500ms                 the link goes down
  gid-change,after=2s                          the GID table's addresses move
  device-fatal,after=10s                       the adapter fails

Which ones:  nth=3, nth=3-5, nth=3-, every=10, rate=0.01; counted in each process
When:        after=TIME, for=TIME
Whose:       device=soft1, qp=0x001000, transport=ud, process=PID, program=NAME

Examples:
  softverbs fault add drop,rate=0.01
  softverbs fault list
  softverbs fault clear --fabric lab";

#[derive(Subcommand)]
pub enum Command {
    /// Apply a rule to every program on the fabric, from now on
    Add {
        #[arg(value_parser = |text: &str| text.parse().map(Box::<Rule>::new))]
        rule: Box<Rule>,
    },
    /// Show the rules, and how often each has fired
    List,
    /// Remove the rules that were added; ports come up again
    Clear,
}

fn unwritable(errno: Errno) -> Error {
    Error::Io("keep fault rules in the runtime directory", errno.into())
}

/// Returns what is to be printed.
pub fn execute(fabric: Option<FabricName>, command: Command) -> Result<String, Error> {
    let outer = Settings::from_env()?;
    let settings = Settings { fabric: fabric.unwrap_or(outer.fabric), ..outer };
    let fabric = Fabric::join(&settings)?;
    match command {
        Command::Add { rule } if !fabric.add_rule(&rule).map_err(unwritable)? => {
            return Err(Error::TooManyRules);
        }
        Command::Add { .. } if !fabric.is_running() => say(format_args!(
            "no program is on fabric {0} now; the rule stays until `softverbs fault clear --fabric {0}`",
            settings.fabric
        )),
        Command::Add { .. } => {}
        Command::Clear => fabric.clear_rules().map_err(unwritable)?,
        Command::List => {
            let rules = fabric.board().map_err(unwritable)?.rules.list();
            let line = |listed| format!("{}\n", outcome(listed, None));
            return Ok(rules.iter().map(line).collect());
        }
    }
    Ok(String::new())
}

/// A rule that was forgotten would look like a bug in the next program.
pub fn warn_of_fabric_rules(settings: &Settings) {
    let board = Board::peek(settings).filter(|_| !settings.quiet);
    for Listed { rule, .. } in board.iter().flat_map(|board| board.rules.list()) {
        say(format_args!("fabric {} has the fault rule {rule}", settings.fabric));
    }
}

/// Where the processes of a run count what comes of its rules.
pub struct Tally {
    rules: Mapped<Rules>,
    _dir: RunDir,
}

impl Tally {
    pub fn create(settings: &mut Settings) -> Result<Self, Error> {
        let dir = RunDir::create(settings).map_err(JoinError::Dir)?;
        let path = settings.fault_tally.insert(dir.path().join("faults"));
        Ok(Self { rules: Rules::in_file(path, true).map_err(unwritable)?, _dir: dir })
    }

    /// `after` counts from here.
    pub fn start(&self, settings: &Settings) {
        settings.faults.iter().for_each(|rule| _ = self.rules.add(rule));
    }

    pub fn report(self, settings: &Settings) {
        for listed in self.rules.list() {
            say(format_args!("fault {}", outcome(&listed, Some(settings))));
        }
    }
}

/// The rule and its count. Of a `run` that has ended, also why that is zero.
fn outcome(listed: &Listed, run: Option<&Settings>) -> String {
    let Listed { rule, fired, .. } = listed;
    match (*fired, run) {
        (0, Some(run)) => format!("{rule} never fired: {}", why_unfired(listed, run)),
        (0, None) => format!("{rule} has not fired"),
        (2.., _) if rule.action.is_timed() => format!("{rule} fired 1 time, in {fired} processes"),
        (fired, _) => format!("{rule} fired {}", counted(fired, "time")),
    }
}

fn why_unfired(Listed { rule, start, matched, .. }: &Listed, run: &Settings) -> String {
    let age = clock::uptime().saturating_sub(*start);
    let noun = if matches!(rule.action, Action::Fail { .. }) { "call" } else { "work request" };
    match rule.device() {
        Some(name)
            if *matched == 0
                && !run.real
                && !run.adapters().any(|it| it.device_name().is(name)) =>
        {
            format!("the run has no {name}; see --devices")
        }
        _ if rule.phase(age) == Phase::Before => format!("the command ended after {age:.1?}"),
        _ if rule.action.is_timed() => "no process that it names had the device open then".into(),
        _ if *matched == 0 => format!("no {noun} matched"),
        _ => format!("{} matched in all", counted(*matched, noun)),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
