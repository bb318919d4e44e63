//! Any file is refused, or gives a topology that keeps its promises.

#![no_main]

use std::collections::HashSet;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(loaded) = softverbs_topology::parse("file", file) else { return };
    let (topology, mut node_guids, mut port_guids) =
        (loaded.topology, HashSet::new(), HashSet::new());
    for (id, node) in topology.iter() {
        assert!(node.guid != 0 && node_guids.insert(node.guid));
        let end_ports = if node.is_switch() { &node.ports[..1] } else { &node.ports[1..] };
        assert!(end_ports.iter().all(|port| port.guid != 0 && port_guids.insert(port.guid)));
        for (number, link) in node.links() {
            assert_eq!(topology[link.peer].link.map(|back| back.peer), Some(id.port(number)));
        }
    }
});
