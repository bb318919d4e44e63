//! What an adapter counts at each of its ports. [`crate::hardware_counters`] has the names under which
//! each driver shows these.

use crate::responder::{Answer, Damage, Refusal, Request};
use crate::work::{Opcode, Status};

/// As the port sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Tx,
    Rx,
}

/// The kinds of request that are counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Send,
    Write,
    Read,
    Atomic,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Send, Self::Write, Self::Read, Self::Atomic];

    #[inline(always)]
    pub const fn of(opcode: Opcode) -> Self {
        match opcode {
            _ if opcode.is_send() => Self::Send,
            _ if opcode.is_atomic() => Self::Atomic,
            _ if opcode.returns_data() => Self::Read,
            _ => Self::Write,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Packets(Way),
    /// With their headers.
    Bytes(Way),
    MulticastPackets(Way),
    Requests(Way, Class),
    /// The bytes that those requests carried or fetched.
    Payload(Way, Class),

    /// What has made a requester try again, or give up.
    RnrNaks,
    SequenceNaks,
    Timeouts,

    /// Requests that found no receive posted.
    NoReceive,
    Duplicates,
    OutOfSequence,
    /// Requests that got no answer for another reason.
    Dropped,
    /// Requests that were answered with the NAK that gives the requester this status.
    Refused(Status),

    /// Completions with any status but success, and with this one.
    SendErrors,
    SendError(Status),
    ReceiveErrors,
    ReceiveError(Status),
    CqOverruns,
}

/// No driver has a counter for a later status, so those share the place of success.
const STATUSES: usize = Status::RnrRetryExceeded as usize + 1;
const FIRST_BY_STATUS: usize = 32;

impl Statistic {
    pub const COUNT: usize = FIRST_BY_STATUS + 3 * STATUSES;

    /// Its place among a port's counts, in memory that processes share.
    pub const fn index(self) -> usize {
        const fn by_status(group: usize, status: Status) -> usize {
            let status = if (status as usize) < STATUSES { status as usize } else { 0 };
            FIRST_BY_STATUS + group * STATUSES + status
        }
        match self {
            Self::Packets(way) => way as usize,
            Self::Bytes(way) => 2 + way as usize,
            Self::MulticastPackets(way) => 4 + way as usize,
            Self::Requests(way, class) => 6 + 4 * way as usize + class as usize,
            Self::Payload(way, class) => 14 + 4 * way as usize + class as usize,
            Self::RnrNaks => 22,
            Self::SequenceNaks => 23,
            Self::Timeouts => 24,
            Self::NoReceive => 25,
            Self::Duplicates => 26,
            Self::OutOfSequence => 27,
            Self::Dropped => 28,
            Self::SendErrors => 29,
            Self::ReceiveErrors => 30,
            Self::CqOverruns => 31,
            Self::Refused(status) => by_status(0, status),
            Self::SendError(status) => by_status(1, status),
            Self::ReceiveError(status) => by_status(2, status),
        }
    }

    /// What a responder counts when it turns a request down.
    pub fn of_refusal(refusal: Refusal, request: &Request) -> impl Iterator<Item = Self> + use<> {
        let is_reliable = request.transport.is_reliable();
        let cause = match (refusal, refusal.answer_on(request.transport, 0)) {
            (Refusal::NoReceive, _) => Self::NoReceive,
            (Refusal::OutOfSequence, _) => Self::OutOfSequence,
            (_, Answer::Nak(status)) if is_reliable => Self::Refused(status),
            _ => Self::Dropped,
        };
        let failed = match refusal.damage(request) {
            Damage::Receive(status) => Some([Self::ReceiveErrors, Self::ReceiveError(status)]),
            Damage::None | Damage::Qp(_) => None,
        };
        [cause].into_iter().chain(failed.into_iter().flatten())
    }
}
