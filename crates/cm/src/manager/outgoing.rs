//! Finding the listener that a request goes to.
//!
//! On hardware a client needs milliseconds to get its request out, and programs count on that: they
//! tell a client to go ahead, and only then listen. So a request waits a moment for its listener.
//! That is still a race, and `--strict` reports it.

use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_wire::cm::{Req, SidrReq};

use super::{Manager, explain};
use crate::agent::Peer;
use crate::channel::Key;
use crate::claim::Target;
use crate::endpoint::{Addresses, Phase};
use crate::{Event, EventKind};

const GRACE: Duration = Duration::from_millis(5);
/// For a service that took our last request: its server may be between two listeners.
const LONG_GRACE: Duration = Duration::from_millis(500);
/// How much longer a request waits for a subnet manager to give it a way to its listener.
const MENDING: Duration = Duration::from_secs(2);
/// How often a waiting request looks in the table of ports.
const INTERVAL: Duration = Duration::from_millis(1);

pub enum Question {
    Connect { req: Req, ece_options: u32 },
    Resolve(SidrReq),
}

struct Outgoing {
    key: Key,
    service_id: u64,
    target: Target,
    question: Question,
    deadline: Instant,
    /// Nobody listened when it was made.
    came_early: bool,
}

#[derive(Default)]
pub struct Outbox {
    waiting: Vec<Outgoing>,
    pub last_served: Option<u64>,
}

impl Outbox {
    /// How long a request for the service waits for a listener.
    pub fn grace(&self, service_id: u64) -> Duration {
        if self.last_served == Some(service_id) { LONG_GRACE } else { GRACE }
    }

    pub fn next_look(&self) -> Option<Instant> {
        (!self.waiting.is_empty()).then(|| Instant::now() + INTERVAL)
    }
}

impl Manager {
    pub(super) fn submit(&mut self, key: Key, service_id: u64, target: Target, question: Question) {
        let now = Instant::now();
        let deadline = now + self.outbox.grace(service_id);
        self.dispatch(
            now,
            Outgoing { key, service_id, target, question, deadline, came_early: false },
        );
    }

    pub(super) fn dispatch_waiting(&mut self, now: Instant) {
        for outgoing in std::mem::take(&mut self.outbox.waiting) {
            self.dispatch(now, outgoing);
        }
    }

    fn dispatch(&mut self, now: Instant, mut outgoing: Outgoing) {
        let Outgoing { key, service_id, target, deadline, .. } = outgoing;
        let host =
            target.gid.filter(|&gid| self.gateway.as_ref().is_some_and(|it| it.is_remote(gid)));
        let listeners = self.listeners_for(service_id, target).filter(|_| host.is_none());
        let listener = listeners.max_by_key(|&(fit, ..)| fit);
        let Some(endpoint) = self.endpoints.get_mut(&key).filter(|it| !it.is_removed) else {
            return;
        };
        let Addresses { route: Some(route), adapter: Some(adapter), peer: Some(peer), .. } =
            &mut endpoint.addresses
        else {
            return;
        };
        if listener.is_none() && host.is_none() && now < deadline {
            (endpoint.phase, outgoing.came_early) = (Phase::Waiting, true);
            return self.outbox.waiting.push(outgoing);
        }
        self.outbox.last_served = listener.map(|_| service_id);
        if let Some((.., claim)) = listener {
            let context = &self.agent.context;
            if std::mem::take(&mut outgoing.came_early) {
                explain::late_listener(context, service_id);
            }
            let host = if context.id_of(claim.host).is_some() { claim.host } else { peer.host() };
            let remote = context.adapter_with_id(context.id_of(host).unwrap_or(claim.adapter));
            match context.obstacle(*adapter, remote.port.id) {
                None => route.aim(remote, host),
                Some(_) if now < deadline + MENDING => {
                    endpoint.phase = Phase::Waiting;
                    return self.outbox.waiting.push(outgoing);
                }
                Some(obstacle) => {
                    context.explain(format_args!("a connection request got no answer: {obstacle}"));
                    self.silence.end();
                    endpoint.phase = Phase::Resolved;
                    return endpoint.raise(Event::failure(EventKind::Unreachable, Errno::TIMEDOUT));
                }
            }
        }
        // With nobody listening the request comes back to us, and we answer as a kernel would.
        let agent = listener.map_or(self.agent.number(), |(_, agent, _)| agent);
        let peer = host.map_or(Peer::Agent(agent), Peer::Host);
        let connection = match outgoing.question {
            Question::Connect { req, ece_options } => self.machine.connect(
                now,
                peer,
                Req { path: route.requested_path(), ..req },
                ece_options,
            ),
            Question::Resolve(req) => self.machine.resolve(now, peer, req),
        };
        endpoint.phase = Phase::Engaged(connection);
        self.by_connection.insert(connection, key);
        self.watch(peer);
    }
}
