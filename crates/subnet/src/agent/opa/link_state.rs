//! The states of a port as Omni-Path shows them, and the changes that a manager may ask for.
//!
//! PortStateInfo is these alone, and PortInfo has them among its fields.

use softverbs_topology::Width;

use super::attribute::Attribute;
use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::layout::link::{PhysicalState, PortState};
use crate::layout::opa::info;
use crate::link::{set_disabled, set_state};
use crate::mad::Status;
use crate::state::{Changes, Port};

const IS_CONFIGURED: Bits = bits(1, 2, 1);
/// The neighbour is armed or active.
const NEIGHBOUR_NORMAL: Bits = bits(1, 3, 1);
const OFFLINE_REASON: Bits = bits(1, 4, 4);
const PHYSICAL_STATE: Bits = bits(3, 0, 4);
const STATE: Bits = bits(3, 4, 4);

/// The bit of the modifier by which a manager says that it begins to configure the port.
pub(super) const START_OF_CONFIGURATION: u8 = 9;

/// Its bit in Omni-Path's masks of widths.
pub(super) fn width_bit(width: Width) -> u16 {
    1 << (width.lanes() - 1)
}

/// No bit while the link is down.
pub(super) fn active_width(port: Port<'_>) -> u16 {
    if port.state() == PortState::Down { 0 } else { width_bit(port.rate().0) }
}

pub(super) fn exchange(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let starts = attribute.has_flag(START_OF_CONFIGURATION);
    let set = |port, new: &[u8], changes: &mut Changes| set_states(port, new, starts, changes);
    attribute.exchange_ports(request, 8, set, |port, data| {
        write_states(port, data, starts);
        // The widths in each direction, which differ only on a failing cable.
        [4, 6].iter().for_each(|&at| bits(at, 0, 16).set(data, active_width(port)));
    })
}

/// The mark lasts until the link goes down, so that the manager can tell if that happens meanwhile.
fn start_configuration(port: Port<'_>) {
    if port.state() == PortState::Init || port.number() == 0 {
        info::IS_CONFIGURED.store(port.opa_words(), true);
    }
}

fn is_neighbour_normal(port: Port<'_>) -> bool {
    port.number() == 0 || port.peer().is_some_and(|peer| peer.state() >= PortState::Armed)
}

pub(super) fn write_states(port: Port<'_>, data: &mut [u8], starts_configuration: bool) {
    const NO_LOCAL_MEDIA: u8 = 2;
    const DISABLED_BY_MANAGER: u8 = 13;
    if starts_configuration {
        start_configuration(port);
    }
    let reason = match port.physical_state() {
        _ if port.lacks_media() => NO_LOCAL_MEDIA,
        PhysicalState::Disabled => DISABLED_BY_MANAGER,
        _ => 0,
    };
    IS_CONFIGURED.set(data, info::IS_CONFIGURED.load(port.opa_words()));
    NEIGHBOUR_NORMAL.set(data, is_neighbour_normal(port));
    OFFLINE_REASON.set(data, reason);
    PHYSICAL_STATE.set(data, port.physical_state() as u8);
    STATE.set(data, port.state() as u8);
}

pub(super) fn set_states(
    port: Port<'_>,
    new: &[u8],
    starts_configuration: bool,
    changes: &mut Changes,
) -> Result<(), Status> {
    use {PhysicalState::*, PortState::*};
    // Zero asks for no change.
    let wanted = |field: Bits| Some(field.get(new) as u32).filter(|&code| code != 0);
    let state = wanted(STATE).map(|code| PortState::from_raw(code).ok_or(Status::INVALID));
    let physical =
        wanted(PHYSICAL_STATE).map(|it| PhysicalState::from_raw(it).ok_or(Status::INVALID));
    let (state, physical) = (state.transpose()?, physical.transpose()?);
    if starts_configuration {
        start_configuration(port);
    }
    let (now, physical_now) = (port.state(), port.physical_state());
    let stays = |state| state == now || (state, now) == (Armed, Active);
    match (state, physical) {
        // A switch's port 0 has no link to change.
        _ if port.number() == 0 => {}
        (None | Some(Down), Some(physical @ (Polling | Disabled))) if state.is_none_or(stays) => {
            set_disabled(port, physical == Disabled, changes);
        }
        _ if state.is_none_or(stays) && physical.is_none_or(|it| it == physical_now) => {}
        (Some(Armed), None) if info::IS_CONFIGURED.is_set(port.opa_words()) => {
            set_state(port, Armed, changes)?;
        }
        (Some(Active), None) if is_neighbour_normal(port) => {
            set_state(port, Active, changes)?;
            let follows = |peer: &Port<'_>| info::ACTIVE_OPTIMISE.is_set(peer.opa_words());
            // It may have gone down meanwhile.
            port.peer().filter(follows).inspect(|&peer| _ = set_state(peer, Active, changes));
        }
        _ => return Err(Status::INVALID),
    }
    Ok(())
}
