//! The fragments that a QP has in flight: when each response may come, and when the QP times out.
//!
//! An adapter whose timer expires sends again, and takes the first copy's response whenever that
//! comes (IBA 9.7.6.1.3). So a slow path costs retries, and fails a request only if it outlasts them
//! all. That is worked out from the path's times, so a busy machine never fails one.

use std::collections::VecDeque;

use softverbs_proto::ids::Psn;
use softverbs_proto::qp::QpAttr;
use softverbs_proto::retry::{ack_timeout, total_timeout};

struct InFlight<T> {
    /// The PSN after it.
    end: Psn,
    due: u64,
    /// When the QP runs out of retries, if that is before `due`.
    gives_up: Option<u64>,
    response: Option<T>,
}

/// What has come of the oldest fragment.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    Response(T),
    TimedOut,
}

pub struct Responses<T> {
    fragments: VecDeque<InFlight<T>>,
    /// So many of them have their response, which is on its way back.
    answered: usize,
}

impl<T> Default for Responses<T> {
    fn default() -> Self {
        Self { fragments: VecDeque::new(), answered: 0 }
    }
}

impl<T> Responses<T> {
    /// A fragment leaves `now`, and cannot have its response before `due`. Returns how often the QP's
    /// timer expires while it is the oldest.
    pub fn expect(&mut self, end: Psn, now: u64, due: u64, attr: &QpAttr) -> u64 {
        // Each response starts the timer anew.
        let start = self.fragments.back().map_or(now, |earlier| earlier.due.max(now));
        let (due, silence) = (due.max(start), due.saturating_sub(start));
        let total = total_timeout(attr).map(|total| total.as_nanos() as u64);
        let gives_up = total.filter(|&total| total < silence).map(|total| start + total);
        self.fragments.push_back(InFlight { end, due, gives_up, response: None });
        let silence = gives_up.unwrap_or(due) - start;
        ack_timeout(attr.timeout).map_or(0, |timeout| silence / timeout.as_nanos() as u64)
    }

    /// The PSN after the first fragment that the responder has not answered.
    pub fn first_unanswered(&self) -> Option<Psn> {
        self.fragments.get(self.answered).map(|fragment| fragment.end)
    }

    /// That fragment has been answered. The response also cannot be back before `earliest`.
    pub fn answer(&mut self, response: T, earliest: u64) {
        if let Some(fragment) = self.fragments.get_mut(self.answered) {
            (fragment.response, fragment.due) = (Some(response), fragment.due.max(earliest));
            self.answered += 1;
        }
    }

    /// Forgets that fragment if it is the oldest and its response may be back by `now`, so that the
    /// caller can act on the response without keeping it.
    pub fn pass(&mut self, now: u64) -> bool {
        let may_pass = |it: &mut InFlight<T>| it.due <= now && it.gives_up.is_none();
        self.answered == 0 && self.fragments.pop_front_if(may_pass).is_some()
    }

    pub fn holds_responses(&self) -> bool {
        self.answered > 0
    }

    /// When the last of the responses that it holds is back.
    pub fn last_due(&self) -> Option<u64> {
        self.fragments.iter().take(self.answered).map(|fragment| fragment.due).max()
    }

    /// When [`Self::take`] will next give something, as far as is known.
    pub fn next_time(&self) -> Option<u64> {
        let oldest = self.fragments.front()?;
        oldest.gives_up.or(oldest.response.as_ref().map(|_| oldest.due))
    }

    pub fn take(&mut self, now: u64) -> Option<Outcome<T>> {
        self.next_time().filter(|&time| time <= now)?;
        let oldest = self.fragments.pop_front()?;
        self.answered = self.answered.saturating_sub(1);
        let response = oldest.response.filter(|_| oldest.gives_up.is_none());
        Some(response.map_or(Outcome::TimedOut, Outcome::Response))
    }

    /// Whether at least `count` fragments lack a response that the path would have brought by `now`.
    pub fn has_overdue(&self, count: usize, now: u64) -> bool {
        self.fragments.get(self.answered + count - 1).is_some_and(|fragment| fragment.due < now)
    }
}
