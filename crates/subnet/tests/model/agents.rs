//! The agents of the nodes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::ids::Lid;
use softverbs_subnet::mad::method::{GET, SET, TRAP_REPRESS};
use softverbs_subnet::mad::{METHOD, STATUS, Status, bits, class};
use softverbs_subnet::{
    Counter, Packet, PhysicalState, PortState, link, manager, repeat_traps, transit, traps,
};
use softverbs_topology::{Speed, Width};

use crate::{Rig, request};

const NODE_DESCRIPTION: u16 = 0x10;
const PORT_INFO: u16 = 0x15;
const DATA: usize = 64;

fn directed(path: &[u8], method: u8, attribute: u16, modifier: u32) -> Packet {
    let mut packet = request(Lid(0xffff), class::DIRECTED, method, attribute, modifier);
    packet.mad[7] = path.len() as u8;
    packet.mad[32..36].fill(0xff);
    packet.mad[129..][..path.len()].copy_from_slice(path);
    packet
}

/// Sets some bytes of the PortInfo of a port of the first leaf, and gives the status.
fn set_leaf_port(rig: &Rig, port: u32, bytes: &[(usize, u8)]) -> u64 {
    let mut packet = directed(&[1], SET, PORT_INFO, port);
    bytes.iter().for_each(|&(at, byte)| packet.mad[DATA + at] = byte);
    STATUS.get(&rig.ask(packet)) & 0x7fff
}

#[test]
fn a_directed_route_needs_no_lids_and_may_start_at_one() {
    let rig = Rig::tree(false);
    let answer = rig.ask(directed(&[1, 4, 3], GET, NODE_DESCRIPTION, 0));
    assert_eq!((&answer[DATA..][..6], &answer[193..196]), (&b"core2\0"[..], &[1, 1, 1][..]));
    for dead_end in [&[2][..], &[1, 5], &[1, 0], &[1, 2, 1]] {
        assert_eq!(rig.ask_at(1, directed(dead_end, GET, NODE_DESCRIPTION, 0)), None);
    }

    let rig = Rig::tree(true);
    let mut combined = directed(&[2], GET, NODE_DESCRIPTION, 0);
    combined.lid = rig.port("leaf7", 0).lid();
    bits(32, 0, 16).set(&mut combined.mad, 1u8);
    assert_eq!(&rig.ask(combined)[DATA..][..7], b"host15\0");
}

#[test]
fn a_refusal_has_the_proper_status() {
    let rig = Rig::tree(true);
    let status = |class, method, attribute, modifier| {
        Status(STATUS.get(&rig.ask(request(Lid(2), class, method, attribute, modifier))) as u16)
    };
    assert_eq!(status(class::LID_ROUTED, GET, 0x19, 0), Status::UNSUPPORTED);
    assert_eq!(status(class::LID_ROUTED, SET, NODE_DESCRIPTION, 0), Status::UNSUPPORTED);
    assert_eq!(status(class::LID_ROUTED, GET, PORT_INFO, 2), Status::INVALID);
    assert_eq!(status(class::LID_ROUTED, 3, PORT_INFO, 0), Status::BAD_METHOD);
    assert_eq!(status(class::PERFORMANCE, SET, 0x10, 0), Status::UNSUPPORTED);
}

#[test]
fn a_port_goes_through_its_states_in_order() {
    let rig = Rig::tree(false);
    let port = rig.port("leaf0", 2);
    let statuses = [4, 3, 4, 3].map(|state| set_leaf_port(&rig, 2, &[(32, state)]));
    assert_eq!((statuses, port.state()), ([0x1c, 0, 0, 0x1c], PortState::Active));

    // Disabled, with one lane of DDR for when it comes back.
    set_leaf_port(&rig, 2, &[(33, 0x30), (29, 1), (35, 3), (63, 30)]);
    let ends = [port, port.peer().unwrap()];
    assert_eq!(
        ends.map(|it| it.physical_state()),
        [PhysicalState::Disabled, PhysicalState::Polling]
    );
    set_leaf_port(&rig, 2, &[(33, 0x20)]);
    let seen = ends.map(|it| (it.state(), it.rate(), it.counter(Counter::LinkDowned)));
    assert_eq!(seen, [(PortState::Init, (Width::X1, Speed::Ddr), 1); 2]);
}

#[test]
fn an_m_key_protects_until_its_lease_runs_out() {
    let rig = Rig::tree(false);
    let mut protect = directed(&[1], SET, PORT_INFO, 0);
    [(7, 0x55), (27, 10), (34, 0x80)].iter().for_each(|&(at, byte)| protect.mad[DATA + at] = byte);
    assert_eq!(rig.ask(protect)[DATA + 7], 0x55);
    let read = |now, key| {
        let mut packet = directed(&[1], GET, PORT_INFO, 0);
        packet.mad[31] = key;
        rig.ask_at(now, packet).map(|mad| (mad[DATA + 7], mad[DATA + 45]))
    };
    assert_eq!([read(100, 0), read(105, 0x55)], [None, Some((0x55, 1))]);
    assert_eq!([read(111, 0), read(120, 0), read(121, 0)], [None, None, Some((0x55, 3))]);
}

#[test]
fn a_trap_is_repeated_until_it_is_repressed() {
    let rig = Rig::tree(true);
    let (subnet, leaf) = (rig.subnet(), rig.port("leaf0", 0));
    assert!(rig.change(|changes| manager::claim(subnet.end(0), changes)).0);
    set_leaf_port(&rig, 0, &[(17, leaf.lid().0 as u8), (19, 1)]);
    let (_, changes) =
        rig.change(|changes| link::set_plugged(rig.port("host1", 1), false, changes));
    let repeated = || rig.change(|changes| repeat_traps(subnet, changes)).1.traps;
    assert_eq!([changes.traps, repeated()], [[leaf.id().unwrap()]; 2]);

    let mut trap = traps(leaf).next().unwrap();
    assert!(
        rig.change(|changes| transit::send(leaf, &mut trap, 1, changes)).0.unwrap()
            == subnet.end(0)
    );
    assert_eq!((bits(DATA + 4, 0, 16).get(&trap.mad), trap.lid), (128, leaf.lid()));
    trap.mad[METHOD] = TRAP_REPRESS;
    assert_eq!((rig.ask_at(1, trap), repeated()), (None, vec![]));
}

/// Mostly a request that an agent would look into, and otherwise noise.
fn any_packet() -> impl Strategy<Value = Packet> {
    let pick = |values: &[u16]| prop::sample::select(values.to_vec());
    let attributes: Vec<_> = (0..0x40).chain([0xf3, 0xff90]).collect();
    let modifier = prop_oneof![0..6u32, any::<u32>(), any::<u32>().prop_map(|it| it & 0x1003_0303)];
    let header = (
        0..40u16,
        pick(&[1, 0x81, 3, 4]),
        pick(&[1, 2, 2, 5, 7, 0x12, 0x14, 0x15, 0x81]),
        pick(&attributes),
        modifier,
    );
    let noise = prop::collection::vec((0..256usize, prop_oneof![0..5u8, any::<u8>()]), 0..60);
    (header, noise, prop_oneof![9 => Just(256), 1 => 0..400usize]).prop_map(
        |((lid, class, method, attribute, modifier), noise, len)| {
            // The administrator is at the first switch.
            let lid = Lid(if class == 3 { 17 } else { lid });
            let mut packet = request(lid, class as u8, method as u8, attribute, modifier);
            noise.into_iter().for_each(|(at, byte)| packet.mad[at] = byte);
            packet.mad.resize(len, 0);
            packet
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_mad_brings_an_agent_down(packets in prop::collection::vec(any_packet(), 150)) {
        let rig = Rig::tree(true);
        for packet in packets {
            let transaction = packet.mad.get(8..16).map(<[u8]>::to_vec);
            if let Some(answer) = rig.ask_at(1, packet) {
                prop_assert_eq!(Some(answer[8..16].to_vec()), transaction);
            }
        }
    }
}
