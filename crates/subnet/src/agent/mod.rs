//! The agents of every node: subnet management (IBA 14.2) and performance (IBA 16.1).

pub(crate) mod node_info;
pub(crate) mod opa;
pub(crate) mod performance;
pub(crate) mod port_info;
pub(crate) mod request;
pub(crate) mod smp;
pub(crate) mod switch_info;
pub(crate) mod tables;
pub(crate) mod trap;

use crate::bits::bits;
use crate::layout::port_info::{KEY, KEY_LEASE, KEY_PROTECTION, KEY_VIOLATIONS};
use crate::layout::{node, port};
use crate::mad::{ATTRIBUTE, DATA, MODIFIER, Status, method};
use node_info::{write_description, write_manager_info, write_node_info};
use port_info::{exchange_vendor_info, set_info, write_info};
use request::Request;
use smp::{Data, M_KEY, attribute};
use switch_info::{set_switch_info, write_switch_info};
use tables::exchange_table;
use trap::violate_management;

/// Whether the request may go on to the agent (IBA 14.2.4).
pub fn check_key(request: &mut Request<'_, '_>, mad: &[u8]) -> bool {
    let end = request.input.end();
    let (info, key) = (end.info(), KEY.load(end.info()));
    if key == 0 || key == M_KEY.get(mad) {
        port::LEASE_START.store(end.words, 0u8);
        return true;
    }
    let (start, lease) = (port::LEASE_START.load(end.words), KEY_LEASE.load(info));
    if start != 0 && lease != 0 && u64::from(request.now) >= start + lease {
        KEY_PROTECTION.store(info, 0u8);
    }
    if request.method == method::GET && KEY_PROTECTION.load(info) < 2 {
        return true;
    }
    KEY_VIOLATIONS.add(info, 1);
    port::LEASE_START
        .update(end.words, |start| if start == 0 { request.now.into() } else { start });
    violate_management(
        end,
        request.source,
        request.method,
        ATTRIBUTE.get(mad) as u16,
        request.changes,
    );
    false
}

/// Turns an SMP's attribute into that of its response.
pub fn answer_smp(request: &mut Request<'_, '_>, mad: &mut [u8]) -> Result<(), Status> {
    use attribute::*;
    let (attribute, modifier) = (ATTRIBUTE.get(mad) as u16, MODIFIER.get(mad) as u32);
    let (is_set, key, node) = (request.is_set()?, M_KEY.get(mad), request.input.node());
    let data: &mut Data = mad[DATA..].first_chunk_mut().ok_or(Status::INVALID)?;
    let new = is_set.then_some(*data);
    *data = [0; _];
    match (attribute, &new) {
        (NODE_DESCRIPTION, None) => write_description(node, data),
        (NODE_INFO, None) => write_node_info(request.input, data),
        (PORT_INFO, _) => {
            let port = request.port(modifier)?;
            let outcome = new.map_or(Ok(()), |new| set_info(port, &new, request.changes));
            // Whoever may set a key may see it, and managers learn it from this response.
            let key = if is_set { KEY.load(port.info()) } else { key };
            write_info(port, data, request.input.number(), Some(key));
            return outcome;
        }
        (SWITCH_INFO, _) if node.is_switch() => {
            let outcome = new.map_or(Ok(()), |new| set_switch_info(node, &new, request.changes));
            write_switch_info(node, data);
            return outcome;
        }
        // The only entry is the port's own GUID, which cannot be set.
        (GUID_INFO, _) if modifier == 0 => bits(0, 0, 64).set(data, request.input.guid()),
        (GUID_INFO, _) => return Err(Status::INVALID),
        (SM_INFO, _) => write_manager_info(node.subnet, data, request.now),
        (LED_INFO, _) => {
            let lit = bits(0, 0, 1);
            new.inspect(|new| _ = node::LED.store(node.words, lit.get(new)));
            lit.set(data, node::LED.load(node.words));
        }
        // Its capability mask of zero says that there is no error correction to choose.
        (PORT_INFO_EXTENDED, _) => drop(request.port(modifier)?),
        (VENDOR_PORT_INFO, _) => exchange_vendor_info(request.port(modifier)?, new.as_ref(), data),
        _ => return exchange_table(request, attribute, modifier, new.as_ref(), data),
    }
    Ok(())
}
