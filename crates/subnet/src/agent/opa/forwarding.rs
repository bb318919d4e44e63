//! The P_Key and forwarding tables, which Omni-Path exchanges many blocks at a time.

use softverbs_proto::ids::Pkey;

use super::attribute::{Attribute, one_or_rest};
use crate::agent::request::Request;
use crate::agent::tables::{self, linear_block, table_port};
use crate::bits::{Bits, bits};
use crate::layout::Shape;
use crate::mad::Status;
use crate::state::Node;

const BLOCK_LEN: usize = 64;
/// A multicast block has a mask of 64 ports for each of so many LIDs.
const GROUPS_IN_BLOCK: usize = 8;

pub(super) fn exchange_pkeys(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let port = table_port(request, attribute.modifier >> 16)?;
    let first = attribute.modifier as usize & 0x7ff;
    for ((data, new), block) in attribute.blocks(BLOCK_LEN)?.zip(first..) {
        // hfi1 refuses a table that would cut it off from the manager.
        let keeps_management = |new: &[u8]| {
            let mut keys = new.chunks(2).take(port.pkey_table_len().into());
            keys.any(|key| key == Pkey::LIMITED_MANAGEMENT.0.to_be_bytes())
        };
        if !port.node().is_switch() && !new.is_none_or(keeps_management) {
            return Err(Status::INVALID);
        }
        let data = data.first_chunk_mut().ok_or(Status::INVALID)?;
        tables::exchange_pkeys(request, port, block, new.and_then(<[u8]>::first_chunk), data)?;
    }
    Ok(())
}

pub(super) fn exchange_linear(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const ALL_BLOCKS: u8 = 18;
    let node = request.input.node();
    let block = |at| linear_block(node, at).ok_or(Status::INVALID);
    let (first, is_for_all) =
        (attribute.modifier as usize & 0x3ffff, attribute.has_flag(ALL_BLOCKS));
    let last = node.subnet.shape.lids / BLOCK_LEN - 1;
    for ((data, new), at) in attribute.blocks(BLOCK_LEN)?.zip(first..) {
        if let Some(new) = new {
            for at in one_or_rest(at, is_for_all, last) {
                request.changes.paths |= block(at)?.write(new);
            }
        }
        block(at)?.read(data);
    }
    Ok(())
}

pub(super) fn exchange_multicast(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const ALL_BLOCKS: u8 = 20;
    let last = Shape::multicast_lids(request.input.subnet.architecture()) / GROUPS_IN_BLOCK - 1;
    let (node, first_port) = (request.input.node(), 64 * (attribute.modifier >> 22 & 3) as u8);
    let (first, is_for_all) =
        (attribute.modifier as usize & 0xfffff, attribute.has_flag(ALL_BLOCKS));
    if first + attribute.count() > last + 1 || first_port > node.port_count() {
        return Err(Status::INVALID);
    }
    for ((data, new), at) in attribute.blocks(BLOCK_LEN)?.zip(first..) {
        if let Some(new) = new {
            for (stored, given) in
                one_or_rest(at, is_for_all, last).flat_map(|at| masks(node, at, first_port))
            {
                request.changes.paths |= stored.store(node.multicast_table(), given.get(new));
            }
        }
        for (stored, given) in masks(node, at, first_port) {
            given.set(data, stored.load(node.multicast_table()));
        }
    }
    Ok(())
}

/// For each 16 ports of each mask in a block, their place in the table and their place in the block.
fn masks(node: Node<'_>, block: usize, first_port: u8) -> impl Iterator<Item = (Bits, Bits)> {
    (0..GROUPS_IN_BLOCK).flat_map(move |entry| {
        (0..4).filter_map(move |part: u8| {
            let stored =
                node.group_mask(block * GROUPS_IN_BLOCK + entry, first_port + 16 * part)?;
            Some((stored, bits(8 * entry + 6 - 2 * usize::from(part), 0, 16)))
        })
    })
}
