//! The requests of an SRD QP that wait outside its send queue, so that later ones can pass them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softverbs_engine::requester::NotSent;
use softverbs_observe::explain::requester::RequestHistory;
use softverbs_observe::faults::InjectedFault;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::Status;

use super::send_queue::TakenRequest;

/// Why the oldest request in the send queue does not simply succeed.
#[derive(Clone, Copy)]
pub enum Setback {
    /// It takes a slower path through the network.
    Hold(Duration),
    Retry(RetryReason),
    Failure(Status),
}

/// A request, with what the QP knew of it by its number.
pub struct Waiting {
    pub request: TakenRequest,
    pub fault: Option<Box<InjectedFault>>,
    pub history: Option<RequestHistory>,
    /// For `softverbs status`, once it has been tried in vain a few times.
    pub explanation: Option<String>,
}

#[derive(Default)]
pub struct Postponed {
    /// By the time when each is due, and a serial number.
    waiting: BTreeMap<(Instant, u64), Waiting>,
    serial: u64,
    /// The earliest timer that has been set.
    timer: Option<Instant>,
    /// It takes effect once the request has nothing in flight.
    pub setback: Option<Setback>,
    /// How many requests have come up while others were in flight.
    pub followers: u32,
}

impl Postponed {
    /// For a request that is about to be sent. Returns what stops the requester at it.
    pub fn set_back(&mut self, setback: Setback) -> NotSent {
        self.setback = Some(setback);
        NotSent::Failed(Status::GeneralError)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, due: Instant, waiting: Waiting) {
        self.serial += 1;
        self.waiting.insert((due, self.serial), waiting);
    }

    /// Takes a request that is due at `now`; or any, without that.
    pub fn take(&mut self, now: Option<Instant>) -> Option<Waiting> {
        let first = self.waiting.first_entry()?;
        now.is_none_or(|now| first.key().0 <= now).then(|| first.remove())
    }

    /// The time for which the caller must set a timer, unless one is set that will do.
    pub fn next_timer(&mut self, now: Instant) -> Option<Instant> {
        self.timer.take_if(|timer| *timer <= now);
        let (&(due, _), _) = self.waiting.first_key_value()?;
        self.timer.is_none_or(|set| due < set).then(|| *self.timer.insert(due))
    }

    /// Those of the requests that a rule has selected, each with its `wr_id`.
    pub fn faults(&self) -> impl Iterator<Item = (u64, &InjectedFault)> {
        self.waiting.values().filter_map(|it| Some((it.request.wqe.wr_id, it.fault.as_deref()?)))
    }

    pub fn explanation(&self) -> Option<String> {
        self.waiting.values().find_map(|waiting| waiting.explanation.clone())
    }
}
