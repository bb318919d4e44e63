//! Shows each message to the subnet, captures and fault rules, on the path that it would take from
//! QP1.

use std::collections::BTreeMap;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Psn;
use softverbs_proto::limits::PORT;
use softverbs_wire::cm::{CommId, Machine, Message, State};

use super::Manager;
use crate::Route;
use crate::agent::Peer;
use crate::endpoint::Addresses;

/// The paths of connections that have lost their ids, and may still send.
#[derive(Default)]
pub struct Released {
    paths: BTreeMap<CommId, Addresses>,
    /// How many were left by the last pruning.
    kept: usize,
}

impl Released {
    pub fn add(&mut self, connection: CommId, addresses: Addresses) {
        self.paths.insert(connection, addresses);
    }

    /// Looks at all only when their number has doubled, or when none can be left.
    pub fn prune(&mut self, machine: &Machine<Peer>) {
        if self.paths.len() > 2 * self.kept || machine.poll_timeout().is_none() {
            self.paths.retain(|&connection, _| machine.state(connection) != State::Closed);
            self.kept = self.paths.len();
        }
    }
}

impl Manager {
    /// False if a port or a link on the way is down.
    pub(super) fn lets_pass(&self, peer: Peer, message: &Message) -> bool {
        let context = &self.agent.context;
        let Peer::Agent(peer) = peer else {
            // The wire records its packets itself.
            return !context.is_watched()
                || context.query_port(PORT.into()).is_ok_and(|port| port.is_active());
        };
        let addresses = self.addresses_for(message);
        let rules_allow = !context.is_watched() || {
            let (adapter, route) = self.way(addresses);
            let (way, psn) = ((adapter, &route.vector(adapter)), Psn::new(self.sent as u32));
            context.lets_pass(way, peer, &message.encode(), psn)
        };
        let obstacle = rules_allow.then(|| self.obstacle(addresses)).flatten();
        if let Some(obstacle) = &obstacle {
            context.explain(format_args!("a connection manager's message was lost: {obstacle}"));
        }
        rules_allow && obstacle.is_none()
    }

    fn addresses_for(&self, message: &Message) -> Addresses {
        let (connection, _) = message.body.ids();
        let endpoint = self.by_connection.get(&connection).and_then(|key| self.endpoints.get(key));
        let released = || self.released.paths.get(&connection).copied();
        endpoint.map(|it| it.addresses).or_else(released).unwrap_or_default()
    }

    fn way(&self, Addresses { adapter, route, .. }: Addresses) -> (Adapter, Route) {
        adapter.zip(route).unwrap_or_else(|| {
            let first = self.agent.context.adapter();
            let host = first.gid(0).unwrap_or_default();
            (first, Route::new(first, host, host, first))
        })
    }

    /// The way back to a datagram service's client is not known, and so has none.
    fn obstacle(&self, addresses: Addresses) -> Option<String> {
        let (context, route) =
            (&self.agent.context, addresses.route.filter(|_| addresses.is_routed)?);
        context.obstacle(addresses.adapter?, context.id_of(route.path.remote_gid)?)
    }
}
