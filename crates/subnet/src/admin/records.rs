//! The records that describe nodes, ports and their tables (IBA 15.2.5). Each starts with a LID.

use super::listing::{Lister, Listing, list_ends};
use super::query::{Form, Query};
use crate::agent::node_info::{write_description, write_manager_info, write_node_info};
use crate::agent::port_info::write_info;
use crate::agent::switch_info::write_switch_info;
use crate::agent::tables::{
    ARBITRATION_BLOCKS, MULTICAST_BLOCKS, arbitration_block, lane_block, linear_block,
    multicast_block, pkey_block,
};
use crate::bits::{Bits, bits};
use crate::layout::{port_info, switch_info};
use crate::mad::Status;
use crate::state::Port;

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

pub(super) fn find_records(query: &mut Query<'_>, attribute: u16, now: u32) -> Result<(), Status> {
    let (form, list): (_, Lister) = match attribute {
        0x11 => (NODE, node),
        0x12 => (PORT_INFO, ports),
        0x13 => (LANES, lanes),
        0x14 => (SWITCH_INFO, switch),
        0x15 => (LINEAR, linear),
        0x17 => (MULTICAST, multicast),
        0x18 => (MANAGER, manager),
        0x20 => (LINK, links),
        0x30 => (GUID_INFO, guids),
        0x33 => (PKEYS, pkeys),
        0x36 => (ARBITRATION, arbitration),
        _ => return Err(Status::UNSUPPORTED),
    };
    if attribute == 0x12 && query.take(CAPABILITY_COMPONENT) {
        return list_ends(query, &form, now, capable_port);
    }
    list_ends(query, &form, now, list)
}

fn node(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let end = listing.end;
    listing.offer(|record| {
        write_node_info(end, &mut record[4..]);
        write_description(end.node(), &mut record[44..]);
    })
}

fn ports(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    listing.own_ports().try_for_each(|port| offer_port(listing, port))
}

/// For a query that names capabilities, which match by their bits.
fn capable_port(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    const ANY_CAPABILITY: u32 = 1 << 31;
    let wanted = port_info::CAPABILITIES.get(&listing.query.template[4..]) as u32;
    let has = listing.end.capabilities() & wanted;
    let capable =
        if listing.query.modifier & ANY_CAPABILITY != 0 { has != 0 } else { has == wanted };
    if capable { offer_port(listing, listing.end) } else { Ok(()) }
}

fn offer_port(listing: &mut Listing<'_, '_>, port: Port<'_>) -> Result<(), Status> {
    listing.offer(|record| {
        record[2] = port.number();
        write_info(port, &mut record[4..], port.number(), None);
    })
}

fn lanes(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let node = listing.end.node();
    for output in listing.live_ports().map(Port::number) {
        for input in
            listing.live_ports().map(|port| if node.is_switch() { port.number() } else { 0 })
        {
            listing.offer(|record| {
                record[2..4].copy_from_slice(&[input, output]);
                lane_block(node, input, output).read(&mut record[8..]);
            })?;
        }
    }
    Ok(())
}

fn switch(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let (node, mut info) = (listing.end.node(), [0; 24]);
    if !node.is_switch() {
        return Ok(());
    }
    write_switch_info(node, &mut info);
    listing.offer(|record| record[4..].copy_from_slice(&info[..20]))
}

fn linear(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let node = listing.end.node();
    for number in 0..=switch_info::TOP.load(node.switch_info()) / 64 {
        let Some(block) = linear_block(node, number as usize) else { break };
        listing.offer(|record| {
            BLOCK.set(record, number);
            block.read(&mut record[8..]);
        })?;
    }
    Ok(())
}

/// Blocks beyond the first are listed only while they are in use.
fn multicast(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    for (position, number) in (0..16).flat_map(|it| (0..MULTICAST_BLOCKS).map(move |n| (it, n))) {
        let Some(block) = multicast_block(listing.end.node(), position, number) else { break };
        let mut masks = [0; 64];
        block.read(&mut masks);
        if number == 0 || masks != [0; 64] {
            listing.offer(|record| {
                BLOCK.set(record, (position << 12 | number) as u64);
                record[8..].copy_from_slice(&masks);
            })?;
        }
    }
    Ok(())
}

fn manager(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let (subnet, now) = (listing.query.subnet, listing.now);
    match listing.end.has_manager() {
        true => listing.offer(|record| write_manager_info(subnet, &mut record[4..], now)),
        false => Ok(()),
    }
}

fn links(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    for (port, peer) in listing.live_links() {
        listing.offer(|record| {
            record[2..4].copy_from_slice(&[port.number(), peer.number()]);
            bits(4, 0, 16).set(record, peer.end().lid().0);
        })?;
    }
    Ok(())
}

fn guids(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let guid = listing.end.guid();
    listing.offer(|record| bits(8, 0, 64).set(record, guid))
}

fn pkeys(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    for (port, block) in listing.live_ports().filter_map(|port| Some((port, pkey_block(port, 0)?)))
    {
        listing.offer(|record| {
            record[4] = port.number();
            block.read(&mut record[8..]);
        })?;
    }
    Ok(())
}

fn arbitration(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    for (port, number) in listing.live_ports().flat_map(|it| ARBITRATION_BLOCKS.map(|n| (it, n))) {
        listing.offer(|record| {
            record[2..4].copy_from_slice(&[port.number(), number]);
            arbitration_block(port, number).inspect(|block| block.read(&mut record[8..]));
        })?;
    }
    Ok(())
}
