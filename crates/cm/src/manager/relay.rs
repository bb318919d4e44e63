//! Receiving as QP1, and passing messages from other hosts on to the agents that they are for.

use std::net::IpAddr;
use std::time::Instant;

use softverbs_os::fabric::EVERY_AGENT;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_wire::cm::{Body, IpHeader, Message, Req, SidrReq};

use super::binding::listeners_for;
use super::explain;
use super::gateway::{ID_BITS, NO_TERMS, id_prefix};
use super::state::Manager;
use super::transmit::flush;
use crate::agent::Peer;
use crate::claim::Target;

/// Takes QP1 over if no live agent has it. Otherwise it watches that agent for its exit.
pub(super) fn ensure_qp1_owner(manager: &mut Manager) {
    let (own, context) = (manager.agent.number(), &manager.agent.context);
    let Some(gateway) = &mut manager.gateway else { return };
    if gateway.qp1.is_some_and(|agent| agent == own || context.fabric().watch(agent)) {
        return;
    }
    gateway.qp1 = match manager.ports.take(QP1_AGENT, &NO_TERMS, None, |_| true) {
        Ok(_) if context.fabric().receive_as_qp1().is_ok() => Some(own),
        Ok(place) => {
            manager.ports.give_back(place);
            None
        }
        Err(_) => {
            manager.ports.holders(QP1_AGENT).map(|it| it.0).find(|&it| context.fabric().watch(it))
        }
    };
}

/// A message has come from the wire, and may be for any agent.
pub(super) fn relay_message(manager: &mut Manager, now: Instant, host: Gid, message: &Message) {
    let listener_wait =
        service(&message.body).map(|(id, _)| manager.outbox.listener_wait(id)).unwrap_or_default();
    pass_on(manager, now, now + listener_wait, host, message);
}

pub(super) fn relay_held(manager: &mut Manager, now: Instant) {
    let held = manager.gateway.as_mut().map(|gateway| std::mem::take(&mut gateway.held));
    for (deadline, host, message) in held.unwrap_or_default() {
        let taken = pass_on(manager, now, deadline, host, &message);
        taken.into_iter().for_each(|it| explain::report_late_listener(&manager.agent.context, it));
    }
}

/// Returns the service, if the message is a request and has gone to a listener.
fn pass_on(
    manager: &mut Manager,
    now: Instant,
    deadline: Instant,
    host: Gid,
    message: &Message,
) -> Option<u64> {
    let (gateway, mut served) = (manager.gateway.as_ref()?, None);
    let mut agents: Vec<_> = if let Some((service_id, ip)) = service(&message.body) {
        let target = Target { ip, gid: Some(gateway.uplink.address) };
        let listener = listeners_for(manager, service_id, target).max_by_key(|&(fit, ..)| fit);
        let waits = listener.is_none() && now < deadline && gateway.held.len() < MOST_HELD;
        if let Some(gateway) = manager.gateway.as_mut().filter(|_| waits) {
            gateway.held.push((deadline, host, *message));
            return None;
        }
        served = listener.map(|_| service_id);
        manager.outbox.last_served = served;
        listener.map(|(_, agent, _)| agent).into_iter().collect()
    } else {
        // A REJ that has overtaken our answer does not know our ID, and goes to all.
        let (_, id) = message.body.ids();
        let has_it = |&agent: &Qpn| id == 0 || id_prefix(agent) == id >> ID_BITS << ID_BITS;
        manager.ports.holders(EVERY_AGENT).map(|(agent, _)| agent).filter(has_it).collect()
    };
    // This agent answers a message that no agent takes, as a kernel would.
    agents.extend(agents.is_empty().then(|| manager.agent.number()));
    for agent in agents {
        if agent == manager.agent.number() {
            manager.machine.handle_message(now, Peer::Host(host), message);
            flush(manager);
        } else {
            manager.agent.relay(agent, host, message, &mut manager.sent);
        }
    }
    served
}

/// The process is ending, and no kernel will tell other hosts, or repeat what they did not get.
pub(super) fn disconnect_other_hosts(manager: &mut Manager) {
    manager.machine.abandon(Instant::now(), |peer| matches!(peer, Peer::Host(_)));
    flush(manager);
    let fabric = manager.agent.context.fabric();
    manager.gateway.iter().for_each(|gateway| fabric.withdraw(&gateway.final_messages));
}

/// What a request asks for, and at which address; `None` for any other message.
fn service(body: &Body) -> Option<(u64, Option<IpAddr>)> {
    let (service_id, data) = match body {
        Body::Req(Req { service_id, private_data, .. }) => (service_id, &private_data[..]),
        Body::SidrReq(SidrReq { service_id, private_data, .. }) => (service_id, &private_data[..]),
        _ => return None,
    };
    Some((*service_id, IpHeader::parse(data).map(|header| header.destination)))
}

/// In the table of ports, this is another port zero.
const QP1_AGENT: u32 = 1 << 16;
/// Requests that wait for a listener. Further ones are rejected at once.
const MOST_HELD: usize = 256;
