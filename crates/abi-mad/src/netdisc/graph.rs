//! A fabric as the linked structures that programs see, and the way back from them.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::{iter, mem, ptr};

use softverbs_ibnetdisc::chassis::Chassis;
use softverbs_ibnetdisc::{Fabric, Node, Port, PortRef};

use super::sys::{Zeroed, ibnd_chassis, ibnd_fabric, ibnd_node, ibnd_port};

/// What an `ibnd_fabric_t *` points to. It owns every structure that can be reached from it.
#[repr(C)]
pub struct Graph {
    pub public: ibnd_fabric,
    nodes: Vec<UnsafeCell<ibnd_node>>,
    ports: Vec<UnsafeCell<ibnd_port>>,
    /// The `ports` array of each node.
    port_arrays: Vec<Vec<*mut ibnd_port>>,
    chassis: Vec<UnsafeCell<ibnd_chassis>>,
    pub nodes_by_guid: HashMap<u64, *mut ibnd_node>,
    pub ports_by_guid: HashMap<u64, *mut ibnd_port>,
    pub ports_by_lid: HashMap<u16, *mut ibnd_port>,
}

fn zeroed<T: Zeroed>(count: usize) -> Vec<UnsafeCell<T>> {
    iter::repeat_with(|| T::zeroed().into()).take(count).collect()
}

/// Puts `item` first in a list, and returns what follows it.
fn push<T>(head: &mut *mut T, item: &UnsafeCell<T>) -> *mut T {
    mem::replace(head, item.get())
}

impl Graph {
    pub fn new(fabric: &Fabric, chassis: &[Chassis]) -> Box<Self> {
        let ports = zeroed(fabric.nodes.iter().map(|node| node.known_ports().count()).sum());
        let mut unused = ports.iter().map(UnsafeCell::get);
        let mut place =
            |port: &Option<_>| port.as_ref().and_then(|_| unused.next()).unwrap_or_default();
        let port_arrays =
            fabric.nodes.iter().map(|node| node.ports.iter().map(&mut place).collect());
        let mut graph = Box::new(Self {
            public: ibnd_fabric::zeroed(),
            nodes: zeroed(fabric.nodes.len()),
            port_arrays: port_arrays.collect(),
            ports,
            chassis: zeroed(chassis.len()),
            nodes_by_guid: HashMap::with_capacity(fabric.nodes.len()),
            ports_by_guid: HashMap::with_capacity(fabric.nodes.len()),
            ports_by_lid: HashMap::with_capacity(fabric.nodes.len()),
        });
        for (index, node) in fabric.nodes.iter().enumerate() {
            graph.add_node(index, node);
            for (number, port) in node.known_ports() {
                graph.add_port(PortRef { node: index, number }, port);
            }
        }
        for (index, chassis) in chassis.iter().enumerate().rev() {
            graph.add_chassis(index, chassis);
        }
        let public = &mut graph.public;
        public.from_node =
            graph.nodes.get(fabric.origin.node).map_or(ptr::null_mut(), UnsafeCell::get);
        public.from_portnum = fabric.origin.number.into();
        (public.maxhops_discovered, public.total_mads_used) = (fabric.max_hops, fabric.mads_used);
        graph
    }

    fn add_node(&mut self, index: usize, node: &Node) {
        let (cell, public) = (&self.nodes[index], &mut self.public);
        let type_next = match node.kind {
            1 => push(&mut public.ch_adapters, cell),
            2 => push(&mut public.switches, cell),
            3 => push(&mut public.routers, cell),
            _ => ptr::null_mut(),
        };
        let filled = ibnd_node {
            next: push(&mut public.nodes, cell),
            type_next,
            path_portid: node.route,
            smalid: node.lid,
            smalmc: node.lmc,
            smaenhsp0: node.enhanced_port0.into(),
            switchinfo: node.switch_info,
            guid: node.guid,
            r#type: node.kind.into(),
            numports: node.ports.len() as i32 - 1,
            info: node.info,
            nodedesc: node.description,
            ports: self.port_arrays[index].as_mut_ptr(),
            ..ibnd_node::zeroed()
        };
        // SAFETY: the program has not seen the graph yet.
        unsafe { *cell.get() = filled };
        self.nodes_by_guid.insert(node.guid, cell.get());
    }

    fn add_port(&mut self, at: PortRef, port: &Port) {
        let place = |at: PortRef| self.port_arrays[at.node][usize::from(at.number)];
        let filled = ibnd_port {
            guid: port.guid,
            portnum: at.number.into(),
            ext_portnum: port.external_number.into(),
            node: self.nodes[at.node].get(),
            remoteport: port.remote.map_or(ptr::null_mut(), place),
            base_lid: port.lid,
            lmc: port.lmc,
            info: port.info,
            ext_info: port.vendor_info,
            htnext: ptr::null_mut(),
        };
        let own = place(at);
        // SAFETY: a known port has a place among `ports`, and the program has not seen the graph.
        unsafe { *own = filled };
        // A switch's addresses lead to its port 0, which comes first.
        self.ports_by_guid.entry(port.guid).or_insert(own);
        for lid in (port.lid..=u16::MAX).take(1 << port.lmc.min(7)).filter(|_| port.lid != 0) {
            self.ports_by_lid.entry(lid).or_insert(own);
        }
    }

    fn add_chassis(&mut self, index: usize, chassis: &Chassis) {
        let cell = &self.chassis[index];
        let mut filled = ibnd_chassis {
            next: push(&mut self.public.chassis, cell),
            chassisguid: chassis.guid,
            chassisnum: chassis.number,
            nodecount: chassis.nodes.len().try_into().unwrap_or(u8::MAX),
            ..ibnd_chassis::zeroed()
        };
        // SAFETY: the program has not seen the graph yet.
        unsafe {
            for member in chassis.nodes.iter().map(|&node| &self.nodes[node]) {
                let node = member.get();
                (*node).next_chassis_node = push(&mut filled.nodes, member);
                ((*node).chassis, (*node).ch_found) = (cell.get(), 1);
            }
            *cell.get() = filled;
        }
    }

    pub fn chassis(&self) -> impl Iterator<Item = &ibnd_chassis> {
        // SAFETY: the program does not change the graph during one of our calls.
        self.chassis.iter().map(|chassis| unsafe { &*chassis.get() })
    }

    /// Every port, in the order of the list of nodes.
    pub fn ports(&self) -> impl Iterator<Item = *mut ibnd_port> {
        self.port_arrays.iter().rev().flatten().copied().filter(|port| !port.is_null())
    }

    /// The fabric as it is now, with whatever the program has changed in it.
    pub fn read_back(&self) -> Fabric {
        let first = self.nodes.as_ptr().addr();
        let index = |node: *mut ibnd_node| node.addr().wrapping_sub(first) / size_of::<ibnd_node>();
        let read_port = |&port: &*mut ibnd_port| {
            // SAFETY: both pointers are null or lead into the graph, which is at rest.
            let (port, remote) = unsafe { (port.as_ref()?, (*port).remoteport.as_ref()) };
            Some(Box::new(Port {
                guid: port.guid,
                external_number: port.ext_portnum as u8,
                lid: port.base_lid,
                lmc: port.lmc,
                info: port.info,
                vendor_info: port.ext_info,
                remote: remote
                    .map(|far| PortRef { node: index(far.node), number: far.portnum as u8 }),
            }))
        };
        let read_node = |(node, ports): (&UnsafeCell<ibnd_node>, &Vec<_>)| {
            // SAFETY: the program does not change the graph during one of our calls.
            let node = unsafe { &*node.get() };
            Node {
                route: node.path_portid,
                guid: node.guid,
                kind: node.r#type as u8,
                lid: node.smalid,
                lmc: node.smalmc,
                enhanced_port0: node.smaenhsp0 != 0,
                info: node.info,
                switch_info: node.switchinfo,
                description: node.nodedesc,
                ports: ports.iter().map(read_port).collect(),
            }
        };
        let public = &self.public;
        Fabric {
            nodes: self.nodes.iter().zip(&self.port_arrays).map(read_node).collect(),
            origin: PortRef { node: index(public.from_node), number: public.from_portnum as u8 },
            max_hops: public.maxhops_discovered,
            mads_used: public.total_mads_used,
        }
    }
}
