//! The rules that the clock sets off: a port that is down, and an adapter that has failed.
//!
//! Whoever needs to know brings the state up to date, so it is never behind the clock or a
//! `softverbs fault` that has returned. The progress thread does so for a program that sleeps.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use softverbs_fault::{Action, Phase};
use softverbs_os::clock;
use softverbs_os::fabric::Notice;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::limits::MAX_ADAPTERS;

use super::book::{Book, Entry};
use crate::node::Node;
use crate::node::adapters::Opening;

const NEVER: u64 = u64::MAX;

/// The masks have a bit for each adapter.
#[derive(Default)]
pub struct Outages {
    /// The state holds for this epoch of the fabric's rules, and until these nanoseconds of uptime.
    epoch: AtomicU64,
    until: AtomicU64,
    down: AtomicU64,
    /// Some context has failed; and its QPs have yet to follow.
    has_victims: AtomicBool,
    needs_sweep: AtomicBool,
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

/// The adapters that rules of one kind hold for.
#[derive(Default)]
struct Struck {
    now: u64,
    /// At any time since the last look, which a stopped process makes a long one.
    lately: u64,
}

fn members(mask: u64) -> impl Iterator<Item = u8> {
    (0..MAX_ADAPTERS).filter(move |index| mask >> index & 1 != 0)
}

/// Whether a rule has the port down now, for a process that need not have opened its adapter.
pub fn is_ruled_down(settings: &Settings, adapter: Adapter) -> bool {
    let holds = |entry: &Entry| {
        let rule = &entry.listed.rule;
        matches!(rule.action, Action::PortDown)
            && rule.device().is_none_or(|index| index == adapter.index)
            && entry.phase(clock::uptime()) == Phase::During
    };
    Book::of(settings).open().entries().iter().any(holds)
}

impl Node {
    pub fn port_is_down(&self, adapter: u8) -> bool {
        self.faults.outages.down.load(Ordering::Relaxed) >> adapter & 1 != 0
    }

    /// Whether the adapter has failed under the context with this serial number.
    pub fn has_failed(&self, context: u64) -> bool {
        let is_victim = |opening: &Opening| opening.serial == context && opening.has_failed();
        self.faults.outages.has_victims.load(Ordering::Relaxed)
            && self.adapters.openings().iter().any(|opening| is_victim(opening))
    }

    /// Whether a context that has just been opened may stay so.
    pub fn may_open(&self, opening: &Opening) -> bool {
        let failed = self.faults.outages.history.lock().failed;
        self.segment.set_unplugged(opening.adapter, self.port_is_down(opening.adapter.index));
        self.publish_outages();
        failed >> opening.adapter.index & 1 == 0
    }

    /// Takes no lock of a QP, so the caller may hold one.
    pub fn follow_outages(&self) {
        let (outages, epoch) = (&self.faults.outages, self.faults.board.rules.epoch().into());
        // Acquire: pairs with the end of `advance`.
        let is_current = outages.epoch.load(Ordering::Acquire) == epoch
            && self.time_to_next_outage().is_none_or(|left| !left.is_zero());
        if !is_current {
            self.advance();
        }
    }

    /// Or to the end of one.
    pub fn time_to_next_outage(&self) -> Option<Duration> {
        let until = self.faults.outages.until.load(Ordering::Acquire);
        (until != NEVER).then(|| Duration::from_nanos(until).saturating_sub(clock::uptime()))
    }

    #[cold]
    fn advance(&self) {
        let outages = &self.faults.outages;
        let history = &mut *outages.history.lock();
        let (epoch, now) = (self.faults.board.rules.epoch(), clock::uptime());
        let ([down, failed], until) = self.read_timed_rules(history.last.replace(now), now);
        if !outages.has_left.load(Ordering::Relaxed) {
            self.set_down(down.lately);
            self.set_down(down.now);
        }
        history.failed = failed.now;
        for opening in self.adapters.openings() {
            if failed.lately >> opening.adapter.index & 1 != 0 && !opening.has_failed() {
                outages.has_victims.store(true, Ordering::Relaxed);
                opening.fail();
                outages.needs_sweep.store(true, Ordering::Release);
            }
        }
        let until = until.map_or(NEVER, |until| until.as_nanos() as u64);
        outages.until.store(until, Ordering::Release);
        outages.epoch.store(epoch.into(), Ordering::Release);
        self.progress.poller.wake();
    }

    /// What `port-down` and `device-fatal` ask for, and when that next changes.
    fn read_timed_rules(
        &self,
        last: Option<Duration>,
        now: Duration,
    ) -> ([Struck; 2], Option<Duration>) {
        let (mut pages, mut changes) = (self.faults.book.open(), Vec::new());
        let [mut down, mut failed] = <[Struck; 2]>::default();
        let present = u64::MAX >> (64 - u32::from(self.settings.devices.clamp(1, 64)));
        for at in 0..pages.entries().len() {
            let entry = &pages.entries()[at];
            let (rule, start, phase) = (&entry.listed.rule, entry.listed.start, entry.phase(now));
            let (struck, effect) = match rule.action {
                Action::PortDown => (&mut down, "loses its link"),
                Action::DeviceFatal => (&mut failed, "fails"),
                _ => continue,
            };
            changes.extend(rule.end_of(phase).map(|age| start + age));
            let mask = rule.device().map_or(present, |index| 1 << index) & present;
            let has_begun_lately = last.is_some_and(|last| last < start + rule.after());
            if mask != 0 && (phase == Phase::During || phase == Phase::Past && has_begun_lately) {
                struck.lately |= mask;
                struck.now |= if phase == Phase::During { mask } else { 0 };
                match mask.is_power_of_two() {
                    true => pages.fire(at, format_args!("soft{} {effect}", mask.ilog2())),
                    false => pages.fire(at, format_args!("each adapter {effect}")),
                }
            }
        }
        ([down, failed], changes.into_iter().min())
    }

    /// Whoever hears an event finds the state changed, and peers do too.
    fn set_down(&self, down: u64) {
        let changed = self.faults.outages.down.swap(down, Ordering::Relaxed) ^ down;
        for Opening { adapter, .. } in self.adapters.openings().iter().map(|opening| &**opening) {
            self.segment.set_unplugged(*adapter, self.port_is_down(adapter.index));
        }
        self.publish_outages();
        self.post_notice(down != 0);
        for index in members(changed) {
            let is_down = self.port_is_down(index);
            let event = if is_down { EventKind::PortError } else { EventKind::PortActive };
            self.adapters.raise(index, event);
        }
    }

    /// For the progress thread, which holds no QP.
    pub fn attend_to_outages(&self) {
        self.follow_outages();
        let needs_sweep = &self.faults.outages.needs_sweep;
        if needs_sweep.load(Ordering::Relaxed) && needs_sweep.swap(false, Ordering::Acquire) {
            self.qps.iter().for_each(|slot| _ = slot.with(|qp| qp.follow_adapter(self)));
            self.mourners.lock().iter().for_each(|mourner| mourner());
        }
    }

    /// The process is leaving the fabric.
    pub fn take_down_notice(&self) {
        self.faults.outages.has_left.store(true, Ordering::Relaxed);
        self.faults.board.post(self.member, Notice::empty());
    }
}
