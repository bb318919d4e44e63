//! What discovery finds.

use softverbs_ibmad::field::subnet::NODE_INFO;
use softverbs_ibmad::{DrPath, PortId};

/// The data of an SMP, as it came.
pub type Attribute = [u8; 64];

/// Each needs a LID.
pub(crate) const MAX_NODES: usize = 0xbfff;
const SWITCH: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fabric {
    /// In the order of their discovery.
    pub nodes: Vec<Node>,
    /// Where discovery started.
    pub origin: PortRef,
    pub max_hops: u32,
    pub mads_used: u32,
}

/// An index into [`Fabric::nodes`], and a port number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortRef {
    pub node: usize,
    pub number: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub route: PortId,
    pub guid: u64,
    /// NodeInfo's NodeType.
    pub kind: u8,
    /// Those of a switch's port 0.
    pub lid: u16,
    pub lmc: u8,
    pub enhanced_port0: bool,
    pub info: Attribute,
    pub switch_info: Attribute,
    pub description: Attribute,
    /// By number, from 0 to NumPorts. A port that was not reached is absent.
    pub ports: Vec<Option<Box<Port>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub guid: u64,
    /// The number on a chassis' panel, or zero.
    pub external_number: u8,
    pub lid: u16,
    pub lmc: u8,
    pub info: Attribute,
    pub vendor_info: Attribute,
    pub remote: Option<PortRef>,
}

impl Node {
    pub(crate) fn new(route: PortId, info: &Attribute) -> Self {
        let port_count = const { NODE_INFO.field("NumPorts") }.get(info);
        Self {
            route,
            guid: const { NODE_INFO.field("Guid") }.get64(info),
            kind: const { NODE_INFO.field("NodeType") }.get(info) as u8,
            lid: 0,
            lmc: 0,
            enhanced_port0: false,
            info: *info,
            switch_info: [0; 64],
            description: [0; 64],
            ports: vec![None; port_count as usize + 1],
        }
    }

    pub fn is_switch(&self) -> bool {
        self.kind == SWITCH
    }

    /// The ports that were reached, with their numbers.
    pub fn known_ports(&self) -> impl Iterator<Item = (u8, &Port)> {
        (0..=u8::MAX).zip(&self.ports).filter_map(|(number, port)| Some((number, port.as_deref()?)))
    }
}

impl Port {
    pub(crate) fn new(guid: u64) -> Box<Self> {
        let (info, vendor_info) = ([0; 64], [0; 64]);
        Box::new(Self { guid, external_number: 0, lid: 0, lmc: 0, info, vendor_info, remote: None })
    }
}

impl Fabric {
    pub fn port(&self, at: PortRef) -> Option<&Port> {
        self.nodes.get(at.node)?.ports.get(usize::from(at.number))?.as_deref()
    }

    pub(crate) fn port_mut(&mut self, at: PortRef) -> Option<&mut Port> {
        self.nodes.get_mut(at.node)?.ports.get_mut(usize::from(at.number))?.as_deref_mut()
    }

    /// Cables two ports, and unplugs whatever they were cabled to.
    pub(crate) fn link(&mut self, a: PortRef, b: PortRef) {
        for (near, far) in [(a, b), (b, a)] {
            let old = self.port_mut(near).and_then(|port| port.remote.replace(far));
            if let Some(port) = old.filter(|&old| old != far).and_then(|old| self.port_mut(old)) {
                port.remote = None;
            }
        }
    }

    /// The port at which a directed route from the origin arrives. `remote` follows one cable.
    pub fn follow<P>(origin: P, route: &str, remote: impl Fn(&P, u8) -> Option<P>) -> Option<P> {
        let mut path = DrPath::default();
        path.parse(route, 0, 0);
        let ports = path.ports.get(..=usize::try_from(path.hops).ok()?)?;
        ports.iter().filter(|&&port| port != 0).try_fold(origin, |at, &port| remote(&at, port))
    }
}
