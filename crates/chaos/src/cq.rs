//! The freedoms that an adapter has when a program polls or arms a CQ.

use std::time::Duration;

use crate::freedom::Freedom;
use crate::plan::{Plan, Question, Schedule};

/// A pause lasts this many times as long as a hold, so that a request that is held can still arrive.
const PAUSE_FACTOR: u32 = 3;

/// What one call of `ibv_req_notify_cq` does besides arming. A pause ends when a completion comes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arming {
    /// A completion that comes in this time raises no event.
    pub pause_before: Duration,
    /// One that comes in this time raises an event, and is found by the poll before that is read.
    pub pause_after: Duration,
    /// It raises an event at once if [`CqSchedule::has_unannounced`]. That completion may have come
    /// just after the call. Or it has been polled: an adapter adds it before it looks whether the
    /// CQ is armed.
    pub raises_stale_event: bool,
    /// The completions that are held come in their own time. Otherwise they come just before the call.
    pub leaves_held: bool,
}

#[derive(Debug)]
pub struct CqSchedule {
    schedule: Schedule,
    polled: u64,
    armings: u64,
    /// How many completions the CQ had got by its latest event.
    announced: u64,
}

impl CqSchedule {
    /// `ordinal` counts the CQs that the process has made before.
    pub fn new(plan: Plan, ordinal: usize) -> Self {
        Self { schedule: plan.schedule(ordinal), polled: 0, armings: 0, announced: 0 }
    }

    /// How many completions a poll hands over that could hand over `count`. It is never none of some.
    pub fn batch(&self, count: usize, may_be_short: bool) -> usize {
        let draw = self.schedule.draw(Question::BatchSize, self.polled) as usize;
        let is_short =
            may_be_short && self.schedule.has(Freedom::CqOrder) && draw.is_multiple_of(2);
        if count > 1 && is_short { 1 + draw / 2 % (count - 1) } else { count }
    }

    pub fn count_polled(&mut self, count: usize) {
        self.polled += count as u64;
    }

    /// The CQ raises an event while it holds this many completions.
    pub fn announce(&mut self, unpolled: usize) {
        self.announced = self.polled + unpolled as u64;
    }

    /// Whether a completion has come since the latest event.
    pub fn has_unannounced(&self, unpolled: usize) -> bool {
        self.polled + unpolled as u64 > self.announced
    }

    pub fn arm(&mut self, solicited_only: bool) -> Arming {
        let (schedule, place) = (self.schedule, self.armings);
        self.armings += 1;
        let pause = |question| {
            schedule.hold_for(Freedom::Events, question, place).unwrap_or_default() * PAUSE_FACTOR
        };
        let raises_stale_event = schedule.has(Freedom::Events)
            && !solicited_only
            && schedule.one_in(3, Question::StaleEvent, place);
        let leaves_held = schedule.one_in(6, Question::LeavesHeld, place);
        let pause_before = pause(Question::BeforeArming);
        let pause_after = match pause_before.as_millis() {
            0 if !leaves_held => pause(Question::AfterArming),
            _ => Duration::ZERO,
        };
        Arming { pause_before, pause_after, raises_stale_event, leaves_held }
    }
}
