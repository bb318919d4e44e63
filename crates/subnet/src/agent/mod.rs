//! The agents of every node: subnet management (IBA 14.2) and performance (IBA 16.1).

mod performance;
pub(crate) mod port_info;
pub(crate) mod switch_info;
pub(crate) mod tables;
pub(crate) mod trap;

use softverbs_proto::ids::Lid;

use crate::bits::{Bits, bits, load_bytes};
use crate::mad::{ATTRIBUTE, DATA, MODIFIER, Status, method};
use crate::state::{Changes, Node, Port, node, port};

/// An SMP's attribute.
pub(crate) type Data = [u8; 64];

const M_KEY: Bits = bits(24, 0, 64);

mod attribute {
    pub const NOTICE: u16 = 0x02;
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const GUID_INFO: u16 = 0x14;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const LANE_TABLE: u16 = 0x17;
    pub const ARBITRATION_TABLE: u16 = 0x18;
    pub const LINEAR_TABLE: u16 = 0x19;
    pub const MULTICAST_TABLE: u16 = 0x1b;
    pub const SM_INFO: u16 = 0x20;
    pub const LED_INFO: u16 = 0x31;
    pub const PORT_INFO_EXTENDED: u16 = 0x33;
    /// Mellanox's, and the only place where FDR10 shows.
    pub const VENDOR_PORT_INFO: u16 = 0xff90;
}

/// Whether an SMP asks for the node's subnet manager, and not for its agent.
pub(crate) fn is_for_manager(mad: &[u8]) -> bool {
    ATTRIBUTE.get(mad) == attribute::SM_INFO.into()
}

/// A request at the node that answers it.
pub(crate) struct Visit<'a, 'c> {
    /// The port that it came in by.
    pub input: Port<'a>,
    /// A program on that very port has sent it.
    pub is_local: bool,
    pub method: u8,
    pub source: Lid,
    pub now: u32,
    pub changes: &'c mut Changes,
}

impl<'a> Visit<'a, '_> {
    /// `Ok(true)` for a Set.
    fn is_set(&self) -> Result<bool, Status> {
        match self.method {
            method::GET | method::SET => Ok(self.method == method::SET),
            _ => Err(Status::BAD_METHOD),
        }
    }

    /// On a host, port 0 means the one that the request came in by. So does port 1 to the host's own
    /// programs, which know each of its ports as port 1 of an adapter.
    fn port(&self, number: u32) -> Result<Port<'a>, Status> {
        match (self.input.node(), number as u8) {
            (node, number) if !node.is_switch() && number <= self.is_local.into() => Ok(self.input),
            (node, number) => node.port(number).ok_or(Status::INVALID),
        }
    }

    /// Whether the request may go on to the agent (IBA 14.2.4).
    pub fn check_key(&mut self, mad: &[u8]) -> bool {
        use port_info::{KEY, KEY_LEASE, KEY_PROTECTION, KEY_VIOLATIONS};
        let end = self.input.end();
        let (info, key) = (end.info(), KEY.load(end.info()));
        if key == 0 || key == M_KEY.get(mad) {
            port::LEASE_START.store(end.words, 0u8);
            return true;
        }
        let (start, lease) = (port::LEASE_START.load(end.words), KEY_LEASE.load(info));
        if start != 0 && lease != 0 && u64::from(self.now) >= start + lease {
            KEY_PROTECTION.store(info, 0u8);
        }
        if self.method == method::GET && KEY_PROTECTION.load(info) < 2 {
            return true;
        }
        KEY_VIOLATIONS.add(info, 1);
        port::LEASE_START
            .update(end.words, |start| if start == 0 { self.now.into() } else { start });
        end.violate_management(self.source, self.method, ATTRIBUTE.get(mad) as u16, self.changes);
        false
    }

    /// Turns an SMP's attribute into that of its response.
    pub fn manage(&mut self, mad: &mut [u8]) -> Result<(), Status> {
        use attribute::*;
        let (attribute, modifier) = (ATTRIBUTE.get(mad) as u16, MODIFIER.get(mad) as u32);
        let (is_set, key, node) = (self.is_set()?, M_KEY.get(mad), self.input.node());
        let data: &mut Data = mad[DATA..].first_chunk_mut().ok_or(Status::INVALID)?;
        let new = is_set.then_some(*data);
        *data = [0; _];
        match (attribute, &new) {
            (NODE_DESCRIPTION, None) => node.write_description(data),
            (NODE_INFO, None) => self.input.write_node_info(data),
            (PORT_INFO, _) => {
                let port = self.port(modifier)?;
                let outcome = new.map_or(Ok(()), |new| port.set_info(&new, self.changes));
                // Whoever may set a key may see it, and managers learn it from this response.
                let key = if is_set { port_info::KEY.load(port.info()) } else { key };
                port.write_info(data, self.input.number(), Some(key));
                return outcome;
            }
            (SWITCH_INFO, _) if node.is_switch() => {
                let outcome = new.map_or(Ok(()), |new| node.set_switch_info(&new, self.changes));
                node.write_switch_info(data);
                return outcome;
            }
            // The only entry is the port's own GUID, which cannot be set.
            (GUID_INFO, _) if modifier == 0 => bits(0, 0, 64).set(data, self.input.guid()),
            (GUID_INFO, _) => return Err(Status::INVALID),
            (SM_INFO, _) => node.subnet.write_manager_info(data, self.now),
            (LED_INFO, _) => {
                let lit = bits(0, 0, 1);
                new.inspect(|new| _ = node::LED.store(node.words, lit.get(new)));
                lit.set(data, node::LED.load(node.words));
            }
            // Its capability mask of zero says that there is no error correction to choose.
            (PORT_INFO_EXTENDED, _) => drop(self.port(modifier)?),
            (VENDOR_PORT_INFO, _) => self.port(modifier)?.exchange_vendor_info(new.as_ref(), data),
            _ => return self.exchange_table(attribute, modifier, new.as_ref(), data),
        }
        Ok(())
    }
}

impl Node<'_> {
    pub(crate) fn write_description(self, data: &mut [u8]) {
        load_bytes(data, &self.words[node::DESCRIPTION], 0);
    }

    pub fn system_guid(self) -> u64 {
        node::SYSTEM_GUID.load(self.words)
    }
}

impl Port<'_> {
    /// NodeInfo (IBA 14.2.5.3), as it reads through this port.
    pub(crate) fn write_node_info(self, data: &mut [u8]) {
        let node = self.node();
        data[..4].copy_from_slice(&[1, 1, node.kind() as u8, node.port_count()]);
        bits(4, 0, 64).set(data, node.system_guid());
        bits(12, 0, 64).set(data, node.guid());
        bits(20, 0, 64).set(data, self.guid());
        bits(28, 0, 16).set(data, self.pkey_table_len());
        bits(30, 0, 16).set(data, node::DEVICE.load(node.words));
        data[36] = self.number();
        bits(37, 0, 24).set(data, node::VENDOR.load(node.words));
    }
}
