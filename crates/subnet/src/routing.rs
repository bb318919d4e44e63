//! The built-in manager's unicast routes: shortest paths, spread by destination.
//!
//! Where a switch has n equally short ways, destination d takes way (d / k) mod n, with k the number
//! of ways that the tiers below have already spread destinations over. In a fat tree that gives
//! each destination one switch at the top, and every link the same number of destinations.

use std::collections::VecDeque;
use std::ops::Range;

use crate::bits::store_bytes;
use crate::forward::Heading;
use crate::layout::link::PortState;
use crate::layout::{NO_ROUTES, switch_info};
use crate::state::{Node, Port, Subnet};
use crate::travel::follow;

const UNREACHABLE: u8 = u8::MAX;
const NO_PORT: u8 = u8::MAX;

struct Switch<'a> {
    node: Node<'a>,
    /// Live links to other switches: the port, and the switch behind it.
    links: Vec<(u8, usize)>,
    /// The end ports that packets reach from here, with the port to them. Its own comes first.
    ends: Vec<(u8, Range<usize>)>,
}

fn list_switches<'a>(subnet: Subnet<'a>) -> Vec<Switch<'a>> {
    let nodes: Vec<_> = subnet.nodes().filter(|node| node.is_switch()).collect();
    let describe = |&node: &Node<'a>| {
        let mut switch =
            Switch { node, links: Vec::new(), ends: vec![(0, node.port_unchecked(0).lids())] };
        for port in node.ports().filter(|port| port.state() != PortState::Down) {
            let Some(peer) = Port::peer(port) else { continue };
            match nodes.binary_search_by_key(&peer.node().index, |node| node.index) {
                Ok(other) => switch.links.push((port.number(), other)),
                Err(_) => switch.ends.push((port.number(), peer.lids())),
            }
        }
        switch
    };
    nodes.iter().map(describe).collect()
}

pub(crate) fn route_unicast(subnet: Subnet<'_>) {
    let switches = list_switches(subnet);
    let top = subnet.ends().filter(|end| end.is_installed()).map(|end| end.lids().end).max();
    let top = top.unwrap_or(0).clamp(1, subnet.shape.lids.max(1)) - 1;
    let distances: Vec<_> = (0..switches.len()).map(|at| distances(&switches, [at])).collect();
    let (mut table, mut ways) = (Vec::new(), Vec::new());
    for ((at, switch), stride) in switches.iter().enumerate().zip(strides(&switches)) {
        table.clear();
        table.resize((top + 1).next_multiple_of(8), NO_PORT);
        // Hosts are numbered apart from switches, so that those do not disturb their spread.
        let mut ordinals = [0u32; 2];
        for (target, distance) in switches.iter().zip(&distances) {
            let nearer = switch.links.iter().filter(|(_, to)| distance[*to] < distance[at]);
            ways.clear();
            ways.extend(nearer.map(|&(port, _)| port));
            for (last_port, lids) in &target.ends {
                let ordinal = &mut ordinals[usize::from(*last_port == 0)];
                for (path, entry) in (0..).zip(table.get_mut(lids.clone()).unwrap_or_default()) {
                    *entry = match ways[..] {
                        [] if distance[at] == 0 => *last_port,
                        [] => NO_PORT,
                        [only] => only,
                        _ => ways[((*ordinal / stride + path) % ways.len() as u32) as usize],
                    };
                }
                *ordinal += 1;
            }
        }
        store_bytes(switch.node.linear_table(), &table, NO_ROUTES);
        switch_info::TOP.store(switch.node.switch_info(), top as u64);
    }
}

/// How many links each switch is from the nearest of `origins`.
fn distances(switches: &[Switch<'_>], origins: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut distances = vec![UNREACHABLE; switches.len()];
    let mut queue: VecDeque<_> = origins.into_iter().inspect(|&at| distances[at] = 0).collect();
    while let Some(at) = queue.pop_front() {
        let further = distances[at].saturating_add(1);
        for &(_, next) in &switches[at].links {
            if further < distances[next] {
                distances[next] = further;
                queue.push_back(next);
            }
        }
    }
    distances
}

/// For each switch, the number of ways that the tiers below it spread destinations over.
fn strides(switches: &[Switch<'_>]) -> Vec<u32> {
    let tiers = distances(switches, (0..switches.len()).filter(|&at| switches[at].ends.len() > 1));
    let mut order: Vec<_> = (0..switches.len()).collect();
    order.sort_by_key(|&at| tiers[at]);
    let mut strides = vec![1u32; switches.len()];
    for at in order {
        let above = switches[at].links.iter().filter(|(_, next)| tiers[*next] > tiers[at]);
        let stride = strides[at].saturating_mul(above.clone().count() as u32);
        above.for_each(|&(_, next)| strides[next] = strides[next].max(stride));
    }
    strides
}

/// Whether the built-in manager can reach this end port.
pub(crate) fn is_in_service(end: Port<'_>) -> bool {
    let heading = Heading { dlid: end.lid(), sl: 0, pkey: None };
    end.subnet.built_in_manager().is_some_and(|it| follow(it, heading, drop).is_ok())
}
