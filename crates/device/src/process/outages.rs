//! Follows the rules that the clock sets off: a port that is down, GIDs that have moved, and an
//! adapter that has failed.
//!
//! Whoever needs to know brings the state up to date, so it is never behind the clock or a
//! `softverbs fault` that has returned. The progress thread does so for a program that sleeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use softverbs_observe::faults::{RuleSet, TimedState, read_timed_rules};
use softverbs_observe::log::Log;
use softverbs_os::clock;
use softverbs_os::fabric::{Board, MemberId, Notice};
use softverbs_os::mapping::Mapped;
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::limits::MAX_ADAPTERS;

use super::contexts::{Contexts, OpenContext};
use super::progress::Progress;
use super::subnet::Attachment;

const NEVER: u64 = u64::MAX;

pub struct Outages {
    pub member: MemberId,
    pub log: Arc<Log>,
    pub board: Arc<Mapped<Board>>,
    pub rules: Arc<RuleSet>,
    pub contexts: Arc<Contexts>,
    pub subnet: Arc<Attachment>,
    pub progress: Arc<Progress>,
    /// The host's ports, by their indices.
    pub adapters: Vec<Adapter>,
    pub state: State,
}

/// The masks have a bit for each adapter.
#[derive(Default)]
pub struct State {
    /// It holds for this epoch of the fabric's rules, and until this time of the clock.
    epoch: AtomicU64,
    until: AtomicU64,
    down: AtomicU64,
    moved: AtomicU64,
    /// Some context has failed; and its QPs have yet to follow.
    has_failures: AtomicBool,
    has_new_failures: AtomicBool,
    has_left: AtomicBool,
    history: Lock<History>,
}

#[derive(Default)]
struct History {
    /// When the state was last brought up to date.
    last: Option<Duration>,
    /// Adapters that cannot be opened.
    failed: u64,
}

impl Outages {
    #[inline]
    pub fn port_is_down(&self, adapter: u8) -> bool {
        self.state.down.load(Ordering::Relaxed) >> adapter & 1 != 0
    }

    /// The port with its GID table as it is now.
    pub fn present(&self, adapter: Adapter) -> Adapter {
        self.follow();
        let has_moved_gids = self.state.moved.load(Ordering::Relaxed) >> adapter.index & 1 != 0;
        Adapter { has_moved_gids, ..adapter }
    }

    /// Whether the adapter has failed under the context with this serial number.
    #[inline]
    pub fn has_failed(&self, serial: u64) -> bool {
        self.state.has_failures.load(Ordering::Relaxed)
            && self.contexts.all().iter().any(|it| it.serial == serial && it.has_failed())
    }

    /// Whether an adapter has failed since the last call.
    pub fn take_new_failures(&self) -> bool {
        let flag = &self.state.has_new_failures;
        flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Acquire) // Pairs with `advance`.
    }

    /// Whether a `device-fatal` rule holds for the adapter.
    pub fn is_failing(&self, adapter: u8) -> bool {
        self.state.history.lock().failed >> adapter & 1 != 0
    }

    /// Whether a context that has just been opened may stay so.
    pub fn may_open(&self, context: &OpenContext) -> bool {
        let is_failing = self.is_failing(context.adapter.index);
        self.publish();
        !is_failing
    }

    /// Brings the state up to date. It takes no lock of a QP, so the caller may hold one.
    #[inline]
    pub fn follow(&self) {
        // Acquire: pairs with the end of `advance`.
        if self.state.epoch.load(Ordering::Acquire) != self.board.rules.epoch().into()
            || clock::has_reached(self.state.until.load(Ordering::Acquire))
        {
            self.advance();
        }
    }

    /// The time until an outage begins or ends.
    pub fn time_to_next_change(&self) -> Option<Duration> {
        let until = self.state.until.load(Ordering::Acquire);
        (until != NEVER).then(|| Duration::from_nanos(until).saturating_sub(clock::uptime()))
    }

    #[cold]
    fn advance(&self) {
        let (state, history) = (&self.state, &mut *self.state.history.lock());
        let (epoch, now) = (self.board.rules.epoch(), clock::uptime());
        let TimedState { down, moved, failed, until } =
            read_timed_rules(&self.rules.current(), &self.adapters, history.last.replace(now), now);
        if !state.has_left.load(Ordering::Relaxed) {
            self.set_down(down.lately);
            self.set_moved(moved.lately);
            self.set_moved(moved.now);
            self.set_down(down.now);
        }
        history.failed = failed.now;
        for context in self.contexts.all() {
            if failed.lately >> context.adapter.index & 1 != 0 && !context.has_failed() {
                state.has_failures.store(true, Ordering::Relaxed);
                context.fail();
                state.has_new_failures.store(true, Ordering::Release);
            }
        }
        state.until.store(until.map_or(NEVER, |until| until.as_nanos() as u64), Ordering::Release);
        state.epoch.store(epoch.into(), Ordering::Release);
        self.progress.poller.wake();
    }

    /// Whoever hears an event finds the state changed, and peers do too.
    fn set_down(&self, down: u64) {
        let changed = self.state.down.swap(down, Ordering::Relaxed) ^ down;
        self.publish();
        let mut notice = Notice::empty();
        notice.set(Notice::CAPTURES, self.log.settings.capture.is_some());
        notice.set(Notice::PORT_DOWN, down != 0);
        self.board.post(self.member, notice);
        for index in (0..MAX_ADAPTERS).filter(|index| changed >> index & 1 != 0) {
            let is_down = self.port_is_down(index);
            let event = if is_down { EventKind::PortError } else { EventKind::PortActive };
            self.contexts.raise(index, event);
        }
    }

    fn set_moved(&self, moved: u64) {
        let changed = self.state.moved.swap(moved, Ordering::Relaxed) ^ moved;
        for index in (0..MAX_ADAPTERS).filter(|index| changed >> index & 1 != 0) {
            self.contexts.raise(index, EventKind::GidChange);
        }
    }

    /// Shows peers and management programs which ports are down.
    fn publish(&self) {
        for adapter in self.contexts.all().iter().flat_map(|context| context.ports()) {
            self.log.segment.set_unplugged(adapter, self.port_is_down(adapter.index));
        }
        self.subnet.publish_outages(|adapter| self.port_is_down(adapter.index));
    }

    /// The process is leaving the fabric.
    pub fn take_down_notice(&self) {
        self.state.has_left.store(true, Ordering::Relaxed);
        self.board.post(self.member, Notice::empty());
    }
}
