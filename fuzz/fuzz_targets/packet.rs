//! Any datagram is refused, or else survives a round trip.

#![no_main]

use std::net::{IpAddr, Ipv4Addr};

use softverbs_wire::packet::{Envelope, Packet};

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let host = IpAddr::V4(Ipv4Addr::LOCALHOST).into();
    let envelope = Envelope { source: host, destination: host, source_port: 1 };
    envelope.verify(0, datagram);
    if let Ok(packet) = Packet::parse(datagram) {
        let (id, mut again) = (datagram.len() as u16, Vec::new());
        packet.encode(&envelope, id, &mut again);
        assert_eq!(Packet::parse(&again), Ok(packet));
        assert_eq!(envelope.verify(0, &again), Some(id));
    }
});
