//! Runs the scheduler of `--chaos` on this process's memory, CQs and timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use softverbs_chaos::{CqSchedule, Due, Effects, Entry, Memory, Plan, Scheduler, Store};
use softverbs_os::fork::ProcessLocal;
use softverbs_os::mapping::as_atomic;
use softverbs_os::settings::{FabricName, Settings};
use softverbs_os::sync::Lock;
use softverbs_os::{checkers, pinned, thread};
use softverbs_proto::ids::Key;
use softverbs_proto::region::{Access, Region};

use super::cq::Credit;
use super::memory::OwnMemory;
use super::progress::Progress;
use super::timers::Timer;

/// Far longer than anything is held.
const LONGEST_DRAIN: Duration = Duration::from_millis(200);

/// What adding a completion takes besides the completion.
#[derive(Clone, Copy)]
pub struct Token {
    pub solicited: bool,
    pub credit: Credit,
}

/// Where the stores and completions go that the scheduler lets go of.
pub struct Outlet<'a> {
    pub memory: OwnMemory<'a>,
    pub progress: &'a Progress,
    pub complete: &'a dyn Fn(Entry<Token>),
}

impl Effects<Token> for Outlet<'_> {
    fn load(&mut self, key: Key, address: u64, bytes: &mut [u8]) {
        let (map, to) = (self.memory.segment.page_map(key), as_atomic(bytes));
        // SAFETY: the responder has checked the range. The store that follows reports what is amiss.
        let _ = checkers::unreported(|| unsafe { pinned::load(map, to, address, |_| {}) });
    }

    fn store(&mut self, store: Store, bytes: &mut [u8]) {
        let Store { key, address, ends_message, receiver, .. } = store;
        let memory = OwnMemory { receiver, ..self.memory };
        // SAFETY: the range was registered for writing when the scheduler got it, and deregistration
        // has the scheduler make its stores first. Its pages are pinned, so the store cannot fail.
        let _ = unsafe { memory.store(key, address, as_atomic(bytes), ends_message) };
    }

    fn complete(&mut self, entry: Entry<Token>) {
        (self.complete)(entry);
    }
}

/// How many QPs and CQs the process has made on a fabric.
#[derive(Default)]
struct Ordinals {
    qps: AtomicUsize,
    cqs: AtomicUsize,
}

impl Ordinals {
    /// The counts outlast a context, so that a test which opens one for each round gets new decisions.
    fn on(fabric: &FabricName) -> Arc<Self> {
        static LATEST: ProcessLocal<Lock<(FabricName, Arc<Ordinals>)>> = ProcessLocal::new();
        let latest = &mut *LATEST.get_or_init(Lock::default).lock();
        if latest.0 != *fabric {
            *latest = (fabric.clone(), Arc::default());
        }
        latest.1.clone()
    }
}

struct State {
    scheduler: Scheduler<Token>,
    /// The earliest timer that has been set.
    timer: Option<Instant>,
}

pub struct Chaos {
    plan: Plan,
    ordinals: Arc<Ordinals>,
    state: Lock<State>,
    /// Held while requests are let go, so that those of different QPs leave in their order.
    running: Lock<()>,
    /// Something is held, or is just being let go.
    is_busy: AtomicBool,
}

impl Chaos {
    /// `None` if the settings take no freedom.
    pub fn new(settings: &Settings) -> Option<Box<Self>> {
        let plan = Plan { freedoms: settings.chaos, seed: settings.seed };
        (!plan.freedoms.is_empty()).then(|| {
            Box::new(Self {
                plan,
                ordinals: Ordinals::on(&settings.fabric),
                state: Lock::new(State { scheduler: Scheduler::new(plan), timer: None }),
                running: Lock::default(),
                is_busy: AtomicBool::new(false),
            })
        })
    }

    pub fn next_qp(&self) -> usize {
        self.ordinals.qps.fetch_add(1, Ordering::Relaxed)
    }

    pub fn next_cq(&self) -> Box<CqSchedule> {
        Box::new(CqSchedule::new(self.plan, self.ordinals.cqs.fetch_add(1, Ordering::Relaxed)))
    }

    /// Runs `action`, and then sets the timer for whatever is held.
    pub fn with<T>(
        &self,
        outlet: &mut Outlet<'_>,
        action: impl FnOnce(&mut Scheduler<Token>, &mut Outlet<'_>, Instant) -> T,
    ) -> T {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let result = action(&mut state.scheduler, outlet, now);
        self.publish(state, outlet, now);
        result
    }

    fn publish(&self, State { scheduler, timer }: &mut State, outlet: &Outlet<'_>, now: Instant) {
        let holds_arrivals = u32::from(scheduler.holds_arrivals());
        // Release: a sender that sees it cleared may read what was held.
        outlet.memory.segment.holds_arrivals.store(holds_arrivals, Ordering::Release);
        if let Some(due) = scheduler.next_due().filter(|&due| timer.is_none_or(|set| due < set)) {
            *timer = Some(due);
            outlet.progress.set_timer(now, due, Timer::Chaos, true);
        }
        self.is_busy.store(timer.is_some(), Ordering::Relaxed);
    }

    /// Its timer has expired. `act` gets what the scheduler cannot do itself.
    pub fn run(&self, outlet: &mut Outlet<'_>, act: impl Fn(Due)) {
        let _running = self.running.lock();
        loop {
            let (mut state, now) = (self.state.lock(), Instant::now());
            let due = state.scheduler.take_due(now, outlet);
            state.timer.take_if(|timer| due.is_none() && *timer <= now);
            self.publish(&mut state, outlet, now);
            drop(state);
            match due {
                Some(due) => act(due),
                None => return,
            }
        }
    }

    /// For a process that is about to end, perhaps from a signal handler: gives the progress thread
    /// time for what is held. It takes no lock.
    pub fn drain(&self) {
        let start = Instant::now();
        while self.is_busy.load(Ordering::Relaxed) && start.elapsed() < LONGEST_DRAIN {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Whether stores to the region can be made late, and in which order.
pub fn memory_of(region: Option<Region>) -> Memory {
    match region.filter(Region::is_pinned).map(|it| it.access) {
        None => Memory::Unpinned,
        Some(access) if access.contains(Access::RELAXED_ORDERING) => Memory::Relaxed,
        Some(_) => Memory::Ordered,
    }
}
