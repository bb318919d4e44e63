//! Nodes and ports, as plain indices.

use std::ops::{Index, IndexMut};

use crate::{Speed, Width};

/// The highest unicast LID. Each switch, and each cabled port of another node, needs one.
pub const MAX_UNICAST_LID: u16 = 0xbfff;

/// The highest port number; 255 means "no port" in a forwarding table.
pub const MAX_PORTS: u8 = 254;

/// An index into [`Topology::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub const fn port(self, number: u8) -> PortId {
        PortId { node: self, number }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

/// Numbered as NodeInfo's NodeType.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Kind {
    Ca = 1,
    Switch = 2,
    Router = 3,
}

/// In one that was read from a file, every link has its mirror image at the far end, node GUIDs
/// are unique and not zero, as are the GUIDs of end ports, and no two ranges of LIDs overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// In the order of the file.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: Kind,
    pub guid: u64,
    pub system_guid: u64,
    /// At most 64 bytes. Several nodes may have the same.
    pub description: String,
    pub vendor_id: u32,
    pub device_id: u16,
    /// Whether a switch's port 0 is an enhanced one.
    pub enhanced_port0: bool,
    /// Indexed by port number. Port 0 holds a switch's LID, and is unused on other nodes.
    pub ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// All ports of a switch have the same.
    pub guid: u64,
    /// Zero where none is assigned, and on a switch's external ports.
    pub lid: u16,
    pub lmc: u8,
    pub link: Option<Link>,
}

/// A cable, seen from one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub peer: PortId,
    pub width: Width,
    pub speed: Speed,
}

impl Node {
    /// A node with no cables, whose port GUIDs follow its own as on most adapters.
    pub fn new(kind: Kind, guid: u64, description: impl Into<String>, port_count: u8) -> Self {
        let step = u64::from(kind != Kind::Switch);
        let port = |number| Port { guid: guid.wrapping_add(step * number), ..Port::default() };
        Self {
            kind,
            guid,
            system_guid: guid,
            description: description.into(),
            vendor_id: 0,
            device_id: 0,
            enhanced_port0: false,
            ports: (0..=u64::from(port_count)).map(port).collect(),
        }
    }

    /// NodeInfo's NumPorts, which leaves out port 0.
    pub fn port_count(&self) -> u8 {
        self.ports.len().saturating_sub(1) as u8
    }

    pub fn is_switch(&self) -> bool {
        self.kind == Kind::Switch
    }

    /// Its cables, each with the number of the port that it is plugged into.
    pub fn links(&self) -> impl Iterator<Item = (u8, Link)> {
        (0..=u8::MAX).zip(&self.ports).filter_map(|(number, port)| Some((number, port.link?)))
    }
}

impl Topology {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Cables two ports, which must exist and be free.
    pub fn connect(&mut self, a: PortId, b: PortId, width: Width, speed: Speed) {
        self[a].link = Some(Link { peer: b, width, speed });
        self[b].link = Some(Link { peer: a, width, speed });
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(&self.nodes)
    }

    /// Every cable once, from its lower end.
    pub fn cables(&self) -> impl Iterator<Item = (PortId, Link)> {
        self.iter()
            .flat_map(|(id, node)| node.links().map(move |(number, link)| (id.port(number), link)))
            .filter(|(near, link)| *near < link.peer)
    }
}

impl Index<NodeId> for Topology {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Topology {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl Index<PortId> for Topology {
    type Output = Port;

    fn index(&self, id: PortId) -> &Port {
        &self[id.node].ports[usize::from(id.number)]
    }
}

impl IndexMut<PortId> for Topology {
    fn index_mut(&mut self, id: PortId) -> &mut Port {
        &mut self[id.node].ports[usize::from(id.number)]
    }
}
