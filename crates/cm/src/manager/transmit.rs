//! Reporting the state machine's events and sending its messages.
//!
//! Each message is shown to the subnet, captures and fault rules, on the path that it would take
//! from QP1.

use std::time::Instant;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Psn;
use softverbs_wire::cm::Message;

use super::incoming::report;
use super::state::Manager;
use crate::Route;
use crate::agent::Peer;
use crate::endpoint::Addresses;

pub(super) fn flush(manager: &mut Manager) {
    while let Some((connection, event)) = manager.machine.poll_event() {
        report(manager, connection, event);
    }
    note_final_messages(manager);
    while let Some((peer, message)) = manager.machine.poll_transmit() {
        if lets_pass(manager, peer, &message) {
            manager.agent.send(peer, &message, &mut manager.sent);
        }
    }
}

/// Processes of this host need none, since they see each other end.
fn note_final_messages(manager: &mut Manager) {
    let Some(gateway) = &mut manager.gateway else { return };
    while let Some((connection, message)) = manager.machine.poll_final_message(Instant::now()) {
        let message = match message {
            Some((Peer::Host(host), message)) => Some((host, message.encode())),
            _ => None,
        };
        gateway.final_messages.set(connection, message);
    }
}

/// False if a port or a link on the way is down.
fn lets_pass(manager: &Manager, peer: Peer, message: &Message) -> bool {
    let context = &manager.agent.context;
    let Peer::Agent(peer) = peer else {
        // The wire records its packets itself.
        return !context.fabric().is_watched()
            || context
                .query_port(manager.agent.adapter.port_num().into())
                .is_ok_and(|port| port.is_active());
    };
    let addresses = addresses_for(manager, message);
    let rules_allow = !context.fabric().is_watched() || {
        let (adapter, route) = path_of(manager, addresses);
        let (way, psn) = ((adapter, &route.vector(adapter)), Psn::new(manager.sent as u32));
        context.fabric().lets_pass(way, peer, &message.encode(), psn)
    };
    let obstacle = rules_allow.then(|| find_obstacle(manager, addresses)).flatten();
    if let Some(obstacle) = &obstacle {
        context
            .fabric()
            .explain(format_args!("a connection manager's message was lost: {obstacle}"));
    }
    rules_allow && obstacle.is_none()
}

fn addresses_for(manager: &Manager, message: &Message) -> Addresses {
    let (connection, _) = message.body.ids();
    let endpoint =
        manager.by_connection.get(&connection).and_then(|key| manager.endpoints.get(key));
    let released = || manager.released.get(connection);
    endpoint.map(|it| it.addresses).or_else(released).unwrap_or_default()
}

fn path_of(manager: &Manager, Addresses { adapter, route, .. }: Addresses) -> (Adapter, Route) {
    adapter.zip(route).unwrap_or_else(|| {
        let first = manager.agent.adapter;
        let host = first.gid(0).unwrap_or_default();
        (first, Route::new(first, host, host, first))
    })
}

/// The way back to a datagram service's client is not known, and so has none.
fn find_obstacle(manager: &Manager, addresses: Addresses) -> Option<String> {
    let (context, route) =
        (&manager.agent.context, addresses.route.filter(|_| addresses.is_routed)?);
    context.fabric().obstacle(addresses.adapter?, context.fabric().id_of(route.path.remote_gid)?)
}
