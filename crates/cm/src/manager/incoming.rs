//! Turns what the state machine reports into events, and requests into ids.

use std::sync::atomic::Ordering;
use std::time::Instant;

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::ids::{Gid, Pkey};
use softverbs_proto::qp::Transport;
use softverbs_wire::cm::{
    self, CommId, IP_HEADER_LEN, IpHeader, Rej, Rep, Req, SidrRep, SidrReq, reason, sidr_status,
};

use super::adapters::{current_route, id_for, open_context, serving_adapter};
use super::explain;
use super::state::Manager;
use crate::address::{Family, table_index};
use crate::agent::Peer;
use crate::claim::{Claim, Target, claims_for};
use crate::endpoint::{Addresses, Endpoint, Negotiated, Phase};
use crate::event::Event;
use crate::event_counts::Key;
use crate::route::gid_for;
use crate::{Address, ConnParam, DatagramPeer, Ece, EventKind, Route};

/// What a REQ and a SIDR request have in common.
struct Request<'a> {
    /// The other host that it comes from.
    host: Option<Gid>,
    service_id: u64,
    transport: Transport,
    route: Option<Route>,
    private_data: &'a [u8],
}

enum Refusal {
    Reject(u16),
    /// The listener is behind, or its adapter has failed. The peer will try again.
    Later,
}

/// A request's new id and its event, with the listener that gets them.
type Admission = (Key, Endpoint, Event);

pub(super) fn report(manager: &mut Manager, connection: CommId, event: cm::Event) {
    let host = match manager.machine.peer(connection) {
        Some(Peer::Host(host)) => Some(host),
        _ => None,
    };
    let admission = match event {
        cm::Event::Request { req, ece_options } => admit_req(manager, host, &req, ece_options),
        cm::Event::SidrRequest(SidrReq { service_id, ref private_data, .. }) => {
            let transport = Transport::Ud;
            admit(manager, &Request { host, service_id, transport, route: None, private_data })
        }
        _ => {
            manager.watchdog.end();
            let key = manager.by_connection.get(&connection);
            let endpoint = key.and_then(|key| manager.endpoints.get(key));
            if let Some(endpoint) = endpoint.filter(|it| !it.is_removed) {
                explain::connection_event(
                    &manager.ports,
                    manager.gateway.as_ref(),
                    endpoint,
                    &event,
                );
            }
            if let Some(endpoint) = key.and_then(|key| manager.endpoints.get_mut(key))
                && let Some(event) = apply_event(endpoint, event)
            {
                endpoint.raise(event);
            }
            return;
        }
    };
    let now = Instant::now();
    match admission {
        Ok((listener, mut endpoint, event)) => {
            let request = Some(endpoint.counts.clone());
            endpoint.phase = Phase::HasConnection(connection);
            manager.by_connection.insert(connection, endpoint.counts.key);
            manager.add(endpoint);
            manager.endpoints[&listener].raise(Event { request, ..event });
        }
        Err(Refusal::Reject(reason)) => {
            let _ = match event {
                cm::Event::SidrRequest(SidrReq { service_id, .. }) => {
                    let status = match reason {
                        reason::CONSUMER => sidr_status::REJECTED,
                        _ => sidr_status::UNSUPPORTED,
                    };
                    let rep = SidrRep { status, service_id, ..SidrRep::default() };
                    manager.machine.answer(now, connection, rep)
                }
                _ => manager.machine.reject(now, connection, Rej { reason, ..Rej::default() }),
            };
            manager.machine.release(now, connection);
        }
        Err(Refusal::Later) => manager.machine.forget(now, connection),
    }
}

fn admit_req(
    manager: &mut Manager,
    host: Option<Gid>,
    req: &Req,
    ece_options: u32,
) -> Result<Admission, Refusal> {
    let service = req.service().ok_or(Refusal::Reject(reason::INVALID_TRANSPORT))?;
    let transport = service.counterpart();
    let mtu = Mtu::from_infiniband(req.mtu.into()).ok_or(Refusal::Reject(reason::INVALID_MTU))?;
    let route = Some(Route { path: req.path.reversed(), mtu, pkey: Pkey(req.pkey) });
    let (service_id, private_data) = (req.service_id, &req.private_data);
    let (listener, mut endpoint, event) =
        admit(manager, &Request { host, service_id, transport, route, private_data })?;
    let param = ConnParam {
        qpn: req.qpn,
        responder_resources: req.initiator_depth,
        initiator_depth: req.responder_resources,
        flow_control: req.flow_control,
        retry_count: req.retry_count,
        rnr_retry_count: req.rnr_retry_count,
        srq: req.srq,
        ece: Ece { vendor_id: req.vendor_id, options: ece_options },
    };
    endpoint.negotiated = Some(Negotiated { param, remote_psn: req.starting_psn });
    endpoint.retry_count = req.retry_count;
    Ok((listener, endpoint, Event { param, ..event }))
}

/// This process's listener that suits a request best.
fn best_listener(manager: &Manager, service_id: u64, target: Target) -> Option<(Key, Claim)> {
    let suits = |&key| {
        let claim = manager.endpoints.get(&key)?.binding?.claim;
        Some((claim.fit(target)?, key, claim))
    };
    let keys = manager.listeners.get(&table_index(service_id)?)?;
    keys.iter().filter_map(suits).max_by_key(|&(fit, ..)| fit).map(|(_, key, claim)| (key, claim))
}

/// Why a request that no listener here takes is rejected. Linux looks for the port on the adapter
/// first, and for the address only then, as the consumer of the request.
fn reason_for_stray(manager: &Manager, service_id: u64, target: Target) -> u16 {
    let adapter = id_for(manager, target.gid.or(target.ip.map(Gid::from)).unwrap_or_default());
    let claims = || claims_for(&manager.ports, service_id).map(|(_, claim)| claim);
    // A listener that suits it has come too late.
    let is_elsewhere = claims().any(|claim| claim.listens_on(adapter))
        && claims().all(|claim| claim.fit(target).is_none());
    if is_elsewhere { reason::CONSUMER } else { reason::INVALID_SERVICE_ID }
}

/// The way back to the request's sender, if it has said or is another host.
fn check_return_route(
    manager: &Manager,
    request: &Request<'_>,
    target: Target,
    adapter: Adapter,
) -> Result<Option<Route>, Refusal> {
    let mut route = request.route;
    if let Some((gateway, host)) = manager.gateway.as_ref().zip(request.host) {
        let route = route.get_or_insert_with(|| Route::to_host(adapter, host));
        let checked = gateway.check_request(host, target.ip, route);
        if checked == Err(reason::INVALID_MTU) {
            manager.agent.context.fabric().explain(format_args!(
                "rejected a connection from {}, whose packets are too large for this host's \
                 interface; give both interfaces one MTU",
                host.ip()
            ));
        }
        checked.map_err(Refusal::Reject)?;
    }
    if route.is_some_and(|it| it.is_ethernet() != (adapter.link == LinkLayer::Ethernet)) {
        manager.agent.context.fabric().explain(format_args!(
            "rejected a connection from the other link layer; give both programs one --link"
        ));
        return Err(Refusal::Reject(reason::INVALID_LID));
    }
    Ok(route)
}

fn admit(manager: &mut Manager, request: &Request<'_>) -> Result<Admission, Refusal> {
    const NOBODY: Refusal = Refusal::Reject(reason::INVALID_SERVICE_ID);
    let header = IpHeader::parse(request.private_data);
    let target = Target {
        ip: header.map(|header| header.destination),
        gid: request.route.map(|route| route.path.local_gid),
    };
    let (key, claim) = best_listener(manager, request.service_id, target)
        .ok_or_else(|| Refusal::Reject(reason_for_stray(manager, request.service_id, target)))?;
    let adapter = serving_adapter(manager, &claim, target).ok_or(NOBODY)?;
    open_context(manager, adapter).or(Err(Refusal::Later))?;
    let route = check_return_route(manager, request, target, adapter)?;
    let listener = manager.endpoints.get(&key).filter(|it| !it.is_removed).ok_or(NOBODY)?;
    let bound = listener.addresses.local.ok_or(NOBODY)?;
    if listener.transport != request.transport {
        return Err(Refusal::Reject(reason::INVALID_TRANSPORT));
    }
    let unread = listener.counts.unread.load(Ordering::Relaxed);
    if matches!(listener.phase, Phase::Listening { backlog } if unread >= backlog) {
        return Err(Refusal::Later);
    }

    let (local, peer, private_data) = match header.filter(|_| claim.family != Family::Ib) {
        Some(IpHeader { source, destination }) => (
            Address::Ip((destination, bound.port()).into()),
            Address::Ip(source),
            &request.private_data[IP_HEADER_LEN..],
        ),
        None => {
            let own = gid_for(adapter, claim.host);
            let theirs = request.route.map_or(own, |route| route.path.remote_gid);
            let local = bound.with_host(target.gid.unwrap_or(own));
            (local, bound.with_host(theirs), request.private_data)
        }
    };
    let addresses = Addresses {
        local: Some(local),
        peer: Some(peer),
        adapter: Some(adapter),
        route: route.or_else(|| Some(current_route(manager, adapter, local.host(), peer.host()))),
        is_routed: request.route.is_some(),
    };
    let endpoint = Endpoint {
        awaits_accept: true,
        addresses,
        ..Endpoint::new(listener.channel.clone(), listener.space, request.transport)
    };
    let event =
        Event { private_data: private_data.into(), ..Event::new(EventKind::ConnectRequest) };
    Ok((key, endpoint, event))
}

/// Notes what has become of the connection, and says what its user is told.
fn apply_event(endpoint: &mut Endpoint, event: cm::Event) -> Option<Event> {
    let carrying = |kind, status: u16, data: &[u8]| Event {
        status: status.into(),
        private_data: data.into(),
        ..Event::new(kind)
    };
    Some(match event {
        cm::Event::Reply { rep, ece_options } => {
            let param = reply_param(&rep, ece_options);
            endpoint.negotiated = Some(Negotiated { param, remote_psn: rep.starting_psn });
            Event { param, ..carrying(EventKind::ConnectResponse, 0, &rep.private_data) }
        }
        cm::Event::Established => Event::new(EventKind::Established),
        cm::Event::Rejected(rej) => {
            endpoint.is_rejected = true;
            carrying(EventKind::Rejected, rej.reason, &rej.private_data)
        }
        cm::Event::Unreachable => Event::failure(EventKind::Unreachable, Errno::TIMEDOUT),
        cm::Event::Disconnected { timed_out } => {
            endpoint.is_disconnected = true;
            match timed_out {
                true => Event::failure(EventKind::Disconnected, Errno::TIMEDOUT),
                false => Event::new(EventKind::Disconnected),
            }
        }
        cm::Event::TimewaitExit if endpoint.is_disconnected => Event::new(EventKind::TimewaitExit),
        cm::Event::SidrReply(rep) if rep.status == sidr_status::VALID => {
            let address = endpoint.addresses.route?.vector(endpoint.addresses.adapter?);
            let datagram = Some(DatagramPeer { address, qpn: rep.qpn, qkey: rep.qkey });
            Event { datagram, ..carrying(EventKind::Established, 0, &rep.private_data) }
        }
        cm::Event::SidrReply(rep) => {
            carrying(EventKind::Unreachable, rep.status.into(), &rep.private_data)
        }
        _ => return None,
    })
}

fn reply_param(rep: &Rep, ece_options: u32) -> ConnParam {
    ConnParam {
        qpn: rep.sender_qpn(),
        responder_resources: rep.initiator_depth,
        initiator_depth: rep.responder_resources,
        flow_control: rep.flow_control,
        retry_count: 0,
        rnr_retry_count: rep.rnr_retry_count,
        srq: rep.srq,
        ece: Ece { vendor_id: rep.vendor_id(), options: ece_options },
    }
}
