//! InformInfo, and the reports that follow from it.

use softverbs_proto::ids::{Gid, Lid};
use softverbs_subnet::mad::method::{DELETE, GET_TABLE, REPORT, SET};
use softverbs_subnet::mad::{METHOD, STATUS, bits, class};
use softverbs_subnet::{Changes, Packet, link, reports, transit};

use crate::{Rig, request};

const ANY: u16 = 0xffff;
const INVALID_REQUEST: u64 = 2 << 8;

fn to_administrator(rig: &Rig, method: u8, attribute: u16) -> Packet {
    request(rig.subnet().end(0).sm_lid(), class::ADMINISTRATION, method, attribute, 0)
}

/// The status with which the first host's request is answered.
fn inform(rig: &Rig, subscribe: u8, trap: u16, lids: [u16; 2]) -> u64 {
    let mut packet = to_administrator(rig, SET, 3);
    let info = &mut packet.mad[56..];
    for (at, value) in [(16, lids[0]), (18, lids[1]), (24, ANY), (26, trap), (33, ANY), (34, ANY)] {
        bits(at, 0, 16).set(info, value);
    }
    (info[22], info[23]) = (1, subscribe);
    STATUS.get(&rig.ask(packet))
}

fn subscriptions(rig: &Rig) -> usize {
    (rig.ask(to_administrator(rig, GET_TABLE, 0xf3)).len() - 56) / 64
}

/// Each report's trap number, and the GID that its details have or else its issuer's.
fn reported(rig: &Rig, action: impl FnOnce(&mut Changes)) -> Vec<(u64, Gid)> {
    let read = |Packet { lid, mad, .. }| {
        assert_eq!((lid, mad[METHOD]), (Lid(1), REPORT));
        let number = bits(60, 0, 16).get(&mad);
        (number, Gid(*mad[if number < 128 { 72 } else { 120 }..].first_chunk().unwrap()))
    };
    reports(rig.subnet(), &mut rig.change(action).1).into_iter().map(read).collect()
}

fn plug(rig: &Rig, host: &str, plugged: bool) -> Vec<(u64, Gid)> {
    reported(rig, |changes| link::set_plugged(rig.port(host, 1), plugged, changes))
}

#[test]
fn a_cable_is_reported_by_its_switch_and_its_host_by_the_manager() {
    let rig = Rig::tree(true);
    let [host, leaf] = [rig.port("host5", 1), rig.port("leaf2", 0)].map(|port| port.gid());
    assert_eq!(inform(&rig, 1, ANY, [ANY, 0]), 0);
    assert_eq!(plug(&rig, "host5", false), [(128, leaf), (65, host)]);
    assert_eq!(plug(&rig, "host5", true), [(128, leaf), (64, host)]);
    assert_eq!(inform(&rig, 0, ANY, [ANY, 0]), 0);
    assert_eq!(plug(&rig, "host5", false), []);
}

#[test]
fn a_subscription_gets_only_its_trap_and_its_lids() {
    let rig = Rig::tree(true);
    assert_eq!(inform(&rig, 1, 65, [6, 7]), 0);
    assert_eq!(plug(&rig, "host4", false), []);
    assert_eq!(plug(&rig, "host6", false), [(65, rig.port("host6", 1).gid())]);
    assert_eq!(plug(&rig, "host6", true), []);
}

#[test]
fn groups_are_reported_when_they_come_and_go() {
    let (rig, group) = (Rig::tree(true), Gid([0xff; 16]));
    assert_eq!(inform(&rig, 1, ANY, [ANY, 0]), 0);
    let act = |method, host| {
        let (port, mut packet) = (rig.port(host, 1), to_administrator(&rig, method, 0x38));
        bits(48, 0, 64).set(&mut packet.mad, 0x130c7u32);
        packet.mad[56..88].copy_from_slice([group.0, port.gid().0].as_flattened());
        bits(96, 0, 16).set(&mut packet.mad, ANY);
        packet.mad[104] = 1;
        reported(&rig, |changes| assert!(transit::send(port, &mut packet, 1, changes).is_ok()))
    };
    assert_eq!([act(SET, "host2"), act(SET, "host3")], [vec![(66, group)], vec![]]);
    assert_eq!([act(DELETE, "host2"), act(DELETE, "host3")], [vec![], vec![(67, group)]]);
}

#[test]
fn a_subscription_is_listed_once_and_ends_with_its_port() {
    let rig = Rig::tree(true);
    assert_eq!(inform(&rig, 0, 64, [ANY, 0]), INVALID_REQUEST);
    assert_eq!(inform(&rig, 2, 64, [ANY, 0]), INVALID_REQUEST);
    assert_eq!([64, 64, 65].map(|trap| inform(&rig, 1, trap, [ANY, 0])), [0; 3]);
    assert_eq!(subscriptions(&rig), 2);
    assert_eq!([false, true].map(|plugged| plug(&rig, "host0", plugged)), [[], []]);
    assert_eq!(subscriptions(&rig), 0);
}
