//! Shows each message to captures and fault rules, on the path that it would take from QP1.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Psn;
use softverbs_proto::limits::PORT;
use softverbs_wire::cm::Message;

use super::Manager;
use crate::Route;
use crate::agent::Peer;
use crate::endpoint::Addresses;

impl Manager {
    /// False if a port on the way is down.
    pub(super) fn lets_pass(&self, peer: Peer, message: &Message) -> bool {
        let context = &self.agent.context;
        !context.is_watched() || {
            let Peer::Agent(peer) = peer else {
                // The wire records its packets itself.
                return context.query_port(PORT.into()).is_ok_and(|port| port.is_active());
            };
            let (adapter, route) = self.way_of(message);
            let (way, psn) = ((adapter, &route.vector(adapter)), Psn::new(self.sent as u32));
            context.lets_pass(way, peer, &message.encode(), psn)
        }
    }

    fn way_of(&self, message: &Message) -> (Adapter, Route) {
        let key = self.by_connection.get(&message.body.ids().0);
        let endpoint = key.and_then(|key| self.endpoints.get(key));
        let Addresses { adapter, route, .. } =
            endpoint.map_or(self.last_removed, |it| it.addresses);
        adapter.zip(route).unwrap_or_else(|| {
            let first = self.agent.context.adapter();
            let host = first.gid(0).unwrap_or_default();
            (first, Route::new(first, host, host, first))
        })
    }
}
