//! The rules that the clock sets off: a port that is down, GIDs that have moved, and an
//! adapter that has failed.

use std::time::Duration;

use softverbs_fault::{Action, Phase};
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;

use super::rule_set::{ActiveRules, RuleSet};

/// The adapters that rules of one kind hold for, with a bit for each.
#[derive(Default)]
pub struct AdapterMasks {
    pub now: u64,
    /// At any time since the last look, which is long ago if the process was stopped.
    pub lately: u64,
}

#[derive(Default)]
pub struct TimedState {
    pub down: AdapterMasks,
    pub moved: AdapterMasks,
    pub failed: AdapterMasks,
    /// When a rule next begins or ceases to hold.
    pub until: Option<Duration>,
}

/// Whether the port is down now, by a rule or for lack of a cable. The process need not have opened it.
pub fn is_ruled_down(settings: &Settings, adapter: Adapter) -> bool {
    !adapter.profile.port.is_up || holds_now(settings, adapter, &Action::PortDown)
}

/// Likewise, the port with its GID table as the rules have it now.
pub fn with_ruled_gids(settings: &Settings, adapter: Adapter) -> Adapter {
    Adapter { has_moved_gids: holds_now(settings, adapter, &Action::GidChange), ..adapter }
}

/// A rule that a program such as `ibstat` sees in this way has fired.
fn holds_now(settings: &Settings, adapter: Adapter, action: &Action) -> bool {
    let rules = RuleSet::of(settings).current();
    let holding = rules.0.iter().filter(|active| {
        let rule = &active.listed.rule;
        rule.action == *action && rule.covers(adapter) && active.holds_now()
    });
    holding.inspect(|active| active.count_firing()).count() > 0
}

/// What the rules ask of a process with these `adapters`. Both times are since the machine started.
pub fn read_timed_rules(
    rules: &ActiveRules,
    adapters: &[Adapter],
    last_look: Option<Duration>,
    now: Duration,
) -> TimedState {
    let mask_of = |covers: &dyn Fn(Adapter) -> bool| {
        adapters.iter().filter(|&&it| covers(it)).fold(0, |mask, it| mask | 1 << it.index)
    };
    let uncabled = mask_of(&|adapter| !adapter.profile.port.is_up);
    let down = AdapterMasks { now: uncabled, lately: uncabled };
    let mut state = TimedState { down, ..TimedState::default() };
    for active in rules.0.iter() {
        let (rule, start) = (&active.listed.rule, active.listed.start);
        let (masks, effect) = match rule.action {
            Action::PortDown => (&mut state.down, "loses its link"),
            Action::GidChange => (&mut state.moved, "has its GIDs moved"),
            Action::DeviceFatal => (&mut state.failed, "fails"),
            _ => continue,
        };
        let phase = rule.phase(now.saturating_sub(start));
        state.until =
            rule.end_of(phase).map(|age| start + age).into_iter().chain(state.until).min();
        let mask = mask_of(&|adapter| rule.covers(adapter));
        let has_begun_lately = last_look.is_some_and(|last| last < start + rule.after());
        if mask != 0 && (phase == Phase::During || phase == Phase::Past && has_begun_lately) {
            masks.lately |= mask;
            masks.now |= if phase == Phase::During { mask } else { 0 };
            let first = adapters[mask.trailing_zeros() as usize];
            let name = first.device_name();
            if mask != mask_of(&|adapter| adapter.device_name() == name) & mask {
                active.fire(format_args!("each adapter {effect}"));
            } else if mask.is_power_of_two() && first.profile.port.count > 1 {
                active.fire(format_args!("port {} of {name} {effect}", first.port_num()));
            } else {
                active.fire(format_args!("{name} {effect}"));
            }
        }
    }
    state
}
