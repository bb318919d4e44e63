//! Omni-Path's PortInfo and LedInfo.

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::OPA_DATA_LANES;
use softverbs_topology::{MAX_UNICAST_LID, Width};

use super::attribute::Attribute;
use super::link_state::{
    START_OF_CONFIGURATION, active_width, set_states, width_bit, write_states,
};
use super::switch_info::USUAL_ADDRESS_MASKS;
use crate::agent::port_info::{set_addresses, take, write_info};
use crate::agent::request::Request;
use crate::agent::smp::Data;
use crate::bits::{Bits, bits, load_bytes};
use crate::channels::Channels;
use crate::layout::link::PortState;
use crate::layout::opa::info::*;
use crate::layout::opa::{BUFFER_SPACE, port};
use crate::layout::port_info as common;
use crate::mad::Status;
use crate::state::{Changes, Port};

const LEN: usize = 242;
const LID: Bits = bits(0, 0, 32);
const FLOW_CONTROL: Bits = bits(4, 0, 32);
const STATES: usize = 16;
const LED: Bits = bits(17, 1, 1);
const LMC: Bits = bits(22, 4, 4);
const SM_SL: Bits = bits(23, 3, 5);
const SA_QP: Bits = bits(41, 0, 24);
const REREGISTER: Bits = bits(47, 0, 1);
const SPEEDS_ENABLED: Bits = bits(50, 0, 16);
const WIDTHS_ENABLED: Bits = bits(56, 0, 16);
const DOWNGRADES_ENABLED: Bits = bits(62, 0, 16);
const CRC_ENABLED: Bits = bits(71, 0, 4);
const DISTANCE_ENABLED: Bits = bits(78, 4, 2);
const SM_LID: Bits = bits(108, 0, 32);

const SPEED_25G: u64 = 2;
const ALL_WIDTHS: u64 = 0xf;
const CRC_14_BIT: u64 = 1;

/// The fields that every end port has, each with its place in InfiniBand's PortInfo.
const ADDRESSES: [(Bits, Bits); 11] = [
    (LID, common::LID),
    (bits(22, 0, 2), common::KEY_PROTECTION),
    (LMC, common::LMC),
    (SM_SL, common::SM_SL),
    (bits(30, 0, 16), common::KEY_VIOLATIONS),
    (bits(32, 0, 16), common::PKEY_VIOLATIONS),
    (bits(47, 3, 5), common::SUBNET_TIMEOUT),
    (bits(98, 0, 16), common::KEY_LEASE),
    (SM_LID, common::SM_LID),
    (bits(112, 0, 64), common::KEY),
    (bits(120, 0, 64), common::GID_PREFIX),
];
/// The same for those of a switch's external port, and for one of every port.
const ENFORCEMENT: [(Bits, Bits); 2] =
    [(bits(24, 4, 1), common::ENFORCE_INBOUND), (bits(24, 5, 1), common::ENFORCE_OUTBOUND)];
const HIGH_LIMIT: (Bits, Bits) = (bits(11, 0, 8), common::HIGH_LIMIT);

/// The fields that a port keeps as a manager sets them.
const KEPT: [Bits; 17] = [
    FLOW_CONTROL,
    // The limit on preemption, and the implicit P_Keys of 8B and 10B packets.
    bits(12, 0, 16),
    bits(26, 0, 32),
    // The QPs for traps and for the administrator, and the suppression of P_Key traps.
    bits(37, 0, 24),
    SA_QP,
    bits(47, 1, 2),
    // The port's modes, with `ACTIVE_OPTIMISE`.
    bits(72, 0, 16),
    // The interleaving and the preemption of flits.
    bits(78, 4, 7),
    bits(80, 0, 48),
    bits(87, 0, 8),
    // What errors bring the link down, and the rate of credits for management.
    bits(92, 0, 32),
    bits(102, 5, 5),
    // The stall count and the lifetime of each lane's queue.
    bits(144, 0, 64),
    bits(152, 0, 64),
    bits(160, 0, 64),
    bits(168, 0, 64),
    DOWNGRADES_ENABLED,
];

/// What never changes, with hfi1's values.
const FIXED: [(Bits, u64); 16] = [
    (bits(9, 3, 5), OPA_DATA_LANES as u64),
    (bits(14, 0, 8), common::ARBITRATION_ENTRIES as u64),
    (bits(15, 0, 8), common::ARBITRATION_ENTRIES as u64),
    // The speeds and the downgraded widths that it supports.
    (bits(48, 0, 16), SPEED_25G),
    (SPEEDS_ENABLED, SPEED_25G),
    (bits(60, 0, 16), ALL_WIDTHS),
    // The link's mode, which is Omni-Path, and its CRC: supported, enabled and active.
    (bits(68, 0, 16), 4 << 10 | 4 << 5 | 4),
    (bits(70, 4, 4), CRC_14_BIT),
    (CRC_ENABLED, CRC_14_BIT),
    // 9B packets are supported and enabled, and so is the first distance between flits.
    (bits(74, 0, 32), 2 << 16 | 2),
    (bits(78, 2, 2), 1),
    // Buffers are counted in units of 64 bytes: those for management, and all of them.
    (bits(101, 1, 12), 272),
    (bits(103, 5, 3), 3),
    (bits(228, 0, 16), BUFFER_SPACE),
    // The depth of the replay buffer, and that of the wire.
    (bits(234, 0, 16), 128 << 8 | 12),
    (bits(237, 4, 4), Mtu::B10240 as u64),
];

/// As after power-on.
pub(crate) fn reset_info(port: Port<'_>) {
    let words = port.opa_words();
    INIT_REASON.store(words, LINK_UP);
    OPERATIONAL_LANES.store(words, OPA_DATA_LANES);
    SA_QP.store(words, 1u8);
    DOWNGRADES_ENABLED.store(words, ALL_WIDTHS);
    DISTANCE_ENABLED.store(words, 1u8);
    for (lane, mtu) in (0..).zip(Channels::initial().lane_mtus) {
        lane_mtu(lane).store(words, mtu.map_or(0, |mtu| mtu as u8));
    }
    common::NEIGHBOUR_MTU.store(port.info(), Mtu::B10240 as u8);
}

/// `key` is the request's M_Key; without one, the port's own is never shown.
pub(super) fn exchange(
    request: &mut Request<'_, '_>,
    key: Option<u64>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let (starts, is_set) = (attribute.has_flag(START_OF_CONFIGURATION), attribute.new.is_some());
    let local_port = request.input.number();
    let set = |port, new: &[u8], changes: &mut Changes| {
        check(port, new)?;
        set_fields(port, new, changes);
        set_states(port, &new[STATES..], starts, changes)
    };
    attribute.exchange_ports(request, LEN, set, |port, data| {
        // Whoever may set a key may see it.
        let key = if is_set { Some(common::KEY.load(port.info())) } else { key };
        write_fields(port, data, key);
        write_states(port, &mut data[STATES..], starts);
        write_neighbour(port, data);
        data[239] = local_port;
    })
}

pub(super) fn exchange_led(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const LIT: Bits = bits(0, 0, 1);
    let set = |port: Port<'_>, new: &[u8], _: &mut Changes| {
        LED.store(port.opa_words(), LIT.get(new));
        Ok(())
    };
    attribute
        .exchange_ports(request, 8, set, |port, data| LIT.set(data, LED.load(port.opa_words())))
}

/// The widths among `mask`, which has InfiniBand's bits, with Omni-Path's.
fn widths(mask: u64) -> u64 {
    let listed = Width::ALL.into_iter().filter(|width| mask & u64::from(width.bit()) != 0);
    listed.map(|width| u64::from(width_bit(width))).sum()
}

fn common_info(port: Port<'_>, key: Option<u64>) -> Data {
    let mut info = [0; _];
    write_info(port, &mut info, 0, key);
    info
}

fn write_fields(port: Port<'_>, data: &mut [u8], key: Option<u64>) {
    const FIXED_PORT: u8 = 2;
    const STANDARD_PORT: u8 = 4;
    const SHARED_BUFFERS: u8 = 1 << 3;
    load_bytes(data, &port.opa_words()[port::INFO], 0);
    FIXED.iter().for_each(|&(field, value)| field.set(data, value));
    data[20] = if port.number() == 0 { FIXED_PORT } else { STANDARD_PORT };
    let info = common_info(port, key);
    let own = if port.end() == port { &ADDRESSES[..] } else { &ENFORCEMENT };
    own.iter().chain([&HIGH_LIMIT]).for_each(|(field, stored)| field.set(data, stored.get(&info)));
    bits(54, 0, 16).set(data, widths(common::WIDTHS.supported.get(&info)));
    WIDTHS_ENABLED.set(data, widths(common::WIDTHS.enabled.get(&info)));
    // The width as trained, and in each direction after any downgrade.
    [58, 64, 66].iter().for_each(|&at| bits(at, 0, 16).set(data, active_width(port)));
    if port.state() != PortState::Down {
        bits(52, 0, 16).set(data, SPEED_25G);
        bits(71, 4, 4).set(data, CRC_14_BIT);
    }
    if port.end() == port {
        data[21] = USUAL_ADDRESS_MASKS;
        bits(216, 0, 32).set(data, port.attr().capabilities);
        bits(222, 0, 16).set(data, SHARED_BUFFERS);
        bits(238, 3, 5).set(data, common::RESPONSE_TIME.get(&info));
    }
}

/// What a port learns when its link comes up. Every node may manage the subnet.
fn write_neighbour(port: Port<'_>, data: &mut [u8]) {
    const MANAGEMENT_ALLOWED: Bits = bits(236, 4, 1);
    const IS_SWITCH: Bits = bits(236, 6, 2);
    MANAGEMENT_ALLOWED.set(data, port.state() != PortState::Down);
    if let Some(peer) = port.peer().filter(|_| port.state() != PortState::Down) {
        data[44] = peer.number();
        bits(208, 0, 64).set(data, peer.node().guid());
        IS_SWITCH.set(data, peer.node().is_switch());
    }
}

/// Zero asks for no change, and a mask of all ones for all that is supported.
fn enabled_widths(port: Port<'_>, new: &[u8]) -> Result<Option<u64>, Status> {
    let supported = common::WIDTHS.supported.get(&common_info(port, None));
    let listed = |mask| {
        let listed =
            Width::ALL.into_iter().filter(|&width| mask & u64::from(width_bit(width)) != 0);
        listed.map(|width| u64::from(width.bit())).sum::<u64>() & supported
    };
    match WIDTHS_ENABLED.get(new) {
        0 => Ok(None),
        mask if listed(mask) == 0 => Err(Status::INVALID),
        mask => Ok(Some(listed(mask))),
    }
}

fn check(port: Port<'_>, new: &[u8]) -> Result<(), Status> {
    // Nothing that is in service may lose its LID, or that of its manager.
    let least = u64::from(port.number() != 0 && port.state() > PortState::Init);
    let lids =
        [LID, SM_LID].iter().all(|it| (least..=MAX_UNICAST_LID.into()).contains(&it.get(new)));
    let addresses = lids && LMC.get(new) < 8 && SM_SL.get(new) < 16;
    let is_valid = (addresses || port.end() != port)
        && OPERATIONAL_LANES.get(new) <= OPA_DATA_LANES.into()
        && (SPEEDS_ENABLED.get(new) == 0 || SPEEDS_ENABLED.get(new) & SPEED_25G != 0)
        && (0..OPA_DATA_LANES).all(|lane| lane_mtu(lane).get(new) <= Mtu::B10240 as u64);
    enabled_widths(port, new).and(if is_valid { Ok(()) } else { Err(Status::INVALID) })
}

fn set_fields(port: Port<'_>, new: &[u8], changes: &mut Changes) {
    let (words, mut info): (_, Data) = (port.opa_words(), [0; _]);
    take(words, &KEPT, new);
    DOWNGRADES_ENABLED.update(words, |widths| widths & ALL_WIDTHS);
    // Zero means no change in these, and is the only value that changes the reasons.
    for field in [INIT_REASON, OPERATIONAL_LANES].into_iter().filter(|it| it.get(new) != 0) {
        changes.paths |= take(words, &[field], new);
    }
    for field in [DOWN_REASON, NEIGHBOUR_DOWN_REASON].into_iter().filter(|it| it.get(new) == 0) {
        take(words, &[field], new);
    }
    if let Ok(Some(widths)) = enabled_widths(port, new) {
        common::WIDTHS.enabled.store(port.info(), widths);
    }
    set_mtus(port, new, changes);

    let shared = ADDRESSES.iter().chain(&ENFORCEMENT).chain([&HIGH_LIMIT]);
    shared.for_each(|(field, stored)| stored.set(&mut info, field.get(new)));
    changes.paths |= take(port.info(), &[common::HIGH_LIMIT], &info);
    if port.end() == port {
        common::REREGISTER.set(&mut info, REREGISTER.get(new));
        set_addresses(port, &info, changes);
    } else {
        changes.paths |= take(port.info(), &ENFORCEMENT.map(|(_, stored)| stored), &info);
        take(words, &NEIGHBOUR_LIDS, new);
    }
}

/// The port's own MTU is the largest of its data lanes'.
fn set_mtus(port: Port<'_>, new: &[u8], changes: &mut Changes) {
    let fields: [_; OPA_DATA_LANES as usize] = std::array::from_fn(|lane| lane_mtu(lane as u8));
    if take(port.opa_words(), &fields, new) {
        let largest = fields.iter().map(|field| field.get(new)).max();
        common::NEIGHBOUR_MTU.store(port.info(), largest.unwrap_or(0));
        changes.note(port);
    }
}
