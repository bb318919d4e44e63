//! Whether a rule strikes. Time, counts and the seed all come in as arguments.

use std::time::Duration;

use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Status};

use crate::rule::{Action, Choice, Operations, Rule, Window};

/// The process that asks.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub id: u32,
    /// The paths that its program goes by.
    pub names: Vec<String>,
}

/// What a call or an operation acts on, as far as it has an adapter and a QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub device: Option<u8>,
    pub qpn: Option<Qpn>,
}

/// Something that a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Call(&'static str),
    Request(Opcode, Transport),
    /// The posting of a receive, to a QP of this kind or to an SRQ.
    Receive(Option<Transport>),
}

/// Where the clock stands to a rule's `after` and `for`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Before,
    During,
    Past,
}

/// One rule's source of chance. It has no state, so a throw depends on no other.
#[derive(Clone, Copy, Debug)]
pub struct Dice(u64);

impl Dice {
    /// Rules at different places of a list are independent.
    pub fn new(seed: u64, place: usize) -> Self {
        Self(mix(mix(seed) ^ place as u64))
    }

    /// 32 even bits.
    fn throw(self, ordinal: u64, attempt: u32) -> u64 {
        mix(mix(self.0 ^ mix(ordinal)) ^ u64::from(attempt)) >> 32
    }
}

/// One step of SplitMix64.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Whether only an answer from the responder, or the lack of one, leads to `status`.
pub(crate) fn needs_acknowledgement(status: Status) -> bool {
    use Status::*;
    matches!(status, RetryExceeded | RnrRetryExceeded | BadResponse | ResponseTimeout)
        || matches!(status, RemoteAccessError | RemoteInvalidRequest)
        || matches!(status, RemoteOperationError | RemoteAborted)
}

impl Operations {
    fn cover(self, opcode: Opcode) -> bool {
        match self {
            Self::Requests => !opcode.is_local(),
            Self::Send => opcode.is_send(),
            Self::SendWithImm => opcode == Opcode::SendWithImm,
            Self::Write => matches!(opcode, Opcode::Write | Opcode::WriteWithImm),
            Self::WriteWithImm => opcode == Opcode::WriteWithImm,
            Self::Read => opcode == Opcode::Read,
            Self::Atomic => opcode.is_atomic(),
            Self::CompareSwap => opcode == Opcode::CompareSwap,
            Self::FetchAdd => opcode == Opcode::FetchAdd,
            Self::SendWithInvalidate => opcode == Opcode::SendWithInvalidate,
            Self::AtomicWrite => opcode == Opcode::AtomicWrite,
            Self::Flush => opcode == Opcode::Flush,
            Self::BindWindow => opcode == Opcode::BindWindow,
            Self::LocalInvalidate => opcode == Opcode::LocalInvalidate,
            Self::Receive => false,
        }
    }
}

/// Whether `actual` passes a narrowing to `wanted`, if there is one.
fn fits<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}

impl Rule {
    pub fn is_for(&self, process: &Process) -> bool {
        let is_named = |program: &str| {
            let mut names = process.names.iter().flat_map(|path| [Some(&**path), file_name(path)]);
            names.any(|name| name.is_some_and(|name| name.eq_ignore_ascii_case(program)))
        };
        fits(self.scope.process, Some(process.id))
            && self.scope.program.as_deref().is_none_or(is_named)
    }

    /// Whether the event counts towards `nth` and `every`, provided that it is in time.
    pub fn matches(&self, event: Event, subject: Subject) -> bool {
        let scope = &self.scope;
        let is_of_kind = match (&self.action, event) {
            (Action::Fail { calls, .. }, Event::Call(name)) => calls.cover(name),
            (Action::Error(_), Event::Receive(transport)) => {
                scope.operations == Operations::Receive && fits(scope.transport, transport)
            }
            (Action::Error(status), Event::Request(_, transport))
                if !transport.is_reliable() && needs_acknowledgement(*status) =>
            {
                false
            }
            (Action::Error(_) | Action::Delay(_) | Action::Drop, Event::Request(opcode, kind)) => {
                scope.operations.cover(opcode) && fits(scope.transport, Some(kind))
            }
            _ => false,
        };
        is_of_kind && fits(scope.device, subject.device) && fits(scope.qpn, subject.qpn)
    }

    /// Whether the match with this ordinal, from 1, is struck.
    pub fn strikes(&self, dice: Dice, ordinal: u64) -> bool {
        let Choice { nth, every, rate } = &self.choice;
        nth.as_ref().is_none_or(|nth| nth.contains(&ordinal))
            && every.is_none_or(|every| ordinal.is_multiple_of(every))
            && rate.is_none_or(|rate| dice.throw(ordinal, 0) < rate)
    }

    /// Whether a message that was struck is again, when it is sent for the `attempt`th more time.
    /// One that was picked by its count is struck once.
    pub fn strikes_again(&self, dice: Dice, ordinal: u64, attempt: u32) -> bool {
        let Choice { nth, every, rate } = &self.choice;
        nth.as_ref().is_none_or(|nth| *nth.end() == u64::MAX)
            && every.is_none()
            && rate.is_none_or(|rate| dice.throw(ordinal, attempt) < rate)
    }

    /// `age` is the time since the rule's start.
    pub fn phase(&self, age: Duration) -> Phase {
        let phases = [Phase::Before, Phase::During].into_iter();
        let mut unfinished = phases.filter(|&phase| self.end_of(phase).is_none_or(|end| age < end));
        unfinished.next().unwrap_or(Phase::Past)
    }

    /// The age at which `phase` gives way to the next; `None` is never.
    pub fn end_of(&self, phase: Phase) -> Option<Duration> {
        let Window { after, length } = self.window;
        match phase {
            Phase::Before => Some(after),
            Phase::During => length.map(|length| after + length),
            Phase::Past => None,
        }
    }
}

fn file_name(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(_, name)| name)
}
