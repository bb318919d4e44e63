//! The attributes of Omni-Path's subnet management, and the room that a request has for one.

use std::ops::RangeInclusive;

use crate::agent::request::Request;
use crate::agent::tables::table_port;
use crate::mad::Status;
use crate::state::{Changes, Port};

/// Those that InfiniBand has too keep their ids.
pub(crate) mod id {
    pub use crate::agent::smp::attribute::{
        ARBITRATION_TABLE, LED_INFO, LINEAR_TABLE, MULTICAST_TABLE, NODE_DESCRIPTION, NODE_INFO,
        PKEY_TABLE, PORT_INFO, SM_INFO, SWITCH_INFO,
    };

    pub const SL_TO_SC: u16 = 0x17;
    pub const CABLE_INFO: u16 = 0x32;
    pub const AGGREGATE: u16 = 0x80;
    pub const SC_TO_SC: u16 = 0x81;
    pub const SC_TO_SL: u16 = 0x82;
    pub const SC_TO_VLT: u16 = 0x84;
    pub const SC_TO_VLNT: u16 = 0x85;
    pub const PORT_STATE_INFO: u16 = 0x87;
    pub const BUFFER_CONTROL: u16 = 0x8a;
    pub const CONGESTION_INFO: u16 = 0x8b;
    pub const SWITCH_CONGESTION_LOG: u16 = 0x8c;
    pub const SWITCH_CONGESTION_SETTING: u16 = 0x8d;
    pub const SWITCH_PORT_CONGESTION_SETTING: u16 = 0x8e;
    pub const HFI_CONGESTION_LOG: u16 = 0x8f;
    pub const HFI_CONGESTION_SETTING: u16 = 0x90;
    pub const HFI_CONGESTION_TABLE: u16 = 0x91;
}

/// One attribute of a request, while it becomes that of the response.
pub(super) struct Attribute<'d> {
    pub modifier: u32,
    /// What a Set has brought. It is as long as `room`.
    pub new: Option<&'d [u8]>,
    room: &'d mut [u8],
    /// How much of the room the response takes.
    pub len: usize,
}

/// A block of the response, which starts as zeros, and what a Set has brought for it.
pub(super) type Block<'b> = (&'b mut [u8], Option<&'b [u8]>);

impl<'d> Attribute<'d> {
    pub fn new(modifier: u32, new: Option<&'d [u8]>, room: &'d mut [u8]) -> Self {
        room.fill(0);
        Self { modifier, new, room, len: 0 }
    }

    pub fn has_flag(&self, bit: u8) -> bool {
        self.modifier >> bit & 1 != 0
    }

    /// How many blocks the modifier asks for.
    pub fn count(&self) -> usize {
        self.modifier as usize >> 24
    }

    /// For an attribute that is one block of `len` bytes.
    pub fn single(&mut self, len: usize) -> Result<Block<'_>, Status> {
        let data = self.room.get_mut(..len).ok_or(Status::INVALID)?;
        self.len = len;
        Ok((data, self.new.map(|new| &new[..len])))
    }

    /// For one that is as many blocks as the modifier asks for. Each starts at a multiple of 8.
    pub fn blocks(&mut self, len: usize) -> Result<impl Iterator<Item = Block<'_>>, Status> {
        let (stride, count) = (len.next_multiple_of(8), self.count());
        let (data, new) =
            self.single(stride * count).ok().filter(|_| count > 0).ok_or(Status::INVALID)?;
        let blocks = data.chunks_mut(stride).enumerate();
        Ok(blocks
            .map(move |(at, data)| (&mut data[..len], new.map(|new| &new[at * stride..][..len]))))
    }

    /// For one that has a block for each of a run of ports. A Set of one block may be for every port
    /// from the first on.
    pub fn exchange_ports<'a>(
        &mut self,
        request: &mut Request<'a, '_>,
        len: usize,
        set: impl Fn(Port<'a>, &[u8], &mut Changes) -> Result<(), Status>,
        get: impl Fn(Port<'a>, &mut [u8]),
    ) -> Result<(), Status> {
        const ALL_PORTS: u8 = 8;
        let (first, node) = (table_port(request, self.modifier)?, request.input.node());
        let numbers =
            first.number()..=if node.is_switch() { node.port_count() } else { first.number() };
        let is_for_all = self.has_flag(ALL_PORTS);
        if self.count() > if is_for_all { 1 } else { numbers.len() } {
            return Err(Status::INVALID);
        }
        // A port that refuses its block does not keep the others from theirs.
        let mut outcome = Ok(());
        for ((data, new), number) in self.blocks(len)?.zip(numbers.clone()) {
            if let Some(new) = new {
                for number in one_or_rest(number, is_for_all, *numbers.end()) {
                    outcome = outcome.and(set(node.port_unchecked(number), new, request.changes));
                }
            }
            get(node.port_unchecked(number), data);
        }
        outcome
    }
}

/// Only `first`, or every number from there to `last`.
pub(super) fn one_or_rest<T: Copy>(first: T, is_for_all: bool, last: T) -> RangeInclusive<T> {
    first..=if is_for_all { last } else { first }
}
