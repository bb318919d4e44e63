//! What the lines of a file claim, before the claims are checked against each other.

use std::collections::HashMap;

use super::problem::{Cause, Place, Report, excerpt};
use super::scan::Rate;
use crate::{Kind, MAX_PORTS, MAX_UNICAST_LID, Node, NodeId, PortId, Topology};

const DESCRIPTION_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Draft {
    pub report: Report,
    /// Uncabled. A GUID that the file does not give is zero.
    pub topology: Topology,
    /// One for each node.
    pub records: Vec<Record>,
    names: HashMap<String, Target>,
    /// The line that gave an end port its GUID or its LID.
    pub origins: HashMap<PortId, Place>,
    pub cables: Vec<Cable>,
    pub commands: Vec<Command>,
}

pub(super) struct Record {
    pub name: String,
    pub place: Place,
    /// Where the search for a GUID starts, if the file gives none.
    pub guid_base: u64,
}

/// What a name stands for: a node or, if it is an alias, one port.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub node: NodeId,
    pub port: Option<u8>,
}

/// A node that may not have been defined yet, and perhaps one of its ports.
pub(super) struct Reference {
    pub name: String,
    pub port: Option<u8>,
}

/// One end's account of a cable.
pub(super) struct Cable {
    pub place: Place,
    pub near: PortId,
    pub far: Reference,
    pub far_guid: Option<u64>,
    pub rate: Rate,
}

/// A console command of ibsim that changes the topology.
pub(super) struct Command {
    pub place: Place,
    pub subject: Reference,
    pub action: Action,
}

pub(super) enum Action {
    Link(Reference),
    Unlink,
    Guid(u64),
    Lid(u16, u8),
}

impl Draft {
    /// Adds a node without GUIDs.
    pub fn add(
        &mut self,
        record: Record,
        kind: Kind,
        description: &str,
        port_count: u64,
    ) -> Result<NodeId, Cause> {
        if self.records.len() >= usize::from(MAX_UNICAST_LID) {
            return Err(Cause::TooManyNodes);
        }
        let count = u8::try_from(port_count).ok().filter(|count| (1..=MAX_PORTS).contains(count));
        let description = &description[..description.floor_char_boundary(DESCRIPTION_BYTES)];
        let mut node = Node::new(kind, 0, description, count.ok_or(Cause::PortCount(port_count))?);
        node.ports.fill(Default::default());
        let node = self.topology.add(node);
        self.name(record.name.clone(), Target { node, port: None })?;
        self.records.push(record);
        Ok(node)
    }

    pub fn name(&mut self, name: String, target: Target) -> Result<(), Cause> {
        if let Some(first) = self.find(&name) {
            let at = self.report.locate(self.record(first.node).place);
            return Err(Cause::Redefined(excerpt(&name), at));
        }
        self.names.insert(name, target);
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<Target> {
        self.names.get(name).copied()
    }

    pub fn record(&self, node: NodeId) -> &Record {
        &self.records[node.0 as usize]
    }

    /// An external port of `node`, if it has one of that number.
    pub fn port(&self, node: NodeId, port: u8) -> Result<PortId, Cause> {
        let count = self.topology[node].port_count();
        if (1..=count).contains(&port) {
            Ok(node.port(port))
        } else {
            Err(Cause::NoSuchPort { node: self.label(node.port(0)), port, count })
        }
    }

    /// The port that holds the addresses of `port`.
    pub fn end_port(&self, port: PortId) -> PortId {
        if self.topology[port.node].is_switch() { port.node.port(0) } else { port }
    }

    pub fn set_port_guid(&mut self, port: PortId, guid: u64, place: Place) -> Result<(), Cause> {
        let port = self.end_port(port);
        match self.topology[port].guid {
            0 => {
                self.topology[port].guid = guid;
                self.origins.entry(port).or_insert(place);
                Ok(())
            }
            there if there == guid => Ok(()),
            there => {
                let at = self.report.locate(self.origin(port));
                Err(Cause::GuidDiffers { port: self.label(port), here: guid, there, at })
            }
        }
    }

    pub fn set_lid(&mut self, port: PortId, lid: u16, lmc: u8, place: Place) {
        let port = self.end_port(port);
        // A port that no subnet manager has visited reports 0 or the permissive LID.
        let (lid, lmc) = if lid == 0 || lid == u16::MAX {
            (0, 0)
        } else if lid > MAX_UNICAST_LID || lmc > 7 || !lid.is_multiple_of(1 << lmc) {
            self.report.warn(place, || Cause::BadLid { lid: lid.into(), lmc });
            (0, 0)
        } else {
            (lid, lmc)
        };
        (self.topology[port].lid, self.topology[port].lmc) = (lid, lmc);
        self.origins.entry(port).or_insert(place);
    }

    pub fn origin(&self, port: PortId) -> Place {
        self.origins.get(&port).copied().unwrap_or(self.record(port.node).place)
    }

    /// A port as the file would spell it; for port 0, the node.
    pub fn label(&self, port: PortId) -> String {
        let name = excerpt(&self.record(port.node).name);
        if port.number == 0 { name } else { format!("{name}[{}]", port.number) }
    }
}

/// The name by which ibnetdiscover knows a node.
pub(crate) fn name_of(kind: Kind, guid: u64) -> String {
    let letter = match kind {
        Kind::Ca => 'H',
        Kind::Switch => 'S',
        Kind::Router => 'R',
    };
    format!("{letter}-{guid:016x}")
}

/// The GUID in such a name.
pub(super) fn guid_in(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(['H', 'S', 'R'])?.strip_prefix('-')?;
    u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16)
}
