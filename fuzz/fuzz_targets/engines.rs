//! Any packets, among a connection's own, keep the requester and the responder within the
//! memory that they were given. The hosts here index slices, so a byte out of range is a panic.

#![no_main]

#[path = "../../crates/engine/tests/transport/initiator.rs"]
mod initiator;
#[allow(dead_code)]
#[path = "../../crates/engine/tests/transport/rig.rs"]
mod rig;
#[path = "../../crates/engine/tests/transport/target.rs"]
mod target;

use std::time::Duration;

use initiator::Message;
use rig::{Rig, Weather};
use softverbs_proto::address::Mtu;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Opcode;
use softverbs_wire::packet::{MAX_HEADERS_LEN, Packet};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[kind, loss], steps)) = input.split_first_chunk() else { return };
    let transports = [Transport::Uc, Transport::Rc, Transport::XrcSend, Transport::Dci, Transport::Srd];
    let transport = transports[usize::from(kind) % transports.len()];
    let weather = Weather { loss: (loss % 101).into(), ..Weather::default() };
    let mut rig = Rig::new(transport, rig::attr(Mtu::B256, 0), weather);
    rig.target.receives = (kind / 5).into();
    for &[action, words, headers @ ..] in steps.as_chunks::<{ 2 + MAX_HEADERS_LEN }>().0 {
        let opcode = Opcode::from_raw((action % 32).into());
        if let Some(opcode) = opcode.filter(|it| it.runs_on(transport) && !it.is_local()) {
            let len = if opcode.is_one_word() { 8 } else { 33 * usize::from(words) };
            rig.post(Message::new(opcode, len * usize::from(opcode.has_data())));
        } else {
            let mut datagram = headers.to_vec();
            datagram.resize(4 * usize::from(words), 0);
            if let Ok(packet) = Packet::parse(&datagram) {
                rig.launch(packet.headers, packet.payload);
            }
        }
        rig.run_for(Duration::from_micros(5 << (2 * (action / 32))));
    }
});
