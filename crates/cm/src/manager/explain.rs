//! Why a connection failed, which an event's status only hints at.

use softverbs_wire::cm::{Event, Rej, SidrRep, reason, sidr_status};

use super::Manager;
use crate::address::table_index;
use crate::claim::Claim;
use crate::endpoint::Endpoint;
use crate::{Address, PortSpace};

impl Manager {
    /// Says nothing of what the peer's program chose to do.
    pub(super) fn explain(&self, endpoint: &Endpoint, event: &Event) {
        let Some(peer) = endpoint.addresses.peer else { return };
        let (outcome, why) = match event {
            Event::Rejected(Rej { reason: reason::INVALID_SERVICE_ID, .. })
            | Event::SidrReply(SidrRep { status: sidr_status::UNSUPPORTED, .. }) => {
                ("was refused", self.absence(endpoint.space, peer))
            }
            Event::Rejected(Rej { reason: reason::INVALID_TRANSPORT, .. }) => {
                ("was refused", "the listener takes another type of QP".into())
            }
            Event::Rejected(Rej { reason: reason::STALE_CONNECTION, .. }) => {
                ("was refused", "another connection has the same QP number; give each a QP".into())
            }
            Event::Unreachable => {
                let why = "the peer is stopped or cut off, or it does not take its events with \
                           rdma_get_cm_event and answer them";
                ("timed out", why.into())
            }
            _ => return,
        };
        let what = format!("the connection to {} port {} {outcome}", peer.host().ip(), peer.port());
        self.agent.context.tell(what, why);
    }

    /// Why nobody takes requests for the address.
    fn absence(&self, space: PortSpace, peer: Address) -> String {
        let claims = |service_id| {
            let holders = table_index(service_id).into_iter().flat_map(|it| self.ports.holders(it));
            holders.map(|(_, terms)| Claim::decode(&terms))
        };
        let service_id = peer.service_id(space);
        let listens_in =
            |other: &PortSpace| claims(other.service_id(peer.port())).any(|claim| claim.listening);
        if let Some(claim) = claims(service_id).find(|claim| claim.listening) {
            format!("the listener on that port is bound to {}; connect to that", claim.host.ip())
        } else if claims(service_id).next().is_some() {
            "the port is bound, but rdma_listen has not been called on it".into()
        } else if let Some(other) = PortSpace::ALL.into_iter().find(listens_in) {
            let name = format!("{other:?}").to_uppercase();
            format!("the listener on that port is in the port space RDMA_PS_{name}")
        } else {
            "nobody listens there; start the server first, and on the same fabric".into()
        }
    }
}
