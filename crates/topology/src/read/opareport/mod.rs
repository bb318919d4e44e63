//! The XML of Omni-Path's `opareport`: its topology report, its reports of nodes and of links, its
//! snapshots, and the files in that form that people write.

mod document;
mod names;

pub(super) use self::document::extract;
use self::document::{Element, Xml};
use self::names::{Directory, Identity};
use super::draft::{Cable, Draft, Record, Reference};
use super::problem::{Cause, Fault, Place, excerpt};
use super::scan::Rate;
use crate::{Kind, MAX_PORTS, NodeId, PortId, Speed, Width};

const LINK_SECTIONS: &[&str] = &["LinkSummary", "ExtLinkSummary", "ExternalLinkSummary", "Links"];
/// What reports have beside nodes and links.
const OTHER_SECTIONS: &[&str] = &["SMs", "Focus", "McMembers", "VirtualFabrics"];

/// A topology report does not count a switch's ports. Omni-Path's switch chip has this many.
const SWITCH_PORTS: u8 = 48;

/// Each rate in Gb/s, with what carries it. A lane of 25 Gb/s counts as EDR, and one of 12.5 as FDR.
const RATES: [(&str, Width, Speed); 4] = [
    ("100", Width::X4, Speed::Edr),
    ("50", Width::X2, Speed::Edr),
    ("25", Width::X1, Speed::Edr),
    ("12.5", Width::X1, Speed::Fdr),
];
/// The rates of links that have lost one lane of four. They run on two.
const THREE_LANES: [(&str, Width, Speed); 2] =
    [("75", Width::X2, Speed::Edr), ("37.5", Width::X2, Speed::Fdr)];

/// `text` is what [`extract`] gave.
pub(super) fn read(draft: &mut Draft, text: &str) -> Result<(), Fault> {
    let xml = Xml::parse(text)?;
    let mut reader = Reader { draft, directory: Directory::default(), has_nodes: false };
    // Nodes come first, wherever the file has them.
    for section in xml.root().children().filter(|section| !section.is(LINK_SECTIONS)) {
        if section.is(&["Nodes"]) { reader.nodes(section, None)? } else { reader.skip(section) }
    }
    for section in xml.root().children().filter(|section| section.is(LINK_SECTIONS)) {
        for element in section.children() {
            if element.is(&["Link"]) { reader.link(element)? } else { reader.skip(element) }
        }
    }
    for node in draft.topology.nodes.iter_mut().filter(|node| !node.is_switch()) {
        // An Omni-Path adapter's only port has the adapter's GUID.
        if let [_, port] = &mut node.ports[..]
            && port.guid == 0
        {
            port.guid = node.guid;
        }
    }
    Ok(())
}

struct Reader<'a> {
    draft: &'a mut Draft,
    directory: Directory,
    /// Whether the file lists its nodes, besides naming them in links.
    has_nodes: bool,
}

impl Reader<'_> {
    /// Counts and the like are no loss, but an element with parts may be a misspelt entry.
    fn skip(&mut self, element: Element<'_>) {
        if element.children().next().is_some() && !element.is(OTHER_SECTIONS) {
            self.draft.report.skip(element.place(), &format!("<{}>", element.name()));
        }
    }

    fn nodes(&mut self, section: Element<'_>, kind: Option<Kind>) -> Result<(), Fault> {
        for element in section.children() {
            match kind {
                _ if element.is(&["Node"]) => self.node(element, kind)?,
                None if element.is(&["FIs", "CAs"]) => self.nodes(element, Some(Kind::Ca))?,
                None if element.is(&["Switches"]) => self.nodes(element, Some(Kind::Switch))?,
                _ => self.skip(element),
            }
        }
        Ok(())
    }

    fn node(&mut self, element: Element<'_>, kind: Option<Kind>) -> Result<(), Fault> {
        let identity = Identity::of(element)?;
        let untyped = || element.fault(Cause::Expected("a NodeType", "none".into()));
        let kind = identity.kind.or(kind).ok_or_else(untyped)?;
        let id = self.add(&identity, kind, element.number("NumPorts", "a number of ports")?)?;
        self.has_nodes = true;
        let node = &mut self.draft.topology[id];
        node.system_guid = element.guid(&["SystemImageGUID"])?.unwrap_or(0);
        node.vendor_id = element.number("VendorID", "a vendor id")?.unwrap_or(0);
        node.device_id = element.number("DeviceID", "a device id")?.unwrap_or(0);

        for element in element.children().filter(|child| child.is(&["Port", "PortInfo"])) {
            let (place, number) = (element.place(), port_number(element)?);
            let number = number.unwrap_or(u8::from(kind != Kind::Switch));
            let port = self.port(id, number, place)?;
            if port != self.draft.end_port(port) {
                continue;
            }
            self.set_port_guid(port, element.guid(&["PortGUID", "GUID"])?, place)?;
            let lmc = element.number("LMC", "an LMC")?.unwrap_or(0);
            if let Some(lid) = element.number::<u32>("LID", "a LID")? {
                match u16::try_from(lid) {
                    Ok(lid) => self.draft.set_lid(port, lid, lmc, place),
                    Err(_) => self.draft.report.warn(place, || Cause::BadLid { lid, lmc }),
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        identity: &Identity,
        kind: Kind,
        ports: Option<u64>,
    ) -> Result<NodeId, Fault> {
        let (name, place) = (identity.name()?, identity.place);
        let description = identity.description.clone().unwrap_or_else(|| name.clone());
        let ports = ports.unwrap_or(if kind == Kind::Switch { SWITCH_PORTS.into() } else { 1 });
        let record = Record { name, place, guid_base: 0 };
        let node = self.draft.add(record, kind, &description, ports).map_err(|it| it.at(place))?;
        self.draft.topology[node].guid = identity.guid.unwrap_or(0);
        self.directory.add(node, identity);
        Ok(node)
    }

    /// Gives the node as many ports as it needs to have this one.
    fn port(&mut self, node: NodeId, number: u8, place: Place) -> Result<PortId, Fault> {
        let ports = &mut self.draft.topology[node].ports;
        ports.resize(ports.len().max(usize::from(number) + 1), Default::default());
        match self.draft.topology[node].is_switch() {
            true => Ok(node.port(number)),
            false => self.draft.port(node, number).map_err(|cause| cause.at(place)),
        }
    }

    fn set_port_guid(
        &mut self,
        port: PortId,
        guid: Option<u64>,
        place: Place,
    ) -> Result<(), Fault> {
        let Some(guid) = guid else { return Ok(()) };
        self.directory.add_port(self.draft.end_port(port), guid);
        self.draft.set_port_guid(port, guid, place).map_err(|cause| cause.at(place))
    }

    fn link(&mut self, element: Element<'_>) -> Result<(), Fault> {
        let (place, rate) = (element.place(), self.rate(element)?);
        let ends: Vec<_> = element.children().filter(|it| it.is(&["Port", "From", "To"])).collect();
        let &[near, far] = &ends[..] else {
            return Err(Cause::Expected("two ports in a link", ends.len().to_string()).at(place));
        };
        let (Some(near), Some(far)) = (self.end(near)?, self.end(far)?) else { return Ok(()) };
        let far =
            Reference { name: self.draft.record(far.node).name.clone(), port: Some(far.number) };
        self.draft.cables.push(Cable { place, near, far, far_guid: None, rate });
        Ok(())
    }

    fn rate(&mut self, link: Element<'_>) -> Result<Rate, Fault> {
        let parse = |text: &str| {
            let text = text.to_ascii_lowercase();
            let number = text.trim_end_matches(['g', 'b', 'p', '/', 's', ' ']);
            let number = if number == "any" { RATES[0].0 } else { number };
            RATES.into_iter().chain(THREE_LANES).find(|rate| rate.0 == number)
        };
        let what = "a rate of 12.5g, 25g, 37.5g, 50g, 75g or 100g";
        let rate = link.value(&["Rate"], what, parse)?.unwrap_or(RATES[0]);
        if THREE_LANES.contains(&rate) {
            self.draft.report.warn(link.place(), || Cause::ThreeLanes(rate.0));
        }
        Ok(Rate { width: Some(rate.1), speed: Some(rate.2) })
    }

    /// One end of a link. Its node is added if it is new, unless nothing says of which kind it is.
    fn end(&mut self, element: Element<'_>) -> Result<Option<PortId>, Fault> {
        let identity = Identity::of(element)?;
        let (name, place) = (excerpt(&identity.name()?), identity.place);
        let node = match (self.directory.find(self.draft, &identity)?, identity.kind) {
            (Some(node), _) => node,
            (None, Some(kind)) => {
                if self.has_nodes {
                    self.draft.report.warn(place, || Cause::Unlisted(name));
                }
                self.add(&identity, kind, None)?
            }
            (None, None) => {
                self.draft.report.warn(place, || Cause::NoRecord(name));
                return Ok(None);
            }
        };
        let by_guid = self.directory.port_with_guid(identity.port_guid).map(|port| port.number);
        let number = match port_number(element)? {
            Some(number) => number,
            None if !self.draft.topology[node].is_switch() => by_guid.unwrap_or(1),
            None => return Err(Cause::Expected("a switch's PortNum", "none".into()).at(place)),
        };
        self.port(node, number, place)?;
        let port = self.draft.port(node, number).map_err(|cause| cause.at(place))?;
        self.set_port_guid(port, identity.port_guid, place)?;
        Ok(Some(port))
    }
}

fn port_number(element: Element<'_>) -> Result<Option<u8>, Fault> {
    const WHAT: &str = "a port number";
    match element.number::<u8>("PortNum", WHAT)? {
        Some(number) if number > MAX_PORTS => {
            Err(element.fault(Cause::Expected(WHAT, number.to_string())))
        }
        number => Ok(number),
    }
}
