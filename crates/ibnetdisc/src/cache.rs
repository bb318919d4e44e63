//! The cache file of `ibnetdiscover --cache`: a header, the nodes, then the ports, little-endian.
//!
//! The node that was found last comes first. Records name a port by its GUID and number.
//! Routes and vendors' attributes are not kept.

use std::collections::HashMap;

use softverbs_ibmad::PortId;

use crate::fabric::MAX_NODES;
use crate::{Fabric, Node, Port, PortRef};

const MAGIC: u32 = 0x8fe7_832b;
const VERSION: u32 = 1;

/// Many times what the largest subnet needs.
pub const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a cache file of ibnetdiscover")]
    Magic,
    #[error("cache version {0} is unknown")]
    Version(u32),
    #[error("the file is cut short")]
    Truncated,
    #[error("more nodes than a subnet has LIDs")]
    TooManyNodes,
    #[error("node {0:#018x} is there twice")]
    DuplicateNode(u64),
    #[error("node {0:#018x} is named but absent")]
    NoNode(u64),
    #[error("port {1} of {0:#018x} is absent, repeated or out of range")]
    BadPort(u64, u8),
}

pub fn encode(fabric: &Fabric) -> Vec<u8> {
    let mut file = Vec::new();
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| file.extend_from_slice(part));
    let port_count: usize = fabric.nodes.iter().map(|node| node.known_ports().count()).sum();
    let origin = fabric.nodes.get(fabric.origin.node).map_or(0, |node| node.guid);
    for word in [MAGIC, VERSION, fabric.nodes.len() as u32, port_count as u32] {
        put(&[&word.to_le_bytes()]);
    }
    put(&[&origin.to_le_bytes(), &fabric.max_hops.to_le_bytes()]);

    for node in fabric.nodes.iter().rev() {
        put(&[&node.lid.to_le_bytes(), &[node.lmc, node.enhanced_port0.into()], &node.switch_info]);
        put(&[&node.guid.to_le_bytes(), &[node.kind, (node.ports.len() - 1) as u8]]);
        let listed = node.known_ports().count().min(u8::MAX.into());
        put(&[&node.info, &node.description, &[listed as u8]]);
        for (number, port) in node.known_ports().take(listed) {
            put(&[&port.guid.to_le_bytes(), &[number]]);
        }
    }
    for node in fabric.nodes.iter().rev() {
        for (number, port) in node.known_ports() {
            put(&[&port.guid.to_le_bytes(), &[number, port.external_number]]);
            put(&[&port.lid.to_le_bytes(), &[port.lmc], &port.info, &node.guid.to_le_bytes()]);
            match port.remote.and_then(|at| Some((fabric.port(at)?.guid, at.number))) {
                Some((guid, number)) => put(&[&[1], &guid.to_le_bytes(), &[number]]),
                None => put(&[&[0; 10]]),
            }
        }
    }
    file
}

pub fn decode(file: &[u8]) -> Result<Fabric, Error> {
    let mut file = Cursor(file);
    if file.u32() != Ok(MAGIC) {
        return Err(Error::Magic);
    }
    match file.u32()? {
        VERSION => {}
        version => return Err(Error::Version(version)),
    }
    let (node_count, port_count, origin) = (file.u32()?, file.u32()?, file.u64()?);
    if node_count as usize > MAX_NODES {
        return Err(Error::TooManyNodes);
    }
    let mut fabric = Fabric { max_hops: file.u32()?, ..Fabric::default() };
    for _ in 0..node_count {
        fabric.nodes.push(file.node()?);
    }
    fabric.nodes.reverse();
    let mut nodes = HashMap::new();
    for (index, node) in fabric.nodes.iter().enumerate() {
        if nodes.insert(node.guid, index).is_some() {
            return Err(Error::DuplicateNode(node.guid));
        }
    }
    let find = |guid| nodes.get(&guid).copied().ok_or(Error::NoNode(guid));
    fabric.origin.node = find(origin)?;

    let mut ports = HashMap::new();
    let mut cables = Vec::new();
    for _ in 0..port_count {
        let (number, port) = file.port()?;
        let (at, key) = (PortRef { node: find(file.u64()?)?, number }, (port.guid, number));
        match fabric.nodes[at.node].ports.get_mut(usize::from(number)) {
            Some(slot @ None) if ports.insert(key, at).is_none() => *slot = Some(port),
            _ => return Err(Error::BadPort(key.0, number)),
        }
        if let (1.., guid, number) = (file.u8()?, file.u64()?, file.u8()?) {
            cables.push((at, guid, number));
        }
    }
    for (at, guid, number) in cables {
        let remote = *ports.get(&(guid, number)).ok_or(Error::BadPort(guid, number))?;
        fabric.port_mut(at).into_iter().for_each(|port| port.remote = Some(remote));
    }
    Ok(fabric)
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn u8(&mut self) -> Result<u8, Error> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn u16(&mut self) -> Result<u16, Error> {
        self.bytes().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn node(&mut self) -> Result<Node, Error> {
        let node = Node {
            route: PortId::default(),
            lid: self.u16()?,
            lmc: self.u8()?,
            enhanced_port0: self.u8()? != 0,
            switch_info: self.bytes()?,
            guid: self.u64()?,
            kind: self.u8()?,
            ports: vec![None; usize::from(self.u8()?) + 1],
            info: self.bytes()?,
            description: self.bytes()?,
        };
        // The list of its ports says nothing that their own records do not.
        for _ in 0..self.u8()? {
            self.bytes::<9>()?;
        }
        Ok(node)
    }

    fn port(&mut self) -> Result<(u8, Box<Port>), Error> {
        let mut port = Port::new(self.u64()?);
        let number = self.u8()?;
        (port.external_number, port.lid, port.lmc) = (self.u8()?, self.u16()?, self.u8()?);
        port.info = self.bytes()?;
        Ok((number, port))
    }
}
