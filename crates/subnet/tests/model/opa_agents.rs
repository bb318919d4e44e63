//! Omni-Path's subnet management agents, and the traffic that their tables steer.

use softverbs_proto::address::Architecture;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::mad::method::{GET, SET, TRAP_REPRESS};
use softverbs_subnet::mad::{METHOD, STATUS, Status, bits, class, opa};
use softverbs_subnet::{
    Cause, Heading, Packet, PhysicalState, PortState, arriving_level, follow, follow_copy, link,
    manager, transit, traps,
};

use crate::{Rig, opa_request};

const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const MULTICAST_TABLE: u16 = 0x1b;
const AGGREGATE: u16 = 0x80;
const SC_TO_SC: u16 = 0x81;
const SC_TO_VLT: u16 = 0x84;
const PORT_STATE_INFO: u16 = 0x87;
const DATA: usize = 176;
/// In a modifier: one block, and the start of configuration.
const ONE: u32 = 1 << 24;
const START: u32 = 1 << 9;
const INVALID: Result<(), Status> = Err(Status::INVALID);

fn directed(path: &[u8], method: u8, attribute: u16, modifier: u32, data: &[u8]) -> Packet {
    let mut packet = opa_request(Lid(0xffff), class::DIRECTED, method, attribute, modifier);
    packet.mad.resize(DATA, 0);
    packet.mad[7] = path.len() as u8;
    packet.mad[32..40].fill(0xff);
    packet.mad[41..][..path.len()].copy_from_slice(path);
    packet.mad.extend(data);
    packet
}

fn get(rig: &Rig, path: &[u8], attribute: u16, modifier: u32) -> Vec<u8> {
    let answer = rig.ask(directed(path, GET, attribute, modifier, &[]));
    assert_eq!(STATUS.get(&answer), 0x8000);
    answer[DATA..].into()
}

fn set(rig: &Rig, path: &[u8], attribute: u16, modifier: u32, data: &[u8]) -> Result<(), Status> {
    match STATUS.get(&rig.ask(directed(path, SET, attribute, modifier, data))) as u16 & 0x7fff {
        0 => Ok(()),
        status => Err(Status(status)),
    }
}

/// Asks for a state of the first host's port, or with a hop for one of the port that it is cabled to.
fn move_to(rig: &Rig, path: &[u8], flags: u32, state: PortState) -> Result<(), Status> {
    set(rig, path, PORT_STATE_INFO, ONE | flags | 1, &[0, 0, 0, state as u8])
}

/// Where a packet from the first host to the second stops, or the level on which it arrives.
fn send_on(rig: &Rig, sl: u8) -> Result<Option<u8>, (String, Cause)> {
    let (from, mut hops) = (rig.port("host0", 1), Vec::new());
    let heading = Heading { dlid: Lid(2), sl, pkey: Some(Pkey(0x8001)) };
    follow(from, heading, |port| hops.push(port)).map_err(|it| (it.at.to_string(), it.cause))?;
    Ok(arriving_level(from, sl, hops.into_iter()))
}

#[test]
fn a_response_is_as_long_as_its_attribute() {
    let rig = Rig::tree_of(Architecture::OmniPath, false);
    let answer = rig.ask(directed(&[1, 4, 3], GET, NODE_DESCRIPTION, 0, &[]));
    assert_eq!((&answer[DATA..][..6], &answer[105..108]), (&b"core2\0"[..], &[1, 1, 1][..]));
    assert_eq!(answer.len(), DATA + 64);

    let ports = get(&rig, &[1], PORT_INFO, 4 * ONE + 1);
    let neighbours: Vec<_> = ports.chunks(248).map(|port| (port[44], port[236] & 3)).collect();
    assert_eq!(neighbours, [(1, 0), (1, 0), (1, 1), (1, 1)]);
    for modifier in [1, 5 * ONE + 1, ONE + 5] {
        assert_eq!(set(&rig, &[1], PORT_STATE_INFO, modifier, &[]), INVALID);
    }
}

#[test]
fn an_aggregate_ends_at_its_first_refusal() {
    let rig = Rig::opa_tree();
    let part = |id: u16, words: u8| {
        [&id.to_be_bytes()[..], &[0, words, 0, 0, 0, 0], &vec![7; 8 * usize::from(words)]].concat()
    };
    let parts = [part(NODE_DESCRIPTION, 8), part(NODE_INFO, 1), part(NODE_INFO, 6)].concat();
    let answer = rig.ask(directed(&[1], GET, AGGREGATE, 3, &parts));
    assert_eq!(STATUS.get(&answer) as u16 & 0x7fff, Status::INVALID.0);
    assert_eq!((answer[DATA + 2], &answer[DATA + 8..][..6]), (0, &b"leaf0\0"[..]));
    assert_eq!((answer[DATA + 72 + 2], answer.len()), (0x80, DATA + 72 + 16));
}

#[test]
fn only_full_members_manage_other_nodes() {
    let rig = Rig::opa_tree();
    let is_answered = |path: &[u8], pkey| {
        rig.ask_at(1, Packet { pkey: Pkey(pkey), ..directed(path, GET, NODE_INFO, 0, &[]) })
            .is_some()
    };
    assert_eq!([0xffff, 0x7fff, 0x8001].map(|pkey| is_answered(&[], pkey)), [true, true, false]);
    assert_eq!([0xffff, 0x7fff, 0x8001].map(|pkey| is_answered(&[1], pkey)), [true, false, false]);

    assert_eq!(set(&rig, &[], PKEY_TABLE, ONE, &[0x80, 2, 0xff, 0xff]), INVALID);
    assert_eq!(set(&rig, &[], PKEY_TABLE, ONE, &[0x80, 2, 0x7f, 0xff]), Ok(()));
    assert_eq!(rig.port("host0", 1).pkey(0), Pkey(0x8002));
}

#[test]
fn a_port_becomes_active_in_the_steps_of_hfi1() {
    use PortState::*;
    let rig = Rig::tree_of(Architecture::OmniPath, false);
    let (host, leaf) = (rig.port("host0", 1), rig.port("leaf0", 1));
    assert_eq!(move_to(&rig, &[], 0, Armed), INVALID);
    assert_eq!(move_to(&rig, &[], START, Armed), Ok(()));
    assert_eq!(move_to(&rig, &[], 0, Active), INVALID, "its neighbour is not armed");

    // A link that has gone down meanwhile must be configured anew.
    get(&rig, &[1], PORT_STATE_INFO, ONE | START | 1);
    rig.change(|changes| link::set_plugged(host, false, changes));
    let physical = [host, leaf].map(|port| port.physical_state());
    assert_eq!(physical, [PhysicalState::Offline, PhysicalState::Polling]);
    rig.change(|changes| link::set_plugged(leaf, true, changes));
    assert_eq!(move_to(&rig, &[1], 0, Armed), INVALID);

    let mut info = get(&rig, &[1], PORT_INFO, ONE | START | 1);
    (info[19], info[73]) = (Armed as u8, 0x40);
    assert_eq!(set(&rig, &[1], PORT_INFO, ONE | 1, &info), Ok(()));
    assert_eq!(move_to(&rig, &[], START, Armed).and(move_to(&rig, &[], 0, Active)), Ok(()));
    assert_eq!([host.state(), leaf.state()], [Active; 2], "the switch was to follow by itself");
    assert_eq!([Armed, Init].map(|state| move_to(&rig, &[], 0, state)), [Ok(()), INVALID]);
    assert_eq!(host.state(), Active);
}

#[test]
fn traffic_follows_the_channels_and_needs_an_operational_lane() {
    let rig = Rig::opa_tree();
    let stopped = |at: &str, sl| Err((at.into(), Cause::NoLane(sl)));
    assert_eq!([0, 7, 31].map(|sl| send_on(&rig, sl)), [0, 7, 31].map(|sl| Ok(Some(sl))));
    assert_eq!(send_on(&rig, 15), stopped("\"host0\" port 1", 15));

    assert_eq!(set(&rig, &[1], SC_TO_SC, ONE | 1 << 8 | 2, &[6, 15, 2]), Ok(()));
    assert_eq!(send_on(&rig, 0), Ok(Some(6)));
    assert_eq!(send_on(&rig, 1), stopped("\"leaf0\" port 2", 1));

    let mut info = get(&rig, &[1], PORT_INFO, ONE | 2);
    (info[19], info[25]) = (0, 4);
    assert_eq!(set(&rig, &[1], PORT_INFO, ONE | 2, &info), Ok(()));
    assert_eq!([0, 2].map(|sl| send_on(&rig, sl)), [stopped("\"leaf0\" port 2", 0), Ok(Some(2))]);
}

#[test]
fn lanes_are_mapped_before_a_link_is_armed() {
    let (map, every_port) = ([3; 32], ONE | 1 << 8 | 1);
    assert_eq!(set(&Rig::opa_tree(), &[], SC_TO_VLT, ONE, &map), INVALID);
    let rig = Rig::tree_of(Architecture::OmniPath, false);
    assert_eq!(set(&rig, &[1], SC_TO_VLT, every_port, &map), Ok(()));
    assert_eq!(get(&rig, &[1], SC_TO_VLT, 4 * ONE + 1), [3; 4 * 32]);
    assert_eq!(get(&rig, &[1], SC_TO_VLT, ONE)[..3], [0, 1, 2]);
}

#[test]
fn a_multicast_follows_the_masks_of_64_ports() {
    let rig = Rig::opa_tree();
    let mut block = [0; 64];
    bits(8, 0, 64).set(&mut block, 0b110u8);
    assert_eq!(set(&rig, &[1], MULTICAST_TABLE, ONE | 1000, &block), Ok(()));
    assert_eq!(get(&rig, &[1], MULTICAST_TABLE, ONE | 1000), block);
    assert_eq!(set(&rig, &[1], MULTICAST_TABLE, 2 * ONE + 1023, &block), INVALID);

    let dlid = opa::narrow(0xf000_0000 + 8001).unwrap();
    let heading = Heading { dlid, sl: 0, pkey: Some(Pkey(0x8001)) };
    let reaches =
        |host| follow_copy(rig.port("host0", 1), heading, rig.port(host, 1), drop).is_ok();
    assert_eq!(["host1", "host2"].map(reaches), [true, false]);
}

#[test]
fn a_trap_is_repressed_by_its_transaction() {
    let rig = Rig::opa_tree();
    let (host, leaf) = (rig.port("host0", 1), rig.port("leaf0", 0));
    rig.change(|changes| manager::claim(host, changes));
    rig.change(|changes| link::set_plugged(rig.port("leaf0", 2), false, changes));
    let trap = traps(leaf).next().unwrap();
    let fields = [bits(0, 0, 8), bits(36, 0, 16), bits(40, 0, 32), bits(64, 0, 32)];
    let lid = leaf.lid().0.into();
    assert_eq!(fields.map(|field| field.get(&trap.mad)), [0x80, 128, lid, lid]);

    let mut repress = Packet { lid: leaf.lid(), mad: trap.mad[..32].into(), ..trap };
    repress.mad[METHOD] = TRAP_REPRESS;
    rig.change(|changes| transit::send(host, &mut repress, 1, changes).is_ok());
    assert_eq!(traps(leaf).count(), 0);
}

#[test]
fn only_the_lids_of_9b_packets_fit_16_bits() {
    let lids = [0, 0xbfff, 0xc000, 0x1_0001, 0xf000_0000, 0xf000_4000, u32::MAX];
    let short = [Some(0), Some(0xbfff), None, None, Some(0xc000), None, Some(0xffff)];
    assert_eq!(lids.map(opa::narrow), short.map(|lid| lid.map(Lid)));
}
