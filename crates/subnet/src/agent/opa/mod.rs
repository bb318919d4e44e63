//! The agents of an Omni-Path node. They keep the same state as InfiniBand's, in other formats.
//!
//! The formats are those of Linux's hfi1 driver, and for switches those of Intel's fabric manager.

pub(crate) mod attribute;
mod cable_info;
mod congestion;
mod forwarding;
mod lanes;
mod link_state;
mod node_info;
pub(crate) mod performance;
pub(crate) mod port_info;
mod switch_info;

use self::attribute::Attribute;
use self::attribute::id::*;
use super::node_info::write_description;
use super::request::Request;
use super::smp::M_KEY;
use crate::bits::{Bits, bits};
use crate::layout::opa::MapKind;
use crate::mad::{ATTRIBUTE, DATA, MODIFIER, Status, opa};

/// Turns an SMP into its response.
pub fn answer_smp(request: &mut Request<'_, '_>, mad: &mut Vec<u8>) -> Result<(), Status> {
    let (id, modifier) = (ATTRIBUTE.get(mad) as u16, MODIFIER.get(mad) as u32);
    let (key, start) = (M_KEY.get(mad), opa::smp_data(mad));
    let (len, outcome) = match id {
        AGGREGATE => exchange_aggregate(request, modifier, key, &mut mad[start..]),
        _ => exchange(request, id, modifier, Some(key), &mut mad[start..]),
    };
    mad.truncate(start + len.next_multiple_of(8));
    outcome
}

/// Of InfiniBand's SMPs a node knows only NodeInfo, whose versions tell programs what it is.
pub fn answer_infiniband_smp(request: &Request<'_, '_>, mad: &mut [u8]) -> Result<(), Status> {
    if request.is_set()? || ATTRIBUTE.get(mad) != NODE_INFO.into() {
        return Err(Status::UNSUPPORTED);
    }
    mad[DATA..][..64].fill(0);
    super::node_info::write_node_info(request.input, &mut mad[DATA..]);
    mad[DATA..][..2].copy_from_slice(&[opa::BASE_VERSION, opa::CLASS_VERSION]);
    Ok(())
}

/// Several attributes in one SMP, each behind a header of its own. The first refusal ends it.
fn exchange_aggregate(
    request: &mut Request<'_, '_>,
    modifier: u32,
    key: u64,
    data: &mut [u8],
) -> (usize, Result<(), Status>) {
    const HEADER_LEN: usize = 8;
    const ID: Bits = bits(0, 0, 16);
    const ERROR: Bits = bits(2, 0, 1);
    const WORDS: Bits = bits(3, 1, 7);
    const MODIFIER: Bits = bits(4, 0, 32);
    let mut len = 0;
    let outcome = (0..modifier as u8).try_for_each(|_| {
        let (header, rest) = data[len..].split_at_mut_checked(HEADER_LEN).ok_or(Status::INVALID)?;
        let room = rest.get_mut(..8 * WORDS.get(header) as usize).ok_or(Status::INVALID)?;
        len += HEADER_LEN + room.len();
        let (id, modifier) = (ID.get(header) as u16, MODIFIER.get(header) as u32);
        let (_, outcome) = exchange(request, id, modifier, Some(key), room);
        ERROR.set(header, outcome.is_err());
        outcome
    });
    (len, if len == 0 { Err(Status::INVALID) } else { outcome })
}

/// Gets or sets the attribute in `data`, and gives the length of the response's. `key` is the
/// request's M_Key; without one, a port's own is never shown.
pub(crate) fn exchange(
    request: &mut Request<'_, '_>,
    id: u16,
    modifier: u32,
    key: Option<u64>,
    data: &mut [u8],
) -> (usize, Result<(), Status>) {
    let new = match request.is_set() {
        Ok(is_set) => is_set.then(|| data.to_vec()),
        Err(status) => return (0, Err(status)),
    };
    let mut attribute = Attribute::new(modifier, new.as_deref(), data);
    let outcome = dispatch(request, id, key, &mut attribute);
    (attribute.len, outcome)
}

fn dispatch(
    request: &mut Request<'_, '_>,
    id: u16,
    key: Option<u64>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let (input, is_get) = (request.input, attribute.new.is_none());
    let node = input.node();
    match id {
        PORT_INFO => port_info::exchange(request, key, attribute)?,
        PORT_STATE_INFO => link_state::exchange(request, attribute)?,
        LED_INFO => port_info::exchange_led(request, attribute)?,
        PKEY_TABLE => forwarding::exchange_pkeys(request, attribute)?,
        SL_TO_SC => lanes::exchange_levels(request, MapKind::SlToSc, attribute)?,
        SC_TO_SL => lanes::exchange_levels(request, MapKind::ScToSl, attribute)?,
        SC_TO_VLT => lanes::exchange_lanes(request, MapKind::ScToVlt, attribute)?,
        SC_TO_VLNT => lanes::exchange_lanes(request, MapKind::ScToVlnt, attribute)?,
        ARBITRATION_TABLE => lanes::exchange_arbitration(request, attribute)?,
        BUFFER_CONTROL => lanes::exchange_buffer_control(request, attribute)?,
        SM_INFO => node_info::write_manager_info(node.subnet, attribute, request.now)?,
        SWITCH_INFO if node.is_switch() => switch_info::exchange(request, attribute)?,
        SC_TO_SC if node.is_switch() => lanes::exchange_channels(request, attribute)?,
        LINEAR_TABLE if node.is_switch() => forwarding::exchange_linear(request, attribute)?,
        MULTICAST_TABLE if node.is_switch() => forwarding::exchange_multicast(request, attribute)?,
        NODE_DESCRIPTION | NODE_INFO if attribute.modifier != 0 => return Err(Status::INVALID),
        NODE_DESCRIPTION if is_get => write_description(node, attribute.single(64)?.0),
        NODE_INFO if is_get => node_info::write_node_info(input, attribute)?,
        CABLE_INFO if is_get => cable_info::write_cable_info(request, attribute)?,
        _ => congestion::exchange(node, id, attribute)?,
    }
    Ok(())
}
