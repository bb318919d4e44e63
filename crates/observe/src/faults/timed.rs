//! The rules that the clock sets off: a port that is down, and an adapter that has failed.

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
    pub failed: AdapterMasks,
    /// When a rule next begins or ceases to hold.
    pub until: Option<Duration>,
}

/// Whether a rule has the port down now, for a process that need not have opened its adapter.
pub fn is_ruled_down(settings: &Settings, adapter: Adapter) -> bool {
    RuleSet::of(settings).current().0.iter().any(|active| {
        let rule = &active.listed.rule;
        matches!(rule.action, Action::PortDown)
            && rule.device().is_none_or(|index| index == adapter.index)
            && active.holds_now()
    })
}

/// What the rules ask of a process with this many `adapters`. Both times are since the machine started.
pub fn read_timed_rules(
    rules: &ActiveRules,
    adapters: u8,
    last_look: Option<Duration>,
    now: Duration,
) -> TimedState {
    let (mut state, present) = (TimedState::default(), u64::MAX >> (64 - adapters.clamp(1, 64)));
    for active in rules.0.iter() {
        let (rule, start) = (&active.listed.rule, active.listed.start);
        let (masks, effect) = match rule.action {
            Action::PortDown => (&mut state.down, "loses its link"),
            Action::DeviceFatal => (&mut state.failed, "fails"),
            _ => continue,
        };
        let phase = rule.phase(now.saturating_sub(start));
        state.until =
            rule.end_of(phase).map(|age| start + age).into_iter().chain(state.until).min();
        let mask = rule.device().map_or(present, |index| 1 << index) & present;
        let has_begun_lately = last_look.is_some_and(|last| last < start + rule.after());
        if mask != 0 && (phase == Phase::During || phase == Phase::Past && has_begun_lately) {
            masks.lately |= mask;
            masks.now |= if phase == Phase::During { mask } else { 0 };
            match mask.is_power_of_two() {
                true => active.fire(format_args!("soft{} {effect}", mask.ilog2())),
                false => active.fire(format_args!("each adapter {effect}")),
            }
        }
    }
    state
}
