//! What a rule says.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Status;

use crate::Calls;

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
    DeviceFatal,
}

impl Action {
    /// Whether it is the clock that sets it off, and no call or operation.
    pub fn is_timed(&self) -> bool {
        matches!(self, Self::PortDown | Self::DeviceFatal)
    }
}

/// A value of `op`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Operations {
    /// Whatever a send queue sends to a peer.
    #[default]
    Requests,
    Send,
    SendWithImm,
    Write,
    WriteWithImm,
    Read,
    Atomic,
    CompareSwap,
    FetchAdd,
    SendWithInvalidate,
    AtomicWrite,
    Flush,
    BindWindow,
    LocalInvalidate,
    Receive,
}

/// Whom a rule is about. `None` is everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub operations: Operations,
    pub transport: Option<Transport>,
    pub qpn: Option<Qpn>,
    pub device: Option<u8>,
    pub process: Option<u32>,
    pub program: Option<String>,
}

/// When a rule holds, counted from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    pub after: Duration,
    pub length: Option<Duration>,
}

/// Which of the matching calls or operations are struck: those that pass all three tests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choice {
    pub nth: Option<RangeInclusive<u64>>,
    pub every: Option<u64>,
    /// In units of 2⁻³².
    pub rate: Option<u64>,
}

impl Rule {
    /// The adapter that the rule is narrowed to.
    pub fn device(&self) -> Option<u8> {
        self.scope.device
    }

    /// How long after its start the rule begins to hold.
    pub fn after(&self) -> Duration {
        self.window.after
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
