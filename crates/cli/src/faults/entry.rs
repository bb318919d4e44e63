//! A rule with what has come of it, for people and as JSON.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};
use softverbs_fault::{Action, Phase};
use softverbs_os::clock;
use softverbs_os::rules::Listed;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;

use super::ports::Ports;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// `fault add`.
    Fabric,
    /// `run --fault`. It `is_ours` if this process is in that run.
    Run { is_ours: bool },
    /// `env --fault` in this shell. No launcher numbers or counts those rules.
    Env,
}

pub struct Entry {
    pub listed: Listed,
    pub source: Source,
    /// How long it has been there, or was.
    age: Duration,
}

impl Entry {
    pub fn new(listed: Listed, source: Source) -> Self {
        let age = listed.end.unwrap_or_else(clock::uptime).saturating_sub(listed.start);
        Self { listed, source, age }
    }

    pub fn has_fired(&self) -> bool {
        self.listed.fired > 0
    }

    fn phase(&self) -> Phase {
        self.listed.rule.phase(self.age)
    }

    /// Whether it would do `action` to the port in any program that is started here and now.
    pub fn holds_for_all(&self, action: &Action, port: Adapter) -> bool {
        let rule = &self.listed.rule;
        rule.action == *action
            && rule.covers(port)
            && !rule.names_processes()
            && self.phase() == Phase::During
            && self.source != Source::Run { is_ours: false }
    }

    fn state(&self) -> &'static str {
        match self.phase() {
            _ if self.listed.end.is_some() => "removed",
            Phase::Before => "pending",
            Phase::During => "active",
            Phase::Past => "expired",
        }
    }

    pub fn to_json(&self) -> Value {
        let Listed { number, rule, matched, fired, .. } = &self.listed;
        let [number, matched, fired] =
            [number, matched, fired].map(|it| (self.source != Source::Env).then_some(it));
        let source = match self.source {
            Source::Fabric => "fabric",
            Source::Run { .. } => "run",
            Source::Env => "env",
        };
        json!({
            "id": number,
            "rule": rule.to_string(),
            "source": source,
            "state": self.state(),
            "matched": matched,
            "fired": fired,
            "why_unfired": (fired == Some(&0)).then(|| self.why_unfired(None)),
        })
    }

    /// The last word on it. `run` has the settings of a run that has ended.
    pub fn verdict(&self, run: Option<&Settings>) -> String {
        let outcome = self.firings();
        let outcome = outcome.unwrap_or_else(|| format!("never fired: {}", self.why_unfired(run)));
        format!("fault {} {outcome}", self.listed.rule)
    }

    fn firings(&self) -> Option<String> {
        Some(match self.listed.fired {
            0 => return None,
            count @ 2.. if self.listed.rule.action.is_timed() => {
                format!("fired 1 time, in {count} processes")
            }
            count => format!("fired {}", counted(count, "time")),
        })
    }

    fn why_unfired(&self, run: Option<&Settings>) -> String {
        let (Listed { rule, end, has_applied, matched, .. }, age) = (&self.listed, self.age);
        let not_real = rule.action.why_not_real().filter(|_| run.is_some_and(|run| run.real));
        let missing = run.filter(|_| *matched == 0).and_then(|run| Ports::of_run(run).lack(rule));
        let why = if let Some(why) = not_real {
            format!("--real leaves it out: {why}")
        } else if let Some(missing) = missing {
            format!("the run has {missing}")
        } else if self.phase() == Phase::Before {
            let ending = match (self.source, run) {
                (Source::Run { .. }, Some(_)) => format!("the command ended after {age:.1?}"),
                _ => format!("only {age:.1?} passed"),
            };
            format!("{ending}, and the rule begins after {:?}", rule.after())
        } else if rule.names_processes() && !has_applied {
            "no process that it names used RDMA".into()
        } else if rule.action.is_timed() {
            let named = if rule.names_processes() { " that it names" } else { "" };
            format!("no process{named} had the device open then")
        } else {
            self.why_none_was_chosen()
        };
        if end.is_some() { format!("{why}; it was removed after {age:.1?}") } else { why }
    }

    fn why_none_was_chosen(&self) -> String {
        let Listed { rule, matched, .. } = &self.listed;
        let noun = if matches!(rule.action, Action::Fail { .. }) { "call" } else { "work request" };
        let is_limited = !rule.after().is_zero() || self.phase() == Phase::Past;
        let when = if is_limited { " in its time" } else { "" };
        let but = match rule.least_matches() {
            _ if *matched == 0 => return format!("no {noun} matched{when}"),
            least if *matched < least => format!("it waits for number {least}"),
            _ if rule.has_rate() => "its rate chose none; raise that, or try another --seed".into(),
            1 => "none of them came to be sent".into(),
            least => {
                format!("each process counts for itself, and none sent or made number {least}")
            }
        };
        format!("{} matched in all{when}, but {but}", counted(*matched, noun))
    }
}

/// As a line of `fault list`.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.source == Source::Env {
            return write!(f, "-: {} (from env --fault, and not counted)", self.listed.rule);
        }
        let outcome = self.firings();
        let outcome =
            outcome.unwrap_or_else(|| format!("has not fired: {}", self.why_unfired(None)));
        write!(f, "{}: {} {outcome}", self.listed.number, self.listed.rule)?;
        if self.phase() == Phase::Past {
            f.write_str(" (expired)")?;
        }
        if self.source == Source::Fabric { Ok(()) } else { f.write_str(" (from run --fault)") }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
