//! A small subnet for the targets that send MADs.

use std::sync::atomic::AtomicU64;

use softverbs_proto::address::Architecture;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::{Changes, Packet, Plan, Shape, Subnet, manager, transit};

const TOPOLOGY: &str = r#"
    Hca 2 "a"
    [1] "s"
    [2] "t"
    Hca 1 "b"
    [1] "t"
    Switch 4 "s"
    [3] "t"[3]
    [4] "t"[4]
    Switch 4 "t"
"#;

pub fn plan(architecture: Architecture) -> Plan {
    let loaded = softverbs_topology::parse("topology", TOPOLOGY.as_bytes()).unwrap();
    Plan::new(loaded.topology, true, architecture).unwrap()
}

/// Sends the MADs through a new subnet. The first three bytes of each choose its ends and one of
/// `headers`, and then make way for that.
pub fn send_all(plan: &Plan, headers: &[[u8; 3]], mads: impl Iterator<Item = Vec<u8>>) {
    let words: Vec<_> = (0..plan.words()).map(|_| AtomicU64::new(0)).collect();
    plan.write(&words);
    let shape = Shape::of(&words).unwrap();
    let subnet = Subnet::new(&words, &shape);
    for (now, mut mad) in (1..).zip(mads) {
        let (from, lid) = (subnet.end((mad[0] % 3).into()), Lid((mad[2] % 8).into()));
        let header = headers[usize::from(mad[1]) % headers.len()];
        mad[..3].copy_from_slice(&header);
        let mut packet = Packet { lid, path_bits: 0, sl: 0, pkey: Pkey(0xffff), mad };
        let changes = &mut Changes::default();
        _ = transit::send(from, &mut packet, now, changes);
        manager::settle(subnet, changes);
    }
}
