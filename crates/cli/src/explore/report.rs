//! What `explore` has found, for a person and as JSON.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use serde_json::json;
use softverbs_chaos::{Freedom, Freedoms, Plan};

use super::runner::Outcome;
use crate::shell;

pub enum Verdict {
    Passed,
    FailsWithoutChaos(Outcome),
    /// With the fewest freedoms that make the command fail.
    Race(Outcome),
    /// This run failed, and no repetition of it did.
    Unrepeated(Outcome),
}

impl Verdict {
    pub fn failure(&self) -> Option<&Outcome> {
        match self {
            Self::Passed => None,
            Self::FailsWithoutChaos(run) | Self::Race(run) | Self::Unrepeated(run) => Some(run),
        }
    }
}

pub struct Report {
    pub verdict: Verdict,
    /// How many seeds were tried, up to the one that failed.
    pub runs: u64,
    pub replay: Option<String>,
    pub timeout: Duration,
}

/// A plan in a few words.
pub fn label(Plan { freedoms, seed }: Plan) -> String {
    match freedoms {
        Freedoms::NONE => "without chaos".into(),
        _ => format!("{} --seed {seed}", shell::chaos_option(freedoms)),
    }
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.verdict.failure().is_some()
    }

    fn summary(&self) -> String {
        let ending = |run: &Outcome| match run.status.map(|status| (status.code(), status.signal()))
        {
            None => format!("hangs (it was stopped after {:.1?})", self.timeout),
            Some((Some(code), _)) => format!("exits with status {code}"),
            Some((_, signal)) => format!("is killed by signal {}", signal.unwrap_or_default()),
        };
        match &self.verdict {
            Verdict::Passed => {
                format!("The command passed without chaos, and under {} seeds.", self.runs)
            }
            Verdict::FailsWithoutChaos(run) => {
                format!("The command fails without chaos: it {}.", ending(run))
            }
            Verdict::Race(run) => {
                format!("The command fails under {}: it {}.", label(run.plan), ending(run))
            }
            Verdict::Unrepeated(run) => format!(
                "Under {}, the command {}, but only once: it passed when that run was repeated by itself. \
                 The cause may be a rare race, or a port or a file that runs share.",
                label(run.plan),
                ending(run)
            ),
        }
    }

    fn advice(&self) -> Vec<&'static str> {
        match &self.verdict {
            Verdict::Race(run) => run.plan.freedoms.iter().map(Freedom::advice).collect(),
            Verdict::FailsWithoutChaos(run) if !run.unfired_rules.is_empty() => {
                vec!["Correct the fault rule that never fired, or leave it out."]
            }
            Verdict::FailsWithoutChaos(_) => vec![
                "Some races are lost on a friendly adapter too, such as a write that forwards a read's \
                 data without IBV_SEND_FENCE. --strict names those.",
            ],
            _ => Vec::new(),
        }
    }

    pub fn to_text(&self) -> Vec<u8> {
        let mut text = self.verdict.failure().map(|run| run.output.clone()).unwrap_or_default();
        if !text.is_empty() {
            text.extend(if text.ends_with(b"\n") { &b"\n"[..] } else { b"\n\n" });
        }
        let replay = self.replay.as_ref().map(|line| format!("To replay it:\n{line}"));
        let lines = [self.summary()].into_iter().chain(self.advice().into_iter().map(String::from));
        text.extend(lines.chain(replay).flat_map(|line| (line + "\n").into_bytes()));
        text
    }

    pub fn to_json(&self) -> Vec<u8> {
        let result = match self.verdict {
            Verdict::Passed => "passed",
            Verdict::FailsWithoutChaos(_) => "fails_without_chaos",
            Verdict::Race(_) => "race",
            Verdict::Unrepeated(_) => "unrepeated",
        };
        let failure = self.verdict.failure().map(|run| {
            json!({
                "freedoms": run.plan.freedoms.iter().map(Freedom::name).collect::<Vec<_>>(),
                "seed": run.plan.seed,
                "hung": run.status.is_none(),
                "exit_status": run.status.and_then(|status| status.code()),
                "signal": run.status.and_then(|status| status.signal()),
                "output": String::from_utf8_lossy(&run.output),
                "advice": self.advice(),
                "replay": self.replay,
            })
        });
        let report = json!({ "result": result, "summary": self.summary(), "runs": self.runs, "failure": failure });
        format!("{report:#}\n").into_bytes()
    }
}
