//! One pass over all that can have work: the links, the UDP port and the mailbox. And the timers.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_chaos::Due;
use softverbs_os::mapping::prefetch;
use softverbs_os::sync::AtomicU64;
use softverbs_os::thread::Backoff;
use softverbs_shm::ring::Slot;

use super::state::Runtime;
use super::{mail, packets, requests, responses, waits};
use crate::carrier::shm::{Affinity, Peer, SLOTS};
use crate::carrier::udp::inbox::Reader;
use crate::process::cq::CompletionQueue;
use crate::process::timers::Timer;
use crate::qp::{QpSlot, sending};
use crate::responder::arrival;

/// Requests executed from one link in one poll. More would let arrivals outrun the program's
/// reposting of receives.
const BUDGET: usize = 32;
const SETTLING_TIME: Duration = Duration::from_millis(5);

/// A thread that polls a CQ.
#[derive(Clone, Copy)]
pub struct Poller<'a> {
    pub lane: usize,
    pub queue: &'a CompletionQueue,
    pub other_lanes: OtherLanes,
    pub expected: &'a Expected,
}

/// Which links of other lanes a poller serves too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherLanes {
    None,
    /// It has work of its own. Serving a link that another thread serves would cost that thread the
    /// bias of its locks.
    Neglected,
    /// It has waited for a while.
    All,
}

impl Poller<'_> {
    #[inline(always)]
    fn serves(&self, link: &Affinity) -> bool {
        link.admits(self.lane)
            || self.other_lanes == OtherLanes::All
            || self.other_lanes == OtherLanes::Neglected && link.seems_neglected()
    }
}

/// Where the next request and the next acknowledgement are likely to show.
pub struct Expected {
    slot: Cell<*const Slot>,
    acknowledgement: Cell<*const AtomicU64>,
}

impl Expected {
    pub const fn nowhere() -> Self {
        Self { slot: Cell::new(ptr::null()), acknowledgement: Cell::new(ptr::null()) }
    }

    /// A pass looks at these halfway through a poll. Fetching them at the start as well halves the
    /// time for which a change goes unnoticed.
    #[inline(always)]
    pub fn prefetch(&self) {
        let lines: [*const u8; 2] = [self.slot.get().cast(), self.acknowledgement.get().cast()];
        // An address that is not mapped would cost a walk of the page tables each time.
        lines.into_iter().filter(|line| !line.is_null()).for_each(prefetch);
    }
}

/// What one pass has found.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    pub has_worked: bool,
    /// It has executed a request.
    pub has_served: bool,
    /// Requests of ours are still on their way.
    pub is_sending: bool,
}

/// Does some of whatever can be done, and returns whether there was any.
pub fn work(runtime: &Runtime) -> bool {
    visit_all(runtime, BUDGET).has_worked
}

/// Executes all that has arrived, as hardware would have by now.
pub fn catch_up(runtime: &Runtime) {
    visit_all(runtime, SLOTS);
}

/// Gives what is on its way to or from a QP a moment to arrive. On hardware it would have by the time
/// the kernel gets round to a change of state, and programs count on that.
pub fn settle(runtime: &Runtime, slot: &QpSlot) {
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    runtime.process().doorbells.serve(true);
    slot.with(|qp| sending::hurry(&runtime.endpoint, qp));
    catch_up(runtime);
    while slot.with(|qp| qp.is_moving()) == Some(true) && start.elapsed() < SETTLING_TIME {
        if !work(runtime) {
            backoff.pause();
        }
    }
}

#[inline(never)]
fn visit_all(runtime: &Runtime, budget: usize) -> Pass {
    visit(runtime, &runtime.endpoint.peers.list().all, budget, None)
}

/// A pass for a thread that polls. It leaves out the peers that are idle.
#[inline(never)]
pub fn for_poller(runtime: &Runtime, poller: Poller<'_>) -> Pass {
    runtime.workers[poller.lane].with_peers(
        &runtime.endpoint,
        #[inline(always)]
        |peers| visit(runtime, peers, BUDGET, Some(poller)),
    )
}

#[inline(always)]
fn visit(
    runtime: &Runtime,
    peers: &[Arc<Peer>],
    budget: usize,
    poller: Option<Poller<'_>>,
) -> Pass {
    let mut pass = Pass::default();
    let concerns = |link: &Affinity| poller.is_none_or(|it| it.serves(link));
    // Remember which link first added a completion to the poller's CQ, so that this thread keeps
    // polling that link.
    let mut is_fed = false;
    let mut note_work = |link: &Affinity| {
        if let Some(poller) = poller {
            let was_fed = std::mem::replace(&mut is_fed, poller.queue.has_entries());
            link.note_work(poller.lane, is_fed && !was_fed);
        }
    };
    for peer in peers {
        for (link, affinity) in
            peer.outbound_with_affinity().filter(|(link, it)| concerns(it) && link.is_busy())
        {
            poller
                .inspect(|it| it.expected.acknowledgement.set(link.memory.ring.acknowledgement()));
            let reply = poller.map_or(ptr::null(), |it| it.expected.slot.get());
            if responses::poll(runtime, peer, link, reply) {
                pass.has_worked = true;
                note_work(affinity);
            }
            pass.is_sending |= link.is_busy();
        }
        for (link, affinity) in peer.inbound_with_affinity() {
            if concerns(affinity)
                && link.ring.has_work()
                && requests::execute(runtime, peer, link, budget)
            {
                poller.inspect(|it| it.expected.slot.set(link.ring.next_slot()));
                pass.has_served = true;
                note_work(affinity);
            }
        }
    }
    if let Some(udp) = &runtime.endpoint.udp {
        let reader = if budget > BUDGET { Reader::Thorough(budget / 8) } else { Reader::Poller };
        let summary = packets::receive(runtime, udp, reader);
        pass.has_worked |= summary.has_worked;
        pass.has_served |= summary.has_one_sided;
    }
    if mail::has_mail(runtime) {
        mail::read(runtime);
        pass.has_worked = true;
    }
    pass.has_worked |= pass.has_served;
    pass
}

/// The caller has read the UDP port since `now`, because a response that waits there is not late.
pub fn run_timers(runtime: &Runtime, now: Instant) {
    let process = runtime.process();
    process.outages.follow();
    while let Some(timer) = process.progress.timers.take_due(now) {
        match timer {
            Timer::Qp(index) => {
                _ = runtime.qps.with(index, |qp| sending::handle_timer(&runtime.endpoint, qp))
            }
            Timer::Cq(index) => process.cqs.queues.at(index).timer_expired(now),
            Timer::Wait(index) => waits::look(process, index, now),
            Timer::Chaos => process.run_scheduler(|due| act_on(runtime, due)),
            Timer::Arrival => responses::deliver_delayed(runtime),
            Timer::PeerExit => runtime.tell_of_exit(),
        }
    }
}

fn act_on(runtime: &Runtime, due: Due) {
    match due {
        Due::Transmit(qpn) => {
            if let Some((index, _)) = runtime.process().segment.qp(qpn) {
                runtime.qps.with(index, |qp| sending::transmit(&runtime.endpoint, qp, false));
            }
        }
        Due::Deliver(request, mut payload) => {
            arrival::deliver(runtime.process(), &request, &mut payload)
        }
    }
}
