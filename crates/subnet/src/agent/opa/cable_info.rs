//! CableInfo: the memory of a port's cable, which is a passive QSFP28 one (SFF-8636).

use super::attribute::Attribute;
use crate::agent::request::Request;
use crate::agent::tables::table_port;
use crate::mad::Status;
use crate::state::Port;

const PAGE_LEN: usize = 128;
const QSFP28: u8 = 0x11;

pub(super) fn write_cable_info(
    request: &Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let (port, modifier) = (table_port(request, attribute.modifier)?, attribute.modifier as usize);
    let (address, len) = (modifier >> 19 & 0xfff, (modifier >> 13 & 0x3f) + 1);
    let (page, offset) = (page(port, address / PAGE_LEN), address % PAGE_LEN);
    let bytes = page.get(offset..offset + len).filter(|_| port.number() != 0);
    let bytes = bytes.ok_or(Status::INVALID)?;
    if port.lacks_media() {
        return Err(Status::UNSUPPORTED);
    }
    attribute.single(len)?.0.copy_from_slice(bytes);
    Ok(())
}

fn page(port: Port<'_>, number: usize) -> [u8; PAGE_LEN] {
    const FLAT_MEMORY: u8 = 1 << 2;
    let mut page = [0; PAGE_LEN];
    match number {
        0 => page[..3].copy_from_slice(&[QSFP28, 0, FLAT_MEMORY]),
        1 => describe_cable(port, &mut page),
        _ => {}
    }
    page
}

/// Both ends of a cable have the same serial number, which no other cable has.
fn describe_cable(port: Port<'_>, page: &mut [u8]) {
    let serial = format!("{:<16}", port.index().min(port.peer().unwrap_or(port).index()));
    let fields: [(usize, &[u8]); 11] = [
        (0, &[QSFP28]),
        // It has no separable connector.
        (2, &[0x23]),
        // Its rate is at offset 94, in units of 250 Mb/s.
        (12, &[0xff]),
        (94, &[103]),
        // One metre of unequalised copper.
        (18, &[1, 0xa0]),
        (20, b"softverbs       "),
        (40, b"QSFP28 copper   1 "),
        (68, serial.as_bytes()),
        // The date of manufacture, which has no year before 2000.
        (84, b"000101  "),
        // It is certified for Omni-Path, at four lanes of 25 Gb/s.
        (122, &[0xab]),
        (124, &[0x02]),
    ];
    for (at, bytes) in fields {
        page[at..][..bytes.len()].copy_from_slice(bytes);
    }
    for (start, checksum) in [(0, 63), (64, 95)] {
        page[checksum] = page[start..checksum].iter().fold(0, |sum, &byte| sum.wrapping_add(byte));
    }
}
