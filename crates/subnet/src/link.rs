//! A link's state machine (IBA 7.2), for both of its ends in one word.

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::profile::Profile;
use softverbs_topology::{Speed, Width};

use crate::bits::Bits;
use crate::counters::Counter;
use crate::layout::link::{ABSENT, DISABLED, FAILURES, PULLED, PortState, SPEED, STATE, WIDTH};
use crate::layout::opa::{DownReason, info};
use crate::layout::trap::Trap;
use crate::layout::{header, switch_info};
use crate::mad::Status;
use crate::speeds::{negotiate, set_ability};
use crate::state::{Changes, Node, Port, Subnet};

pub(crate) fn lay_cable(port: Port<'_>, absent: bool) {
    port.link().0.store(trained(port, ABSENT.with(0, absent.into())), Relaxed);
}

/// The word after the link has gone down, and come up again if it can.
fn trained(port: Port<'_>, mut word: u64) -> u64 {
    let blocked = [ABSENT, PULLED, DISABLED[0], DISABLED[1]].iter().any(|it| it.of(word) != 0);
    word = FAILURES.with(word, FAILURES.of(word) + u64::from(STATE[0].of(word) != 0));
    let Some(peer) = port.peer() else { return word };
    let (width, speed) = negotiate(port, peer);
    word = SPEED.with(WIDTH.with(word, width as u64), speed as u64);
    let state = if blocked { 0 } else { PortState::Init as u64 };
    STATE[1].with(STATE[0].with(word, state), state)
}

/// Trains the link anew, unless `change` gives `None`.
fn retrain(
    port: Port<'_>,
    reason: DownReason,
    changes: &mut Changes,
    change: impl Fn(u64) -> Option<u64>,
) {
    let word = port.link().0;
    if change(word.load(Relaxed)).is_none() {
        return;
    }
    // Before as well as after, so that if we die in between, someone else finishes the job.
    port.subnet.want_sweep();
    let change = |old| Some(trained(port, change(old)?));
    let Ok(old) = word.fetch_update(Relaxed, Relaxed, change) else { return };
    port.subnet.want_sweep();
    let was_up = STATE[0].of(old) != 0;
    for side in [Some(port), port.peer()].into_iter().flatten() {
        changes.note(side);
        side.add(Counter::LinkDowned, was_up.into());
        if was_up && port.subnet.is_omni_path() {
            note_opa_failure(side, side == port, reason);
        }
        if (was_up || side.state() != PortState::Down) && side.node().is_switch() {
            switch_info::PORT_STATE_CHANGE.store(side.node().switch_info(), true);
            side.end().raise(Trap::LinkState, changes);
        }
    }
}

/// An Omni-Path port keeps the reason until a manager clears it, and must be configured anew.
fn note_opa_failure(port: Port<'_>, is_origin: bool, reason: DownReason) {
    let (field, reason) = match reason {
        _ if is_origin => (info::DOWN_REASON, reason),
        // Without a cable, the neighbour could not say why.
        DownReason::MediaRemoved => (info::NEIGHBOUR_DOWN_REASON, DownReason::NeighbourUnknown),
        _ => (info::NEIGHBOUR_DOWN_REASON, reason),
    };
    field.store(port.opa_words(), reason as u8);
    info::IS_CONFIGURED.store(port.opa_words(), false);
    info::INIT_REASON.store(port.opa_words(), info::LINK_UP);
}

fn set_flag(port: Port<'_>, field: Bits, value: bool, reason: DownReason, changes: &mut Changes) {
    let value = value.into();
    let change = |word| (field.of(word) != value).then(|| field.with(word, value));
    retrain(port, reason, changes, change);
}

/// Pulls the cable, or plugs it back in.
pub fn set_plugged(port: Port<'_>, plugged: bool, changes: &mut Changes) {
    if port.subnet.is_omni_path() {
        let other = port.peer().filter(|_| plugged);
        for side in other.into_iter().chain([port]) {
            info::MEDIA_REMOVED.store(side.opa_words(), !plugged);
        }
    }
    set_flag(port, PULLED, !plugged, DownReason::MediaRemoved, changes);
}

pub(crate) fn set_disabled(port: Port<'_>, disabled: bool, changes: &mut Changes) {
    let field = DISABLED[port.link().1];
    match disabled {
        true => set_flag(port, field, true, DownReason::Disabled, changes),
        false => retrain(port, DownReason::Bounced, changes, |word| Some(field.with(word, 0))),
    }
}

/// What a manager may ask for: Down, or the next step towards Active.
pub(crate) fn set_state(
    port: Port<'_>,
    state: PortState,
    changes: &mut Changes,
) -> Result<(), Status> {
    if state == PortState::Down {
        retrain(port, DownReason::Unknown, changes, |word| {
            (STATE[0].of(word) != 0).then_some(word)
        });
        return Ok(());
    }
    let ((word, side), state) = (port.link(), state as u64);
    let step = |word| (STATE[side].of(word) + 1 == state).then(|| STATE[side].with(word, state));
    match word.fetch_update(Relaxed, Relaxed, step) {
        Ok(_) => changes.note(port),
        Err(word) if STATE[side].of(word) == state => {}
        Err(_) => return Err(Status::INVALID),
    }
    Ok(())
}

/// Pulls every cable, for good.
pub fn switch_off(subnet: Subnet<'_>, changes: &mut Changes) {
    header::HAS_MANAGER.store(subnet.words, false);
    subnet.nodes().flat_map(Node::ports).for_each(|port| set_plugged(port, false, changes));
}

/// Cables an adapter of a one-switch fabric and gives its node its identity, if nobody has yet.
pub fn install(subnet: Subnet<'_>, adapter: Adapter, changes: &mut Changes) {
    let end = subnet.end(adapter.port.id);
    if adapter.link != LinkLayer::InfiniBand || end.is_installed() {
        return;
    }
    let (attr, (vendor, device)) = (adapter.port_attr(), node_ids(adapter.profile));
    end.node().set_identity(vendor, device, &adapter.description());
    let width = Width::ALL.into_iter().find(|width| width.bit() == attr.active_width);
    let speed = Speed::ALL.into_iter().find(|&speed| 1 << speed as u8 == attr.active_speed);
    for side in [Some(end), end.peer()].into_iter().flatten() {
        width.zip(speed).inspect(|&(width, speed)| set_ability(side, width, speed));
    }
    set_flag(end, ABSENT, false, DownReason::Unknown, changes);
}

/// The vendor's and the device's ids in the NodeInfo of such an adapter.
pub fn node_ids(profile: &Profile) -> (u32, u16) {
    (profile.identity.vendor_id, profile.identity.vendor_part_id as u16)
}

/// Whether a program with another `--adapter` was the first to use this port of a one-switch fabric.
pub fn is_of_another_model(end: Port<'_>, adapter: Adapter) -> bool {
    end.subnet.is_one_switch() && end.node().ids() != node_ids(adapter.profile)
}
