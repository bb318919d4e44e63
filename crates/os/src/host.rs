//! The host's IP addresses. Nothing here sends a packet.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};
use rustix::thread::{CapabilitySet, capabilities};

/// Whether the address is one of this network namespace's own. Its port plays no part.
pub fn is_local(mut address: SocketAddr) -> Result<bool> {
    let ip = address.ip().to_canonical();
    // A socket could be bound to the last two as well.
    if ip.is_loopback() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
        return Ok(ip.is_loopback());
    }
    address.set_ip(ip);
    address.set_port(0);
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    match socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None) {
        Ok(socket) => Ok(bind(socket, &address).is_ok()),
        Err(Errno::AFNOSUPPORT) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Tells network namespaces apart; zero without `/proc`.
pub fn network_namespace() -> u32 {
    rustix::fs::stat("/proc/self/ns/net").map_or(0, |stat| stat.st_ino as u32)
}

/// Whether this thread has the privilege that ports below 1024 need.
pub fn may_bind_low_ports() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::NET_BIND_SERVICE))
}
