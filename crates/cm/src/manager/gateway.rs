//! Connections with other hosts, which know only QP1.
//!
//! Every agent sends as QP1, but only one of an address receives as it. That one passes a request on
//! to the listener's agent, and any other message to the agent that its communication ID names.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use softverbs_device::FabricView;
use softverbs_os::fabric::{BLOCK_BITS, EVERY_AGENT, FinalMessages, Ports, Terms};
use softverbs_os::udp::{self, Interface};
use softverbs_os::{Errno, host};
use softverbs_proto::adapter::Uplink;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_wire::cm::{CommId, Message, PERMISSIVE_LID, reason};
use softverbs_wire::packet::UDP_PORT;

use crate::{Address, Error, Route};

pub(super) const NO_TERMS: Terms = [0; _];
/// Above these bits, a communication ID has the block of its agent's QP number.
pub const ID_BITS: u32 = CommId::BITS - (24 - BLOCK_BITS);
const INTERVAL: Duration = Duration::from_millis(1);

pub struct Gateway {
    pub uplink: Uplink,
    /// The agent that receives as QP1, once that is known.
    pub qp1: Option<Qpn>,
    pub held: Vec<(Instant, Gid, Message)>,
    /// For a survivor to send, if this process is killed.
    pub final_messages: FinalMessages,
}

/// What all communication IDs of this agent have in common.
pub fn id_prefix(agent: Qpn) -> CommId {
    agent.get() >> BLOCK_BITS << ID_BITS
}

impl Gateway {
    pub fn new(fabric: FabricView<'_>, uplink: Uplink, ports: &mut Ports) -> Result<Self, Error> {
        let final_messages = fabric.final_messages(uplink.address.ip())?;
        ports.take(EVERY_AGENT, &NO_TERMS, None, |_| false)?;
        Ok(Self { uplink, qp1: None, held: Vec::new(), final_messages })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        (self.qp1.is_none() || !self.held.is_empty()).then(|| Instant::now() + INTERVAL)
    }

    pub fn is_remote(&self, host: Gid) -> bool {
        host != self.uplink.address
    }

    /// Whether the address is another host's. One of this machine is, if it has an adapter of its own.
    pub fn is_other_host(&self, to: Address) -> Result<bool, Errno> {
        let (own, ip) = (self.uplink.address.ip(), to.host().ip());
        if ip == own || ip.is_multicast() {
            return Ok(false);
        }
        let mut port = to.ip().unwrap_or((ip, 0).into());
        port.set_port(UDP_PORT);
        Ok(!host::is_local(port)? || ip.is_loopback() == own.is_loopback() && udp::is_taken(port))
    }

    /// Says why, if no packet can go from `source` to the host. As on Linux, the call itself fails if
    /// the kernel has no route there, and any other trouble is left for an event.
    pub fn find_obstacle(&self, source: Address, to: IpAddr) -> Result<Option<Unresolved>, Error> {
        let own = self.uplink.address.ip();
        Ok(if own.is_ipv4() != to.is_ipv4() {
            Some((Errno::NETUNREACH, format!("--wire {own} is of the other IP version")))
        } else if !source.is_wildcard() && self.is_remote(source.host()) {
            Some((Errno::ADDRNOTAVAIL, format!("other hosts are reached only from --wire {own}")))
        } else {
            let no_route =
                |errno| Error::Address(errno, format!("no route leads to {to} from --wire {own}"));
            udp::check_route(Interface::socket_address(&self.uplink, 0), to).map_err(no_route)?;
            None
        })
    }

    /// The way back to the sender of a request for `destination`, or the reason to reject that.
    pub fn check_request(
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

/// The status of an `AddressError`, and its explanation.
pub type Unresolved = (Errno, String);
