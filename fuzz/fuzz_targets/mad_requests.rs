//! A subnet's agents, manager and administrator survive any series of MADs.

#![no_main]

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::{Changes, Packet, Plan, Shape, Subnet};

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

/// The class and version of the MADs that someone answers.
const CLASSES: [[u8; 2]; 4] = [[0x01, 1], [0x81, 1], [0x04, 1], [0x03, 2]];

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let loaded = softverbs_topology::parse("topology", TOPOLOGY.as_bytes()).unwrap();
    Plan::new(loaded.topology, true, Default::default()).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let words: Vec<_> = (0..PLAN.words()).map(|_| AtomicU64::new(0)).collect();
    PLAN.write(&words);
    let shape = Shape::of(&words).unwrap();
    let subnet = Subnet::new(&words, &shape);
    for (now, mad) in (1..).zip(input.chunks(256)) {
        let mut mad = mad.to_vec();
        mad.resize(256, 0);
        // The first bytes choose the ends and the class, and then make way for a valid header.
        let (from, lid, [class, version]) =
            (mad[0] % 3, mad[2] % 8, CLASSES[usize::from(mad[1] % 4)]);
        mad[..3].copy_from_slice(&[1, class, version]);
        let mut packet =
            Packet { lid: Lid(lid.into()), path_bits: 0, sl: 0, pkey: Pkey(0xffff), mad };
        let changes = &mut Changes::default();
        _ = subnet.end(from.into()).send(&mut packet, now, changes);
        subnet.settle(changes);
    }
});
