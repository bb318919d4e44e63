//! The work that a program's own thread does when it polls.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::thread;
use softverbs_proto::work::{Completion, CompletionOpcode};
use softverbs_shm::segment::LANES;

use super::Node;
use super::completions::CompletionQueue;
use crate::carrier::affinity::Affinity;
use crate::carrier::link::SLOTS;
use crate::wire::Reader;

/// Requests executed from one link in one poll. More would let arrivals outrun the program's
/// reposting of receives.
const BUDGET: usize = 32;
/// Empty polls between looks at the links of other lanes.
const PATIENCE: u32 = 16;
/// The same for a thread that keeps finding work, since one of its CQs may be getting none.
const BUSY_PATIENCE: u32 = 512;
/// Empty polls between looks at whether a peer needs our processor: about a microsecond.
const LOOK_AROUND: u32 = 64;
/// Empty polls between offers of it to whoever else may: a few hundred microseconds.
const GIVE_WAY: u32 = 16384;
/// How long a poll waits for the answer to a write: less than that would take through the kernel.
const LINGER: Duration = Duration::from_nanos(1500);
/// There the answer takes longer, and the other way is to wake the progress thread.
const LINGER_ON_WIRE: Duration = Duration::from_micros(15);

/// What a thread remembers from poll to poll.
struct Habits {
    /// `LANES` until it has one.
    lane: Cell<usize>,
    passes: Cell<u32>,
    empty_polls: Cell<u32>,
    /// A request has arrived since a poll last returned completions.
    heard: Cell<bool>,
    /// Times in a row that lingering was in vain, and chances to skip because of that.
    misses: Cell<u8>,
    skips: Cell<u16>,
}

thread_local! {
    // No destructor, so that calls from `atexit` handlers work.
    static HABITS: Habits = const {
        Habits {
            lane: Cell::new(LANES),
            passes: Cell::new(0),
            empty_polls: Cell::new(0),
            heard: Cell::new(false),
            misses: Cell::new(0),
            skips: Cell::new(0),
        }
    };
}

impl Habits {
    #[inline]
    fn lane(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        if self.lane.get() >= LANES {
            self.lane.set(NEXT.fetch_add(1, Ordering::Relaxed) % LANES);
        }
        self.lane.get()
    }
}

/// The lane of the calling thread.
#[inline]
pub fn lane() -> usize {
    HABITS.with(Habits::lane)
}

/// A thread that polls a CQ.
#[derive(Clone, Copy)]
struct Poller<'a> {
    lane: usize,
    queue: &'a CompletionQueue,
    /// It has waited long enough to see to the links of other lanes too.
    looks_around: bool,
}

/// What one pass over the links found.
#[derive(Clone, Copy, Default)]
struct Pass {
    worked: bool,
    served: bool,
    /// Requests of ours are still on their way.
    sending: bool,
}

impl Node {
    /// Does some of whatever can be done, and says whether there was any. The caller holds no lock.
    pub fn work(&self) -> bool {
        self.pass(BUDGET, None).worked
    }

    /// Executes all that has arrived, as hardware would have by now.
    pub fn catch_up(&self) {
        self.pass(SLOTS, None);
    }

    fn pass(&self, budget: usize, poller: Option<Poller<'_>>) -> Pass {
        let mut pass = Pass::default();
        let concerns =
            |link: &Affinity| poller.is_none_or(|it| it.looks_around || link.admits(it.lane));
        // A poller's CQ starts empty, and the first link to change that is the one that it needs.
        let mut is_fed = false;
        let mut note_work = |link: &Affinity| {
            if let Some(poller) = poller {
                let was_fed = std::mem::replace(&mut is_fed, poller.queue.has_entries());
                link.note_work(poller.lane, is_fed && !was_fed);
            }
        };
        for peer in &self.peers.roster().all {
            for (link, affinity) in peer.inbound_with_affinity() {
                if concerns(affinity) && link.ring.has_work() && self.serve(peer, link, budget) {
                    // A message is often answered, so the cache line for that sets out now.
                    if let Some(link) = poller.and_then(|it| peer.existing_link(it.lane)) {
                        link.prepare_to_send();
                    }
                    pass.served = true;
                    note_work(affinity);
                }
            }
            let outbound = peer.outbound_with_affinity();
            for (link, affinity) in outbound.filter(|(link, it)| concerns(it) && link.is_busy()) {
                if link.tend(self, peer) {
                    let ours = peer.inbound_with_affinity().filter(|(_, it)| concerns(it));
                    ours.for_each(|(link, _)| link.ring.expect_work());
                    pass.worked = true;
                    note_work(affinity);
                }
                pass.sending |= link.is_busy();
            }
        }
        if let Some(wire) = &self.wire {
            let reader =
                if budget > BUDGET { Reader::Thorough(budget / 8) } else { Reader::Poller };
            let haul = wire.receive(self, reader);
            (pass.worked, pass.served) = (pass.worked | haul.any, pass.served | haul.one_sided);
        }
        if self.has_mail() {
            self.read_mail();
            pass.worked = true;
        }
        pass.worked |= pass.served;
        pass
    }

    #[inline]
    pub fn poll(
        &self,
        queue: &CompletionQueue,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> usize {
        HABITS.with(|habits| {
            let is_fresh = !queue.has_entries();
            let mut pass = Pass::default();
            if is_fresh {
                self.pace(habits);
                self.progress.count_poll();
                if self.progress.timers.is_imminent() {
                    self.keep_time();
                }
                habits.passes.update(|passes| passes.wrapping_add(1));
                let looks_around = habits.empty_polls.get() % PATIENCE == PATIENCE - 1
                    || habits.passes.get().is_multiple_of(BUSY_PATIENCE);
                pass = self.pass(BUDGET, Some(Poller { lane: habits.lane(), queue, looks_around }));
                habits.heard.update(|heard| heard | pass.served);
            }
            let (mut count, mut last) = (0, CompletionOpcode::Send);
            if queue.has_entries() {
                count = queue.pop(self, most, |completion| {
                    last = completion.opcode;
                    take(completion);
                });
                let is_quiet = is_fresh && !pass.sending && !habits.heard.take();
                if is_quiet && last == CompletionOpcode::Write {
                    self.linger(habits, queue);
                }
            }
            self.set_lane_waiting(habits.lane(), count == 0);
            let is_idle = !pass.worked && count == 0;
            habits.empty_polls.update(|polls| if is_idle { polls.wrapping_add(1) } else { 0 });
            count
        })
    }

    #[cold]
    fn keep_time(&self) {
        let now = Instant::now();
        if self.progress.timers.is_due(now) {
            self.wire.iter().for_each(|wire| _ = wire.receive(self, Reader::Thorough(4)));
            self.run_timers(now);
        }
    }

    /// A program whose last write has completed may go on to watch its memory for the answer, where
    /// only a system call can reach it. So wait for that answer here, for as long as that pays.
    fn linger(&self, habits: &Habits, queue: &CompletionQueue) {
        if habits.skips.get() > 0 {
            habits.skips.update(|skips| skips - 1);
            return;
        }
        let poller = Poller { lane: habits.lane(), queue, looks_around: false };
        self.set_lane_waiting(poller.lane, true);
        let start = Instant::now();
        while start.elapsed() < if self.wire.is_some() { LINGER_ON_WIRE } else { LINGER } {
            if (0..4).any(|_| self.pass(BUDGET, Some(poller)).served) {
                habits.misses.set(0);
                return;
            }
        }
        habits.misses.update(|misses| (misses + 1).min(12));
        habits.skips.set((1 << habits.misses.get()) / 8);
    }

    /// Tells peers whether this thread can be expected to look for work again at once.
    pub fn set_waiting(&self, waiting: bool) {
        self.set_lane_waiting(lane(), waiting);
    }

    #[inline]
    fn set_lane_waiting(&self, lane: usize, waiting: bool) {
        let flag = &self.segment.polling[lane % LANES];
        if flag.load(Ordering::Relaxed) != u32::from(waiting) {
            flag.store(waiting.into(), Ordering::Relaxed);
        }
    }

    /// Keeps pollers that share a processor from starving each other. It comes before the look at
    /// the queue: a program that is told of nothing may act on that, and so it must not be old news.
    #[inline]
    fn pace(&self, habits: &Habits) {
        let count = habits.empty_polls.get();
        if count % LOOK_AROUND == LOOK_AROUND - 1
            // A peer on the wire may be on this machine too, and cannot be seen.
            && (self.wire.is_some() || self.shares_processor() || count % GIVE_WAY == GIVE_WAY - 1)
        {
            thread::yield_now();
        }
    }

    /// Tells peers where this thread waits for work, and returns that.
    pub fn show_processor(&self) -> u32 {
        let ours = thread::processor().wrapping_add(1);
        if self.segment.processor.load(Ordering::Relaxed) != ours {
            self.segment.processor.store(ours, Ordering::Relaxed);
        }
        ours
    }

    fn shares_processor(&self) -> bool {
        let ours = self.show_processor();
        let roster = self.peers.roster();
        let others = roster.all.iter().filter(|peer| peer.member != self.member);
        others
            .filter_map(|peer| peer.segment())
            .any(|theirs| theirs.processor.load(Ordering::Relaxed) == ours)
    }
}
