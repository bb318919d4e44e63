//! The records that describe nodes, ports and their tables (IBA 15.2.5). Each starts with a LID.

use softverbs_proto::ids::Lid;

use super::query::{Form, Pattern, Query};
use crate::agent::node_info::{write_description, write_manager_info, write_node_info};
use crate::agent::port_info::write_info;
use crate::agent::switch_info::write_switch_info;
use crate::agent::tables::{
    ARBITRATION_BLOCKS, MULTICAST_BLOCKS, arbitration_block, lane_block, linear_block,
    multicast_block, pkey_block,
};
use crate::bits::{Bits, bits};
use crate::layout::link::PortState;
use crate::layout::{port_info, switch_info};
use crate::mad::Status;
use crate::routing::is_in_service;
use crate::state::Port;

const LID: Bits = bits(0, 0, 16);
const BLOCK: Bits = bits(2, 0, 16);

const NODE: Form =
    Form { len: 112, widths: &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512] };
#[rustfmt::skip]
const PORT_INFO: Form = Form { len: 72, widths: &[
    16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8,
    8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4,
] };
const LANES: Form = Form { len: 16, widths: &[16, 8, 8] };
const SWITCH_INFO: Form = Form { len: 24, widths: &[16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1] };
const LINEAR: Form = Form { len: 72, widths: &[16, 16] };
const MULTICAST: Form = Form { len: 72, widths: &[16, 4, 3, 9] };
const MANAGER: Form = Form { len: 32, widths: &[16, 16, 64, 64, 32, 4, 4] };
const LINK: Form = Form { len: 8, widths: &[16, 8, 8, 16] };
const GUID_INFO: Form = Form { len: 72, widths: &[16, 8, 8, 32, 64] };
const PKEYS: Form = Form { len: 72, widths: &[16, 16, 8] };
const ARBITRATION: Form = Form { len: 72, widths: &[16, 8, 8] };

const CAPABILITY_COMPONENT: u32 = 7;

/// The records of one end port.
struct Listing<'q, 'a> {
    query: &'q mut Query<'a>,
    pattern: &'q Pattern,
    end: Port<'a>,
    /// Whether the query names capabilities, which match by their bits.
    by_capability: bool,
    now: u32,
}

type Lister = fn(&mut Listing<'_, '_>) -> Result<(), Status>;

pub(super) fn find_records(query: &mut Query<'_>, attribute: u16, now: u32) -> Result<(), Status> {
    let (form, list): (_, Lister) = match attribute {
        0x11 => (NODE, |it| it.node()),
        0x12 => (PORT_INFO, |it| it.ports()),
        0x13 => (LANES, |it| it.lanes()),
        0x14 => (SWITCH_INFO, |it| it.switch()),
        0x15 => (LINEAR, |it| it.linear()),
        0x17 => (MULTICAST, |it| it.multicast()),
        0x18 => (MANAGER, |it| it.manager()),
        0x20 => (LINK, |it| it.links()),
        0x30 => (GUID_INFO, |it| it.guids()),
        0x33 => (PKEYS, |it| it.pkeys()),
        0x36 => (ARBITRATION, |it| it.arbitration()),
        // It takes no subscriptions, so there are none.
        _ => return Err(Status::UNSUPPORTED),
    };
    let lid = query.take(0).then(|| Lid(LID.get(&query.template) as u16));
    let by_capability = attribute == 0x12 && query.take(CAPABILITY_COMPONENT);
    let pattern = &query.pattern(&form);
    let named = query.subnet.ends().filter(|end| lid.is_none_or(|lid| end.has_lid(lid)));
    for end in named.filter(|&end| is_in_service(end)) {
        list(&mut Listing { query, pattern, end, by_capability, now })?;
    }
    Ok(())
}

impl<'a> Listing<'_, 'a> {
    fn offer(&mut self, fill: impl FnOnce(&mut [u8])) -> Result<(), Status> {
        self.query.offer(self.pattern, |record| {
            LID.set(record, self.end.lid().0);
            fill(record);
        })
    }

    /// All ports of a switch, or the end port alone.
    fn own_ports(&self) -> impl Iterator<Item = Port<'a>> + use<'a> {
        let end = self.end;
        end.node().ports().filter(move |port| port.end() == end)
    }

    fn live_ports(&self) -> impl Iterator<Item = Port<'a>> + use<'a> {
        self.own_ports().filter(|port| port.state() != PortState::Down)
    }

    fn node(&mut self) -> Result<(), Status> {
        let end = self.end;
        self.offer(|record| {
            write_node_info(end, &mut record[4..]);
            write_description(end.node(), &mut record[44..]);
        })
    }

    fn ports(&mut self) -> Result<(), Status> {
        const ANY_CAPABILITY: u32 = 1 << 31;
        let wanted = port_info::CAPABILITIES.get(&self.query.template[4..]) as u32;
        let has = self.end.capabilities() & wanted;
        let capable =
            if self.query.modifier & ANY_CAPABILITY != 0 { has != 0 } else { has == wanted };
        for port in self.own_ports() {
            if !self.by_capability || capable && port == self.end {
                self.offer(|record| {
                    record[2] = port.number();
                    write_info(port, &mut record[4..], port.number(), None);
                })?;
            }
        }
        Ok(())
    }

    fn lanes(&mut self) -> Result<(), Status> {
        let node = self.end.node();
        for output in self.live_ports().map(Port::number) {
            for input in
                self.live_ports().map(|port| if node.is_switch() { port.number() } else { 0 })
            {
                self.offer(|record| {
                    record[2..4].copy_from_slice(&[input, output]);
                    lane_block(node, input, output).read(&mut record[8..]);
                })?;
            }
        }
        Ok(())
    }

    fn switch(&mut self) -> Result<(), Status> {
        let (node, mut info) = (self.end.node(), [0; 24]);
        if !node.is_switch() {
            return Ok(());
        }
        write_switch_info(node, &mut info);
        self.offer(|record| record[4..].copy_from_slice(&info[..20]))
    }

    fn linear(&mut self) -> Result<(), Status> {
        let node = self.end.node();
        for number in 0..=switch_info::TOP.load(node.switch_info()) / 64 {
            let Some(block) = linear_block(node, number as usize) else { break };
            self.offer(|record| {
                BLOCK.set(record, number);
                block.read(&mut record[8..]);
            })?;
        }
        Ok(())
    }

    /// Blocks beyond the first are listed only while they are in use.
    fn multicast(&mut self) -> Result<(), Status> {
        for (position, number) in (0..16).flat_map(|it| (0..MULTICAST_BLOCKS).map(move |n| (it, n)))
        {
            let Some(block) = multicast_block(self.end.node(), position, number) else { break };
            let mut masks = [0; 64];
            block.read(&mut masks);
            if number == 0 || masks != [0; 64] {
                self.offer(|record| {
                    BLOCK.set(record, (position << 12 | number) as u64);
                    record[8..].copy_from_slice(&masks);
                })?;
            }
        }
        Ok(())
    }

    fn manager(&mut self) -> Result<(), Status> {
        let (subnet, now) = (self.query.subnet, self.now);
        match self.end.has_manager() {
            true => self.offer(|record| write_manager_info(subnet, &mut record[4..], now)),
            false => Ok(()),
        }
    }

    fn links(&mut self) -> Result<(), Status> {
        for (port, peer) in self.live_ports().filter_map(|port| Some((port, port.peer()?))) {
            self.offer(|record| {
                record[2..4].copy_from_slice(&[port.number(), peer.number()]);
                bits(4, 0, 16).set(record, peer.end().lid().0);
            })?;
        }
        Ok(())
    }

    fn guids(&mut self) -> Result<(), Status> {
        let guid = self.end.guid();
        self.offer(|record| bits(8, 0, 64).set(record, guid))
    }

    fn pkeys(&mut self) -> Result<(), Status> {
        for (port, block) in self.live_ports().filter_map(|port| Some((port, pkey_block(port, 0)?)))
        {
            self.offer(|record| {
                record[4] = port.number();
                block.read(&mut record[8..]);
            })?;
        }
        Ok(())
    }

    fn arbitration(&mut self) -> Result<(), Status> {
        for (port, number) in self.live_ports().flat_map(|it| ARBITRATION_BLOCKS.map(|n| (it, n))) {
            self.offer(|record| {
                record[2..4].copy_from_slice(&[port.number(), number]);
                arbitration_block(port, number).inspect(|block| block.read(&mut record[8..]));
            })?;
        }
        Ok(())
    }
}
