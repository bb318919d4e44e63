//! The records of nodes, ports and their tables. Most are a LID, four bytes that say which port or
//! block they are of, and an attribute as the node's agent gives it.

use softverbs_proto::ids::Lid;

use crate::admin::listing::{Lister, Listing, list_ends};
use crate::admin::query::{Form, INSUFFICIENT_COMPONENTS, INVALID_REQUEST, Query};
use crate::agent::node_info::write_description;
use crate::agent::opa::attribute::id::*;
use crate::agent::opa::exchange;
use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::layout::{FIRST_MLID, switch_info};
use crate::mad::{Status, method, opa};
use crate::state::{Changes, Port};
use crate::subscriptions::{read, subscription_slots};

const ATTRIBUTE: usize = 8;
/// In a modifier, it asks for one block.
const ONE: u32 = 1 << 24;

const NODE: &[u16] = &[32, 32, 8, 8, 8, 8, 32, 64, 64, 64, 16, 16, 32, 8, 24, 512];
const MANAGER: &[u16] = &[32, 32, 64, 64, 32, 32, 4, 4, 4, 4];
const BY_LID: &[u16] = &[32];
const BY_PORT: &[u16] = &[32, 8];

const CABLE_RECORD: u16 = 0x88;

pub(super) fn find_records(query: &mut Query<'_>, attribute: u16, now: u32) -> Result<(), Status> {
    let (len, widths, list): (usize, &[u16], Lister) = match attribute {
        0x11 => (116, NODE, node),
        // A log of why the link went down follows, which this manager does not keep.
        0x12 => (378, BY_PORT, |it| of_ports(it, it.own_ports(), PORT_INFO)),
        0x13 => (40, &[32, 8, 8], channels),
        0x14 => (92, &[32; 7], |it| of_end(it, SWITCH_INFO)),
        0x15 => (72, &[32, 14, 18], linear),
        0x17 => (72, &[32, 2, 9, 21], multicast),
        0x18 => (34, MANAGER, |it| if it.end.has_manager() { of_end(it, SM_INFO) } else { Ok(()) }),
        0x20 => (12, &[32, 8, 8, 16, 32], links),
        0x33 => (72, &[32, 16, 8], pkeys),
        0x36 => (264, &[32, 8, 8], arbitration),
        0x80 => (40, BY_LID, |it| of_end(it, SL_TO_SC)),
        0x81 => (40, BY_LID, |it| of_end(it, SC_TO_SL)),
        0x82 => (40, BY_PORT, |it| of_ports(it, it.live_links().map(|it| it.0), SC_TO_VLNT)),
        0x83 => (40, BY_PORT, |it| of_ports(it, it.live_ports(), SC_TO_VLT)),
        CABLE_RECORD => (72, BY_PORT, cables),
        0x8c => (140, BY_PORT, |it| of_ports(it, it.live_links().map(|it| it.0), BUFFER_CONTROL)),
        0x91 => (12, BY_LID, |it| of_end(it, CONGESTION_INFO)),
        0x92 => (84, BY_LID, |it| of_end(it, SWITCH_CONGESTION_SETTING)),
        0x93 => (12, BY_PORT, |it| of_ports(it, it.live_ports(), SWITCH_PORT_CONGESTION_SETTING)),
        0x94 => (206, BY_LID, |it| of_end(it, HFI_CONGESTION_SETTING)),
        0xf3 => (48, &[32, 16], subscriptions),
        // No node has an SC-to-VLr table, port groups or a congestion control table, and none is
        // quarantined.
        0x84 | 0x85 | 0x8b | 0x90 | 0x95 => (ATTRIBUTE, BY_PORT, |_| Ok(())),
        _ => return Err(Status::UNSUPPORTED),
    };
    // A cable's length and address say what to read, and select no records.
    if attribute == CABLE_RECORD && !(query.take(2) && query.take(4)) {
        return Err(INSUFFICIENT_COMPONENTS);
    } else if query.mask >> widths.len() != 0 {
        return Err(INVALID_REQUEST);
    }
    list_ends(query, &Form { len: len.next_multiple_of(8), widths }, now, list)
}

/// What the node's agent answers, unless it has no such attribute.
fn get(listing: &Listing<'_, '_>, id: u16, modifier: u32) -> Option<Vec<u8>> {
    let (input, now, changes) = (listing.end, listing.now, &mut Changes::default());
    let mut request =
        Request { input, is_local: false, method: method::GET, source: Lid(0), now, changes };
    let mut room = [0; 256];
    let (len, outcome) = exchange(&mut request, id, modifier, None, &mut room);
    outcome.ok().map(|()| room[..len].into())
}

fn copy(listing: &mut Listing<'_, '_>, key: [u8; 4], id: u16, modifier: u32) -> Result<(), Status> {
    let Some(attribute) = get(listing, id, modifier) else { return Ok(()) };
    listing.offer(|record| {
        record[4..].iter_mut().zip(key.iter().chain(&attribute)).for_each(|(to, byte)| *to = *byte);
    })
}

fn of_end(listing: &mut Listing<'_, '_>, id: u16) -> Result<(), Status> {
    copy(listing, [0; 4], id, 0)
}

fn of_ports<'a>(
    listing: &mut Listing<'_, 'a>,
    ports: impl Iterator<Item = Port<'a>>,
    id: u16,
) -> Result<(), Status> {
    let mut numbers = ports.map(Port::number);
    numbers.try_for_each(|number| copy(listing, [number, 0, 0, 0], id, ONE | u32::from(number)))
}

fn node(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let (node, info) = (listing.end.node(), get(listing, NODE_INFO, 0).unwrap_or_default());
    listing.offer(|record| {
        let (start, description) = record[ATTRIBUTE..].split_at_mut(info.len());
        start.copy_from_slice(&info);
        write_description(node, description);
    })
}

fn links(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    listing.live_links().try_for_each(|(port, peer)| {
        listing.offer(|record| {
            record[4..6].copy_from_slice(&[port.number(), peer.number()]);
            bits(8, 0, 32).set(record, peer.end().lid().0);
        })
    })
}

fn channels(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let numbers: Vec<_> = listing.live_links().map(|(port, _)| port.number()).collect();
    for &input in &numbers {
        for &output in &numbers {
            let modifier = ONE | u32::from_be_bytes([0, 0, input, output]);
            copy(listing, [input, output, 0, 0], SC_TO_SC, modifier)?;
        }
    }
    Ok(())
}

fn linear(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let top = switch_info::TOP.load(listing.end.node().switch_info()) as u32;
    (0..=top / 64)
        .try_for_each(|block| copy(listing, block.to_be_bytes(), LINEAR_TABLE, ONE | block))
}

/// Clients expect every block up to the table's top, used or not.
fn multicast(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let node = listing.end.node();
    let top = switch_info::MULTICAST_TOP.load(node.switch_info()) as u32;
    let last = top.checked_sub(FIRST_MLID.into()).filter(|_| node.is_switch());
    for block in last.into_iter().flat_map(|group| 0..=group / 8) {
        for position in 0..=u32::from(node.port_count()) / 64 {
            let key = (position << 30 | block).to_be_bytes();
            copy(listing, key, MULTICAST_TABLE, ONE | position << 22 | block)?;
        }
    }
    Ok(())
}

fn pkeys(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    listing.live_ports().map(Port::number).try_for_each(|number| {
        copy(listing, [0, 0, number, 0], PKEY_TABLE, ONE | u32::from(number) << 16)
    })
}

fn arbitration(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    for number in listing.live_ports().map(Port::number) {
        for section in 0..4 {
            let modifier = ONE | u32::from_be_bytes([0, section, 0, number]);
            copy(listing, [number, section, 0, 0], ARBITRATION_TABLE, modifier)?;
        }
    }
    Ok(())
}

/// A record holds at most 64 bytes of a cable's memory, so a longer range takes two.
fn cables(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    /// Less one.
    const LENGTH: Bits = bits(5, 0, 7);
    const ADDRESS: Bits = bits(6, 0, 12);
    const STANDARD_PORT: u32 = 4;
    let [length, first] = [LENGTH, ADDRESS].map(|it| it.get(&listing.query.template) as u32);
    for number in listing.live_links().map(|(port, _)| u32::from(port.number())) {
        for address in (first..=(first + length).min(0xfff)).step_by(64) {
            let length = (first + length - address).min(63);
            let key = number << 24 | length << 17 | address << 4 | STANDARD_PORT;
            copy(listing, key.to_be_bytes(), CABLE_INFO, address << 19 | length << 13 | number)?;
        }
    }
    Ok(())
}

/// They are stored as InfiniBand's InformInfo, whose LIDs are shorter.
fn subscriptions(listing: &mut Listing<'_, '_>) -> Result<(), Status> {
    let subnet = listing.end.subnet;
    for (at, slot) in subscription_slots(subnet).iter().enumerate() {
        let Some((_, info)) = read(subnet, slot).filter(|it| it.0 == listing.end) else { continue };
        listing.offer(|record| {
            bits(4, 0, 16).set(record, at as u64);
            let wide = &mut record[ATTRIBUTE..];
            wide[..16].copy_from_slice(&info[..16]);
            for side in 0..2 {
                let lid = Lid(bits(16 + 2 * side, 0, 16).get(&info) as u16);
                bits(16 + 4 * side, 0, 32).set(wide, opa::widen(lid));
            }
            wide[24..28].copy_from_slice(&info[22..26]);
            wide[30..].copy_from_slice(&info[26..36]);
        })?;
    }
    Ok(())
}
