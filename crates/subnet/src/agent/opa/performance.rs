//! Omni-Path's performance agent. It reads the counters that InfiniBand's does, and those of lanes.

use std::sync::atomic::Ordering::Relaxed;

use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::cable::WAIT_TICK;
use crate::counters::Counter::{self, *};
use crate::layout::link::PortState;
use crate::mad::{ATTRIBUTE, CLASS_PORT_INFO, HEADER_LEN, MODIFIER, Status, opa};
use crate::state::Port;

const PORT_STATUS: u16 = 0x40;
const CLEAR_PORT_STATUS: u16 = 0x41;
const DATA_COUNTERS: u16 = 0x42;
const ERROR_COUNTERS: u16 = 0x43;
const ERROR_INFO: u16 = 0x44;

const TOO_LARGE: Status = Status(1 << 8);
const INCONSISTENT_COUNT: Status = Status(2 << 8);

/// Most attributes start with a mask of ports and then one of lanes, of counters or of details.
const SELECTION_LEN: usize = 40;
const SECOND_MASK: Bits = bits(32, 0, 32);
/// The eight data lanes, and lane 15.
const ALL_LANES: u64 = 0x80ff;

/// Counters that lie together, each with its place. The others in the block count congestion control
/// and what cannot happen on a perfect cable, and read as zero.
struct Block {
    len: usize,
    counters: &'static [(Counter, Bits)],
}

pub(crate) const fn word(index: usize) -> Bits {
    bits(8 * index, 0, 64)
}

const DATA: Block = Block {
    len: 120,
    counters: &[
        (XmitData, word(0)),
        (RcvData, word(1)),
        (XmitPackets, word(2)),
        (RcvPackets, word(3)),
        (MulticastXmitPackets, word(4)),
        (MulticastRcvPackets, word(5)),
        (XmitWait, word(6)),
    ],
};
const ERRORS: Block = Block {
    len: 88,
    counters: &[
        (RcvConstraintErrors, word(0)),
        (SwitchRelayErrors, word(1)),
        (XmitDiscards, word(2)),
        (XmitConstraintErrors, word(3)),
        (LinkDowned, bits(76, 0, 32)),
    ],
};
const LANE_DATA: Block = Block {
    len: 104,
    counters: &[
        (XmitData, word(0)),
        (RcvData, word(1)),
        (XmitPackets, word(2)),
        (RcvPackets, word(3)),
        (XmitWait, word(4)),
    ],
};
const LANE_ERRORS: Block = Block { len: 8, counters: &[(XmitDiscards, word(0))] };

/// Each counter's bit in a mask that selects some, from the highest.
const SELECTORS: [(Counter, u8); 12] = [
    (XmitData, 0),
    (RcvData, 1),
    (XmitPackets, 2),
    (RcvPackets, 3),
    (MulticastXmitPackets, 4),
    (MulticastRcvPackets, 5),
    (XmitWait, 6),
    (RcvConstraintErrors, 15),
    (SwitchRelayErrors, 16),
    (XmitDiscards, 17),
    (XmitConstraintErrors, 18),
    (LinkDowned, 25),
];
/// Likewise for the errors whose details are kept, in the order that ErrorInfo has them.
const DETAILS: [(Counter, u8); 3] =
    [(XmitConstraintErrors, 2), (RcvConstraintErrors, 3), (SwitchRelayErrors, 4)];

fn selected(selectors: &[(Counter, u8)], mask: u64) -> impl Iterator<Item = Counter> {
    selectors.iter().filter(move |(_, bit)| mask << bit >> 31 & 1 != 0).map(|it| it.0)
}

pub(crate) fn selected_counters(mask: u64) -> impl Iterator<Item = Counter> {
    selected(&SELECTORS, mask)
}

/// Omni-Path counts data in flits of eight bytes, and waits in the times that flits take.
pub(crate) fn in_opa_units(port: Port<'_>, counter: Counter, count: u64) -> u64 {
    match counter {
        XmitData | RcvData => count / 2,
        XmitWait => count.saturating_mul(WAIT_TICK * u64::from(port.megabits()) / 1000) / 64,
        _ => count,
    }
}

pub(crate) fn link_quality(port: Port<'_>) -> u8 {
    const EXCELLENT: u8 = 5;
    if port.state() == PortState::Down { 0 } else { EXCELLENT }
}

/// Turns a request into its response. A refusal is as long as a MAD can be, and otherwise unchanged.
pub fn answer_performance_mad(request: &Request<'_, '_>, mad: &mut Vec<u8>) -> Result<(), Status> {
    let (id, count) = (ATTRIBUTE.get(mad) as u16, MODIFIER.get(mad) as usize >> 24);
    let data = &mad[HEADER_LEN..];
    let response = match (request.is_set()?, id) {
        (false, CLASS_PORT_INFO) => opa::class_port_info(0).into(),
        (false, PORT_STATUS) if count == 1 => port_status(request, data)?,
        (true, CLEAR_PORT_STATUS) if count == 1 => {
            for (_, port) in selected_ports(request, data)? {
                selected_counters(SECOND_MASK.get(data)).for_each(|counter| port.clear(counter));
            }
            data[..SELECTION_LEN].into()
        }
        (false, PORT_STATUS) | (true, CLEAR_PORT_STATUS) => return Err(Status::INVALID),
        (false, DATA_COUNTERS) => each_port(request, data, count, data_counters)?,
        (false, ERROR_COUNTERS) => each_port(request, data, count, error_counters)?,
        (false, ERROR_INFO) => each_port(request, data, count, error_info)?,
        (true, ERROR_INFO) => each_port(request, data, count, clear_error_info)?,
        _ => return Err(Status::UNSUPPORTED),
    };
    if HEADER_LEN + response.len() > opa::MAD_LEN {
        return Err(TOO_LARGE);
    }
    mad.splice(HEADER_LEN.., response);
    Ok(())
}

/// A host answers only for the port that is asked, which programs know as port 1 of an adapter.
fn port<'a>(request: &Request<'a, '_>, number: u8) -> Result<Port<'a>, Status> {
    let input = request.input;
    match input.node().is_switch() {
        true => request.port(number.into()),
        false => [1, input.number()].contains(&number).then_some(input).ok_or(Status::INVALID),
    }
}

/// Each with the number by which the request knows it.
fn selected_ports<'a>(
    request: &Request<'a, '_>,
    data: &[u8],
) -> Result<Vec<(u8, Port<'a>)>, Status> {
    let is_selected = |&number: &u8| bits(0, usize::from(!number), 1).get(data) != 0;
    let numbers = (0..=u8::MAX).filter(is_selected);
    numbers.map(|number| Ok((number, port(request, number)?))).collect()
}

fn selected_lanes(mask: u64) -> Result<impl Iterator<Item = u8>, Status> {
    let lanes = (0..16).filter(move |lane| mask >> lane & 1 != 0);
    (mask & !ALL_LANES == 0).then_some(lanes).ok_or(Status::INVALID)
}

/// Appends the block of a port, or of one of its lanes.
fn append(response: &mut Vec<u8>, block: &Block, port: Port<'_>, lane: Option<u8>) {
    let start = response.len();
    response.resize(start + block.len, 0);
    for &(counter, place) in block.counters {
        let of_lane = |lane| port.opa_counters().of_lane(lane, counter);
        let count = lane.map_or_else(|| port.counter(counter), of_lane);
        place.set_saturating(&mut response[start..], in_opa_units(port, counter, count));
    }
}

fn port_status(request: &Request<'_, '_>, data: &[u8]) -> Result<Vec<u8>, Status> {
    const LANE_MASK: Bits = bits(4, 0, 32);
    const QUALITY: usize = 209;
    let mut response = data[..8].to_vec();
    if !request.input.node().is_switch() {
        response[0] = response[0].max(1);
    }
    let port = port(request, response[0])?;
    append(&mut response, &DATA, port, None);
    append(&mut response, &ERRORS, port, None);
    response[QUALITY] = link_quality(port);
    for lane in selected_lanes(LANE_MASK.get(data))? {
        append(&mut response, &LANE_DATA, port, Some(lane));
        append(&mut response, &LANE_ERRORS, port, Some(lane));
    }
    Ok(response)
}

/// The selection, and for each port a word with its number and what `describe` appends. That gets the
/// selection's second mask.
fn each_port(
    request: &Request<'_, '_>,
    data: &[u8],
    count: usize,
    describe: fn(&mut Vec<u8>, Port<'_>, u64) -> Result<(), Status>,
) -> Result<Vec<u8>, Status> {
    let ports = selected_ports(request, data)?;
    if ports.len() != count || count == 0 {
        let is_switch = request.input.node().is_switch();
        return Err(if is_switch { INCONSISTENT_COUNT } else { Status::INVALID });
    }
    let mut response = data[..SELECTION_LEN].to_vec();
    for (number, port) in ports {
        response.extend([number, 0, 0, 0, 0, 0, 0, 0]);
        describe(&mut response, port, SECOND_MASK.get(data))?;
    }
    Ok(response)
}

fn data_counters(response: &mut Vec<u8>, port: Port<'_>, lanes: u64) -> Result<(), Status> {
    // It shares the word of the port's number.
    response.splice(response.len() - 1.., [link_quality(port)]);
    append(response, &DATA, port, None);
    // A manager asks for the error counters only when this sum has changed.
    let errors = ERRORS.counters.iter().map(|&(counter, _)| port.counter(counter));
    response.extend(errors.fold(0, u64::wrapping_add).to_be_bytes());
    selected_lanes(lanes)?.for_each(|lane| append(response, &LANE_DATA, port, Some(lane)));
    Ok(())
}

fn error_counters(response: &mut Vec<u8>, port: Port<'_>, lanes: u64) -> Result<(), Status> {
    append(response, &ERRORS, port, None);
    selected_lanes(lanes)?.for_each(|lane| append(response, &LANE_ERRORS, port, Some(lane)));
    Ok(())
}

fn error_info(response: &mut Vec<u8>, port: Port<'_>, _: u64) -> Result<(), Status> {
    // Malformed packets and overrun buffers come before, and faults of the link after.
    response.extend([0; 32]);
    for (counter, _) in DETAILS {
        let details = port.opa_counters().details(counter);
        response.extend(details.map_or(0, |word| word.load(Relaxed)).to_be_bytes());
    }
    response.extend([0; 8]);
    Ok(())
}

/// The response has nothing for each port, so that one request can name them all.
fn clear_error_info(response: &mut Vec<u8>, port: Port<'_>, mask: u64) -> Result<(), Status> {
    let details = selected(&DETAILS, mask).filter_map(|it| port.opa_counters().details(it));
    details.for_each(|word| word.store(0, Relaxed));
    response.truncate(SELECTION_LEN);
    Ok(())
}
