//! Omni-Path's SwitchInfo. No switch routes adaptively, so none has port groups.

use softverbs_proto::ids::Lid;

use super::attribute::Attribute;
use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::layout::{Shape, switch_info as stored};
use crate::mad::{Status, opa};
use crate::state::{Changes, Node};

const LEN: usize = 84;
const LINEAR_CAP: Bits = bits(0, 0, 32);
const MULTICAST_CAP: Bits = bits(8, 0, 32);
const LINEAR_TOP: Bits = bits(12, 0, 32);
const MULTICAST_TOP: Bits = bits(16, 0, 32);
const LIFETIME: Bits = bits(67, 0, 5);
const PORT_STATE_CHANGE: Bits = bits(67, 5, 1);
const PARTITION_CAP: Bits = bits(70, 0, 16);
/// Those that are supported, and those that are enabled.
const ROUTING_MODES: [Bits; 2] = [bits(74, 0, 8), bits(75, 0, 8)];
const ENHANCED_PORT_0: Bits = bits(76, 4, 1);
const ADDRESS_MASKS: Bits = bits(77, 2, 6);

const LINEAR: u8 = 1;
/// A LID with four leading ones is a multicast's, and one with a fifth is a collective's.
pub(super) const USUAL_ADDRESS_MASKS: u8 = 1 << 3 | 4;

pub(super) fn exchange(
    request: &mut Request<'_, '_>,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    let (node, (data, new)) = (request.input.node(), attribute.single(LEN)?);
    let outcome = new.map_or(Ok(()), |new| set(node, new, request.changes));
    let info = node.switch_info();
    LINEAR_CAP.set(data, node.subnet.shape.lids as u64);
    MULTICAST_CAP.set(data, Shape::multicast_lids(node.subnet.architecture()) as u64);
    LINEAR_TOP.set(data, stored::TOP.load(info));
    MULTICAST_TOP.set(data, opa::widen(Lid(stored::MULTICAST_TOP.load(info) as u16)));
    LIFETIME.set(data, stored::LIFETIME.load(info));
    PORT_STATE_CHANGE.set(data, stored::PORT_STATE_CHANGE.load(info));
    PARTITION_CAP.set(data, request.input.pkey_table_len());
    ROUTING_MODES.iter().for_each(|modes| modes.set(data, LINEAR));
    ENHANCED_PORT_0.set(data, stored::ENHANCED_PORT_0.load(info));
    ADDRESS_MASKS.set(data, USUAL_ADDRESS_MASKS);
    outcome
}

fn set(node: Node<'_>, new: &[u8], changes: &mut Changes) -> Result<(), Status> {
    let Lid(multicast_top) = opa::narrow(MULTICAST_TOP.get(new) as u32).ok_or(Status::INVALID)?;
    if LINEAR_TOP.get(new) >= node.subnet.shape.lids as u64 {
        return Err(Status::INVALID);
    }
    let info = node.switch_info();
    changes.paths |= stored::TOP.store(info, LINEAR_TOP.get(new));
    stored::MULTICAST_TOP.store(info, multicast_top);
    stored::LIFETIME.store(info, LIFETIME.get(new));
    // Writing a one clears it.
    stored::PORT_STATE_CHANGE.update(info, |changed| changed & !PORT_STATE_CHANGE.get(new));
    Ok(())
}
