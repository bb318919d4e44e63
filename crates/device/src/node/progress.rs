//! The thread that does the adapter's work while the program does something else.
//!
//! While the program polls, the thread only naps, and peers send without a system call. Otherwise
//! it sleeps until a peer rings. With nothing in flight it has no timeout, and so costs nothing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::mapping::Shareable;
use softverbs_os::poller::Poller;
use softverbs_os::{Errno, thread};
use softverbs_proto::retry::Retries;
use softverbs_shm::doorbell::Doorbell;

use super::Node;
use super::timers::{Timer, Timers};

/// The length of a nap, and so about how late the thread notices that polling has stopped.
pub const TICK: Duration = Duration::from_millis(1);
/// The program counts as polling if it does so this often in a tick.
const POLLS_PER_TICK: u32 = 16;
/// How long the thread looks for more work before it sleeps. Waking it takes about as long.
const SPIN: Duration = Duration::from_micros(50);
/// How long it goes on napping after the last traffic.
const LINGER: Duration = Duration::from_millis(20);
/// How often ports count traffic that goes on. They count it within two ticks once it stops.
const COUNTING: Duration = Duration::from_millis(50);
const MANY_RNR_NAKS: u8 = 64;
/// A yield that takes this long shows that another thread wants the processor.
const CROWDED: Duration = Duration::from_micros(500);

pub struct Progress {
    pub poller: Poller,
    /// Rung from this process, when the thread must be sure to look in within a tick.
    watch: Doorbell,
    /// Recent polls by the program, up to two ticks' worth, so that it is seldom written.
    polls: AtomicU32,
    pub(super) timers: Timers,
    stopping: AtomicBool,
}

impl Progress {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            poller: Poller::new()?,
            watch: Doorbell::zeroed(),
            polls: AtomicU32::new(0),
            timers: Timers::default(),
            stopping: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn count_poll(&self) {
        let polls = self.polls.load(Ordering::Relaxed);
        if polls < 2 * POLLS_PER_TICK {
            self.polls.store(polls + 1, Ordering::Relaxed);
        }
    }

    pub fn program_polls(&self) -> bool {
        self.polls.load(Ordering::Relaxed) >= POLLS_PER_TICK
    }

    /// Call after starting something that may need the thread later.
    #[inline]
    pub fn keep_watch(&self) {
        self.watch.ring(|| self.poller.wake());
    }

    pub fn set_timer(&self, delay: Duration, timer: impl Into<Timer>) {
        self.timers.add(delay, timer.into(), true);
        // A thread that polls runs the timer itself. Otherwise a nap would make it late.
        if delay < TICK && !self.program_polls() {
            self.poller.wake();
        }
        self.keep_watch();
    }

    /// Sets the timer for the next try of a request. One that is refused very often is no reason to
    /// keep the thread busy: while nobody polls, it is tried once a tick.
    pub fn set_retry_timer(&self, delay: Duration, timer: Timer, retries: Retries) {
        if retries.rnr_naks() < MANY_RNR_NAKS {
            return self.set_timer(delay, timer);
        }
        self.timers.add(delay, timer, false);
        self.keep_watch();
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.poller.wake();
    }
}

impl Node {
    /// The program is about to wait for an event, so from now on peers must wake the thread.
    pub fn expect_sleep(&self) {
        self.progress.polls.store(0, Ordering::Relaxed);
        self.set_waiting(false);
        self.segment.doorbell.listen();
        self.wire.iter().for_each(|wire| wire.take_over(self));
        self.catch_up();
    }
}

struct Thread<'a> {
    node: &'a Node,
    last_tick: Instant,
    /// A count that changes with any traffic, and when it last did.
    traffic: (u64, Instant),
    /// Until then, spinning would take a processor from the program.
    crowded_until: Instant,
    counting_due: Instant,
}

pub fn run(node: &Node) {
    let now = Instant::now();
    let mut thread =
        Thread { node, last_tick: now, traffic: (0, now), crowded_until: now, counting_due: now };
    let (progress, mut woken) = (&node.progress, false);
    while !progress.stopping.load(Ordering::Acquire) {
        let awake = node.segment.doorbell.wake_up();
        progress.watch.wake_up();
        thread.keep_time();
        let unfinished = (woken || !progress.program_polls()) && thread.work(woken);
        let timeout = if unfinished {
            Some(Duration::ZERO)
        } else if progress.program_polls()
            && thread.lingers()
            && node.segment.doorbell.stand_by(awake)
        {
            Some(TICK)
        } else {
            thread.prepare_to_sleep()
        };
        let timeout = timeout.into_iter().chain(progress.timers.time_to_next(TICK)).min();
        let timeout = node.wire.as_ref().map_or(timeout, |wire| wire.before_wait(node, timeout));
        woken = progress.poller.wait(timeout, |token| node.handle_socket(token))
            || timeout == Some(Duration::ZERO);
    }
}

impl Thread<'_> {
    fn keep_time(&mut self) {
        let (node, now) = (self.node, Instant::now());
        node.attend_to_outages();
        node.wire.iter().for_each(|wire| wire.look_in(node));
        node.attend_to_subnet();
        node.run_timers(now);
        let elapsed = now - self.last_tick;
        if elapsed < TICK {
            return;
        }
        self.last_tick = now;
        let polls = &node.progress.polls;
        polls
            .store(polls.load(Ordering::Relaxed).saturating_sub(POLLS_PER_TICK), Ordering::Relaxed);
        node.accept_peers_if_behind();
        let mut count = node.wire.as_ref().map_or(0, |wire| wire.traffic());
        for peer in &node.peers.roster().all {
            peer.outbound().for_each(|link| link.watch_for_stall(node, elapsed));
            let links = peer.inbound().chain(peer.outbound().map(|link| &*link.memory));
            count = links.fold(count, |count, link| count.wrapping_add(link.ring.executed()));
        }
        if count == self.traffic.0 || now >= self.counting_due {
            node.count_traffic();
            self.counting_due = now + COUNTING;
        }
        if count != self.traffic.0 {
            self.traffic = (count, now);
        }
    }

    fn lingers(&self) -> bool {
        self.last_tick - self.traffic.1 < LINGER
    }

    /// Works for up to a tick, and says whether it should go on.
    fn work(&mut self, woken: bool) -> bool {
        let (node, start) = (self.node, Instant::now());
        let mut last_work = woken.then_some(start);
        node.set_waiting(true);
        loop {
            let worked = node.work();
            let now = Instant::now();
            if node.progress.timers.is_urgent(now) {
                return true;
            } else if worked {
                node.show_processor();
                last_work = Some(now);
            } else if node.progress.program_polls()
                || now < self.crowded_until
                || last_work.is_none_or(|last_work| now - last_work > SPIN)
            {
                node.set_waiting(false);
                return false;
            } else {
                thread::yield_now();
                if now.elapsed() > CROWDED {
                    self.crowded_until = Instant::now() + 20 * CROWDED;
                }
            }
            if now - start > TICK {
                return true;
            }
        }
    }

    /// Asks to be woken, and says for how long the thread may then sleep.
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        let node = self.node;
        node.segment.doorbell.listen();
        if node.work() {
            return Some(Duration::ZERO);
        }
        if self.lingers() {
            return Some(TICK);
        }
        node.progress.watch.listen();
        let roster = node.peers.roster();
        let outbound = roster.all.iter().flat_map(|peer| peer.outbound());
        let sending = outbound.filter(|link| link.is_busy()).map(|link| link.next_look());
        // Work that we could not do is in other hands, which may drop it.
        let blocked = node.has_mail()
            || node.peers.is_behind()
            || roster.all.iter().flat_map(|peer| peer.inbound()).any(|link| link.ring.has_work());
        sending
            .chain(blocked.then_some(LINGER))
            .chain(node.has_uncounted_traffic().then_some(TICK))
            .chain(node.time_to_next_outage())
            .min()
    }
}
