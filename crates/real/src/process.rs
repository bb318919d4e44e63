//! This process as a member of its fabric, through which `status`, `fault add` and peers find it.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_chaos::Plan;
use softverbs_observe::faults::RuleSet;
use softverbs_observe::log::Log;
use softverbs_observe::{Error, journal};
use softverbs_os::fabric::{Board, Fabric, MemberId};
use softverbs_os::fork::Generation;
use softverbs_os::mapping::Mapped;
use softverbs_os::poller::Poller;
use softverbs_os::settings::Settings;
use softverbs_os::socket::Listener;
use softverbs_shm::segment::Segment;

/// Stands in for the fabric's board in a forked child, which does not inherit that mapping.
static NO_BOARD: MaybeUninit<Board> = MaybeUninit::zeroed();
static BOARD: AtomicPtr<Board> = AtomicPtr::new(NO_BOARD.as_ptr().cast_mut());

/// [`rules_epoch`] is never this.
pub const NEVER: u64 = u64::MAX;

/// Differs after any change to the fabric's fault rules.
#[inline(always)]
pub fn rules_epoch() -> u64 {
    // SAFETY: zeroes are a valid board, and a process keeps its own mapped for ever.
    unsafe { &*BOARD.load(Ordering::Relaxed) }.rules.epoch().into()
}

extern "C" fn forget_board() {
    BOARD.store(NO_BOARD.as_ptr().cast_mut(), Ordering::Relaxed);
}

/// It is never dropped.
pub struct Process {
    pub generation: Generation,
    pub log: Arc<Log>,
    pub fabric: Fabric,
    pub member: MemberId,
    pub listener: Listener,
    pub rules: Arc<RuleSet>,
    /// What our thread waits on.
    pub poller: Poller,
    _board: Arc<Mapped<Board>>,
}

impl Process {
    pub fn join() -> Result<&'static Self, Error> {
        let settings = Settings::from_env()?;
        let (fabric, segment) = (Fabric::join(&settings)?, Arc::new(Segment::create()?));
        let (board, poller) = (Arc::new(fabric.board()?), Poller::new()?);
        if settings.strict {
            softverbs_os::heap::check_room()?;
        }
        let (member, listener) = fabric.enrol()?;
        journal::open(&segment.journal, member);
        segment.journal.is_real.store(1, Ordering::Relaxed);
        let rules = RuleSet::of(&settings);
        rules.follow(&board);
        // SAFETY: the handler lives as long as the process: the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(forget_board)) };
        BOARD.store(ptr::from_ref::<Board>(&board).cast_mut(), Ordering::Relaxed);
        let (generation, log) = (Generation::current(), Log::new(&settings, &segment));
        Ok(Box::leak(Box::new(Self {
            generation,
            log,
            fabric,
            member,
            listener,
            rules,
            poller,
            _board: board,
        })))
    }

    /// False in a forked child. That has our memory, but neither the shared memory nor a chance at the
    /// locks, so its calls on inherited objects go straight to the provider.
    pub fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    pub fn settings(&self) -> &Settings {
        &self.log.settings
    }

    pub fn plan(&self) -> Plan {
        Plan { freedoms: self.settings().chaos, seed: self.settings().seed }
    }

    /// Whether every request and every completion needs a closer look.
    pub fn is_careful(&self) -> bool {
        self.settings().strict || !self.settings().chaos.is_empty()
    }
}
