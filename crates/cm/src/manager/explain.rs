//! Why an address is refused or a connection fails, which a number only hints at.

use std::net::SocketAddr;
use std::time::Instant;

use softverbs_device::Context;
use softverbs_observe::calls;
use softverbs_observe::calls::connection::{self, Refused, TOPIC};
use softverbs_observe::log::{Finding, HANG};
use softverbs_os::Errno;
use softverbs_os::fabric::Ports;
use softverbs_wire::cm::{Event, Rej, SidrRep, reason, sidr_status};

use super::gateway::Gateway;
use crate::claim::{Claim, Target, claims_for};
use crate::endpoint::Endpoint;
use crate::{Address, Error, PortSpace};

pub(super) fn connection_event(
    ports: &Ports,
    gateway: Option<&Gateway>,
    endpoint: &Endpoint,
    event: &Event,
) {
    let Some(peer) = endpoint.addresses.peer else { return };
    let there = SocketAddr::new(peer.host().ip(), peer.port());
    let finding = |outcome: &str, why| connection::finding(there, outcome, why);
    let host = endpoint.addresses.route.map(|route| route.path.remote_gid);
    let is_remote = gateway.zip(host).is_some_and(|(gateway, host)| gateway.is_remote(host));
    let (outcome, why) = match event {
        Event::Rejected(Rej { reason: reason::CONSUMER, .. })
        | Event::SidrReply(SidrRep { status: sidr_status::REJECTED, .. }) => {
            let target = Target { ip: peer.ip().map(|it| it.ip().to_canonical()), gid: host };
            let listeners =
                || claims(ports, peer.service_id(endpoint.space)).filter(|it| it.listening);
            if is_remote
                || listeners().next().is_none()
                || listeners().any(|it| it.fit(target).is_some())
            {
                return connection::failed(there, Refused::ByPeer);
            }
            ("was refused", why_no_listener(ports, endpoint.space, peer))
        }
        Event::Rejected(Rej { reason: reason::TIMEOUT, .. }) => {
            let why = "the peer destroyed its id, exited or timed out before it was accepted";
            return calls::hold(finding("was given up", why.into()));
        }
        Event::Established if endpoint.early_disconnect.is_some() => {
            let why = "rdma_disconnect came before RDMA_CM_EVENT_ESTABLISHED, and so told the \
                           peer nothing; call it after that event, or destroy the id";
            ("is still up", why.into())
        }
        Event::Rejected(Rej { reason: reason::INVALID_LID, .. }) => {
            ("was refused", "the listener has another link layer; give both one --link".into())
        }
        Event::Rejected(Rej { reason: reason::INVALID_SERVICE_ID, .. })
        | Event::SidrReply(SidrRep { status: sidr_status::UNSUPPORTED, .. }) => {
            if is_remote {
                return connection::failed(there, Refused::NoListener);
            }
            ("was refused", why_no_listener(ports, endpoint.space, peer))
        }
        Event::Rejected(Rej { reason: reason::INVALID_MTU, .. }) => {
            ("was refused", "that host's interface has a smaller MTU; give both one".into())
        }
        Event::Rejected(Rej { reason: reason::INVALID_TRANSPORT, .. }) => {
            ("was refused", "the listener takes another type of QP".into())
        }
        Event::Rejected(Rej { reason: reason::STALE_CONNECTION, .. }) => {
            ("was refused", "another connection has the same QP number; give each a QP".into())
        }
        Event::Unreachable => return connection::failed(there, Refused::NoAnswer),
        _ => return,
    };
    finding(outcome, why).tell_anywhere();
}

fn claims(ports: &Ports, service_id: u64) -> impl Iterator<Item = Claim> {
    claims_for(ports, service_id).map(|(_, claim)| claim)
}

/// Why nobody takes requests for the address.
fn why_no_listener(ports: &Ports, space: PortSpace, peer: Address) -> String {
    let service_id = peer.service_id(space);
    let listens_in = |other: &PortSpace| {
        claims(ports, other.service_id(peer.port())).any(|claim| claim.listening)
    };
    if let Some(claim) = claims(ports, service_id).find(|claim| claim.listening) {
        format!("the listener on that port is bound to {}; connect to that", claim.host.ip())
    } else if claims(ports, service_id).next().is_some() {
        "the port is bound, but rdma_listen has not been called on it".into()
    } else if let Some(other) = PortSpace::ALL.into_iter().find(listens_in) {
        let name = format!("{other:?}").to_uppercase();
        format!("the listener on that port is in the port space RDMA_PS_{name}")
    } else {
        "nobody listens there; start the server first, and on the same fabric".into()
    }
}

pub fn not_local(address: Address) -> Error {
    let cause = format!(
        "{address} is not an address of this host or of an adapter; bind to one that is, or to \
         the wildcard"
    );
    Error::Address(Errno::ADDRNOTAVAIL, cause)
}

pub fn port_taken(address: Address, errno: Errno) -> Error {
    let cause = format!(
        "another id on the fabric has the port of {address}; end the other program, which \
         `softverbs status` shows, or keep runs apart with --isolate"
    );
    Error::Address(errno, cause)
}

pub fn port_reserved(address: Address) -> Error {
    let cause = format!("the port of {address} needs CAP_NET_BIND_SERVICE; use one from 1024 up");
    Error::Address(Errno::ACCESS, cause)
}

/// A request has found a listener only because it waited for one.
pub fn report_late_listener(context: &Context, service_id: u64) {
    let what = format!("rdma_connect to port {} came before rdma_listen", service_id as u16);
    let why = "the request waited here, but hardware may reject it at once; listen before the \
               client is told to connect, or have it try again";
    context.fabric().report_if_strict(what, why);
}

pub fn report_endless_disconnect() {
    let what = "rdma_disconnect on an id without a channel will never return".into();
    let why = "it waits for the id's next event, and none can come, since the id is not connected; \
               call it once, and only after rdma_connect or rdma_accept has succeeded on an RC id";
    Finding { topic: TOPIC, what, why: why.into() }.tell_anywhere();
}

/// The first request since any was answered, and when it will have waited too long.
#[derive(Default)]
pub struct ConnectWatchdog(Option<(Address, Instant)>);

impl ConnectWatchdog {
    pub fn begin(&mut self, peer: Address) {
        self.0.get_or_insert((peer, Instant::now() + HANG));
    }

    pub fn end(&mut self) {
        self.0 = None;
    }

    pub fn due(&self) -> Option<Instant> {
        self.0.map(|(_, due)| due)
    }

    pub fn check(&mut self, now: Instant) {
        if let Some((peer, _)) = self.0.take_if(|(_, due)| *due <= now) {
            let what = format!("rdma_connect to {peer} has had no answer for {HANG:?}");
            let why = "the server is stopped or out of reach, or has yet to take the request with \
                       rdma_get_cm_event and call rdma_accept";
            Finding { topic: TOPIC, what, why: why.into() }.tell_anywhere();
        }
    }
}
