//! The work that a program's own thread does when it polls.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_os::memory::is_under_valgrind;
use softverbs_os::{cancellation, thread};
use softverbs_proto::work::{Completion, CompletionOpcode};
use softverbs_shm::segment::LANES;

use super::packets;
use super::pass::{self, Expected, OtherLanes, Pass, Poller};
use super::state::Runtime;
use crate::carrier::shm::{FRAGMENT, Peer};
use crate::carrier::udp::inbox::Reader;
use crate::process::Process;
use crate::process::cq::CompletionQueue;
use crate::process::lanes::lane;

/// Empty polls between looks at the links of other lanes.
const OTHER_LANES_IDLE: u32 = 16;
/// The same for a thread that keeps finding work, since one of its CQs may be getting none.
const OTHER_LANES_BUSY: u32 = 512;
/// Empty polls between looks at whether a peer with traffic needs our processor: about a microsecond.
const PROCESSOR_CHECK: u32 = 64;
/// Empty polls between offers of it to whoever else may: a few hundred microseconds.
const YIELD_ANYWAY: u32 = 16384;
/// Long enough for another thread to wake.
const VALGRIND_TURN: Duration = Duration::from_micros(50);
/// How long a poll waits for the reply to a write: less than that would take through the kernel.
const LINGER: Duration = Duration::from_nanos(1500);
/// There the reply takes longer, and the alternative is to wake the progress thread.
const LINGER_ON_WIRE: Duration = Duration::from_micros(15);
/// A reply is likely to be as long as the write, and its first fragment is copied at least this fast.
const BYTES_PER_NANOSECOND: u32 = 4;
/// The longest that a poll goes on executing a reply that has begun.
const LONGEST_REPLY: Duration = Duration::from_millis(1);

/// What a thread remembers from poll to poll.
struct PollState {
    /// `LANES` before its first poll.
    lane: Cell<usize>,
    passes: Cell<u32>,
    empty_polls: Cell<u32>,
    expected: Expected,
    /// A request has arrived since a poll last returned completions.
    has_served: Cell<bool>,
    /// Times in a row that lingering was in vain, and chances to skip because of that.
    misses: Cell<u8>,
    skips: Cell<u16>,
}

thread_local! {
    // No destructor, so that calls from `atexit` handlers work.
    static STATE: PollState = const {
        PollState {
            lane: Cell::new(LANES),
            passes: Cell::new(0),
            empty_polls: Cell::new(0),
            expected: Expected::nowhere(),
            has_served: Cell::new(false),
            misses: Cell::new(0),
            skips: Cell::new(0),
        }
    };
}

impl PollState {
    /// Keeping a copy saves the look-up of a second thread-local variable.
    #[inline(always)]
    fn lane(&self) -> usize {
        if self.lane.get() >= LANES {
            self.lane.set(lane());
        }
        self.lane.get() % LANES
    }
}

/// Passes up to `most` of the queue's completions to `take`, and returns their number.
#[inline]
pub fn poll(
    runtime: &Runtime,
    queue: &CompletionQueue,
    most: usize,
    mut take: impl FnMut(&Completion),
) -> usize {
    STATE.with(|state| {
        let (process, lane, was_empty) = (runtime.process(), state.lane(), !queue.has_entries());
        let mut pass = Pass::default();
        if was_empty {
            let expected = &state.expected;
            expected.prefetch();
            // This comes before the look at the queue. A program that is told of nothing may act on
            // that, and so it must not be old news.
            if state.empty_polls.get() % PROCESSOR_CHECK == PROCESSOR_CHECK - 1 {
                share_processor(runtime, state);
            }
            process.progress.count_poll();
            if process.progress.timers.is_imminent() {
                run_timers(runtime);
            }
            state.passes.update(|passes| passes.wrapping_add(1));
            let other_lanes = if state.empty_polls.get() % OTHER_LANES_IDLE == OTHER_LANES_IDLE - 1
            {
                OtherLanes::All
            } else if state.passes.get().is_multiple_of(OTHER_LANES_BUSY) {
                OtherLanes::Neglected
            } else {
                OtherLanes::None
            };
            pass = pass::for_poller(runtime, Poller { lane, queue, other_lanes, expected });
            state.has_served.update(|has_served| has_served | pass.has_served);
        }
        let (mut count, mut last) = (0, (CompletionOpcode::Send, 0));
        if queue.has_entries() {
            count = process.cqs.pop(queue, most, |completion| {
                last = (completion.opcode, completion.byte_len);
                take(completion);
            });
            let is_quiet = was_empty && !pass.is_sending && !state.has_served.take();
            if is_quiet && let (CompletionOpcode::Write, len) = last {
                linger(runtime, state, queue, len);
            }
        }
        set_waiting(process, lane, count == 0);
        let is_idle = !pass.has_worked && count == 0;
        state.empty_polls.update(|polls| if is_idle { polls.wrapping_add(1) } else { 0 });
        count
    })
}

/// The program is about to wait for an event, so from now on peers must wake the progress thread.
pub fn expect_sleep(runtime: &Runtime) {
    let process = runtime.process();
    process.progress.forget_polls();
    set_waiting(process, lane(), false);
    process.segment.doorbell.listen();
    runtime.endpoint.udp.iter().for_each(|udp| udp.watch_for_packets(process));
    if process.timing.is_used() && process.progress.timers.is_imminent() {
        process.progress.poller.wake();
    }
    pass::catch_up(runtime);
}

#[cold]
fn run_timers(runtime: &Runtime) {
    let now = Instant::now();
    if runtime.process().progress.timers.is_due(now) {
        runtime
            .endpoint
            .udp
            .iter()
            .for_each(|udp| _ = packets::receive(runtime, udp, Reader::Thorough(4)));
        pass::run_timers(runtime, now);
    }
}

/// A program whose last write has completed may go on to watch its memory for the reply, where only
/// a system call can reach it. So wait for that reply here, for as long as that pays.
#[inline(never)]
fn linger(runtime: &Runtime, state: &PollState, queue: &CompletionQueue, len: u32) {
    if state.skips.get() > 0 {
        state.skips.update(|skips| skips - 1);
        return;
    }
    let poller = Poller {
        lane: state.lane(),
        queue,
        other_lanes: OtherLanes::None,
        expected: &state.expected,
    };
    set_waiting(runtime.process(), poller.lane, true);
    let wait = if runtime.endpoint.udp.is_some() { LINGER_ON_WIRE } else { LINGER }
        + Duration::from_nanos((len.min(FRAGMENT) / BYTES_PER_NANOSECOND).into());
    let start = Instant::now();
    let mut end = start + wait;
    while Instant::now() < end {
        if (0..4).any(|_| pass::for_poller(runtime, poller).has_served) {
            state.misses.set(0);
            if len <= FRAGMENT || !is_within_message(runtime) {
                return;
            }
            end = (Instant::now() + wait).min(start + LONGEST_REPLY);
        }
    }
    state.misses.update(|misses| (misses + 1).min(12));
    state.skips.set((1 << state.misses.get()) / 8);
}

fn is_within_message(runtime: &Runtime) -> bool {
    let peers = &runtime.endpoint.peers.list().all;
    peers.iter().flat_map(|peer| peer.inbound()).any(|link| link.ring.is_within_message())
}

/// Tells peers whether the lane's thread can be expected to look for work again at once.
#[inline]
pub fn set_waiting(process: &Process, lane: usize, is_waiting: bool) {
    let flag = &process.segment.polling[lane % LANES];
    if flag.load(Ordering::Relaxed) != u32::from(is_waiting) {
        flag.store(is_waiting.into(), Ordering::Relaxed);
    }
}

/// Tells peers on which processor this thread waits for work, and returns its number plus one.
pub fn show_processor(process: &Process) -> u32 {
    let ours = thread::processor().wrapping_add(1);
    if process.segment.processor.load(Ordering::Relaxed) != ours {
        process.segment.processor.store(ours, Ordering::Relaxed);
    }
    ours
}

/// Keeps pollers that share a processor from starving each other.
#[inline(never)]
fn share_processor(runtime: &Runtime, state: &PollState) {
    let (process, ours) = (runtime.process(), show_processor(runtime.process()));
    let is_here = |peer: &Arc<Peer>| {
        peer.member != process.member
            && peer.segment().is_some_and(|theirs| theirs.processor.load(Ordering::Relaxed) == ours)
    };
    if is_under_valgrind() {
        // It runs one thread at a time, and lets one that only yields go on. The progress thread may
        // be waiting for its turn with a link in hand.
        return cancellation::postponed(|| thread::sleep(VALGRIND_TURN));
    }
    // A peer on the wire may be on this machine too, and cannot be seen.
    if runtime.endpoint.udp.is_some()
        || state.empty_polls.get() % YIELD_ANYWAY == YIELD_ANYWAY - 1
        || runtime.workers[state.lane()]
            .with_peers(&runtime.endpoint, |peers| peers.iter().any(is_here))
    {
        thread::yield_now();
    }
}
