//! Omni-Path's agents and administrators, under requests that no client would send.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::ids::Lid;
use softverbs_subnet::mad::{self, CLASS, METHOD, OUI, class, method, opa, rmpp};
use softverbs_subnet::{Packet, Port};

use crate::{Rig, opa_request};

/// Mostly a request that its server would look into, and otherwise noise.
fn any_packet() -> impl Strategy<Value = Packet> {
    let of_class = |class: u8, ids: Vec<u16>| (Just(class), prop::sample::select(ids));
    let managed = || (0x10..0x1c).chain([2, 0x20, 0x31, 0x32]).chain(0x80..0x95).collect();
    let subject = prop_oneof![
        3 => of_class(class::LID_ROUTED, managed()),
        1 => of_class(class::DIRECTED, managed()),
        2 => of_class(class::PERFORMANCE, (0x40..0x45).chain([1]).collect()),
        2 => of_class(3, (0x11..0x21).chain(0x33..0x3a).chain(0x80..0x96).chain([1, 0xf3]).collect()),
        1 => of_class(0x32, (0xa3..0xa6).chain([1]).collect()),
    ];
    let method = prop::sample::select(vec![1, 1, 1, 2, 2, 2, 0x12, 0x12, 0x13, 5, 7, 0x15, 0x81]);
    let modifier = prop_oneof![
        (0..5u32).prop_map(|port| 1 << 24 | port),
        any::<u32>().prop_map(|it| it & 0x0307_1303),
        Just(0),
        any::<u32>(),
    ];
    let place = prop_oneof![1 => 0..24usize, 12 => 24..96usize, 6 => 96..opa::MAD_LEN];
    let byte = prop_oneof![0..5u8, any::<u8>()];
    let noise = prop_oneof![0..3usize, 0..80usize]
        .prop_flat_map(move |len| prop::collection::vec((place.clone(), byte.clone()), len));
    let len = prop_oneof![6 => Just(opa::MAD_LEN), 3 => 0..300usize, 1 => 0..2200usize];
    (0..40u16, subject, method, modifier, noise, len).prop_map(
        |(lid, (class, id), method, modifier, noise, len)| {
            // The administrators are at the first switch.
            let lid = Lid(if matches!(class, 3 | 0x32) { 17 } else { lid });
            let mut packet = opa_request(lid, class, method, id, modifier);
            packet.mad.resize(opa::MAD_LEN, 0);
            match class {
                class::PERFORMANCE => packet.mad[55] = 0b10,
                0x32 => OUI.set(&mut packet.mad, 0x66au16),
                _ => {}
            }
            noise.into_iter().for_each(|(at, byte)| packet.mad[at] = byte);
            packet.mad.resize(len, 0);
            packet
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 30,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_answer_names_its_request_and_fits_a_mad(packets in prop::collection::vec(any_packet(), 150)) {
        let rig = Rig::opa_tree();
        for packet in packets {
            let request = packet.mad.clone();
            if let Some(answer) = rig.ask_at(1, packet) {
                prop_assert_eq!((&answer[8..16], answer[CLASS]), (&request[8..16], request[CLASS]));
                let is_made_here = mad::is_response(&answer) && !mad::is_response(&request);
                prop_assert!(!is_made_here || answer.len() <= opa::MAD_LEN || rmpp::is_active(&answer));
            }
        }
    }

    #[test]
    fn no_query_changes_a_port_or_a_path(packets in prop::collection::vec(any_packet(), 100)) {
        let rig = Rig::opa_tree();
        let describe = |port: Port<'_>| (port.state(), port.lid(), port.pkeys().collect::<Vec<_>>());
        let state = || {
            let ports = rig.subnet().nodes().flat_map(|node| node.ports());
            (format!("{:?}", rig.subnet().epoch()), ports.map(describe).collect::<Vec<_>>())
        };
        let before = state();
        for mut packet in packets.into_iter().filter(|packet| packet.mad.len() > METHOD) {
            if packet.mad[METHOD] != method::GET_TABLE {
                packet.mad[METHOD] = method::GET;
            }
            rig.ask_at(1, packet);
        }
        prop_assert_eq!(state(), before);
    }
}
