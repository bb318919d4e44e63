//! The tables that take a service level to a service channel and that to a lane, and those by which
//! lanes share a link.

use super::attribute::{Attribute, one_or_rest};
use crate::agent::request::Request;
use crate::agent::tables::{ARBITRATION_BLOCKS, arbitration_block};
use crate::bits::{load_bytes, store_bytes};
use crate::layout::link::PortState;
use crate::layout::opa::{MAP_LEN, Map, MapKind, port};
use crate::mad::Status;
use crate::state::{Changes, Port};

/// SL-to-SC or SC-to-SL, which only end ports have.
pub(super) fn exchange_levels(
    request: &mut Request<'_, '_>,
    kind: MapKind,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    if attribute.modifier != 0 {
        return Err(Status::INVALID);
    }
    let (end, (data, new)) = (request.input.end(), attribute.single(MAP_LEN)?);
    if new.is_some_and(|new| end.opa_map(kind).write(new)) {
        request.changes.note(end);
    }
    end.opa_map(kind).read(data);
    Ok(())
}

/// SC-to-VLt or SC-to-VLnt. No port can change them while its link may carry data.
pub(super) fn exchange_lanes(
    request: &mut Request<'_, '_>,
    kind: MapKind,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const ASYNCHRONOUS: u8 = 12;
    let is_asynchronous = attribute.has_flag(ASYNCHRONOUS);
    let set = |port: Port<'_>, new: &[u8], changes: &mut Changes| {
        if is_asynchronous || port.number() != 0 && port.state() >= PortState::Armed {
            return Err(Status::INVALID);
        }
        changes.paths |= port.opa_map(kind).write(new);
        Ok(())
    };
    attribute.exchange_ports(request, MAP_LEN, set, |port, data| port.opa_map(kind).read(data))
}

/// SC-to-SC, between two external ports of a switch. Its blocks are for a run of outputs, or for a
/// run of inputs if each is to be set for all outputs.
pub(super) fn exchange_channels(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const ALL_OUTPUTS: u8 = 16;
    const ALL_INPUTS: u8 = 17;
    let node = request.input.node();
    let [all_inputs, all_outputs] = [ALL_INPUTS, ALL_OUTPUTS].map(|bit| attribute.has_flag(bit));
    let [.., input, output] = attribute.modifier.to_be_bytes();
    let (last, map) = (node.port_count(), |from, to| Map::between_ports(node.lanes(from, to)));
    let ports = |at: u8| match all_outputs {
        true => Some((input.checked_add(at)?, output)),
        false => Some((input, output.checked_add(at)?)),
    };
    for ((data, new), at) in attribute.blocks(MAP_LEN)?.zip(0..) {
        let exist = |&(input, output): &(u8, u8)| input.max(output) <= last;
        let (input, output) = ports(at).filter(exist).ok_or(Status::INVALID)?;
        if let Some(new) = new {
            for input in one_or_rest(input, all_inputs, last) {
                for output in one_or_rest(output, all_outputs, last) {
                    request.changes.paths |= map(input, output).write(new);
                }
            }
        }
        map(input, output).read(data);
    }
    Ok(())
}

/// The sections for low and for high priority are InfiniBand's tables. No packet preempts another,
/// so the two sections for that are empty, as on hfi1.
pub(super) fn exchange_arbitration(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const SECTIONS: usize = 4;
    let section = attribute.modifier as usize >> 16 & 0xff;
    if section >= SECTIONS {
        return Err(Status::INVALID);
    }
    let block = |port| arbitration_block(port, *ARBITRATION_BLOCKS.get(section)?);
    let set = |port, new: &[u8], changes: &mut Changes| {
        changes.paths |= block(port).ok_or(Status::UNSUPPORTED)?.write(new);
        Ok(())
    };
    let get = |port, data: &mut [u8]| block(port).into_iter().for_each(|block| block.read(data));
    attribute.exchange_ports(request, 256, set, get)
}

pub(super) fn exchange_buffer_control<'a>(
    request: &mut Request<'a, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let table = |port: Port<'a>| &port.opa_words()[port::BUFFER_CONTROL];
    let set = |port, new: &[u8], _: &mut Changes| {
        store_bytes(table(port), new, 0);
        Ok(())
    };
    let get = |port, data: &mut [u8]| load_bytes(data, table(port), 0);
    attribute.exchange_ports(request, 8 * port::BUFFER_CONTROL.len(), set, get)
}
