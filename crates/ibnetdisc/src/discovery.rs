//! A breadth-first walk of the subnet, with a few SMPs in flight.

use std::collections::{HashMap, VecDeque};

use softverbs_ibmad::calls::{Request, SMP_DATA, attribute};
use softverbs_ibmad::field::Field;
use softverbs_ibmad::field::subnet::{NODE_INFO, PORT_INFO, SWITCH_INFO};
use softverbs_ibmad::packet::{self, MAD_BYTES, Rpc};
use softverbs_ibmad::rpc::{GRACE_MS, Received};
use softverbs_ibmad::speed::Extended;
use softverbs_ibmad::{Error, PortId, Result, Transport, resolve};

use crate::fabric::MAX_NODES;
use crate::{Attribute, Fabric, Node, Port, PortRef};

const LOCAL_PORT: Field = NODE_INFO.field("LocalPort");
const PORT_GUID: Field = NODE_INFO.field("PortGuid");
const LINK_UP: u32 = 5;
const QDR: u32 = 4;

pub struct Config {
    /// The most SMPs in flight.
    pub window: usize,
    pub max_hops: Option<u32>,
    /// Whether to ask QDR ports if they run at FDR10, which only a vendor's attribute tells.
    pub vendor_info: bool,
}

/// What a caller may want to tell its user.
pub enum Event<'a> {
    Reached { route: &'a PortId, node: &'a Node, port: u8, is_new: bool },
    Failed { route: &'a PortId, attribute: u32, modifier: u32, error: Error },
}

#[derive(Clone, Copy)]
enum Query {
    /// Of whatever lies beyond a port, or at the start.
    NodeInfo(Option<PortRef>),
    Description(usize),
    SwitchInfo(usize),
    PortInfo(PortRef),
    VendorInfo(PortRef),
}

impl Query {
    fn request(self) -> Request {
        let (attribute, modifier) = match self {
            Self::NodeInfo(_) => (attribute::NODE_INFO, 0),
            Self::Description(_) => (attribute::NODE_DESCRIPTION, 0),
            Self::SwitchInfo(_) => (attribute::SWITCH_INFO, 0),
            Self::PortInfo(port) => (attribute::PORT_INFO, port.number),
            Self::VendorInfo(port) => (attribute::MLNX_EXT_PORT_INFO, port.number),
        };
        Request::get(attribute, modifier.into(), 0)
    }
}

struct Walk<'a, F> {
    config: &'a Config,
    report: F,
    fabric: Fabric,
    by_guid: HashMap<u64, usize>,
    waiting: VecDeque<(Query, PortId)>,
    /// The hops that lead to the start.
    start_hops: i32,
    /// Where answers return to, if routes start with a LID.
    own_lid: u16,
}

/// Finds what can be reached from `start`. A node that does not answer is reported and left out.
pub fn discover(
    port: &impl Transport,
    start: PortId,
    config: &Config,
    report: impl FnMut(Event),
) -> Result<Fabric> {
    let mut walk = Walk {
        config,
        report,
        fabric: Fabric::default(),
        by_guid: HashMap::new(),
        waiting: [(Query::NodeInfo(None), start)].into(),
        start_hops: start.path.hops,
        own_lid: if start.lid > 0 { resolve::local(port)?.lid } else { 0 },
    };
    let (timeout_ms, retries) = (port.timeout_ms(0), port.tries());
    let tries = retries.saturating_add(1);
    let patience = timeout_ms.saturating_mul(tries).saturating_add(GRACE_MS);
    let mut in_flight = VecDeque::new();
    let mut first_error = None;
    loop {
        while in_flight.len() < config.window.max(1)
            && let Some((query, route)) = walk.waiting.pop_front()
        {
            let (class, tid) = (route.smp_class(), port.new_tid());
            let rpc = Rpc { key: port.m_key(), tid, ..query.request().rpc(class, SMP_DATA) };
            let mut mad = [0; MAD_BYTES];
            rpc.build(&mut mad, &route, None, None)?;
            port.send(class, &route.address(class), &mad, timeout_ms, retries)?;
            in_flight.push_back((tid as u32, query, route));
            walk.fabric.mads_used += 1;
        }
        if in_flight.is_empty() {
            break;
        }
        let mut mad = [0; MAD_BYTES];
        let received = port.receive(&mut mad, patience)?;
        let index = in_flight.iter().position(|&(tid, ..)| tid == packet::tid(&mad));
        let Some((_, query, route)) = index.and_then(|index| in_flight.remove(index)) else {
            continue;
        };
        let outcome = match (received, packet::SMP_STATUS.get(&mad)) {
            (Received::Lost, _) => Err(Error::Timeout { tries, timeout_ms }),
            (Received::Mad, 0) => walk.answer(query, &route, &mad.as_chunks().0[1]),
            (Received::Mad, status) => Err(Error::Status(status)),
        };
        if let Err(error) = outcome {
            first_error.get_or_insert(error);
            walk.failure(query, &route, error);
        }
    }
    first_error.filter(|_| walk.fabric.nodes.is_empty()).map_or_else(|| Ok(walk.finish()), Err)
}

impl<F: FnMut(Event)> Walk<'_, F> {
    fn answer(&mut self, query: Query, route: &PortId, data: &Attribute) -> Result {
        match query {
            Query::NodeInfo(from) => return self.arrive(from, route, data),
            Query::Description(node) => self.fabric.nodes[node].description = *data,
            Query::SwitchInfo(node) => {
                let node = &mut self.fabric.nodes[node];
                node.switch_info = *data;
                node.enhanced_port0 = const { SWITCH_INFO.field("EnhancedPort0") }.get(data) != 0;
            }
            Query::PortInfo(at) => {
                let node = &mut self.fabric.nodes[at.node];
                let guid = PORT_GUID.get64(&node.info);
                let port =
                    node.ports[usize::from(at.number)].get_or_insert_with(|| Port::new(guid));
                port.info = *data;
                port.lid = const { PORT_INFO.field("Lid") }.get(data) as u16;
                port.lmc = const { PORT_INFO.field("LMC") }.get(data) as u8;
                if at.number == 0 {
                    (node.lid, node.lmc) = (port.lid, port.lmc);
                }
                if self.may_be_fdr10(at, data) {
                    self.waiting.push_back((Query::VendorInfo(at), *route));
                } else {
                    return self.cross(at, route);
                }
            }
            Query::VendorInfo(at) => {
                self.fabric.port_mut(at).into_iter().for_each(|port| port.vendor_info = *data);
                return self.cross(at, route);
            }
        }
        Ok(())
    }

    fn failure(&mut self, query: Query, route: &PortId, error: Error) {
        // Only some devices have the vendor's attribute.
        let error = match query {
            Query::VendorInfo(at) => self.cross(at, route).err(),
            _ => Some(error),
        };
        if let Some(error) = error {
            let Request { attribute, modifier, .. } = query.request();
            (self.report)(Event::Failed { route, attribute, modifier, error });
        }
    }

    fn arrive(&mut self, from: Option<PortRef>, route: &PortId, info: &Attribute) -> Result {
        let count = self.fabric.nodes.len();
        if count > MAX_NODES {
            return Err(Error::Invalid("more nodes than a subnet has LIDs"));
        }
        let index =
            *self.by_guid.entry(const { NODE_INFO.field("Guid") }.get64(info)).or_insert(count);
        let is_new = index == count;
        if is_new {
            self.fabric.nodes.push(Node::new(*route, info));
        }
        let node = &mut self.fabric.nodes[index];
        let at = PortRef { node: index, number: LOCAL_PORT.get(info) as u8 };
        let slot = node.ports.get_mut(usize::from(at.number));
        let slot = slot.ok_or(Error::Invalid("NodeInfo names a port that the node lacks"))?;
        let is_new_port = slot.is_none();
        slot.get_or_insert_with(|| Port::new(PORT_GUID.get64(info)));

        let mut ask = |query| self.waiting.push_back((query, *route));
        if is_new {
            ask(Query::Description(index));
        }
        if is_new && node.is_switch() {
            ask(Query::SwitchInfo(index));
            let numbers = 0..=(node.ports.len() - 1) as u8;
            numbers.for_each(|number| ask(Query::PortInfo(PortRef { number, ..at })));
        } else if is_new_port && !node.is_switch() {
            ask(Query::PortInfo(at));
        }
        let port = if node.is_switch() { 0 } else { at.number };
        (self.report)(Event::Reached { route, node, port, is_new });
        match from {
            Some(from) => self.fabric.link(from, at),
            None => self.fabric.origin = at,
        }
        Ok(())
    }

    fn may_be_fdr10(&self, at: PortRef, info: &Attribute) -> bool {
        let port0 = self.fabric.port(PortRef { number: 0, ..at });
        let capabilities = port0.map_or(info, |port| &port.info);
        self.config.vendor_info
            && at.number != 0
            && is_up(info)
            && const { PORT_INFO.field("LinkSpeedActive") }.get(info) == QDR
            && Extended { capabilities, info }.active() == 0
    }

    /// Asks who is beyond a port, if it leads somewhere that an SMP can go.
    fn cross(&mut self, at: PortRef, route: &PortId) -> Result {
        let node = &self.fabric.nodes[at.node];
        let is_origin = at == self.fabric.origin;
        let came_in_here = u32::from(at.number) == LOCAL_PORT.get(&node.info) && !is_origin;
        if at.number == 0
            || came_in_here
            || !self.fabric.port(at).is_some_and(|port| is_up(&port.info))
        {
            return Ok(());
        }
        let mut route = *route;
        if node.is_switch() || is_origin && route.lid <= 0 && route.path.hops <= 0 {
            route.path.push(at.number)?;
        } else if is_origin && route.path.hops > 0 {
            // An adapter forwards nothing, but its neighbour is one step back along the route.
            route.path.ports[route.path.taken().len()] = 0;
            route.path.hops -= 1;
            self.start_hops -= 2;
        } else {
            return Ok(());
        }
        if route.lid > 0 {
            (route.path.slid, route.path.dlid) = (self.own_lid, u16::MAX);
        }
        let hops = (route.path.hops - self.start_hops).unsigned_abs();
        if self.config.max_hops.is_none_or(|max| hops <= max) {
            self.fabric.max_hops = self.fabric.max_hops.max(hops);
            self.waiting.push_back((Query::NodeInfo(Some(at)), route));
        }
        Ok(())
    }

    /// Every port of a switch goes by the LID of its port 0.
    fn finish(mut self) -> Fabric {
        for node in self.fabric.nodes.iter_mut().filter(|node| node.is_switch()) {
            let (lid, lmc) = (node.lid, node.lmc);
            node.ports.iter_mut().flatten().for_each(|port| (port.lid, port.lmc) = (lid, lmc));
        }
        self.fabric
    }
}

fn is_up(port_info: &Attribute) -> bool {
    const { PORT_INFO.field("PhysLinkState") }.get(port_info) == LINK_UP
}
