//! Connections with other hosts, which know only QP1.
//!
//! Every agent sends as QP1, but only one of an address receives as it. That one passes a request on
//! to the listener's agent, and any other message to the agent that its communication ID names.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use softverbs_os::fabric::{BLOCK_BITS, Ports, Terms};
use softverbs_os::udp::{self, Interface};
use softverbs_os::{Errno, host};
use softverbs_proto::adapter::Uplink;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_wire::cm::{Body, CommId, IpHeader, Message, PERMISSIVE_LID, Req, SidrReq, reason};
use softverbs_wire::packet::UDP_PORT;

use super::resolution::Unresolved;
use super::{Manager, explain};
use crate::agent::Peer;
use crate::claim::Target;
use crate::{Address, Error, Route};

/// Records in the table of ports, at two spaces' port zero, which nobody can bind.
const EVERY_AGENT: u32 = 0;
const QP1_AGENT: u32 = 1 << 16;
const NO_TERMS: Terms = [0; _];
/// Above these bits, a communication ID has the block of its agent's QP number.
pub const ID_BITS: u32 = CommId::BITS - (24 - BLOCK_BITS);
/// Requests that wait for a listener. Further ones are rejected at once.
const MOST_HELD: usize = 256;
const INTERVAL: Duration = Duration::from_millis(1);

pub struct Gateway {
    uplink: Uplink,
    /// The agent that receives as QP1, once that is known.
    qp1: Option<Qpn>,
    held: Vec<(Instant, Gid, Message)>,
}

/// What all communication IDs of this agent have in common.
pub fn id_prefix(agent: Qpn) -> CommId {
    agent.get() >> BLOCK_BITS << ID_BITS
}

impl Gateway {
    pub fn new(uplink: Uplink, ports: &mut Ports) -> Result<Self, Error> {
        ports.take(EVERY_AGENT, &NO_TERMS, None, |_| false)?;
        Ok(Self { uplink, qp1: None, held: Vec::new() })
    }

    pub fn next_look(&self) -> Option<Instant> {
        (self.qp1.is_none() || !self.held.is_empty()).then(|| Instant::now() + INTERVAL)
    }

    pub fn is_remote(&self, host: Gid) -> bool {
        host != self.uplink.address
    }

    /// Whether the address is another host's. One of this machine is, if it has an adapter of its own.
    pub fn leads_away(&self, to: Address) -> Result<bool, Errno> {
        let (own, ip) = (self.uplink.address.ip(), to.host().ip());
        if ip == own || ip.is_multicast() {
            return Ok(false);
        }
        let mut port = to.ip().unwrap_or((ip, 0).into());
        port.set_port(UDP_PORT);
        Ok(!host::is_local(port)? || ip.is_loopback() == own.is_loopback() && udp::is_taken(port))
    }

    /// Says why, if no packet can go from `source` to the host.
    pub fn check_route(&self, source: Address, to: IpAddr) -> Result<(), Unresolved> {
        let own = self.uplink.address.ip();
        if own.is_ipv4() != to.is_ipv4() {
            Err((Errno::NETUNREACH, format!("--wire {own} is of the other IP version")))
        } else if !source.is_wildcard() && self.is_remote(source.host()) {
            Err((Errno::ADDRNOTAVAIL, format!("other hosts are reached only from --wire {own}")))
        } else {
            udp::check_route(Interface::socket_address(&self.uplink, 0), to)
                .map_err(|errno| (errno, format!("no route leads there from --wire {own}")))
        }
    }

    /// The way back to the sender of a request for `destination`, or the reason to reject that.
    pub fn vet(
        &self,
        host: Gid,
        destination: Option<IpAddr>,
        route: &mut Route,
    ) -> Result<(), u16> {
        let (own, path) = (self.uplink.address, &mut route.path);
        (path.local_lid, path.remote_lid) = (PERMISSIVE_LID, PERMISSIVE_LID);
        path.subnet_local = false;
        if destination.is_some_and(|ip| own != ip.into()) {
            Err(reason::INVALID_SERVICE_ID)
        } else if (path.local_gid, path.remote_gid) != (own, host) {
            Err(reason::INVALID_GID)
        } else if route.mtu > self.uplink.mtu {
            Err(reason::INVALID_MTU)
        } else {
            Ok(())
        }
    }
}

impl Manager {
    /// Takes QP1 over if no live agent has it, and otherwise sees to it that its end is noticed.
    pub(super) fn mind_qp1(&mut self) {
        let (own, context) = (self.agent.number(), &self.agent.context);
        let Some(gateway) = &mut self.gateway else { return };
        if gateway.qp1.is_some_and(|agent| agent == own || context.watch(agent)) {
            return;
        }
        gateway.qp1 = match self.ports.take(QP1_AGENT, &NO_TERMS, None, |_| true) {
            Ok(_) if context.receive_as_qp1().is_ok() => Some(own),
            Ok(place) => {
                self.ports.give_back(place);
                None
            }
            Err(_) => self.ports.holders(QP1_AGENT).map(|it| it.0).find(|&it| context.watch(it)),
        };
    }

    /// A message has come from the wire, and may be for any agent.
    pub(super) fn sort(&mut self, now: Instant, host: Gid, message: &Message) {
        let grace = service(&message.body).map(|(id, _)| self.outbox.grace(id)).unwrap_or_default();
        self.pass_on(now, now + grace, host, message);
    }

    pub(super) fn sort_held(&mut self, now: Instant) {
        let held = self.gateway.as_mut().map(|gateway| std::mem::take(&mut gateway.held));
        for (deadline, host, message) in held.unwrap_or_default() {
            let taken = self.pass_on(now, deadline, host, &message);
            taken.into_iter().for_each(|it| explain::late_listener(&self.agent.context, it));
        }
    }

    /// Returns the service, if the message is a request and has gone to a listener.
    fn pass_on(
        &mut self,
        now: Instant,
        deadline: Instant,
        host: Gid,
        message: &Message,
    ) -> Option<u64> {
        let (gateway, mut served) = (self.gateway.as_ref()?, None);
        let mut agents: Vec<_> = if let Some((service_id, ip)) = service(&message.body) {
            let target = Target { ip, gid: Some(gateway.uplink.address) };
            let listener = self.listeners_for(service_id, target).max_by_key(|&(fit, ..)| fit);
            let waits = listener.is_none() && now < deadline && gateway.held.len() < MOST_HELD;
            if let Some(gateway) = self.gateway.as_mut().filter(|_| waits) {
                gateway.held.push((deadline, host, *message));
                return None;
            }
            served = listener.map(|_| service_id);
            self.outbox.last_served = served;
            listener.map(|(_, agent, _)| agent).into_iter().collect()
        } else {
            // A REJ that has overtaken our answer does not know our ID, and goes to all.
            let (_, id) = message.body.ids();
            let has_it = |&agent: &Qpn| id == 0 || id_prefix(agent) == id >> ID_BITS << ID_BITS;
            self.ports.holders(EVERY_AGENT).map(|(agent, _)| agent).filter(has_it).collect()
        };
        // What is nobody's, we answer as a kernel would.
        agents.extend(agents.is_empty().then(|| self.agent.number()));
        for agent in agents {
            if agent == self.agent.number() {
                self.machine.handle_message(now, Peer::Host(host), message);
                self.flush();
            } else {
                self.agent.relay(agent, host, message, &mut self.sent);
            }
        }
        served
    }

    /// The process is ending, and no kernel will tell other hosts, or repeat what they did not get.
    pub(super) fn take_leave(&mut self) {
        self.machine.abandon(Instant::now(), |peer| matches!(peer, Peer::Host(_)));
        self.flush();
    }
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
