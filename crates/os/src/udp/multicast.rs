//! Sockets that receive an IP multicast group's datagrams.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use libc::{IPPROTO_IP, IPPROTO_IPV6};
use rustix::io::Result;
use rustix::net::{self, sockopt};

use super::{Socket, open};

/// A socket for what is sent to `group` on this interface. Any process may have another, and each
/// gets a copy. The kernel tells the network of the membership, until the last such socket is closed.
pub fn join(mut group: SocketAddr, ifindex: u32) -> Result<Socket> {
    let fd = open(group)?;
    sockopt::set_socket_reuseaddr(&fd, true)?;
    if let SocketAddr::V6(group) = &mut group {
        group.set_scope_id(ifindex);
    }
    net::bind(&fd, &group)?;
    let socket = Socket::adopt(fd)?;
    // Otherwise it would also get the group's datagrams from interfaces where others have joined.
    let _ = match group {
        SocketAddr::V4(_) => socket.set(IPPROTO_IP, libc::IP_MULTICAST_ALL, &0),
        SocketAddr::V6(_) => socket.set(IPPROTO_IPV6, libc::IPV6_MULTICAST_ALL, &0),
    };
    match group.ip() {
        IpAddr::V4(ip) => sockopt::set_ip_add_membership_with_ifindex(
            &socket,
            &ip,
            &Ipv4Addr::UNSPECIFIED,
            ifindex,
        ),
        IpAddr::V6(ip) => sockopt::set_ipv6_add_membership(&socket, &ip, ifindex),
    }?;
    Ok(socket)
}

/// Has what the socket sends to groups leave by this interface. IPv4 goes by the socket's address.
pub fn send_on(socket: &Socket, ifindex: u32) {
    if socket.address().is_ipv6() {
        let _ = socket.set(IPPROTO_IPV6, libc::IPV6_MULTICAST_IF, &ifindex);
    }
}
