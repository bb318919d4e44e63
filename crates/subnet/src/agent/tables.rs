//! The attributes that are blocks of a table.

use std::sync::atomic::AtomicU64;

use super::attribute::*;
use super::port_info::ARBITRATION_ENTRIES;
use super::{Data, Visit};
use crate::bits::{load_bytes, store_bytes};
use crate::mad::Status;
use crate::state::{DEFAULT_LANES, MULTICAST_LIDS, NO_ROUTES, Node, Port, port};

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

    fn write(self, data: &[u8]) -> bool {
        store_bytes(self.words, data, self.flip)
    }
}

impl<'a> Node<'a> {
    pub(crate) fn linear_block(self, block: usize) -> Option<Block<'a>> {
        Block::nth(self.linear_table(), block, NO_ROUTES)
    }

    pub(crate) fn multicast_block(self, position: usize, block: usize) -> Option<Block<'a>> {
        let block = (block < MULTICAST_BLOCKS).then_some(position * MULTICAST_BLOCKS + block)?;
        Block::nth(self.multicast_table(), block, 0)
    }

    pub(crate) fn lane_block(self, input: u8, output: u8) -> Block<'a> {
        Block { words: self.lanes(input, output), flip: DEFAULT_LANES }
    }
}

impl<'a> Port<'a> {
    pub(crate) fn pkey_block(self, block: usize) -> Option<Block<'a>> {
        Block::nth(&self.words[port::PKEYS], block, 0)
    }

    pub(crate) fn arbitration_block(self, block: u8) -> Option<Block<'a>> {
        let priority = ARBITRATION_BLOCKS.iter().position(|&it| it == block)?;
        let mut halves = self.words[port::ARBITRATION].chunks(usize::from(ARBITRATION_ENTRIES) / 4);
        Some(Block { words: halves.nth(priority)?, flip: 0 })
    }
}

impl<'a> Visit<'a, '_> {
    /// A host's agent ignores the port that a table's modifier names.
    fn table_port(&self, number: u32) -> Result<Port<'a>, Status> {
        if self.input.node().is_switch() { self.port(number) } else { Ok(self.input) }
    }

    pub(super) fn exchange_table(
        &mut self,
        attribute: u16,
        modifier: u32,
        new: Option<&Data>,
        data: &mut Data,
    ) -> Result<(), Status> {
        let (node, high, low) = (self.input.node(), modifier >> 16, modifier as usize & 0xffff);
        let block = match attribute {
            PKEY_TABLE => return self.exchange_pkeys(self.table_port(high)?, low, new, data),
            LANE_TABLE => return self.exchange_lanes(modifier, new, data),
            ARBITRATION_TABLE => self.table_port(modifier)?.arbitration_block(high as u8),
            LINEAR_TABLE if node.is_switch() => node.linear_block(modifier as usize),
            MULTICAST_TABLE if node.is_switch() => {
                node.multicast_block(high as usize >> 12, low & 0x1ff)
            }
            _ => return Err(Status::UNSUPPORTED),
        };
        let block = block.ok_or(Status::INVALID)?;
        self.changes.paths |= new.is_some_and(|new| block.write(new));
        block.read(data);
        Ok(())
    }

    fn exchange_pkeys(
        &mut self,
        port: Port<'_>,
        block: usize,
        new: Option<&Data>,
        data: &mut Data,
    ) -> Result<(), Status> {
        let block = port.pkey_block(block).ok_or(Status::INVALID)?;
        if let Some(mut new) = new.copied() {
            new[2 * usize::from(port.pkey_table_len())..].fill(0);
            if block.write(&new) {
                self.changes.note(port);
            }
        }
        block.read(data);
        Ok(())
    }

    fn exchange_lanes(
        &mut self,
        modifier: u32,
        new: Option<&Data>,
        data: &mut Data,
    ) -> Result<(), Status> {
        const ALL_OUTPUTS: u32 = 1 << 16;
        const ALL_INPUTS: u32 = 1 << 17;
        let node = self.input.node();
        let (input, output) = (self.table_port(modifier >> 8)?, self.table_port(modifier)?);
        let ports = |one: Port<'_>, all| match modifier & all != 0 && node.is_switch() {
            true => 0..=node.port_count(),
            false => one.number()..=one.number(),
        };
        if let Some(new) = new {
            for input in ports(input, ALL_INPUTS) {
                for output in ports(output, ALL_OUTPUTS) {
                    self.changes.paths |= node.lane_block(input, output).write(new);
                }
            }
        }
        node.lane_block(input.number(), output.number()).read(data);
        Ok(())
    }
}
