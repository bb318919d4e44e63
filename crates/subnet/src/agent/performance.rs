//! The performance agent (IBA 16.1.3 and 16.1.4).

use super::Visit;
use crate::bits::{Bits, bits};
use crate::counters::Counter::{self, *};
use crate::mad::{self, ATTRIBUTE, CLASS_PORT_INFO, DATA, Status};

const PORT_SELECT: usize = 1;
const COUNTER_SELECT: Bits = bits(2, 0, 16);
const ALL_PORTS: u8 = 0xff;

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
/// For every opcode, which is what PortSamplesControl's OpCode selects by default.
const OP_RCV_COUNTERS: &[Entry] = &[(RcvPackets, 0, bits(4, 0, 32)), (RcvData, 1, bits(8, 0, 32))];

impl Visit<'_, '_> {
    /// Turns a performance MAD's attribute into that of its response.
    pub fn measure(&mut self, mad: &mut [u8]) -> Result<(), Status> {
        let (is_set, attribute) = (self.is_set()?, ATTRIBUTE.get(mad) as u16);
        let data = &mut mad[DATA..];
        let entries = match attribute {
            CLASS_PORT_INFO if !is_set => {
                data.fill(0);
                mad::class_port_info(data, 1, CAPABILITIES, 0);
                return Ok(());
            }
            0x12 => PORT_COUNTERS,
            0x15 => RCV_ERROR_DETAILS,
            0x16 => XMIT_DISCARD_DETAILS,
            0x17 => OP_RCV_COUNTERS,
            0x1d => EXTENDED,
            // Flow control, errors at extended speeds, and congestion: no link here has any.
            0x18 | 0x1b | 0x1c | 0x1f | 0x30..=0x35 => &[],
            _ => return Err(Status::UNSUPPORTED),
        };
        let node = self.input.node();
        let ports: Vec<_> = match data[PORT_SELECT] {
            ALL_PORTS => node.ports().filter(|port| port.number() != 0).collect(),
            // Programs know each port of a host as port 1 of an adapter.
            1 if !node.is_switch() => vec![self.input],
            number => vec![self.port(number.into())?],
        };
        data[4..].fill(0);
        for &(counter, bit, place) in entries {
            if is_set && COUNTER_SELECT.get(data) >> bit & 1 != 0 {
                ports.iter().for_each(|port| port.clear(counter));
            }
            let counts = ports.iter().map(|port| port.counter(counter));
            place.set_saturating(data, counts.fold(0, u64::saturating_add));
        }
        Ok(())
    }
}
