//! Writes a topology as text that reads back as the same.

use std::fmt::{self, Formatter};

use crate::read::name_of;
use crate::{Kind, Link, Node, Port, Topology};

/// In ibnetdiscover's format. For what that cannot say, ibsim's commands follow a record.
impl fmt::Display for Topology {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for node in &self.nodes {
            write_record(f, node)?;
            for (number, port) in (1..=node.port_count()).zip(node.ports.iter().skip(1)) {
                write_port(self, f, node, number, port)?;
            }
        }
        Ok(())
    }
}

fn write_record(f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
    let Node { kind, guid, system_guid, description, vendor_id, device_id, .. } = node;
    let (name, count) = (name_of(*kind, *guid), node.port_count());
    writeln!(f, "\nvendid={vendor_id:#x}\ndevid={device_id:#x}\nsysimgguid={system_guid:#x}")?;
    match kind {
        Kind::Ca => writeln!(f, "Ca {count} \"{name}\" # \"{description}\""),
        Kind::Router => writeln!(f, "Rt {count} \"{name}\" # \"{description}\""),
        Kind::Switch => {
            let Port { guid: port_guid, lid, lmc, .. } = node.ports[0];
            let port_0 = if node.enhanced_port0 { "enhanced" } else { "base" };
            writeln!(f, "switchguid={guid:#x}({port_guid:x})")?;
            write!(f, "Switch {count} \"{name}\" # \"{description}\" ")?;
            writeln!(f, "{port_0} port 0 lid {lid} lmc {lmc}")
        }
    }
}

fn write_port(
    topology: &Topology,
    f: &mut Formatter<'_>,
    node: &Node,
    number: u8,
    &Port { guid, lid, lmc, link }: &Port,
) -> fmt::Result {
    let Some(Link { peer, width, speed }) = link else {
        if !node.is_switch() {
            let port = format!("\"{}\"[{number}]", name_of(node.kind, node.guid));
            writeln!(f, "do Guid {port} {guid:#x}\ndo Baselid {port} {lid} {lmc}")?;
        }
        return Ok(());
    };
    let (far, far_number) =
        (name_of(topology[peer.node].kind, topology[peer.node].guid), peer.number);
    match node.is_switch() {
        true => write!(f, "[{number}] \"{far}\"[{far_number}] #")?,
        false => write!(f, "[{number}]({guid:x}) \"{far}\"[{far_number}] # lid {lid} lmc {lmc}")?,
    }
    writeln!(f, " {width}{speed}")
}
