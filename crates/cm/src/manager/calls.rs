//! The calls that send a message.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Instant;

use softverbs_os::{Errno, clock};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState, Transport};
use softverbs_wire::cm::{
    IpHeader, Rej, Rep, Req, SidrRep, SidrReq, State, padded, reason, sidr_status,
};

use super::outbox::RequestMessage;
use super::outgoing::submit;
use super::receive::catch_up;
use super::state::Manager;
use crate::claim::Target;
use crate::endpoint::{Addresses, Phase};
use crate::error::TOO_LONG;
use crate::event_counts::Key;
use crate::{ConnParam, Error, check_reads, most_reads};

/// About 4.3 seconds. It and the retries are what Linux asks for.
const RESPONSE_TIMEOUT: u8 = 20;
const MAX_RETRIES: u8 = 15;
/// The most that the three bits of a retry count hold.
const MAX_RETRY_COUNT: u8 = 7;
const ONLY_ACCEPTS: Error = Error::Invalid("an XRC target only accepts connections");
const NO_QP_ON_LISTENER: &str =
    "a listener has no QP; make it on the new id of an RDMA_CM_EVENT_CONNECT_REQUEST";

fn check(manager: &mut Manager, key: Key, param: &ConnParam) -> Result<(), Error> {
    let [responder, initiator] =
        most_reads(manager.endpoint(key)?.addresses.adapter.unwrap_or(manager.agent.adapter));
    check_reads(param.responder_resources, responder)?;
    check_reads(param.initiator_depth, initiator).map(drop)
}

pub fn connect(
    manager: &mut Manager,
    key: Key,
    param: &ConnParam,
    data: &[u8],
) -> Result<(), Error> {
    check(manager, key, param)?;
    let endpoint = manager.endpoint(key)?;
    let (transport, starting_psn) = (endpoint.transport, endpoint.psn);
    let Addresses {
        local: Some(local),
        peer: Some(peer),
        adapter: Some(adapter),
        route: Some(route),
        is_routed: true,
    } = endpoint.addresses
    else {
        return Err(Error::WrongState);
    };
    if endpoint.phase != Phase::Resolved {
        return Err(Error::WrongState);
    }
    let service_id = peer.service_id(endpoint.space);
    let header = peer.ip().map(|_| {
        let source = SocketAddr::new(local.host().ip(), local.port());
        IpHeader { source, destination: peer.host().ip() }.encode()
    });
    let data = [header.as_ref().map_or(&[][..], |header| header), data].concat();

    let ip = IpHeader::parse(&data).map(|header| header.destination);
    let target = Target { ip, gid: Some(route.path.remote_gid) };

    let retry_count = param.retry_count.min(MAX_RETRY_COUNT);
    let message = if transport == Transport::Ud {
        let private_data = padded(&data).ok_or(TOO_LONG)?;
        let req = SidrReq { request_id: 0, pkey: route.pkey.0, service_id, private_data };
        RequestMessage::Resolve(req)
    } else {
        let req = Req {
            vendor_id: param.ece.vendor_id,
            service_id,
            ca_guid: adapter.guid(),
            qpn: param.qpn,
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
            remote_response_timeout: RESPONSE_TIMEOUT,
            flow_control: param.flow_control,
            starting_psn,
            local_response_timeout: RESPONSE_TIMEOUT,
            retry_count,
            pkey: route.pkey.0,
            mtu: route.mtu as u8,
            rnr_retry_count: param.rnr_retry_count.min(MAX_RETRY_COUNT),
            max_retries: MAX_RETRIES,
            srq: param.srq,
            private_data: padded(&data).ok_or(TOO_LONG)?,
            ..Req::for_service(transport).ok_or(ONLY_ACCEPTS)?
        };
        RequestMessage::Connect { req, ece_options: param.ece.options }
    };
    let endpoint = manager.endpoint(key)?;
    (endpoint.retry_count, endpoint.serves_reads) = (retry_count, param.responder_resources > 0);
    endpoint.qpn = Some(param.qpn);
    manager.watchdog.begin(peer);
    submit(manager, key, service_id, target, message);
    Ok(())
}

pub fn accept(
    manager: &mut Manager,
    key: Key,
    param: &ConnParam,
    data: &[u8],
) -> Result<(), Error> {
    check(manager, key, param)?;
    send_reply(manager, key, param, data).inspect_err(|_| reject_after_failure(manager, key))?;
    let endpoint = manager.endpoint(key)?;
    (endpoint.awaits_accept, endpoint.qpn) = (false, Some(param.qpn));
    Ok(())
}

/// As Linux does when accepting or establishing fails, so that the peer does not wait in vain.
fn reject_after_failure(manager: &mut Manager, key: Key) {
    let _ = reject(manager, key, reason::CONSUMER, &[]);
}

fn send_reply(
    manager: &mut Manager,
    key: Key,
    param: &ConnParam,
    data: &[u8],
) -> Result<(), Error> {
    let endpoint = manager.endpoint(key)?;
    if endpoint.transport == Transport::Ud {
        let rep = SidrRep { qpn: param.qpn, qkey: endpoint.space.qkey(), ..SidrRep::default() };
        return answer(manager, key, rep, data);
    }
    let connection = endpoint.connection()?;
    let mut rep = Rep {
        qpn: param.qpn,
        starting_psn: endpoint.psn,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: param.flow_control,
        rnr_retry_count: param.rnr_retry_count.min(MAX_RETRY_COUNT),
        srq: param.srq,
        ca_guid: endpoint.addresses.adapter.map_or(0, Adapter::guid),
        private_data: padded(data).ok_or(TOO_LONG)?,
        ..Rep::default()
    };
    if endpoint.transport == Transport::XrcRecv {
        (rep.xrc_qpn, rep.srq) = (std::mem::take(&mut rep.qpn), true);
    }
    // librdmacm gives up on a reply that names another vendor than its request did.
    rep.set_vendor_id(endpoint.negotiated.map_or(0, |it| it.param.ece.vendor_id));
    manager.machine.accept(Instant::now(), connection, rep, param.ece.options)?;
    if let Some(negotiated) = &mut manager.endpoint(key)?.negotiated {
        negotiated.param.responder_resources = param.responder_resources;
        negotiated.param.initiator_depth = param.initiator_depth;
    }
    Ok(())
}

fn answer(manager: &mut Manager, key: Key, rep: SidrRep, data: &[u8]) -> Result<(), Error> {
    let endpoint = manager.endpoint(key)?;
    let connection = endpoint.connection()?;
    let service_id = endpoint.addresses.local.map_or(0, |it| it.service_id(endpoint.space));
    let rep = SidrRep { service_id, private_data: padded(data).ok_or(TOO_LONG)?, ..rep };
    Ok(manager.machine.answer(Instant::now(), connection, rep)?)
}

pub fn reject(manager: &mut Manager, key: Key, reason: u16, data: &[u8]) -> Result<(), Error> {
    let endpoint = manager.endpoint(key)?;
    if endpoint.transport == Transport::Ud {
        let rep = SidrRep { status: sidr_status::REJECTED, ..SidrRep::default() };
        return answer(manager, key, rep, data);
    }
    let connection = endpoint.connection()?;
    let rej = Rej { reason, private_data: padded(data).ok_or(TOO_LONG)?, ..Rej::default() };
    Ok(manager.machine.reject(Instant::now(), connection, rej)?)
}

pub fn establish(manager: &mut Manager, key: Key) -> Result<(), Error> {
    let connection = manager.endpoint(key)?.connection()?;
    let established = manager.machine.establish(Instant::now(), connection);
    Ok(established.inspect_err(|_| reject_after_failure(manager, key))?)
}

pub fn notify_established(manager: &mut Manager, key: Key) -> Result<(), Error> {
    let connection = manager.endpoint(key)?.connection()?;
    if manager.machine.state(connection) == State::Established {
        return Err(Errno::ISCONN.into());
    }
    Ok(manager.machine.confirm(Instant::now(), connection)?)
}

/// What takes the id's QP into the state.
pub fn transition(
    manager: &mut Manager,
    key: Key,
    state: QpState,
) -> Result<(QpAttr, AttrMask), Error> {
    let endpoint = manager.endpoint(key)?;
    match endpoint.phase {
        _ if endpoint.transport == Transport::Ud => {}
        Phase::Listening { .. } => return Err(Error::Invalid(NO_QP_ON_LISTENER)),
        Phase::HasConnection(_) => {
            use State::*;
            let connection = endpoint.connection()?;
            let state = manager.machine.state(connection);
            if !matches!(state, ReqSent | ReqReceived | RepSent | RepReceived | Established) {
                return Err(Error::Invalid("the id's connection has ended"));
            }
        }
        _ => {}
    }
    let context = manager.agent.context.clone();
    manager.endpoint(key)?.qp_attr(context.fabric(), state)
}

/// Whether an event is unread, or will come after a disconnection.
pub fn expects_event(manager: &mut Manager, key: Key) -> Result<bool, Error> {
    let endpoint = manager.endpoint(key)?;
    let is_disconnected = endpoint.is_disconnected;
    let has_unread = endpoint.counts.unread.load(Ordering::Relaxed) > 0;
    Ok(match endpoint.phase {
        _ if has_unread => true,
        Phase::HasConnection(connection) => match manager.machine.state(connection) {
            State::Closed | State::ReqReceived | State::RepReceived => false,
            State::Timewait => is_disconnected,
            _ => true,
        },
        phase => phase == Phase::Waiting,
    })
}

pub fn disconnect(manager: &mut Manager, key: Key) -> Result<(), Error> {
    let endpoint = manager.endpoint_even_if_removed(key)?;
    let connection = match endpoint.phase {
        Phase::HasConnection(connection) => connection,
        Phase::Listening { .. } | Phase::Waiting if endpoint.addresses.adapter.is_some() => {
            return Ok(());
        }
        // Programs disconnect whatever they tear down, so this needs no explanation.
        _ => return Err(Errno::INVAL.into()),
    };
    if manager.machine.state(connection) == State::RepSent {
        // The call is lost unless the RTU has come, and one that only waits for our thread has.
        catch_up(manager);
    }
    if manager.machine.state(connection) == State::RepSent {
        manager.endpoint_even_if_removed(key)?.early_disconnect = Some(clock::now());
    }
    manager.machine.disconnect(Instant::now(), connection);
    Ok(())
}
