//! Links on which nothing is executed, because the peer is stopped and either keeps us out of its
//! memory or holds a lock.

use std::time::Duration;

use super::state::Runtime;
use crate::carrier::shm::Outbound;
use crate::carrier::shm::takeover::UNRELIABLE_STALL_LIMIT;
use crate::process::progress::TICK;
use crate::qp::sending;

/// The longest that the progress thread sleeps on a link that has work.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How soon the progress thread should look at this link again.
pub fn next_check(link: &Outbound) -> Duration {
    let stalled_for = link.reader.try_lock().map_or(Duration::ZERO, |timer| timer.stalled_for);
    (stalled_for / 8).clamp(TICK, LONGEST_SLEEP)
}

/// Times out the reliable requests on a stalled link, and completes the others. The last call was
/// `elapsed` ago.
pub fn check(runtime: &Runtime, link: &Outbound, elapsed: Duration) {
    // A link that moves is left alone, since taking its lock would cost its poller the bias.
    if !link.is_busy() || link.has_moved() {
        return;
    }
    let (mut timer, in_flight) = (link.reader.lock(), link.in_flight());
    if link.memory.ring.executed() != in_flight.start {
        return;
    }
    // A longer gap means that this process was stopped too.
    timer.stalled_for += elapsed.min(2 * LONGEST_SLEEP);
    let stalled_for = timer.stalled_for;
    if stalled_for < UNRELIABLE_STALL_LIMIT {
        return;
    }
    link.set_stalled(true);
    let gives_up = |attempt| {
        runtime
            .qps
            .with_attempt(attempt, |qp| sending::handle_stall(&runtime.endpoint, qp, stalled_for))
            != Some(false)
    };
    in_flight.for_each(|position| _ = gives_up(link.attempt_at(position)));
    link.remove_waiters(gives_up);
}
