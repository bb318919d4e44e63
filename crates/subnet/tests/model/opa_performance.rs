//! Omni-Path's performance agent and performance administrator.

use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::accounting::{LaneWalk, carry};
use softverbs_subnet::mad::method::{GET, SET};
use softverbs_subnet::mad::{OUI, STATUS, bits, class};
use softverbs_subnet::{Heading, Packet, Traffic, follow, link};

use crate::{Rig, opa_request};

const PORT_STATUS: u16 = 0x40;
const CLEAR: u16 = 0x41;
const DATA_COUNTERS: u16 = 0x42;
const ERROR_COUNTERS: u16 = 0x43;
const ERROR_INFO: u16 = 0x44;
const INVALID: u64 = 0x1c;

/// The attribute of the response, which starts at `start`, or its status.
fn outcome(rig: &Rig, packet: Packet, start: usize) -> Result<Vec<u8>, u64> {
    let answer = rig.ask(packet);
    match STATUS.get(&answer) {
        0 => Ok(answer[start..].into()),
        status => Err(status),
    }
}

fn ask(
    rig: &Rig,
    node: &str,
    method: u8,
    id: u16,
    count: u32,
    data: &[u8],
) -> Result<Vec<u8>, u64> {
    let lid = rig.port(node, 1).end().lid();
    let mut packet = opa_request(lid, class::PERFORMANCE, method, id, count << 24);
    packet.mad.extend(data);
    outcome(rig, packet, 24)
}

fn class_port_info(lid: Lid) -> Packet {
    let mut packet = opa_request(lid, class::PERFORMANCE, GET, 1, 0);
    packet.mad.resize(40, 0);
    packet
}

fn selection(ports: u64, mask: u32) -> Vec<u8> {
    [&[0; 24][..], &ports.to_be_bytes(), &mask.to_be_bytes(), &[0; 4]].concat()
}

fn word(data: &[u8], at: usize) -> u64 {
    bits(at, 0, 64).get(data)
}

/// Ten packets of 800 bytes in all, from host2 to host3. No MAD from host0 takes their second link.
fn send(rig: &Rig, sl: u8) {
    let heading = Heading { dlid: rig.port("host3", 1).lid(), sl, pkey: Some(Pkey(0x8001)) };
    let mut walk = LaneWalk::new(Some(sl));
    let traffic = Traffic { packets: 10, bytes: 800, is_multicast: false, sl: Some(sl) };
    let arrival =
        follow(rig.port("host2", 1), heading, |port| carry(port, walk.leave_by(port), traffic));
    assert!(arrival.is_ok());
}

#[test]
fn each_link_counts_flits_on_the_lane_that_its_tables_choose() {
    let rig = Rig::opa_tree();
    // The leaf moves every channel from port 1 to port 2 onto channel 5.
    let leaf = rig.port("leaf1", 0).lid();
    let mut remap = opa_request(leaf, class::LID_ROUTED, SET, 0x81, 0x0100_0102);
    remap.mad.extend([[0; 8].as_slice(), &[5; 32]].concat());
    outcome(&rig, remap, 32).unwrap();
    send(&rig, 3);

    let counters = ask(&rig, "leaf1", GET, DATA_COUNTERS, 2, &selection(0b110, 0b10_1000)).unwrap();
    assert_eq!(counters.len(), 40 + 2 * (136 + 2 * 104));
    let ports: Vec<_> = counters[40..].chunks(136 + 2 * 104).collect();
    // Flits and packets, sent and received: of the port, of lane 3 and of lane 5.
    let counts = |port: &[u8]| [8, 136, 240].map(|at| [0, 8, 16, 24].map(|it| word(port, at + it)));
    assert_eq!(counts(ports[0]), [[0, 100, 0, 10], [0, 100, 0, 10], [0; 4]]);
    assert_eq!(counts(ports[1]), [[100, 0, 10, 0], [0; 4], [100, 0, 10, 0]]);
    assert_eq!(
        [&ports[0][..8], &ports[1][..8]],
        [[1, 0, 0, 0, 0, 0, 0, 5], [2, 0, 0, 0, 0, 0, 0, 5]]
    );

    // Only what is selected is reset, with its lanes.
    ask(&rig, "leaf1", SET, CLEAR, 1, &selection(0b100, 1 << 31)).unwrap();
    let status = ask(&rig, "leaf1", GET, PORT_STATUS, 1, &[2, 0, 0, 0, 0, 0, 0, 1 << 5]).unwrap();
    assert_eq!(
        (status.len(), [8, 24, 216, 232].map(|at| word(&status, at))),
        (328, [0, 10, 0, 10])
    );
    // That SMP has come on lane 15.
    let uplinks = ask(&rig, "leaf1", GET, DATA_COUNTERS, 2, &selection(0b11000, 1 << 15)).unwrap();
    assert_eq!(uplinks[40..].chunks(240).map(|port| word(port, 136 + 24)).sum::<u64>(), 1);
}

#[test]
fn errors_are_counted_with_their_details() {
    let rig = Rig::opa_tree();
    assert_eq!(rig.ask_at(1, class_port_info(Lid(999))), None);
    for is_plugged in [false, true] {
        rig.change(|changes| link::set_plugged(rig.port("leaf0", 2), is_plugged, changes));
    }
    let errors = ask(&rig, "leaf0", GET, ERROR_COUNTERS, 2, &selection(0b110, 0)).unwrap();
    let relayed_and_downed = |port: &[u8]| (word(port, 16), bits(84, 0, 32).get(port));
    assert_eq!(
        errors[40..].chunks(96).map(relayed_and_downed).collect::<Vec<_>>(),
        [(1, 0), (0, 1)]
    );
    let data = ask(&rig, "leaf0", GET, DATA_COUNTERS, 1, &selection(0b10, 0)).unwrap();
    assert_eq!(word(&data, 40 + 128), 1);

    let details = || word(&ask(&rig, "leaf0", GET, ERROR_INFO, 1, &selection(2, 0)).unwrap(), 96);
    assert_eq!(details(), 0x8200_0001_ff00_0000 + 999);
    ask(&rig, "leaf0", SET, ERROR_INFO, 1, &selection(0b10, 1 << 27)).unwrap();
    assert_eq!(details(), 0);
}

#[test]
fn bad_selections_are_refused() {
    let rig = Rig::opa_tree();
    let refusal = |node, count, ports, lanes| {
        ask(&rig, node, GET, DATA_COUNTERS, count, &selection(ports, lanes)).unwrap_err()
    };
    assert_eq!(refusal("leaf0", 2, 0b110, 0x80ff), 0x100);
    assert_eq!(refusal("leaf0", 1, 0b110, 0), 0x200);
    assert_eq!(refusal("leaf0", 1, 1 << 5, 0), INVALID);
    assert_eq!(refusal("leaf0", 1, 0b10, 1 << 8), INVALID);
    assert_eq!(refusal("host1", 1, 0b100, 0), INVALID);
}

#[test]
fn only_managers_read_another_nodes_counters() {
    let rig = Rig::opa_tree();
    let is_answered =
        |lid, pkey| rig.ask_at(1, Packet { pkey: Pkey(pkey), ..class_port_info(lid) }).is_some();
    let from_afar = [0xffff, 0x7fff, 0x8001].map(|pkey| is_answered(Lid(2), pkey));
    assert_eq!(from_afar, [true, false, false]);
    // The permissive LID reaches a host's own agent, even without a link.
    rig.change(|changes| link::set_plugged(rig.port("host0", 1), false, changes));
    assert!(is_answered(Lid(0xffff), 0x7fff));
}

#[test]
fn the_administrators_counts_are_reset_apart_from_the_ports() {
    let rig = Rig::opa_tree();
    let administrator = |method, id, at: usize, byte: u8| {
        let mut packet = opa_request(rig.subnet().end(0).sm_lid(), 0x32, method, id, 0);
        packet.mad.resize(56 + 40, 0);
        OUI.set(&mut packet.mad, 0x66au16);
        bits(56, 0, 32).set(&mut packet.mad, rig.port("leaf1", 0).lid().0);
        (packet.mad[56 + 4], packet.mad[56 + at]) = (2, byte);
        outcome(&rig, packet, 56)
    };
    // Those of the user, and those of the port.
    let flits = || [8, 0].map(|flags| word(&administrator(GET, 0xa3, 11, flags).unwrap(), 40));
    send(&rig, 0);
    assert_eq!(flits(), [100, 100]);
    ask(&rig, "leaf1", SET, CLEAR, 1, &selection(0b100, u32::MAX)).unwrap();
    send(&rig, 0);
    assert_eq!(flits(), [200, 100]);
    administrator(SET, 0xa4, 16, 0xff).unwrap();
    assert_eq!(flits(), [0, 100]);
    // It has no history, and no port 9.
    assert_eq!(administrator(GET, 0xa3, 11, 1), Err(0xf00));
    assert_eq!(administrator(GET, 0xa3, 4, 9), Err(0xc00));
}
