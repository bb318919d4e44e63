//! Finding nodes and ports by what people call them, and naming them in messages.

use std::fmt;

use softverbs_proto::ids::{Gid, Lid};
use softverbs_topology::Kind;

use crate::agent::port_info;
use crate::state::{Node, Port, Subnet, end};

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

impl<'a> Subnet<'a> {
    pub fn end_with_guid(self, guid: u64) -> Option<Port<'a>> {
        let sorted = |rank| self.end(end::BY_GUID.load(self.end_words(rank)) as u16);
        let mut ranks = 0..self.end_count();
        while !ranks.is_empty() {
            let middle = ranks.start + (ranks.end - ranks.start) / 2;
            match sorted(middle).guid().cmp(&guid) {
                std::cmp::Ordering::Less => ranks.start = middle + 1,
                std::cmp::Ordering::Equal => return Some(sorted(middle)),
                std::cmp::Ordering::Greater => ranks.end = middle,
            }
        }
        None
    }

    /// A port also answers to its GUID under the link-local prefix.
    pub fn end_with_gid(self, gid: Gid) -> Option<Port<'a>> {
        let guid = u128::from_be_bytes(gid.0) as u64;
        self.end_with_guid(guid).filter(|port| gid == port.gid() || gid == Gid::link_local(guid))
    }

    pub fn end_with_lid(self, lid: Lid) -> Option<Port<'a>> {
        self.ends().find(|port| port.has_lid(lid) && port.is_installed())
    }

    /// The nodes with this description; or else the one with this GUID on it or on a port; or else
    /// the adapters whose descriptions start with this word, which by custom names their host.
    fn called(self, name: &str) -> Result<Vec<Node<'a>>, NameError> {
        let described: Vec<_> = self.nodes().filter(|node| node.description() == name).collect();
        if described.len() > 1 {
            return Err(ambiguous(name, &described));
        }
        let by_guid = || {
            let guid = parse_guid(name)?;
            let node = self.nodes().find(|node| node.guid() == guid);
            node.or_else(|| Some(self.end_with_guid(guid)?.node()))
        };
        let on_host = |node: &Node<'_>| {
            node.kind() == Kind::Ca && node.description().split(' ').next() == Some(name)
        };
        let found = match described.first().copied().or_else(by_guid) {
            Some(node) => vec![node],
            None => self.nodes().filter(on_host).collect(),
        };
        if found.is_empty() { Err(NameError::Unknown(name.into())) } else { Ok(found) }
    }

    pub fn find_node(self, name: &str) -> Result<Node<'a>, NameError> {
        match self.called(name)?[..] {
            [node] => Ok(node),
            ref several => Err(ambiguous(name, several)),
        }
    }

    /// The end ports of a host; without a name, of the first node that is one.
    pub fn find_host(self, name: Option<&str>) -> Result<Vec<Port<'a>>, NameError> {
        let mut nodes = name.map_or(Ok(vec![self.end(0).node()]), |name| self.called(name))?;
        // So that mlx5_2 comes before mlx5_10.
        nodes.sort_by_cached_key(|node| (node.description().len(), node.description()));
        Ok(nodes.into_iter().flat_map(Node::ports).filter(|port| port.id().is_some()).collect())
    }
}

fn ambiguous(name: &str, nodes: &[Node<'_>]) -> NameError {
    let example = nodes.first().map_or(0, |node| node.guid());
    NameError::Ambiguous { name: name.into(), count: nodes.len(), example }
}

impl Port<'_> {
    pub fn gid(self) -> Gid {
        let prefix = port_info::GID_PREFIX.load(self.end().info());
        Gid((u128::from(prefix) << 64 | u128::from(self.guid())).to_be_bytes())
    }

    /// False for an adapter of a one-switch fabric that no program has asked for.
    pub fn is_installed(self) -> bool {
        self.peer().is_none() || !self.is_vacant()
    }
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
