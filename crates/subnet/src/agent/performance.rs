//! The performance agent (IBA 16.1.3 and 16.1.4).

use super::request::Request;
use crate::bits::{Bits, bits};
use crate::counters::Counter::{self, *};
use crate::counters::Direction;
use crate::layout::level_data;
use crate::mad::{self, ATTRIBUTE, CLASS_PORT_INFO, DATA, Status, method};
use crate::state::Port;

mod attribute {
    pub const SAMPLES_CONTROL: u16 = 0x10;
    pub const COUNTERS: u16 = 0x12;
    pub const RCV_ERRORS: u16 = 0x15;
    pub const XMIT_DISCARDS: u16 = 0x16;
    pub const OP_RCV: u16 = 0x17;
    pub const COUNTERS_EXTENDED: u16 = 0x1d;
    pub const XMIT_DATA_SL: u16 = 0x36;
    pub const RCV_DATA_SL: u16 = 0x37;
    /// Flow control, errors at extended speeds, and congestion: no link here has any.
    pub const ALWAYS_ZERO: [u16; 10] = [0x18, 0x1b, 0x1c, 0x1f, 0x30, 0x31, 0x32, 0x33, 0x34, 0x35];
}

const PORT_SELECT: usize = 1;
const COUNTER_SELECT: Bits = bits(2, 0, 16);
/// In PortCounters, it goes on with bits 16 and up.
const COUNTER_SELECT_2: Bits = bits(18, 0, 8);
const ALL_PORTS: u8 = 0xff;
const EVERY_OPCODE: u8 = 0xff;

/// AllPortSelect, IsExtendedWidthSupported and PortCountersXmitWaitSupported.
const CAPABILITIES: u16 = 1 << 8 | 1 << 9 | 1 << 12;

/// A counter, its bit in CounterSelect and its place. Those that are not listed count what cannot
/// happen on a perfect cable, and read as zero.
type Entry = (Counter, u8, Bits);

const PORT_COUNTERS: &[Entry] = &[
    (LinkDowned, 2, bits(7, 0, 8)),
    (SwitchRelayErrors, 5, bits(12, 0, 16)),
    (XmitDiscards, 6, bits(14, 0, 16)),
    (XmitConstraintErrors, 7, bits(16, 0, 8)),
    (RcvConstraintErrors, 8, bits(17, 0, 8)),
    (XmitData, 12, bits(24, 0, 32)),
    (RcvData, 13, bits(28, 0, 32)),
    (XmitPackets, 14, bits(32, 0, 32)),
    (RcvPackets, 15, bits(36, 0, 32)),
    (XmitWait, 16, bits(40, 0, 32)),
];

const EXTENDED: &[Entry] = &[
    (XmitData, 0, bits(8, 0, 64)),
    (RcvData, 1, bits(16, 0, 64)),
    (XmitPackets, 2, bits(24, 0, 64)),
    (RcvPackets, 3, bits(32, 0, 64)),
    (UnicastXmitPackets, 4, bits(40, 0, 64)),
    (UnicastRcvPackets, 5, bits(48, 0, 64)),
    (MulticastXmitPackets, 6, bits(56, 0, 64)),
    (MulticastRcvPackets, 7, bits(64, 0, 64)),
];

/// As PortDLIDMappingErrors.
const RCV_ERROR_DETAILS: &[Entry] = &[(SwitchRelayErrors, 3, bits(10, 0, 16))];
/// As PortInactiveDiscards.
const XMIT_DISCARD_DETAILS: &[Entry] = &[(XmitDiscards, 0, bits(4, 0, 16))];
/// For every opcode, which is what PortSamplesControl's OpCode selects.
const OP_RCV_COUNTERS: &[Entry] = &[(RcvPackets, 0, bits(4, 0, 32)), (RcvData, 1, bits(8, 0, 32))];

/// Turns a performance MAD's attribute into that of its response.
pub fn answer_performance_mad(request: &mut Request<'_, '_>, mad: &mut [u8]) -> Result<(), Status> {
    use attribute::*;
    let (is_set, attribute) = (request.is_set()?, ATTRIBUTE.get(mad) as u16);
    let data = &mut mad[DATA..];
    let entries = match attribute {
        CLASS_PORT_INFO if !is_set => {
            data.fill(0);
            mad::class_port_info(data, 1, CAPABILITIES, 0);
            return Ok(());
        }
        // No sample is ever taken, so it offers no counters to sample, and is idle.
        SAMPLES_CONTROL if !is_set => {
            data[0] = EVERY_OPCODE;
            data[2..].fill(0);
            return selected_ports(request, data).map(drop);
        }
        XMIT_DATA_SL => return read_level_counters(request, Direction::Xmit, data),
        RCV_DATA_SL => return read_level_counters(request, Direction::Rcv, data),
        COUNTERS => PORT_COUNTERS,
        RCV_ERRORS => RCV_ERROR_DETAILS,
        XMIT_DISCARDS => XMIT_DISCARD_DETAILS,
        OP_RCV => OP_RCV_COUNTERS,
        COUNTERS_EXTENDED => EXTENDED,
        _ if ALWAYS_ZERO.contains(&attribute) => &[],
        _ => return Err(Status::UNSUPPORTED),
    };
    let ports = selected_ports(request, data)?;
    let resets = resets(request, data);
    data[4..].fill(0);
    for &(counter, bit, place) in entries {
        if resets >> bit & 1 != 0 {
            ports.iter().for_each(|port| port.clear(counter));
        }
        let counts = ports.iter().map(|port| port.counter(counter));
        place.set_saturating(data, counts.fold(0, u64::saturating_add));
    }
    Ok(())
}

fn read_level_counters(
    request: &Request<'_, '_>,
    direction: Direction,
    data: &mut [u8],
) -> Result<(), Status> {
    let ports = selected_ports(request, data)?;
    let resets = resets(request, data);
    data[4..].fill(0);
    for sl in 0..16 {
        let counter = level_data(direction, sl);
        if resets >> sl & 1 != 0 {
            ports.iter().for_each(|port| _ = counter.store(port.words, 0u8));
        }
        let sum = ports.iter().map(|port| counter.load(port.words)).sum();
        bits(4 + 4 * usize::from(sl), 0, 32).set_saturating(data, sum);
    }
    Ok(())
}

fn selected_ports<'a>(request: &Request<'a, '_>, data: &[u8]) -> Result<Vec<Port<'a>>, Status> {
    let node = request.input.node();
    Ok(match data[PORT_SELECT] {
        ALL_PORTS => node.ports().filter(|port| port.number() != 0).collect(),
        // Programs know each port of a host as port 1 of an adapter.
        1 if !node.is_switch() => vec![request.input],
        number => vec![request.port(number.into())?],
    })
}

/// The bits of the counters that the request resets.
fn resets(request: &Request<'_, '_>, data: &[u8]) -> u64 {
    let selected = COUNTER_SELECT.get(data) | COUNTER_SELECT_2.get(data) << 16;
    if request.method == method::SET { selected } else { 0 }
}
