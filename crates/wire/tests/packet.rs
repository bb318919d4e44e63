//! Packet formats and the ICRC, against Soft-RoCE's own frames.

mod common;

use common::frames;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::responder::Request;
use softverbs_proto::work::Opcode;
use softverbs_wire::framing;
use softverbs_wire::packet::{
    BTH_LEN, Envelope, Feth, Headers, ICRC_LEN, IcrcCache, InitiatorEth, Malformed, Nak, Operation,
    Packet, Reth, Service, Syndrome, XrcEth, finish_icrc,
};

fn headers(capture: &str) -> Vec<Headers> {
    frames(capture).iter().map(|frame| Packet::parse(&frame.datagram).unwrap().headers).collect()
}

#[test]
fn every_opcode_that_travels_is_read_back_with_its_operands() {
    let envelope = frames("")[0].envelope;
    let start = framing::request(&Headers::default(), 8, Qpn::new(2), Mtu::MAX);
    for opcode in (0..=255).filter_map(Opcode::from_raw).filter(|opcode| !opcode.is_local()) {
        let operands = [3, if opcode == Opcode::CompareSwap { 4 } else { 0 }];
        let headers = framing::headers(&Request { opcode, total: 8, ..start }, operands);
        let payload = if headers.operation.has_payload() { &[0; 8][..] } else { &[] };
        let mut datagram = Vec::new();
        Packet { headers, payload }.encode(&envelope, 0, &mut datagram);
        let read = Packet::parse(&datagram).unwrap().headers;
        assert_eq!(framing::request(&read, 8, start.src_qpn, start.mtu).opcode, opcode);
        assert_eq!(framing::operands(&read), opcode.is_atomic().then_some(operands), "{opcode:?}");
    }
}

#[test]
fn every_captured_frame_parses_verifies_and_encodes_alike() {
    let frames = frames("");
    assert_eq!(frames.len(), 125);
    for frame in frames {
        assert_eq!(frame.envelope.verify(0, &frame.datagram), Some(frame.id));
        assert_eq!(frame.envelope.verify(frame.id, &frame.datagram), Some(frame.id));
        let mut again = Vec::new();
        Packet::parse(&frame.datagram).unwrap().encode(&frame.envelope, frame.id, &mut again);
        assert_eq!(again, frame.datagram);
    }
}

#[test]
fn a_cached_start_gives_each_captured_frame_its_icrc() {
    let mut cache = IcrcCache::default();
    for frame in frames("").iter().flat_map(|frame| [frame; 2]) {
        let start = Packet::parse(&frame.datagram).unwrap().headers.encoded_len();
        let (headers, rest) = frame.datagram.split_at(start);
        // The first call fills the cache, and has another identification than the frame.
        let crcs = [frame.id ^ 16, frame.id, frame.id]
            .map(|id| cache.start(frame.envelope, id, headers, frame.datagram.len()).unwrap());
        let mut sealed = [&rest[..rest.len() - ICRC_LEN], &[0; ICRC_LEN]].concat();
        finish_icrc(crcs[2], &mut sealed);
        assert_eq!((crcs[1], &sealed[..]), (crcs[2], rest));
        assert_eq!(crcs[0] != crcs[1], frame.envelope.source.ip().is_ipv4());
    }
}

#[test]
fn a_cached_start_is_right_for_every_identification() {
    for frame in ["rc-write", "ipv6"].map(|capture| frames(capture).swap_remove(0)) {
        let (mut cache, mut datagram) = (IcrcCache::default(), frame.datagram);
        for id in 0..=u16::MAX {
            let crc = cache.start(frame.envelope, id, &datagram[..BTH_LEN], datagram.len());
            finish_icrc(crc.unwrap(), &mut datagram[BTH_LEN..]);
            assert_eq!(frame.envelope.verify(id, &datagram), Some(id));
        }
    }
}

#[test]
fn a_cached_start_is_not_taken_for_another_peer_length_or_qp() {
    let frame = &frames("rc-write")[0];
    let (envelope, bth) = (frame.envelope, &frame.datagram[..BTH_LEN]);
    let (other_peer, mut other_qp) = (Envelope { source_port: 1, ..envelope }, bth.to_vec());
    other_qp[7] ^= 1;
    for (envelope_now, bth_now, len) in
        [(other_peer, bth, 64), (envelope, bth, 68), (envelope, &other_qp, 64)]
    {
        let mut cache = IcrcCache::default();
        cache.start(envelope, 0, bth, 64);
        let fresh = IcrcCache::default().start(envelope_now, 0, bth_now, len);
        assert_eq!(cache.start(envelope_now, 0, bth_now, len), fresh);
    }
}

#[test]
fn fields_have_the_values_that_were_sent() {
    let sends = frames("rc-send");
    let packets = sends.iter().map(|frame| Packet::parse(&frame.datagram).unwrap());
    let first: Vec<_> =
        packets.filter(|packet| packet.headers.operation.is_send()).take(3).collect();
    let message: Vec<u8> = first.iter().flat_map(|packet| packet.payload).copied().collect();
    assert_eq!(message, (0..601).map(|i| (i % 251) as u8).collect::<Vec<_>>());
    assert!(first.iter().any(|packet| packet.headers.bth.psn == Psn::new(0xff_ffff)));

    let write = headers("rc-write-imm");
    assert_eq!((write[0].operation, write[0].reth.len), (Operation::WriteFirst, 601));
    assert_eq!(write[2].immediate, [1, 2, 3, 4]);
    assert_eq!(headers("cm-reject")[0].deth.qkey, 0x8001_0000);
    assert_eq!(headers("rc-rnr-nak")[1].aeth.meaning(), Some(Syndrome::ReceiverNotReady(30)));
    for (capture, nak) in [
        ("rc-nak-sequence", Nak::Sequence),
        ("rc-nak-invalid", Nak::InvalidRequest),
        ("rc-nak-access", Nak::RemoteAccess),
        ("rc-nak-operation", Nak::RemoteOperation),
    ] {
        assert_eq!(headers(capture)[1].aeth.meaning(), Some(Syndrome::Nak(nak)));
    }
    let atomic = headers("rc-atomic");
    assert_eq!(atomic[3].original, atomic[1].original.wrapping_add(atomic[0].atomic.swap_or_add));
    assert_eq!(atomic[2].atomic.compare, atomic[3].original);
}

#[test]
fn every_flipped_bit_is_caught_unless_a_switch_may_flip_it() {
    for mut frame in [frames("rc-mtu4096").remove(0), frames("ipv6").remove(0)] {
        for bit in 0..8 * frame.datagram.len() {
            frame.datagram[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(frame.envelope.verify(0, &frame.datagram).is_some(), bit / 8 == 4, "{bit}");
            frame.datagram[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn an_xrc_flush_has_its_headers_in_order() {
    let headers = Headers {
        service: Service::Xrc,
        operation: Operation::Flush,
        xrc: XrcEth { srq: 0x01_0203 },
        feth: Feth { selectivity: 1, placement: 2 },
        reth: Reth { va: 4, rkey: 5, len: 6 },
        ..Default::default()
    };
    let mut bytes = Vec::new();
    Packet { headers, payload: &[] }.encode(&frames("ud")[0].envelope, 0, &mut bytes);
    assert_eq!(bytes[0], 0xbc);
    assert_eq!(bytes[12..28], [0, 1, 2, 3, 0, 0, 0, 0x12, 0, 0, 0, 0, 0, 0, 0, 4]);
    assert_eq!(Packet::parse(&bytes).unwrap().headers, headers);
}

#[test]
fn dc_and_srd_have_the_opcodes_of_a_manufacturer_and_name_their_connection() {
    let (src_qpn, oldest) = (Qpn::new(0x05_0607), Psn::new(0x08_090a));
    let request = Headers {
        service: Service::Dc,
        operation: Operation::ReadRequest,
        connection: 0x0102_0304,
        initiator: InitiatorEth { timeout: 14, retry_cnt: 7, src_qpn, mtu: 3, oldest, key: 0x0b },
        reth: Reth { va: 0x0c << 56, rkey: 0, len: 0 },
        ..Default::default()
    };
    let encode = |headers| {
        let mut bytes = Vec::new();
        Packet { headers, payload: &[] }.encode(&frames("ud")[0].envelope, 0, &mut bytes);
        bytes
    };
    let bytes = encode(request);
    assert_eq!(bytes[0], 0xcc);
    assert_eq!(
        bytes[12..33],
        [1, 2, 3, 4, 0x77, 5, 6, 7, 3, 8, 9, 10, 0, 0, 0, 0, 0, 0, 0, 11, 12]
    );
    assert_eq!(Packet::parse(&bytes).unwrap().headers, request);
    let ack =
        encode(Headers { service: Service::Srd, operation: Operation::Acknowledge, ..request });
    assert_eq!((ack[0], &ack[12..16], ack.len()), (0xf1, &[1, 2, 3, 4][..], 24));
}

#[test]
fn malformed_datagrams_say_why() {
    let parse = |start: [u8; 2], len: usize| {
        let mut datagram = vec![0; len];
        datagram[..2].copy_from_slice(&start);
        Packet::parse(&datagram).err()
    };
    assert_eq!(parse([0x04, 0], 15), Some(Malformed::Short));
    assert_eq!(parse([0x0a, 0], 28), Some(Malformed::Short));
    assert_eq!(parse([0x04, 0], 17), Some(Malformed::Length));
    assert_eq!(parse([0x04, 0x10], 16), Some(Malformed::Length));
    assert_eq!(parse([0x11, 0], 24), Some(Malformed::Length));
    assert_eq!(parse([0x2c, 0], 32), Some(Malformed::Opcode(0x2c)));
    assert_eq!(parse([0xc4, 0], 32), Some(Malformed::Short));
    assert_eq!(parse([0xf4, 0], 64), Some(Malformed::Opcode(0xf4)));
    assert_eq!(parse([0x04, 1], 16), Some(Malformed::Version(1)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_parses_survives_a_round_trip(
        mut words in prop::collection::vec(any::<[u8; 4]>(), 1..20),
        id: u16,
    ) {
        words[0][1] &= 0xf0;
        if let Ok(packet) = Packet::parse(words.as_flattened()) {
            let (envelope, mut again) = (frames("ud")[0].envelope, Vec::new());
            packet.encode(&envelope, id, &mut again);
            prop_assert_eq!(Packet::parse(&again), Ok(packet));
            prop_assert_eq!(envelope.verify(0, &again), Some(id));
        }
    }
}
