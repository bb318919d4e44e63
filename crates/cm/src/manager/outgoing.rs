//! Finding the listener that a request goes to.
//!
//! On hardware a client needs milliseconds to get its request out, and programs count on that: they
//! tell a client to go ahead, and only then listen. So a request waits a moment for its listener.
//! That is still a race, and `--strict` reports it.

use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_wire::cm::Req;

use super::binding::listeners_for;
use super::explain;
use super::outbox::{Outgoing, RequestMessage};
use super::state::Manager;
use crate::EventKind;
use crate::agent::Peer;
use crate::claim::Target;
use crate::endpoint::{Addresses, Phase};
use crate::event::Event;
use crate::event_counts::Key;

/// How much longer a request waits for a subnet manager to give it a way to its listener.
const PATH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn submit(
    manager: &mut Manager,
    key: Key,
    service_id: u64,
    target: Target,
    message: RequestMessage,
) {
    let now = Instant::now();
    let deadline = now + manager.outbox.listener_wait(service_id);
    dispatch(
        manager,
        now,
        Outgoing { key, service_id, target, message, deadline, came_early: false },
    );
}

pub(super) fn dispatch_waiting(manager: &mut Manager, now: Instant) {
    for outgoing in std::mem::take(&mut manager.outbox.waiting) {
        dispatch(manager, now, outgoing);
    }
}

fn dispatch(manager: &mut Manager, now: Instant, mut outgoing: Outgoing) {
    let Outgoing { key, service_id, target, deadline, .. } = outgoing;
    let host =
        target.gid.filter(|&gid| manager.gateway.as_ref().is_some_and(|it| it.is_remote(gid)));
    let listeners = listeners_for(manager, service_id, target).filter(|_| host.is_none());
    let listener = listeners.max_by_key(|&(fit, ..)| fit);
    let Some(endpoint) = manager.endpoints.get_mut(&key).filter(|it| !it.is_removed) else {
        return;
    };
    let Addresses { route: Some(route), adapter: Some(adapter), peer: Some(peer), .. } =
        &mut endpoint.addresses
    else {
        return;
    };
    if listener.is_none() && host.is_none() && now < deadline {
        (endpoint.phase, outgoing.came_early) = (Phase::Waiting, true);
        return manager.outbox.waiting.push(outgoing);
    }
    manager.outbox.last_served = listener.map(|_| service_id);
    if let Some((.., claim)) = listener {
        let context = &manager.agent.context;
        if std::mem::take(&mut outgoing.came_early) {
            explain::report_late_listener(context, service_id);
        }
        let host =
            if context.fabric().id_of(claim.host).is_some() { claim.host } else { peer.host() };
        let remote =
            context.fabric().adapter_with_id(context.fabric().id_of(host).unwrap_or(claim.adapter));
        match context.fabric().obstacle(*adapter, remote.port.id) {
            None => route.aim(remote, host),
            Some(_) if now < deadline + PATH_TIMEOUT => {
                endpoint.phase = Phase::Waiting;
                return manager.outbox.waiting.push(outgoing);
            }
            Some(obstacle) => {
                context
                    .fabric()
                    .explain(format_args!("a connection request got no answer: {obstacle}"));
                manager.watchdog.end();
                endpoint.phase = Phase::Resolved;
                return endpoint.raise(Event::failure(EventKind::Unreachable, Errno::TIMEDOUT));
            }
        }
    }
    // With nobody listening the request comes back to us, and we answer as a kernel would.
    let agent = listener.map_or(manager.agent.number(), |(_, agent, _)| agent);
    let peer = host.map_or(Peer::Agent(agent), Peer::Host);
    let connection = match outgoing.message {
        RequestMessage::Connect { req, ece_options } => manager.machine.connect(
            now,
            peer,
            Req { path: route.requested_path(), ..req },
            ece_options,
        ),
        RequestMessage::Resolve(req) => manager.machine.resolve(now, peer, req),
    };
    endpoint.phase = Phase::HasConnection(connection);
    manager.by_connection.insert(connection, key);
    manager.watch(peer);
}
