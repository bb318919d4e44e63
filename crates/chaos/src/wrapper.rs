//! The freedoms that can be taken in front of a real adapter, by what happens to a program's calls.

use std::time::Duration;

use softverbs_proto::work::{Completion, Opcode};

use crate::failures::scramble;
use crate::freedom::Freedom::{self, *};
use crate::freedom::Freedoms;
use crate::plan::{Plan, Question, Schedule};

/// The others change what the adapter does with a request that it has been given.
pub fn wrapper_freedoms() -> Freedoms {
    Freedoms::ALL.without([DatagramOrder, Unfenced, EarlyAck, Placement])
}

/// The decisions about one QP's requests.
#[derive(Debug)]
pub struct PostSchedule(Schedule);

impl PostSchedule {
    /// `ordinal` counts the QPs that the process has made before.
    pub fn new(plan: Plan, ordinal: usize) -> Self {
        Self(plan.schedule(ordinal))
    }

    /// How long the request at this place waits for its post. `has_buffers` unless it is inline or empty.
    pub fn hold(&self, place: u64, opcode: Opcode, has_buffers: bool) -> Option<Duration> {
        let late: Freedom = if opcode.returns_data() { LateFill } else { LateRead };
        let may_wait = self.0.has(QpOrder) || has_buffers && self.0.has(late);
        self.0.hold(Question::Request, place).filter(|_| may_wait)
    }

    /// The failed completion with its fields that mean nothing changed, or `None` if they stay.
    pub fn scramble(&self, place: u64, failed: Completion) -> Option<Completion> {
        let mut completion = failed;
        scramble(self.0, place, &mut completion);
        (completion != failed).then_some(completion)
    }
}
