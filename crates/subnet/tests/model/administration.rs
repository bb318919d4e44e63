//! The built-in administrator.

use softverbs_proto::ids::{Gid, Lid, Pkey};
use softverbs_subnet::mad::method::{DELETE, GET, GET_MULTI, GET_TABLE, GET_TRACE_TABLE, SET};
use softverbs_subnet::mad::{STATUS, bits, class, opa};
use softverbs_subnet::{Counter, Heading, follow_copy, link};

use crate::{Rig, request};

const INFORM_INFO: u16 = 0x03;
const NODES: u16 = 0x11;
const SERVICES: u16 = 0x31;
const PATHS: u16 = 0x35;
const MEMBERS: u16 = 0x38;
const NO_RECORDS: u64 = 3;

/// The components that are given, and bytes at their offsets in the record.
type Template<'a> = (&'a [u32], &'a [(usize, &'a [u8])]);

/// The records, or the status.
fn query_at(
    rig: &Rig,
    now: u32,
    method: u8,
    attribute: u16,
    template: Template<'_>,
) -> Result<Vec<Vec<u8>>, u64> {
    let lid = rig.subnet().end(0).sm_lid();
    let mut packet = request(lid, class::ADMINISTRATION, method, attribute, 0);
    // On Omni-Path too, paths and subscriptions are asked for in InfiniBand's formats.
    if rig.subnet().is_omni_path() && ![PATHS, INFORM_INFO].contains(&attribute) {
        (packet.mad[0], packet.mad[2]) = (opa::BASE_VERSION, opa::CLASS_VERSION);
    }
    bits(48, 0, 64).set(&mut packet.mad, template.0.iter().map(|bit| 1u64 << bit).sum::<u64>());
    template
        .1
        .iter()
        .for_each(|(at, bytes)| packet.mad[56 + at..][..bytes.len()].copy_from_slice(bytes));
    let answer = rig.ask_at(now, packet).unwrap();
    let records =
        answer[56..].chunks((8 * bits(44, 0, 16).get(&answer) as usize).max(1)).map(<[u8]>::to_vec);
    match STATUS.get(&answer) >> 8 {
        0 => Ok(records
            .take(if matches!(method, GET_TABLE | GET_TRACE_TABLE | GET_MULTI) {
                usize::MAX
            } else {
                1
            })
            .collect()),
        status => Err(status),
    }
}

fn query(
    rig: &Rig,
    method: u8,
    attribute: u16,
    template: Template<'_>,
) -> Result<Vec<Vec<u8>>, u64> {
    query_at(rig, 1, method, attribute, template)
}

#[test]
fn tables_are_whole_and_leave_out_what_is_cut_off() {
    let rig = Rig::tree(true);
    let sizes = || {
        [NODES, 0x14, 0x20, PATHS].map(|it| query(&rig, GET_TABLE, it, (&[], &[])).unwrap().len())
    };
    assert_eq!(sizes(), [36, 20, 96, 36 * 36]);
    rig.change(|changes| link::set_plugged(rig.port("host3", 1), false, changes));
    assert_eq!(sizes(), [35, 20, 94, 35 * 35]);

    let named = query(&rig, GET, NODES, (&[14], &[(44, b"host9")])).unwrap();
    assert_eq!(named[0][..2], [0, 10]);
    assert_eq!(query(&rig, GET, NODES, (&[0], &[(0, &[0, 4])])), Err(NO_RECORDS));
    assert_eq!(query(&rig, GET, NODES, (&[4], &[(6, &[2])])), Err(4));
}

#[test]
fn a_path_has_what_its_links_and_the_query_allow() {
    let rig = Rig::tree(true);
    let Gid(far) = rig.port("host15", 1).gid();
    let path = |more: &[u32], mtu: u8, rate: u8| {
        let template = [(8, &far[..]), (42, &[0, 1]), (54, &[mtu, rate])];
        let found = query(&rig, GET, PATHS, (&[&[2, 5], more].concat(), &template))?;
        Ok((found[0][41], found[0][54] & 0x3f, found[0][55] & 0x3f))
    };
    // 4096 bytes at 200 Gb/s; less than either; more than 200 Gb/s.
    assert_eq!(path(&[], 0, 0), Ok((16, 5, 17)));
    assert_eq!(path(&[16, 17, 18, 19], 0x45, 0x40 | 17), Ok((16, 4, 14)));
    assert_eq!(path(&[18, 19], 0, 17), Err(NO_RECORDS));
}

#[test]
fn a_multipath_query_finds_the_paths_of_each_pair() {
    let rig = Rig::tree(true);
    let gids = ["host0", "host1", "host8", "host9"].map(|host| rig.port(host, 1).gid().0).concat();
    // At most three paths, on service level 2, with an MTU below 4096; two GIDs at each end.
    let template = [(5, &[3][..]), (9, &[2, 0x45]), (15, &[2, 2]), (24, &gids)];
    let paths = query(&rig, GET_MULTI, 0x3a, (&[6, 9, 10, 11, 19, 20], &template)).unwrap();
    let paths: Vec<_> = paths.iter().map(|it| [it[43], it[41], it[53], it[54] & 0x3f]).collect();
    assert_eq!(paths, [[1, 9, 2, 4], [1, 10, 2, 4], [2, 9, 2, 4]]);
    assert_eq!(query(&rig, GET_MULTI, 0x3a, (&[19, 20], &[(15, &[200, 200])])), Err(2));
}

#[test]
fn a_group_has_a_tree_while_it_has_members() {
    let rig = Rig::tree(true);
    let change = |method, host, components: &[u32]| {
        let Gid(port) = rig.port(host, 1).gid();
        let template = [(0, &[0xff, 0x12, 7][..]), (16, &port), (40, &[0xff, 0xff]), (48, &[1])];
        query(&rig, method, MEMBERS, (components, &template)).map(|it| bits(36, 0, 16).get(&it[0]))
    };
    let masks = || {
        let blocks = query(&rig, GET_TABLE, 0x17, (&[], &[])).unwrap();
        blocks.iter().map(|block| block[11]).filter(|&mask| mask != 0).collect::<Vec<_>>()
    };
    let hops = |from, to| {
        let (heading, mut hops) =
            (Heading { dlid: Lid(0xc001), sl: 0, pkey: Some(Pkey::DEFAULT) }, 0);
        let arrival = follow_copy(rig.port(from, 1), heading, rig.port(to, 1), |_| hops += 1);
        arrival.map(|_| hops).map_err(|stop| stop.to_string())
    };
    assert_eq!(hops("host0", "host1"), Ok(2));
    assert_eq!(change(SET, "host0", &[0, 1, 16]), Err(6));
    assert_eq!(change(SET, "host0", &[0, 1, 2, 6, 7, 12, 13, 16]), Ok(0xc001));
    assert_eq!(change(SET, "host3", &[0, 1, 16]), Ok(0xc001));
    assert_eq!(masks(), [0b1010, 0b1100, 0b0110]);
    assert_eq!([hops("host0", "host3"), hops("host3", "host0")], [Ok(4), Ok(4)]);
    assert_eq!(
        hops("host0", "host1").unwrap_err(),
        r#""host1" port 1 has not joined group 0xc001"#
    );
    let uplink = rig.port("leaf0", 3);
    rig.change(|changes| {
        link::set_plugged(uplink, false, changes);
        assert!(hops("host0", "host3").unwrap_err().contains(r#""leaf0" port 3 to "spine0""#));
    });
    assert_eq!(hops("host0", "host3"), Ok(4));
    assert_eq!(query(&rig, GET_TABLE, MEMBERS, (&[], &[])).unwrap().len(), 3);
    for host in ["host0", "host3"] {
        assert_eq!(change(DELETE, host, &[0, 1, 16]), Ok(0xc001));
    }
    assert_eq!((masks(), change(DELETE, "host0", &[0, 1, 16])), (vec![], Err(2)));
}

#[test]
fn a_service_lasts_for_its_lease() {
    let rig = Rig::tree(true);
    let service: Template<'_> = (&[0, 1, 4, 6], &[(7, &[9]), (31, &[10]), (48, b"files")]);
    let lease_at =
        |now| query_at(&rig, now, GET, SERVICES, (&[6], &[(48, b"files")])).map(|it| it[0][31]);
    query_at(&rig, 100, SET, SERVICES, service).unwrap();
    assert_eq!([lease_at(104), lease_at(110)], [Ok(6), Err(NO_RECORDS)]);
    query_at(&rig, 104, DELETE, SERVICES, service).unwrap();
    assert_eq!(lease_at(104), Err(NO_RECORDS));
}

#[test]
fn omni_paths_tables_are_whole_and_leave_out_what_is_cut_off() {
    let rig = Rig::opa_tree();
    // Nodes, ports, switches, links, managers, and cables in two halves.
    let sizes = || {
        let cables = query(&rig, GET_TABLE, 0x88, (&[2, 4], &[(5, &[0xfe, 0x08, 0])])).unwrap();
        let size = |attribute| query(&rig, GET_TABLE, attribute, (&[], &[])).unwrap().len();
        ([NODES, 0x12, 0x14, 0x20, 0x18].map(size), cables.len())
    };
    // Hosts, switches, and links: to hosts within a chassis and outside, and then between switches.
    let counts = || {
        let summary = query(&rig, GET, 0x8d, (&[], &[])).unwrap().remove(0);
        [0, 1, 2, 3, 4, 5].map(|at| bits(4 * at, 0, 32).get(&summary))
    };
    assert_eq!((sizes(), counts()), (([36, 116, 20, 96, 1], 192), [16, 20, 0, 16, 0, 32]));
    rig.change(|changes| link::set_plugged(rig.port("host3", 1), false, changes));
    assert_eq!((sizes(), counts()), (([35, 115, 20, 94, 1], 188), [15, 20, 0, 15, 0, 32]));

    let named = query(&rig, GET, NODES, (&[15], &[(52, b"host9")])).unwrap();
    assert_eq!((named[0].len(), &named[0][..4]), (120, &[0, 0, 0, 10][..]));
    assert_eq!(query(&rig, GET, NODES, (&[0], &[(0, &[0, 1, 0, 10])])), Err(NO_RECORDS));
    // A component that it cannot match is refused, and not ignored.
    assert_eq!(query(&rig, GET_TABLE, 0x12, (&[3], &[])), Err(2));
}

#[test]
fn a_trace_has_each_node_with_its_ports() {
    let rig = Rig::opa_tree();
    let trace = |dlid: u8| {
        let nodes = query(&rig, GET_TRACE_TABLE, 0x39, (&[4, 5], &[(40, &[0, dlid, 0, 1])]))?;
        let guid = |node: &[u8]| bits(8, 0, 64).get(node) ^ 0x5555_5555;
        Ok(nodes.iter().map(|node| (guid(node), node[4], node[5])).collect::<Vec<_>>())
    };
    let [host0, host1, leaf0] = ["host0", "host1", "leaf0"].map(|it| rig.port(it, 1).node().guid());
    assert_eq!(trace(2), Ok(vec![(host0, 0, 0), (leaf0, 1, 2), (host1, 0, 0)]));
    assert_eq!(trace(17), Ok(vec![(host0, 0, 0), (leaf0, 1, 0)]));
    assert_eq!(trace(16).map(|nodes| nodes.len()), Ok(7));
    assert_eq!(trace(99), Err(NO_RECORDS));
}

#[test]
fn a_path_on_omni_path_has_its_mtus_rates_and_keys() {
    let rig = Rig::opa_tree();
    let path = |more: &[u32], rate: u8| {
        let template = [(40, &[0, 16, 0, 1][..]), (50, &[0x7f, 0xff]), (55, &[rate])];
        let path =
            query(&rig, GET, PATHS, (&[&[4, 5], more].concat(), &template)).unwrap().remove(0);
        (bits(50, 0, 16).get(&path), path[54] & 0x3f, path[55] & 0x3f)
    };
    assert_eq!(path(&[], 0), (0x8001, 7, 16));
    // In the management partition, and slower than what Omni-Path calls 50 Gb/s.
    assert_eq!(path(&[13, 18, 19], 0x40 | 12), (0xffff, 7, 7));
}

#[test]
fn a_subscription_is_listed_with_omni_paths_wide_lids() {
    let rig = Rig::opa_tree();
    // To generic trap 65 of any type, about every LID.
    let info = [0xff, 0xff, 0, 0, 0, 0, 1, 1, 0xff, 0xff, 0, 65];
    query(&rig, SET, INFORM_INFO, (&[], &[(16, &info)])).unwrap();
    let record = query(&rig, GET, 0xf3, (&[0], &[(3, &[1])])).unwrap().remove(0);
    assert_eq!(record[24..40], [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 1, 1, 0xff, 0xff, 0, 0, 0, 65]);
}

#[test]
fn ports_count_every_segment_of_a_table() {
    // 36 records are about 4 KiB, in MADs of 256 bytes or of 2,048.
    for (rig, segments) in [(Rig::tree(true), 16), (Rig::opa_tree(), 3)] {
        query(&rig, GET_TABLE, NODES, (&[], &[])).unwrap();
        assert_eq!(rig.port("host0", 1).counter(Counter::RcvPackets), segments);
    }
}
