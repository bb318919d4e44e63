//! How a report names a node: by its GUID, by its description, or by the GUID of one of its ports.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::document::Element;
use crate::read::draft::Draft;
use crate::read::problem::{Cause, Fault, Place, excerpt};
use crate::{Kind, NodeId, PortId};

/// What a `Node`, or one end of a `Link`, says of its node.
pub struct Identity {
    pub place: Place,
    pub guid: Option<u64>,
    pub description: Option<String>,
    pub port_guid: Option<u64>,
    pub kind: Option<Kind>,
}

impl Identity {
    pub fn of(element: Element<'_>) -> Result<Self, Fault> {
        let kind = |text: &str| match text.to_ascii_uppercase().as_str() {
            "FI" | "HFI" | "CA" | "1" => Some(Kind::Ca),
            "SW" | "SWITCH" | "2" => Some(Kind::Switch),
            _ => None,
        };
        let kind = |name| element.value(&[name], "the node type FI or SW", kind);
        Ok(Self {
            place: element.place(),
            guid: element.guid(&["NodeGUID"])?,
            description: element.value(&["NodeDesc"], "", |text| Some(text.into()))?,
            port_guid: element.guid(&["PortGUID"])?,
            kind: kind("NodeType")?.or(kind("NodeType_Int")?),
        })
    }

    /// What messages call the node. Descriptions may repeat, so a GUID comes first.
    pub fn name(&self) -> Result<String, Fault> {
        let hex = |guid: u64| format!("{guid:#018x}");
        let name = self.guid.map(hex).or(self.description.clone()).or(self.port_guid.map(hex));
        let what = "a NodeGUID, a NodeDesc or a PortGUID";
        name.ok_or_else(|| Cause::Expected(what, "none".into()).at(self.place))
    }
}

#[derive(Default)]
pub struct Directory {
    by_guid: HashMap<u64, NodeId>,
    /// `None` where several nodes have the description.
    by_description: HashMap<String, Option<NodeId>>,
    by_port_guid: HashMap<u64, PortId>,
}

impl Directory {
    pub fn add(&mut self, node: NodeId, identity: &Identity) {
        self.by_guid.extend(identity.guid.map(|guid| (guid, node)));
        match identity.description.clone().map(|text| self.by_description.entry(text)) {
            Some(Entry::Vacant(entry)) => drop(entry.insert(Some(node))),
            Some(Entry::Occupied(mut entry)) => drop(entry.insert(None)),
            None => {}
        }
    }

    pub fn add_port(&mut self, port: PortId, guid: u64) {
        self.by_port_guid.insert(guid, port);
    }

    pub fn port_with_guid(&self, guid: Option<u64>) -> Option<PortId> {
        self.by_port_guid.get(&guid?).copied()
    }

    /// A node that was known only by its description takes the GUID that `identity` gives.
    pub fn find(
        &mut self,
        draft: &mut Draft,
        identity: &Identity,
    ) -> Result<Option<NodeId>, Fault> {
        if let Some(&node) = identity.guid.and_then(|guid| self.by_guid.get(&guid)) {
            return Ok(Some(node));
        }
        let by_port = self.port_with_guid(identity.port_guid).map(|port| port.node);
        let described = identity.description.as_ref().and_then(|it| self.by_description.get(it));
        let found = by_port.or(described.copied().flatten());
        match (identity.guid, found) {
            (Some(guid), Some(node)) if draft.topology[node].guid == 0 => {
                draft.topology[node].guid = guid;
                self.by_guid.insert(guid, node);
                Ok(found)
            }
            (Some(_), _) => Ok(None),
            (None, None) if described.is_some() => {
                Err(Cause::Ambiguous(excerpt(&identity.name()?)).at(identity.place))
            }
            (None, _) => Ok(found),
        }
    }
}
