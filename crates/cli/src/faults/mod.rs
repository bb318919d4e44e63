//! `softverbs fault`, and what `run` says about its rules.

mod entry;
mod ports;
mod script;
mod tally;
mod targets;

use std::fmt;
use std::time::Duration;

use clap::Subcommand;
use serde_json::Value;
use softverbs_device::status;
use softverbs_fault::{Rule, RuleError};
use softverbs_os::fabric::{Board, Fabric};
use softverbs_os::rules::Listed;
use softverbs_os::say;
use softverbs_os::settings::{FabricName, Settings};

pub use self::entry::Entry;
use self::entry::Source;
pub use self::script::script_variable;
pub use self::tally::{
    Tally, all_unfired, is_judged_outside, judge_unfired, present_rules, report_unfired,
    unfired_on, unwritable,
};
pub use self::targets::warn_of_missing_ports;
use crate::Error;
use crate::survey::Target;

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
Whose:       device=soft1, port=2, qp=0x001000, transport=ud, process=PID, program=NAME

Under `run --strict`, a rule that never fired fails the run.

Examples:
  softverbs fault add drop,rate=0.01
  softverbs fault add port-down,process=$!
  softverbs fault list --json
  softverbs fault remove 1
  softverbs fault clear --fabric lab";

#[derive(Subcommand)]
pub enum Command {
    /// Apply a rule to every program on the fabric, from now on
    Add {
        /// The rule, as ACTION,key=value,...
        #[arg(value_parser = |text: &str| text.parse().map(Box::<Rule>::new))]
        rule: Box<Rule>,
        /// Print the rule with its id, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the rules of the fabric and of its runs, and how often each has fired
    List {
        /// Show only rules that have not fired, those that were removed too
        #[arg(long)]
        unfired: bool,
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove some of the rules that were added
    Remove {
        /// An id from `fault list`, or the rule itself
        #[arg(required = true, value_name = "ID|RULE", value_parser = Choice::parse)]
        rules: Vec<Choice>,
    },
    /// Remove all the rules that were added; ports come up again
    Clear,
}

/// How `fault remove` is told of a rule.
#[derive(Clone)]
pub enum Choice {
    Id(u64),
    Rule(Box<Rule>),
}

impl Choice {
    fn parse(text: &str) -> Result<Self, String> {
        let rule = || text.parse().map(Box::new).map(Self::Rule);
        // `fault list` prints a colon after each id.
        let id = text.trim().trim_end_matches(':').parse().map(Self::Id);
        id.or_else(|_| rule()).map_err(|error| match error {
            RuleError::Unknown { kind: "action", .. } => {
                "give an id from `fault list`, or a rule; `fault clear` removes all".into()
            }
            error => error.to_string(),
        })
    }

    fn means(&self, listed: &Listed) -> bool {
        match self {
            Self::Id(id) => listed.number == *id,
            Self::Rule(rule) => listed.rule.means(rule),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Rule(rule) => rule.fmt(f),
        }
    }
}

/// Returns what is to be printed.
pub fn execute(name: Option<FabricName>, command: Command) -> Result<String, Error> {
    let (is_named, target) = (name.is_some(), Target::find(name)?);
    let settings = &target.settings;
    match command {
        Command::Add { rule, json } => {
            let entry = match (rule.process(), targets::other_fabric(&rule, &settings.fabric)) {
                (Some(id), Some(other)) if is_named => return Err(Error::OnOtherFabric(id, other)),
                (Some(id), Some(other)) => {
                    say(format_args!("process {id} is on fabric {other}, so the rule goes there"));
                    add(&rule, &Target::find(Some(other))?)?
                }
                _ => add(&rule, &target)?,
            };
            return Ok(entry
                .filter(|_| json)
                .map(|it| format!("{:#}\n", it.to_json()))
                .unwrap_or_default());
        }
        // An empty list would read as if every rule had fired.
        Command::List { unfired: true, .. } if !target.exists => return Err(target.absence()),
        Command::List { unfired, json } => {
            target.warn_of_name();
            return list(settings, unfired, json);
        }
        Command::Remove { .. } if target.is_unknown() => return Err(target.absence()),
        Command::Remove { rules } => remove(settings, &rules)?,
        Command::Clear => {
            target.warn_of_name();
            Fabric::join(settings)?.clear_rules().map_err(unwritable)?;
        }
    }
    Ok(String::new())
}

/// Returns the rule as it is then, unless another command has removed it already.
fn add(rule: &Rule, target: &Target) -> Result<Option<Entry>, Error> {
    let settings = &target.settings;
    target.warn_of_name();
    targets::check(rule, settings)?;
    let fabric = Fabric::join(settings)?;
    // Afterwards, the rule may have ended the programs.
    let is_running = fabric.is_running();
    let number = fabric.add_rule(rule).map_err(unwritable)?.ok_or(Error::TooManyRules)?;
    if is_running {
        status::await_rule(settings, rule)?;
    } else {
        say(format_args!(
            "no program is on fabric {0} now; the rule stays until `softverbs fault clear --fabric {0}`",
            settings.fabric
        ));
    }
    let mut rules = present_rules(settings).into_iter();
    Ok(rules.find(|it| it.source == Source::Fabric && it.listed.number == number))
}

fn list(settings: &Settings, only_unfired: bool, as_json: bool) -> Result<String, Error> {
    let (fabric, mut rules) = (Fabric::join(settings)?, present_rules(settings));
    if only_unfired {
        rules.retain(|entry| matches!(entry.source, Source::Run { .. }) && !entry.has_fired());
        rules.extend(unfired_on(&fabric, Duration::ZERO));
        rules.sort_by_key(|entry| entry.listed.number);
    }
    let line = |it: &Entry| if only_unfired { it.verdict(None) } else { it.to_string() } + "\n";
    Ok(match as_json {
        true => format!("{:#}\n", rules.iter().map(Entry::to_json).collect::<Value>()),
        false => rules.iter().map(line).collect(),
    })
}

/// Removes all of them, or none.
fn remove(settings: &Settings, choices: &[Choice]) -> Result<(), Error> {
    let (fabric, rules) = (Fabric::join(settings)?, present_rules(settings));
    for choice in choices {
        let sources: Vec<_> =
            rules.iter().filter(|it| choice.means(&it.listed)).map(|it| it.source).collect();
        if sources.is_empty() {
            return Err(Error::NoSuchRule(settings.fabric.clone(), choice.to_string()));
        } else if !sources.contains(&Source::Fabric) {
            return Err(Error::RuleOfRun(choice.to_string()));
        }
    }
    let is_chosen = |listed: &Listed| choices.iter().any(|choice| choice.means(listed));
    fabric.remove_rules(is_chosen).map(drop).map_err(unwritable)
}

/// A rule that was forgotten would look like a bug in the next program.
pub fn warn_of_fabric_rules(settings: &Settings) {
    let board = Board::peek(settings).filter(|_| !settings.quiet);
    for Listed { rule, .. } in board.iter().flat_map(|board| board.rules.list()) {
        say(format_args!("fabric {} has the fault rule {rule}", settings.fabric));
    }
}
