//! The ordering rules of `docs/races.md`, as a machine that may take any step that they allow.
//!
//! It shares no code with the engine or the scheduler.

use std::collections::HashSet;

use crate::program::{Kind, MOST_REQUESTS, NOT_FETCHED, Outcome, REUSED, Request, operand};

/// How far a request has got.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    #[default]
    Posted,
    /// The adapter has begun it, and has read its source.
    Started,
    /// The responder has accepted it. A write or a send can complete now.
    Accepted,
    /// It has had its effect on the target's memory, or has fetched from that.
    Performed,
    /// What it has fetched is in its buffer, or the target has polled its receive.
    Done,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    stages: [Stage; MOST_REQUESTS],
    x: u64,
    has_notified: bool,
    outcome: Outcome,
}

impl State {
    /// Whether the request may go on to its next stage.
    fn allows(&self, program: &[Request], index: usize) -> bool {
        let Request { kind, qp, is_fenced } = program[index];
        let earlier_have = |stage: Stage, matters: &dyn Fn(Kind) -> bool| {
            (0..index).all(|at| {
                program[at].qp != qp || !matters(program[at].kind) || self.stages[at] >= stage
            })
        };
        match self.stages[index] {
            Stage::Posted => {
                earlier_have(Stage::Started, &|_| true)
                    && (!is_fenced || earlier_have(Stage::Done, &Kind::is_fetch))
            }
            Stage::Started => earlier_have(Stage::Accepted, &|_| true),
            // Requests take effect in order, except that a read may be overtaken by all but a read.
            Stage::Accepted => {
                earlier_have(Stage::Performed, &|other| other != Kind::Read || kind == Kind::Read)
            }
            // One work queue completes in order.
            Stage::Performed => {
                kind != Kind::Send || earlier_have(Stage::Done, &|other| other == Kind::Send)
            }
            Stage::Done => false,
        }
    }

    /// The states that can follow when the request goes on.
    fn advance(mut self, program: &[Request], index: usize, found: &mut Vec<Self>) {
        let data = self.outcome.data;
        let (stage, value) = match (self.stages[index], program[index].kind) {
            (Stage::Posted, Kind::Forward(source)) if self.stages[source] == Stage::Done => {
                (Stage::Started, data[source])
            }
            (Stage::Posted, Kind::Forward(_)) => (Stage::Started, NOT_FETCHED),
            (Stage::Posted, Kind::Write | Kind::Send) => {
                if index == 0 {
                    found.push(self.with(index, Stage::Started, REUSED));
                }
                (Stage::Started, operand(index))
            }
            (Stage::Posted, _) => (Stage::Started, 0),
            (Stage::Started, _) => (Stage::Accepted, data[index]),
            (Stage::Accepted, Kind::Write) => {
                self.x = data[index];
                (Stage::Done, 0)
            }
            (Stage::Accepted, Kind::Forward(_)) => (Stage::Done, data[index]),
            (Stage::Accepted, Kind::Send) => (Stage::Performed, data[index]),
            (Stage::Accepted, kind) => {
                let old = self.x;
                self.x += if kind == Kind::FetchAdd { operand(index) } else { 0 };
                (Stage::Performed, old)
            }
            (_, kind) => {
                self.outcome.after_receive[index] = if kind == Kind::Send { self.x } else { 0 };
                (Stage::Done, data[index])
            }
        };
        found.push(self.with(index, stage, value));
    }

    fn with(mut self, index: usize, stage: Stage, data: u64) -> Self {
        (self.stages[index], self.outcome.data[index]) = (stage, data);
        self
    }

    fn has_completed(&self, program: &[Request]) -> bool {
        let needed =
            |request: &Request| if request.kind.is_fetch() { Stage::Done } else { Stage::Accepted };
        program.iter().zip(self.stages).all(|(request, stage)| stage >= needed(request))
    }
}

/// Every outcome that the rules allow.
pub fn outcomes(program: &[Request]) -> HashSet<Outcome> {
    let (mut seen, mut outcomes, mut open) =
        (HashSet::new(), HashSet::new(), vec![State::default()]);
    while let Some(state) = open.pop() {
        if !seen.insert(state) {
            continue;
        }
        for index in (0..program.len()).filter(|&index| state.allows(program, index)) {
            state.advance(program, index, &mut open);
        }
        if !state.has_notified && state.has_completed(program) {
            let outcome = Outcome { after_notice: state.x, ..state.outcome };
            open.push(State { has_notified: true, outcome, ..state });
        } else if state.stages[..program.len()].iter().all(|&stage| stage == Stage::Done) {
            outcomes.insert(Outcome { in_the_end: state.x, ..state.outcome });
        }
    }
    outcomes
}
