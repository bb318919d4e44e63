//! Finding and visiting nodes and ports.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use softverbs_ibnetdisc::Fabric;

use super::graph::Graph;
use super::sys::{ibnd_node, ibnd_port};
use crate::c;

type Visitor<T> = Option<unsafe extern "C" fn(*mut T, *mut c_void)>;

pub extern "C" fn ibnd_find_node_guid(graph: Option<&Graph>, guid: u64) -> *mut ibnd_node {
    graph.and_then(|graph| graph.nodes_by_guid.get(&guid).copied()).unwrap_or_default()
}

pub extern "C" fn ibnd_find_port_guid(graph: Option<&Graph>, guid: u64) -> *mut ibnd_port {
    graph.and_then(|graph| graph.ports_by_guid.get(&guid).copied()).unwrap_or_default()
}

pub extern "C" fn ibnd_find_port_lid(graph: Option<&Graph>, lid: u16) -> *mut ibnd_port {
    graph.and_then(|graph| graph.ports_by_lid.get(&lid).copied()).unwrap_or_default()
}

/// The node at the end of a directed route, and the port by which that enters it, if any.
unsafe fn follow(
    graph: Option<&Graph>,
    route: *const c_char,
) -> Option<(*mut ibnd_node, *mut ibnd_port)> {
    // SAFETY: the route is null or a string. The graph's pointers are null or lead into it, and a
    // node's array has an entry for each port up to `numports`.
    unsafe {
        let origin = (graph?.public.from_node, ptr::null_mut());
        Fabric::follow(origin, &c::text(route), |&(node, _), number| {
            let node = node.as_ref().filter(|node| c_int::from(number) <= node.numports)?;
            let far = (*node.ports.add(number.into())).as_ref()?.remoteport;
            Some((far.as_ref()?.node, far))
        })
    }
}

pub unsafe extern "C" fn ibnd_find_node_dr(
    graph: Option<&Graph>,
    route: *const c_char,
) -> *mut ibnd_node {
    // SAFETY: the route is passed on as it came.
    unsafe { follow(graph, route) }.unwrap_or_default().0
}

pub unsafe extern "C" fn ibnd_find_port_dr(
    graph: Option<&Graph>,
    route: *const c_char,
) -> *mut ibnd_port {
    // SAFETY: the route is passed on as it came.
    unsafe { follow(graph, route) }.unwrap_or_default().1
}

unsafe fn visit(
    mut node: *mut ibnd_node,
    next: fn(&ibnd_node) -> *mut ibnd_node,
    visitor: Visitor<ibnd_node>,
    data: *mut c_void,
) {
    while let Some(visitor) = visitor.filter(|_| !node.is_null()) {
        // SAFETY: the node is one of a graph's, and the visitor is given its own data.
        unsafe {
            visitor(node, data);
            node = next(&*node);
        }
    }
}

pub unsafe extern "C" fn ibnd_iter_nodes(
    graph: Option<&Graph>,
    visitor: Visitor<ibnd_node>,
    data: *mut c_void,
) {
    let first = graph.map_or(ptr::null_mut(), |graph| graph.public.nodes);
    // SAFETY: the list is the graph's, and the rest is passed on as it came.
    unsafe { visit(first, |node| node.next, visitor, data) }
}

pub unsafe extern "C" fn ibnd_iter_nodes_type(
    graph: Option<&Graph>,
    visitor: Visitor<ibnd_node>,
    kind: c_int,
    data: *mut c_void,
) {
    let first = match (graph, kind) {
        (Some(graph), 1) => graph.public.ch_adapters,
        (Some(graph), 2) => graph.public.switches,
        (Some(graph), 3) => graph.public.routers,
        _ => return,
    };
    // SAFETY: the list is the graph's, and the rest is passed on as it came.
    unsafe { visit(first, |node| node.type_next, visitor, data) }
}

pub unsafe extern "C" fn ibnd_iter_ports(
    graph: Option<&Graph>,
    visitor: Visitor<ibnd_port>,
    data: *mut c_void,
) {
    if let Some((graph, visitor)) = graph.zip(visitor) {
        // SAFETY: the visitor is given its own data.
        graph.ports().for_each(|port| unsafe { visitor(port, data) });
    }
}
