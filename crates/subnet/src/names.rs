//! Finding nodes and ports by what people call them, and describing them and dropped packets.

use std::fmt;

use softverbs_proto::ids::Lid;
use softverbs_topology::Kind;

use crate::forward::Cause;
use crate::state::{Node, Port, Subnet};
use crate::travel::Stop;
use crate::{PhysicalState, PortState};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no node has the description or GUID {0:?}; ibnetdiscover lists them all")]
    Unknown(String),
    #[error("{count} nodes are called {name:?}; name one by its GUID, such as {example:#018x}")]
    Ambiguous { name: String, count: usize, example: u64 },
}

/// With or without `0x` or ibnetdiscover's `H-`, or in sysfs's groups.
fn parse_guid(text: &str) -> Option<u64> {
    let digits = ["0x", "0X", "H-", "S-", "R-"].iter().find_map(|it| text.strip_prefix(it));
    u64::from_str_radix(&digits.unwrap_or(text).replace(':', ""), 16).ok()
}

/// The nodes with this description; or else the one with this GUID on it or on a port; or else
/// the adapters whose descriptions start with this word, which by custom names their host.
fn called<'a>(subnet: Subnet<'a>, name: &str) -> Result<Vec<Node<'a>>, NameError> {
    let described: Vec<_> = subnet.nodes().filter(|node| node.description() == name).collect();
    if described.len() > 1 {
        return Err(ambiguous(name, &described));
    }
    let by_guid = || {
        let guid = parse_guid(name)?;
        let node = subnet.nodes().find(|node| node.guid() == guid);
        node.or_else(|| Some(subnet.end_with_guid(guid)?.node()))
    };
    let on_host = |node: &Node<'_>| {
        node.kind() == Kind::Ca && node.description().split(' ').next() == Some(name)
    };
    let found = match described.first().copied().or_else(by_guid) {
        Some(node) => vec![node],
        None => subnet.nodes().filter(on_host).collect(),
    };
    if found.is_empty() { Err(NameError::Unknown(name.into())) } else { Ok(found) }
}

pub fn find_node<'a>(subnet: Subnet<'a>, name: &str) -> Result<Node<'a>, NameError> {
    match called(subnet, name)?[..] {
        [node] => Ok(node),
        ref several => Err(ambiguous(name, several)),
    }
}

/// The end ports of a host; without a name, of the first node that is one.
pub fn find_host<'a>(subnet: Subnet<'a>, name: Option<&str>) -> Result<Vec<Port<'a>>, NameError> {
    let mut nodes = name.map_or(Ok(vec![subnet.end(0).node()]), |name| called(subnet, name))?;
    // So that mlx5_2 comes before mlx5_10.
    nodes.sort_by_cached_key(|node| (node.description().len(), node.description()));
    Ok(nodes.into_iter().flat_map(Node::ports).filter(|port| port.id().is_some()).collect())
}

fn ambiguous(name: &str, nodes: &[Node<'_>]) -> NameError {
    let example = nodes.first().map_or(0, |node| node.guid());
    NameError::Ambiguous { name: name.into(), count: nodes.len(), example }
}

impl fmt::Display for Node<'_> {
    /// Quoted and escaped, since a description is the user's text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description() {
            text if text.is_empty() => write!(f, "{:#018x}", self.guid()),
            text => write!(f, "{text:?}"),
        }
    }
}

impl fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.node(), self.number())
    }
}

impl fmt::Display for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, node) = (self.at, self.at.node());
        match self.cause {
            Cause::Link => describe_link(*self, f),
            Cause::NoRoute(Lid(lid)) => write!(f, "switch {node} has no route to LID {lid}"),
            Cause::Misdelivered(Lid(lid)) => {
                write!(f, "the route to LID {lid} ends at {at}, which has LID {}", at.lid().0)
            }
            Cause::Loop(Lid(lid)) => write!(f, "the route to LID {lid} loops through {node}"),
            Cause::OutsideGroup(Lid(lid)) => write!(f, "{at} has not joined group {lid:#x}"),
            Cause::NoLane(sl) => write!(f, "{at} maps service level {sl} to no data lane"),
            Cause::PartitionIn(pkey) | Cause::PartitionOut(pkey) => {
                write!(f, "no entry in the P_Key table of {at} admits P_Key {pkey}")
            }
            Cause::ManagementKey => write!(f, "{at} is protected by another M_Key"),
            Cause::ManagementPartition(pkey) => {
                write!(f, "{at} is on Omni-Path, where agents need P_Key 0xffff, and not {pkey}")
            }
            Cause::Malformed => write!(f, "{at} discards the packet"),
        }
    }
}

impl fmt::Debug for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn describe_link(stop: Stop<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let at = stop.at;
    let Some(peer) = at.peer() else { return write!(f, "{at} has no cable") };
    let disabled = [at, peer].into_iter().find(|it| it.physical_state() == PhysicalState::Disabled);
    write!(f, "the link from {at} to {peer} is ")?;
    match (at.state(), disabled) {
        (PortState::Down, Some(port)) => write!(f, "down, since {port} is disabled"),
        (PortState::Down, None) => f.write_str("down"),
        (state, _) => write!(f, "in the {state:?} state, until a subnet manager activates it"),
    }
}
