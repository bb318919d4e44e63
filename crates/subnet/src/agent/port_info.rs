//! PortInfo (IBA 14.2.5.6): reading and setting it.

use std::sync::atomic::AtomicU64;

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::DATA_LANES;
use softverbs_topology::{MAX_UNICAST_LID, Speed};

use super::smp::Data;
use crate::bits::{Bits, load_bytes};
use crate::layout::link::{PhysicalState, PortState};
use crate::layout::port;
use crate::layout::port_info::*;
use crate::link::{set_disabled, set_state};
use crate::mad::Status;
use crate::speeds::{enable_all, link_choices};
use crate::state::{Changes, Port};

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

/// An end port's fields that its host is told about.
const ADDRESSES: [Bits; 6] = [GID_PREFIX, LID, SM_LID, LMC, SM_SL, SUBNET_TIMEOUT];
const KEYS: [Bits; 5] = [KEY, KEY_LEASE, KEY_PROTECTION, KEY_VIOLATIONS, PKEY_VIOLATIONS];

/// As after power-on, but for its LIDs.
pub(crate) fn reset_info(port: Port<'_>) {
    let info = port.info();
    if port.end() == port {
        GID_PREFIX.store(info, LINK_LOCAL_PREFIX);
    }
    DOWN_DEFAULT.store(info, PhysicalState::Polling as u8);
    NEIGHBOUR_MTU.store(info, Mtu::MAX as u8);
    LANES.store(info, DATA_LANES);
    enable_all(port);
}

/// `key` is the request's M_Key; without one, the port's own is never shown.
pub(crate) fn write_info(port: Port<'_>, data: &mut [u8], local_port: u8, key: Option<u64>) {
    load_bytes(data, port.info(), 0);
    if key.is_none_or(|key| key != KEY.get(data) && KEY_PROTECTION.get(data) != 0) {
        KEY.set(data, 0u8);
    }
    LOCAL_PORT.set(data, local_port);
    STATE.set(data, port.state() as u8);
    PHYSICAL_STATE.set(data, port.physical_state() as u8);
    for (choices, supported, active) in link_choices(port) {
        choices.supported.set(data, supported);
        choices.active.set(data, active);
    }
    LANE_CAP.set(data, DATA_LANES);
    ARBITRATION_CAPS.iter().for_each(|cap| cap.set(data, ARBITRATION_ENTRIES));
    MTU_CAP.set(data, Mtu::MAX as u8);
    if port.end() == port {
        CAPABILITIES.set(data, port.capabilities());
        CAPABILITIES_2.set(data, port.capabilities_2());
        GUID_CAP.set(data, 1u8);
        RESPONSE_TIME.set(data, 16u8);
    }
}

fn check_info(port: Port<'_>, new: &Data) -> Result<(), Status> {
    let lids = [LID, SM_LID].iter().all(|lid| lid.get(new) <= MAX_UNICAST_LID.into());
    let valid = (lids || port.end() != port)
        && NEIGHBOUR_MTU.get(new) <= Mtu::MAX as u64
        && LANES.get(new) <= DATA_LANES.into()
        && DOWN_DEFAULT.get(new) <= PhysicalState::Polling as u64
        && PHYSICAL_STATE.get(new) <= PhysicalState::Disabled as u64
        && STATE.get(new) <= PortState::Active as u64;
    if valid { Ok(()) } else { Err(Status::INVALID) }
}

pub(crate) fn set_info(port: Port<'_>, new: &Data, changes: &mut Changes) -> Result<(), Status> {
    check_info(port, new)?;
    let info = port.info();
    let take = |fields: &[Bits]| take(info, fields, new);
    take(&[STALL_AND_LIFETIME, ERROR_THRESHOLDS]);
    changes.paths |= take(&[HIGH_LIMIT]);
    // Zero means no change in these.
    for field in [NEIGHBOUR_MTU, LANES, DOWN_DEFAULT].into_iter().filter(|it| it.get(new) != 0) {
        take(&[field]);
    }
    enable(port, new);
    if port.end() == port {
        set_addresses(port, new, changes);
    } else {
        changes.paths |= take(&[ENFORCE_INBOUND, ENFORCE_OUTBOUND]);
    }
    // A switch's port 0 has no link to change.
    if port.number() == 0 {
        return Ok(());
    }
    let state = PortState::from_raw(STATE.get(new) as u32);
    match (PhysicalState::from_raw(PHYSICAL_STATE.get(new) as u32), state) {
        (Some(physical), _) => set_disabled(port, physical == PhysicalState::Disabled, changes),
        (None, Some(state)) => set_state(port, state, changes)?,
        (None, None) => {}
    }
    Ok(())
}

/// Stores these fields of `new`, and says whether that changed any.
pub(super) fn take(words: &[AtomicU64], fields: &[Bits], new: &[u8]) -> bool {
    fields.iter().filter(|field| field.store(words, field.get(new))).count() > 0
}

/// Gives an end port its keys and addresses, and tells its host.
pub(super) fn set_addresses(end: Port<'_>, new: &Data, changes: &mut Changes) {
    take(end.info(), &KEYS, new);
    let (before, reregister) = (end.lids(), REREGISTER.get(new) != 0);
    if reregister {
        port::REREGISTRATIONS.update(end.words, |count| count + 1);
    }
    if take(end.info(), &ADDRESSES, new) || reregister {
        changes.note(end);
    }
    if end.lids() != before {
        end.subnet.want_sweep();
    }
}

/// Takes effect when the link next trains.
fn enable(port: Port<'_>, new: &Data) {
    const NO_EXT_SPEEDS: u64 = 30;
    for (choices, supported, _) in link_choices(port) {
        let enabled = match choices.enabled.get(new) {
            NO_EXT_SPEEDS if choices.all == EXT_SPEEDS.all => 0,
            wanted if wanted & supported == 0 => continue,
            wanted => wanted & supported,
        };
        choices.enabled.store(port.info(), enabled);
    }
}

pub(crate) fn exchange_vendor_info(port: Port<'_>, new: Option<&Data>, data: &mut Data) {
    const SUPPORTED: usize = 7;
    const ENABLED: usize = 11;
    const ACTIVE: usize = 15;
    data[SUPPORTED] = (port.ability().1 == Speed::Fdr10).into();
    if let Some(new) = new {
        port::FDR10_ENABLED.store(port.words, new[ENABLED] & data[SUPPORTED]);
    }
    data[ENABLED] = port::FDR10_ENABLED.load(port.words) as u8;
    data[ACTIVE] = (port.rate().1 == Speed::Fdr10).into();
}
