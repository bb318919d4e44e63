//! Finds a thread that waits for a completion event that cannot come.
//!
//! A CQ with a channel is looked at a few times a second, for as long as it holds completions.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use softverbs_observe::explain::waits::lost_wakeup;
use softverbs_os::cancellation;
use softverbs_os::waiters::{Waiter, waiter_on};

use super::state::Runtime;
use crate::events::EventQueue;
use crate::process::Process;
use crate::process::cq::{Armed, State};

/// This many looks span a second.
const LOOKS_IN_VAIN: u8 = 5;
/// After this many looks with no poll and no waiter, they stop until a completion comes or a thread
/// calls `ibv_get_cq_event`.
const LOOKS_UNTIL_DORMANT: u8 = 20;

/// The timer of the CQ with this index has expired.
pub fn look(process: &Process, index: u32, now: Instant) {
    let queue = process.cqs.queues.at(index);
    let (channel, armed, oldest) = {
        let state = &mut *queue.state.lock();
        // The timer may be that of an earlier CQ with this index.
        let is_due = !state.watch.is_wanted && state.watch.due.is_some_and(|due| due <= now);
        let Some(channel) = state.channel.as_ref().filter(|_| is_due) else { return };
        // A reference that outlasted the CQ would make the channel count as in use.
        let channel = Channel::of(channel.queue());
        let Some(&(oldest, _)) = state.entries.get(0) else { return state.watch.is_wanted = true };
        if state.watch.has_polled {
            return state.start_watch(&process.progress, index);
        }
        (channel, state.armed, oldest)
    };
    let is_in_vain = waits_in_vain(process, &channel, armed);
    let (looks, in_vain) = {
        let watch = &mut queue.state.lock().watch;
        watch.in_vain = if is_in_vain && !watch.has_polled { watch.in_vain + 1 } else { 0 };
        watch.looks += 1;
        (watch.looks, watch.in_vain)
    };
    if in_vain == LOOKS_IN_VAIN {
        let place = || process.requests.as_ref()?.place_of(&oldest);
        lost_wakeup(&process.log, index, armed == Armed::Any, place);
    } else if looks < LOOKS_UNTIL_DORMANT || is_in_vain {
        queue.state.lock().watch.look_later(&process.progress, index);
    } else {
        let state = &mut *queue.state.lock();
        state.watch.is_wanted = state.channel.is_some();
        state
            .channel
            .iter()
            .for_each(|channel| _ = channel.queue().watch.dormant.lock().insert(index));
    }
}

/// What is known of a channel at the time of a look.
struct Channel {
    address: *const EventQueue<()>,
    fd: RawFd,
    has_event: bool,
    has_thread_in_call: bool,
}

impl Channel {
    fn of(queue: &Arc<EventQueue<()>>) -> Self {
        Self {
            address: Arc::as_ptr(queue),
            fd: queue.fd().as_raw_fd(),
            has_event: !queue.is_empty(),
            has_thread_in_call: queue.watch.waiters.load(Ordering::Relaxed) > 0,
        }
    }

    fn serves(&self, cq: &State) -> bool {
        cq.channel.as_ref().is_some_and(|source| Arc::as_ptr(source.queue()) == self.address)
    }
}

/// Whether a thread waits on the channel for a CQ that holds completions and is armed like this.
fn waits_in_vain(process: &Process, channel: &Channel, armed: Armed) -> bool {
    let waiter = || {
        let seen = cancellation::postponed(|| waiter_on(channel.fd));
        seen.unwrap_or(if channel.has_thread_in_call { Waiter::Alone } else { Waiter::None })
    };
    let mut states = process.cqs.queues.iter().map(|queue| queue.state.lock());
    match armed {
        _ if channel.has_event => false,
        Armed::Any => waiter() != Waiter::None,
        // Completions that were not solicited are meant to wait.
        Armed::Solicited => false,
        // Nothing shows that the thread waits for this CQ, unless nothing else could wake it.
        Armed::No => {
            !states.any(|state| channel.serves(&state) && state.armed != Armed::No)
                && waiter() == Waiter::Alone
        }
    }
}

/// A thread is about to wait on the channel.
pub fn wake_dormant(runtime: &Weak<Runtime>, channel: &EventQueue<()>) {
    let dormant = std::mem::take(&mut *channel.watch.dormant.lock());
    for (index, runtime) in
        dormant.into_iter().filter_map(|index| Some((index, runtime.upgrade()?)))
    {
        let process = runtime.process();
        let state = &mut *process.cqs.queues.at(index).state.lock();
        if state.watch.is_wanted {
            state.start_watch(&process.progress, index);
        }
    }
}
