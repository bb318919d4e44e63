//! The data of one request, and how long its stores wait.

use std::time::Duration;

use crate::batches::{MessageId, WorkQueue};
use crate::freedom::Freedom;
use crate::plan::{Question, Schedule};

/// Data on its way to the process's memory: what arrives at a QP, or what that has fetched.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub(crate) queue: WorkQueue,
    pub(crate) id: MessageId,
    pub(crate) schedule: Schedule,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    Send,
    Fetched,
    /// It takes effect at once, after all that came before it.
    Prompt,
}

impl Message {
    pub(crate) fn hold(&self, is_relaxed: bool) -> Option<Duration> {
        let Self { id: (_, place), schedule, .. } = *self;
        match self.kind {
            Kind::Write => {
                let relaxed = schedule.hold(Question::RelaxedArrival, place).filter(|_| is_relaxed);
                schedule.hold_for(Freedom::EarlyAck, Question::Arrival, place).max(relaxed)
            }
            Kind::Send => schedule.hold_for(Freedom::LateFill, Question::Arrival, place),
            Kind::Fetched => schedule.hold_for(Freedom::LateFill, Question::Request, place),
            Kind::Prompt => None,
        }
    }
}
