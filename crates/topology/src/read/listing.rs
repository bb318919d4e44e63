//! The listing of `ibnetdiscover -p`: one line for each port, and no records.

use std::collections::{HashMap, HashSet};

use super::draft::{Cable, Draft, Record, Reference, name_of};
use super::problem::{Cause, Fault, Place};
use super::scan::{Rate, Scanner, around_quotes};
use crate::{Kind, MAX_PORTS, MAX_UNICAST_LID, NodeId, PortId};

/// The lines so far. Only all of them together say how many ports a node has.
#[derive(Default)]
pub(super) struct Listing {
    /// In order of appearance.
    end_ports: Vec<EndPort>,
    by_guid: HashMap<u64, usize>,
    cables: Vec<(Place, End, End, Rate)>,
}

/// A switch, or one port of another node.
struct EndPort {
    place: Place,
    kind: Kind,
    guid: u64,
    lid: u16,
    highest_port: u8,
    description: String,
}

/// An index into `end_ports`, and a port number.
type End = (usize, u8);

impl Listing {
    /// Takes in a line, and says whether it was one of this format.
    pub fn line(&mut self, draft: &Draft, line: &str, place: Place) -> Result<bool, Cause> {
        let mut scanner = Scanner(line);
        let mut ahead = scanner;
        let starts_well = kind(ahead.word()).is_some() && ahead.number::<u64>("").is_ok();
        if !starts_well || ahead.rest().starts_with('"') {
            return Ok(false);
        }
        let near = columns(&mut scanner, place)?;
        let (middle, descriptions, _) = around_quotes(scanner.0, '\'')
            .ok_or_else(|| scanner.expected("a description in single quotes"))?;
        let Some((rate, far)) = middle.split_once('-') else {
            return self.end(draft, near, descriptions).map(|_| true);
        };
        let far = columns(&mut Scanner(far), place)?;
        let (near_description, far_description) = descriptions
            .split_once("' - '")
            .ok_or_else(|| Scanner(descriptions).expected("two descriptions"))?;
        let near = self.end(draft, near, near_description)?;
        let far = self.end(draft, far, far_description)?;
        self.cables.push((place, near, far, Rate::find(rate)));
        Ok(true)
    }

    fn end(&mut self, draft: &Draft, port: EndPort, description: &str) -> Result<End, Cause> {
        let number = port.highest_port;
        let index = *self.by_guid.entry(port.guid).or_insert(self.end_ports.len());
        match self.end_ports.get_mut(index) {
            None if index >= usize::from(MAX_UNICAST_LID) => return Err(Cause::TooManyNodes),
            None => self.end_ports.push(EndPort { description: description.into(), ..port }),
            Some(known) if known.kind == Kind::Switch && port.kind == Kind::Switch => {
                known.highest_port = known.highest_port.max(number);
            }
            Some(known) if (known.kind, known.highest_port) == (port.kind, number) => {}
            Some(known) => {
                let (owner, at) = ("another port".into(), draft.report.locate(known.place));
                return Err(Cause::GuidTaken { guid: port.guid, owner, at });
            }
        }
        Ok((index, number))
    }

    pub fn finish(self, draft: &mut Draft) -> Result<(), Fault> {
        let node_guids = self.node_guids();
        let mut port_counts = HashMap::new();
        for (port, guid) in self.end_ports.iter().zip(&node_guids) {
            let count = port_counts.entry(guid).or_insert(0);
            *count = port.highest_port.max(*count);
        }
        let mut by_guid = HashMap::new();
        let mut nodes = Vec::new();
        for (port, guid) in self.end_ports.iter().zip(&node_guids) {
            let node = match by_guid.get(guid) {
                Some(&node) => node,
                None => port.add_node(draft, *guid, port_counts[guid])?,
            };
            by_guid.insert(guid, node);
            nodes.push(node);
            let id = node.port(port.highest_port);
            draft.set_port_guid(id, port.guid, port.place).map_err(|cause| cause.at(port.place))?;
            draft.set_lid(id, port.lid, 0, port.place);
        }
        for (place, (near, number), (far, far_number), rate) in self.cables {
            let near = PortId { node: nodes[near], number };
            let name = draft.record(nodes[far]).name.clone();
            let far = Reference { name, port: Some(far_number) };
            draft.cables.push(Cable { place, near, far, far_guid: None, rate });
        }
        Ok(())
    }

    /// The listing has only ports' GUIDs. An adapter's is taken to be its port's less the port's
    /// number, which also joins the ports of one adapter, unless that GUID is someone else's.
    fn node_guids(&self) -> Vec<u64> {
        let ports: HashSet<_> = self.by_guid.keys().copied().chain([0]).collect();
        let mut owners = HashMap::new();
        let node_guid = |port: &EndPort| {
            let guess = port.guid.wrapping_sub(port.highest_port.into());
            let identity = (port.kind, port.description.clone());
            let fits = port.kind != Kind::Switch
                && !ports.contains(&guess)
                && *owners.entry(guess).or_insert_with(|| identity.clone()) == identity;
            if fits { guess } else { port.guid }
        };
        self.end_ports.iter().map(node_guid).collect()
    }
}

impl EndPort {
    fn add_node(&self, draft: &mut Draft, guid: u64, port_count: u8) -> Result<NodeId, Fault> {
        let record = Record { name: name_of(self.kind, guid), place: self.place, guid_base: guid };
        let node = draft.add(record, self.kind, &self.description, port_count.into());
        let node = node.map_err(|cause| cause.at(self.place))?;
        draft.topology[node].guid = guid;
        Ok(node)
    }
}

fn kind(word: &str) -> Option<Kind> {
    match word {
        "SW" => Some(Kind::Switch),
        "CA" => Some(Kind::Ca),
        "RT" => Some(Kind::Router),
        _ => None,
    }
}

/// Reads a port's type, LID, number and GUID.
fn columns(scanner: &mut Scanner, place: Place) -> Result<EndPort, Cause> {
    let start = *scanner;
    let kind = kind(scanner.word()).ok_or_else(|| start.expected("SW, CA or RT"))?;
    let lid = scanner.number("a LID")?;
    let start = *scanner;
    let highest_port = scanner.number("a port number")?;
    if !(1..=MAX_PORTS).contains(&highest_port) {
        return Err(start.expected("a port number"));
    }
    let guid = scanner.hex("a GUID")?;
    Ok(EndPort { place, kind, guid, lid, highest_port, description: String::new() })
}
