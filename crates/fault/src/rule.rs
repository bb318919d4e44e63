//! A rule, and whether it applies. Time, counts and the seed all come in as arguments.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::DeviceName;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Status;

use crate::Calls;
use crate::dice::Dice;
use crate::event::{Event, Process, Subject};
use crate::operations::Operations;

/// Made by [`str::parse`], and displayed as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub(crate) text: String,
    pub action: Action,
    pub(crate) scope: Scope,
    pub(crate) window: Window,
    pub(crate) choice: Choice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// A call fails, and has no effect.
    Fail {
        calls: Calls,
        errno: i32,
    },
    /// A work request completes with this status.
    Error(Status),
    /// A request is held for this long after it is posted.
    Delay(Duration),
    /// A message is lost on its way.
    Drop,
    PortDown,
    /// The addresses in a GID table move to other entries.
    GidChange,
    DeviceFatal,
}

impl Action {
    /// Why it cannot be done to a real adapter. `None` if it can.
    pub fn why_not_real(&self) -> Option<&'static str> {
        match self {
            Self::Fail { .. } | Self::Error(_) | Self::Delay(_) => None,
            Self::Drop => Some("only the network can lose a real adapter's packets"),
            Self::PortDown | Self::GidChange | Self::DeviceFatal => {
                Some("only its driver can change a real adapter or its ports")
            }
        }
    }

    /// Whether it makes a call fail that polls, arms or waits for an event.
    pub fn fails_polling(&self) -> bool {
        matches!(self, Self::Fail { calls, .. } if calls.are_polling())
    }

    /// Whether it is the clock that sets it off, and no call or operation.
    pub fn is_timed(&self) -> bool {
        matches!(self, Self::PortDown | Self::GidChange | Self::DeviceFatal)
    }
}

/// Whom a rule is about. `None` is everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub operations: Operations,
    pub transport: Option<Transport>,
    pub qpn: Option<Qpn>,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub process: Option<u32>,
    pub program: Option<String>,
}

/// When a rule holds, counted from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    pub after: Duration,
    pub length: Option<Duration>,
}

/// Which of the matching calls or operations get the fault: those that pass all three tests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choice {
    pub nth: Option<RangeInclusive<u64>>,
    pub every: Option<u64>,
    /// In units of 2⁻³².
    pub rate: Option<u64>,
}

impl Rule {
    /// The adapter that the rule is narrowed to.
    pub fn device(&self) -> Option<&str> {
        self.scope.device.as_deref()
    }

    /// The port that it is narrowed to.
    pub fn port(&self) -> Option<u8> {
        self.scope.port
    }

    /// The QP that it is narrowed to.
    pub fn qpn(&self) -> Option<Qpn> {
        self.scope.qpn
    }

    /// The process that it is narrowed to.
    pub fn process(&self) -> Option<u32> {
        self.scope.process
    }

    /// The program that it is narrowed to.
    pub fn program(&self) -> Option<&str> {
        self.scope.program.as_deref()
    }

    /// Whether it leaves out some processes.
    pub fn names_processes(&self) -> bool {
        self.process().is_some() || self.program().is_some()
    }

    /// Whether the two do the same, however they were written.
    pub fn means(&self, other: &Self) -> bool {
        *self == Self { text: self.text.clone(), ..other.clone() }
    }

    /// Whether a rule that the clock sets off is about this port.
    pub fn covers(&self, adapter: Adapter) -> bool {
        self.fits_device(Some(adapter.device_name()))
            && fits(self.scope.port, Some(adapter.port_num()))
    }

    fn fits_device(&self, actual: Option<DeviceName>) -> bool {
        self.device().is_none_or(|wanted| actual.is_some_and(|actual| actual.is(wanted)))
    }

    /// How long after its start the rule begins to hold.
    pub fn after(&self) -> Duration {
        self.window.after
    }

    pub fn is_for(&self, process: &Process) -> bool {
        let is_named = |program| process.names.iter().any(|path| is_end_of(program, path));
        self.process().is_none_or(|id| id == process.id || process.wrappers.contains(&id))
            && self.program().is_none_or(is_named)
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
            (Action::Fail { .. } | Action::Error(_) | Action::Delay(_) | Action::Drop, _) => false,
            // The clock sets these off.
            (Action::PortDown | Action::GidChange | Action::DeviceFatal, _) => false,
        };
        is_of_kind && self.fits_device(subject.device) && fits(scope.qpn, subject.qpn)
    }

    /// False if the posting of a receive never [matches](Self::matches), whatever its queue.
    pub fn may_match_receives(&self) -> bool {
        match &self.action {
            Action::Fail { calls, .. } => {
                calls.cover("ibv_post_recv") || calls.cover("ibv_post_srq_recv")
            }
            _ => self.scope.operations == Operations::Receive,
        }
    }

    /// Whether the match with this ordinal, from 1, gets the fault.
    #[inline]
    pub fn strikes(&self, dice: Dice, ordinal: u64) -> bool {
        let Choice { nth, every, rate } = &self.choice;
        nth.as_ref().is_none_or(|nth| nth.contains(&ordinal))
            && every.is_none_or(|every| ordinal.is_multiple_of(every))
            && rate.is_none_or(|rate| dice.sample(ordinal, 0) < rate)
    }

    /// How many matches one process needs before `nth` and `every` let any get the fault.
    pub fn least_matches(&self) -> u64 {
        self.round_up(self.choice.nth.as_ref().map_or(1, |nth| *nth.start()))
    }

    fn round_up(&self, ordinal: u64) -> u64 {
        let multiple = |every| ordinal.checked_next_multiple_of(every).unwrap_or(u64::MAX);
        self.choice.every.map_or(ordinal, multiple)
    }

    /// The first ordinal after this one that `nth` and `every` let get the fault, or `u64::MAX`.
    pub fn next_candidate(&self, ordinal: u64) -> u64 {
        let next = self.round_up(ordinal.saturating_add(1)).max(self.least_matches());
        if self.choice.nth.as_ref().is_none_or(|nth| nth.contains(&next)) { next } else { u64::MAX }
    }

    /// Whether the seed has a say in which matches get the fault.
    pub fn has_rate(&self) -> bool {
        self.choice.rate.is_some()
    }

    /// Whether a message that got the fault gets it again on its `attempt`th retransmission.
    /// A message that was picked by its count gets the fault only once.
    pub fn strikes_again(&self, dice: Dice, ordinal: u64, attempt: u32) -> bool {
        let Choice { nth, every, rate } = &self.choice;
        nth.as_ref().is_none_or(|nth| *nth.end() == u64::MAX)
            && every.is_none()
            && rate.is_none_or(|rate| dice.sample(ordinal, attempt) < rate)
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

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Whether `actual` passes a narrowing to `wanted`, if there is one.
fn fits<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}

/// Whether `path` ends with all the components of `program`, which may be just a file's name.
fn is_end_of(program: &str, path: &str) -> bool {
    let parts = |path| str::rsplit(path, '/').filter(|&part| part != ".");
    let mut actual = parts(path);
    parts(program).all(|part| actual.next().is_some_and(|it| it.eq_ignore_ascii_case(part)))
}

/// Whether only an answer from the responder, or the lack of one, leads to `status`.
pub(crate) fn needs_acknowledgement(status: Status) -> bool {
    use Status::*;
    matches!(status, RetryExceeded | RnrRetryExceeded | BadResponse | ResponseTimeout)
        || matches!(status, RemoteAccessError | RemoteInvalidRequest)
        || matches!(status, RemoteOperationError | RemoteAborted | RemoteInvalidRdRequest)
}

/// Where the clock stands to a rule's `after` and `for`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Before,
    During,
    Past,
}
