//! Reads the socket, and checks what it holds.

use std::sync::atomic::AtomicU8;

use softverbs_observe::explain::wire::{self as explain, Datagrams, Dropped};
use softverbs_os::mapping::as_atomic;
use softverbs_os::udp::{Arrival, Marks, Socket};
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Pkey};
use softverbs_wire::packet::{Envelope, Headers, Packet, Service};

use super::port::Port;
use crate::process::Process;

/// A packet that is well formed and undamaged.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub source: Gid,
    /// This host's address, or a group's.
    pub destination: Gid,
    pub marks: Marks,
    pub headers: Headers,
    pub payload: &'a [AtomicU8],
}

/// Who reads the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Takes one batch, unless another thread is reading.
    Poller,
    /// Waits for any other, and takes up to this many batches.
    Thorough(usize),
}

/// Passes each batch of packets to `deliver`, and returns whether there was any. The caller holds no
/// lock.
#[inline]
pub fn receive(
    process: &Process,
    udp: &Port,
    reader: Reader,
    mut deliver: impl FnMut(&mut dyn Iterator<Item = Incoming<'_>>),
) -> bool {
    udp.unsent.flush();
    let (batch, most) = match reader {
        Reader::Poller => (udp.batch.try_lock(), 1),
        Reader::Thorough(most) => (Some(udp.batch.lock()), most),
    };
    let (Some(mut batch), Some(port)) = (batch, &*udp.port.load()) else { return false };
    let mut has_packets = false;
    let mut read = |destination: Gid, socket: &Socket| {
        for _ in 0..most {
            let arrivals = batch.fill(socket);
            if arrivals.len() == 0 {
                return;
            }
            has_packets = true;
            udp.note_traffic();
            // The kernel loops back what this host sends to a group, whose members have their copy.
            let is_echo = |it: &Arrival<'_>| {
                destination != udp.address && udp.address == it.source.ip().into()
            };
            let arrivals = arrivals.filter(|arrival| !is_echo(arrival));
            deliver(&mut arrivals.flat_map(|arrival| unpack(process, destination, arrival)));
        }
    };
    read(udp.address, &port.socket);
    udp.groups.for_each_ready(read);
    has_packets
}

fn unpack<'a>(
    process: &Process,
    destination: Gid,
    arrival: Arrival<'a>,
) -> impl Iterator<Item = Incoming<'a>> {
    let Arrival { source, marks, bytes, segment } = arrival;
    let (source_port, source) = (source.port(), Gid::from(source.ip()));
    let envelope = Envelope { source, destination, source_port };
    let datagrams = Datagrams { envelope: &envelope, marks, bytes, segment };
    datagrams.arrived(&process.log);
    datagrams.capture(&process.captures);
    if bytes.is_empty() {
        explain::dropped(&process.log, source, Dropped::Malformed);
    }
    (0..=u16::MAX).zip(bytes.chunks_mut(segment)).filter_map(move |(likely_id, datagram)| {
        let checked = check(&envelope, likely_id, datagram);
        let Packet { headers, payload } =
            checked.inspect_err(|&why| explain::dropped(&process.log, source, why)).ok()?;
        let len = payload.len();
        let payload = as_atomic(&mut datagram[headers.encoded_len()..][..len]);
        Some(Incoming { source, destination, marks, headers, payload })
    })
}

/// The packet in a datagram that passes.
#[inline]
pub(super) fn check<'a>(
    envelope: &Envelope,
    likely_id: u16,
    datagram: &'a [u8],
) -> Result<Packet<'a>, Dropped> {
    let Packet { headers, payload } = Packet::parse(datagram).map_err(|_| Dropped::Malformed)?;
    // How long a datagram may be depends on its QP's adapter.
    if payload.len() > Mtu::MAX.bytes() as usize && headers.service != Service::Ud {
        return Err(Dropped::Malformed);
    }
    envelope.verify(likely_id, datagram).ok_or(Dropped::BadIcrc)?;
    // Processes of this host use shared memory, and the connection manager trusts their address.
    if envelope.source == envelope.destination || !Pkey(headers.bth.pkey).admits(Pkey::DEFAULT) {
        return Err(Dropped::Misaddressed);
    }
    Ok(Packet { headers, payload })
}
