//! The attributes that are blocks of a table.

use std::sync::atomic::AtomicU64;

use super::request::Request;
use super::smp::Data;
use super::smp::attribute::*;
use crate::bits::{load_bytes, store_bytes};
use crate::layout::port_info::ARBITRATION_ENTRIES;
use crate::layout::{DEFAULT_LANES, MULTICAST_LIDS, NO_ROUTES, port};
use crate::mad::Status;
use crate::state::{Node, Port};

const BLOCK_WORDS: usize = 8;
/// The blocks of the low and of the high priority that have entries.
pub const ARBITRATION_BLOCKS: [u8; 2] = [1, 3];
pub const MULTICAST_BLOCKS: usize = MULTICAST_LIDS / 32;

#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    words: &'a [AtomicU64],
    flip: u64,
}

impl<'a> Block<'a> {
    fn nth(table: &'a [AtomicU64], block: usize, flip: u64) -> Option<Self> {
        Some(Self { words: table.as_chunks::<BLOCK_WORDS>().0.get(block)?, flip })
    }

    pub fn read(self, data: &mut [u8]) {
        load_bytes(data, self.words, self.flip);
    }

    pub fn write(self, data: &[u8]) -> bool {
        store_bytes(self.words, data, self.flip)
    }
}

pub(crate) fn linear_block<'a>(node: Node<'a>, block: usize) -> Option<Block<'a>> {
    Block::nth(node.linear_table(), block, NO_ROUTES)
}

pub(crate) fn multicast_block<'a>(
    node: Node<'a>,
    position: usize,
    block: usize,
) -> Option<Block<'a>> {
    let block = (block < MULTICAST_BLOCKS).then_some(position * MULTICAST_BLOCKS + block)?;
    Block::nth(node.multicast_table(), block, 0)
}

pub(crate) fn lane_block<'a>(node: Node<'a>, input: u8, output: u8) -> Block<'a> {
    Block { words: node.lanes(input, output), flip: DEFAULT_LANES }
}

pub(crate) fn pkey_block<'a>(port: Port<'a>, block: usize) -> Option<Block<'a>> {
    Block::nth(&port.words[port::PKEYS], block, 0)
}

pub(crate) fn arbitration_block<'a>(port: Port<'a>, block: u8) -> Option<Block<'a>> {
    let priority = ARBITRATION_BLOCKS.iter().position(|&it| it == block)?;
    let mut halves = port.words[port::ARBITRATION].chunks(usize::from(ARBITRATION_ENTRIES) / 4);
    Some(Block { words: halves.nth(priority)?, flip: 0 })
}

/// A host's agent ignores the port that a table's modifier names.
pub(super) fn table_port<'a>(request: &Request<'a, '_>, number: u32) -> Result<Port<'a>, Status> {
    if request.input.node().is_switch() { request.port(number) } else { Ok(request.input) }
}

pub(super) fn exchange_table(
    request: &mut Request<'_, '_>,
    attribute: u16,
    modifier: u32,
    new: Option<&Data>,
    data: &mut Data,
) -> Result<(), Status> {
    let (node, high, low) = (request.input.node(), modifier >> 16, modifier as usize & 0xffff);
    let block = match attribute {
        PKEY_TABLE => return exchange_pkeys(request, table_port(request, high)?, low, new, data),
        LANE_TABLE => return exchange_lanes(request, modifier, new, data),
        ARBITRATION_TABLE => arbitration_block(table_port(request, modifier)?, high as u8),
        LINEAR_TABLE if node.is_switch() => linear_block(node, modifier as usize),
        MULTICAST_TABLE if node.is_switch() => {
            multicast_block(node, high as usize >> 12, low & 0x1ff)
        }
        _ => return Err(Status::UNSUPPORTED),
    };
    let block = block.ok_or(Status::INVALID)?;
    request.changes.paths |= new.is_some_and(|new| block.write(new));
    block.read(data);
    Ok(())
}

pub(super) fn exchange_pkeys(
    request: &mut Request<'_, '_>,
    port: Port<'_>,
    block: usize,
    new: Option<&Data>,
    data: &mut Data,
) -> Result<(), Status> {
    let block = pkey_block(port, block).ok_or(Status::INVALID)?;
    if let Some(mut new) = new.copied() {
        new[2 * usize::from(port.pkey_table_len())..].fill(0);
        if block.write(&new) {
            request.changes.note(port);
        }
    }
    block.read(data);
    Ok(())
}

fn exchange_lanes(
    request: &mut Request<'_, '_>,
    modifier: u32,
    new: Option<&Data>,
    data: &mut Data,
) -> Result<(), Status> {
    const ALL_OUTPUTS: u32 = 1 << 16;
    const ALL_INPUTS: u32 = 1 << 17;
    let node = request.input.node();
    let (input, output) = (table_port(request, modifier >> 8)?, table_port(request, modifier)?);
    let ports = |one: Port<'_>, all| match modifier & all != 0 && node.is_switch() {
        true => 0..=node.port_count(),
        false => one.number()..=one.number(),
    };
    if let Some(new) = new {
        for input in ports(input, ALL_INPUTS) {
            for output in ports(output, ALL_OUTPUTS) {
                request.changes.paths |= lane_block(node, input, output).write(new);
            }
        }
    }
    lane_block(node, input.number(), output.number()).read(data);
    Ok(())
}
