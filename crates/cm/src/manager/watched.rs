//! Shows each message to captures and fault rules, on the path that it would take from QP1.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_wire::cm::{Body, CommId, Message};

use super::Manager;
use crate::Route;
use crate::endpoint::Addresses;

/// The connection at the message's sender, if it says.
fn sender(body: &Body) -> Option<CommId> {
    match body {
        Body::Req(req) => Some(req.local_id),
        Body::Mra(mra) => Some(mra.local_id),
        Body::Rej(rej) => Some(rej.local_id),
        Body::Rep(rep) => Some(rep.local_id),
        Body::Rtu(confirmation) | Body::Drep(confirmation) => Some(confirmation.local_id),
        Body::Dreq(dreq) => Some(dreq.local_id),
        Body::SidrReq(req) => Some(req.request_id),
        Body::SidrRep(_) => None,
    }
}

impl Manager {
    /// False if a port on the way is down.
    pub(super) fn lets_pass(&self, peer: Qpn, message: &Message) -> bool {
        let context = &self.agent.context;
        !context.is_watched() || {
            let (adapter, route) = self.way_of(message);
            let (way, psn) = ((adapter, &route.vector(adapter)), Psn::new(self.sent as u32));
            context.lets_pass(way, peer, &message.encode(), psn)
        }
    }

    fn way_of(&self, message: &Message) -> (Adapter, Route) {
        let key = sender(&message.body).and_then(|connection| self.by_connection.get(&connection));
        let endpoint = key.and_then(|key| self.endpoints.get(key));
        let Addresses { adapter, route, .. } =
            endpoint.map_or(self.last_removed, |it| it.addresses);
        adapter.zip(route).unwrap_or_else(|| {
            let first = self.agent.context.adapter();
            let host = first.gid(0).unwrap_or_default();
            (first, Route::new(first, host, host))
        })
    }
}
