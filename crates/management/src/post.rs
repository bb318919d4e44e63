//! Passing a packet that has reached its port to the program that takes it.
//!
//! Every open port listens on a socket. An agent's number is the socket's with its own index, and
//! stands in the upper half of its requests' transaction IDs, so a response needs no look-up.

use std::os::fd::AsFd;

use softverbs_os::Errno;
use softverbs_os::fabric::Fabric;
use softverbs_os::fork::PrivateFd;
use softverbs_os::mapping::SharedFile;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::mad::HEADER_LEN;
use softverbs_subnet::{Packet, Port};

pub const MAX_AGENTS: u32 = 32;

pub(crate) fn socket_name(agent: u32) -> String {
    format!("{:07x}.mad", agent / MAX_AGENTS)
}

/// A packet that cannot be passed on is lost, as it is when a receive queue is empty.
pub(crate) fn post(fabric: &Fabric, agent: u32, port: Port<'_>, packet: &Packet) {
    let send = || {
        let connection = fabric.call(&socket_name(agent))?;
        let Packet { lid, path_bits, sl, pkey, .. } = *packet;
        let head = [lid.0.to_le_bytes(), pkey.0.to_le_bytes(), [path_bits, sl]];
        // In a file, since a table is longer than a socket's messages can be.
        let file = SharedFile::holding(&[head.as_flattened(), &packet.mad].concat())?;
        let word = u64::from(port.id().unwrap_or(0)) << 32 | u64::from(agent);
        connection.send(word, &[file.as_fd()])
    };
    if send() == Err(Errno::CONNREFUSED) {
        fabric.remove(&socket_name(agent));
    }
}

/// The end port, the agent and the packet of a message from [`post`].
pub(crate) fn unwrap(word: u64, fd: PrivateFd) -> Option<(u16, u32, Packet)> {
    let bytes = SharedFile::from(fd).contents().ok()?;
    let (&[a, b, c, d, path_bits, sl], mad) = bytes.split_first_chunk()?;
    let (lid, pkey) = (Lid(u16::from_le_bytes([a, b])), Pkey(u16::from_le_bytes([c, d])));
    let packet = Packet { lid, path_bits, sl, pkey, mad: mad.into() };
    (mad.len() >= HEADER_LEN).then_some(((word >> 32) as u16, word as u32, packet))
}
