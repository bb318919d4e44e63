//! The built-in manager's routes.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{Architecture, LinkLayer};
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::{
    Changes, Heading, NameError, Node, Plan, Port, PortState, Stop, TooLarge, find_host, follow,
    link,
};
use softverbs_topology::{Kind, Topology};

use crate::Rig;

fn hops<'a>(from: Port<'a>, to: Port<'a>) -> Result<Vec<u32>, Stop<'a>> {
    let (mut hops, heading) =
        (Vec::new(), Heading { dlid: to.lid(), sl: 0, pkey: Some(Pkey::DEFAULT) });
    assert!(follow(from, heading, |port| hops.push(port.index()))?.end() == to);
    Ok(hops)
}

/// The fewest live links from `from` to each end port that can be reached.
fn distances(from: Port<'_>) -> HashMap<u32, usize> {
    let (mut found, mut frontier) = (HashMap::from([(from.index(), 0)]), vec![from]);
    for distance in 1.. {
        let live = frontier.iter().flat_map(|end| end.node().ports());
        let next = live
            .filter(|port| port.state() == PortState::Active)
            .filter_map(Port::peer)
            .map(Port::end);
        frontier =
            next.filter(|end| *found.entry(end.index()).or_insert(distance) == distance).collect();
        if frontier.is_empty() {
            break;
        }
    }
    found
}

#[test]
fn a_fat_tree_is_loaded_evenly() {
    let rig = Rig::tree(true);
    let (hosts, mut load) = (rig.subnet().ends().take(16), HashMap::<u32, u32>::new());
    for (from, to) in hosts.clone().flat_map(|from| hosts.clone().map(move |to| (from, to))) {
        hops(from, to).unwrap().into_iter().for_each(|hop| *load.entry(hop).or_default() += 1);
    }
    for (tier, paths) in [("leaf", 14), ("spine", 12)] {
        for (switch, up) in (0..8).flat_map(|switch| [(switch, 3), (switch, 4)]) {
            assert_eq!(load[&rig.port(&format!("{tier}{switch}"), up).index()], paths);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_cables_are_pulled_routes_are_shortest(pulls in prop::collection::vec((0..96usize, any::<bool>()), 0..24)) {
        let rig = Rig::tree(true);
        let ports: Vec<_> = rig.subnet().nodes().flat_map(Node::ports).filter(|it| !it.is_vacant()).collect();
        for (port, plugged) in pulls {
            rig.change(|changes| link::set_plugged(ports[port], plugged, changes));
        }
        for from in rig.subnet().ends().filter(|end| end.state() == PortState::Active) {
            let shortest = distances(from);
            for to in rig.subnet().ends() {
                prop_assert_eq!(hops(from, to).ok().map(|it| it.len()), shortest.get(&to.index()).copied());
            }
        }
    }
}

#[test]
fn the_next_process_finishes_what_a_killed_one_began() {
    let rig = Rig::tree(true);
    let (subnet, far) = (rig.subnet(), rig.port("host15", 1));
    let uplink = subnet.port(hops(subnet.end(0), far).unwrap()[1]);
    link::set_plugged(uplink, false, &mut Changes::default());
    let stop = hops(subnet.end(0), far).unwrap_err();
    assert_eq!(stop.to_string(), r#"the link from "leaf0" port 4 to "spine1" port 1 is down"#);

    let epoch = || subnet.epoch().load(std::sync::atomic::Ordering::Relaxed);
    let epochs = [(); 3].map(|()| rig.change(|_| epoch()).0);
    assert_eq!(epochs, [epochs[0], epochs[0] + 1, epochs[0] + 1]);
    assert_eq!(hops(subnet.end(0), far).unwrap().len(), 6);
}

#[test]
fn without_a_manager_ports_wait() {
    let rig = Rig::tree(false);
    let host = rig.subnet().end(0);
    assert_eq!((host.state(), host.lid()), (PortState::Init, Lid(0)));
    assert!(hops(host, rig.subnet().end(1)).unwrap_err().to_string().contains("in the Init state"));
}

#[test]
fn the_one_switch_fabric_is_as_its_adapters_say() {
    let rig = Rig::new(&Plan::one_switch(Architecture::InfiniBand).unwrap());
    for adapter in (0..3).map(|index| Adapter::new(index, LinkLayer::InfiniBand)) {
        rig.change(|changes| link::install(rig.subnet(), adapter, changes));
    }
    let (adapter, port) = (Adapter::new(2, LinkLayer::InfiniBand), rig.subnet().end(2));
    assert_eq!(port.identity(), adapter.port);
    assert_eq!(port.attr(), adapter.port_attr());
    assert_eq!(hops(rig.subnet().end(0), port).unwrap().len(), 2);
    assert_eq!(rig.subnet().ends().filter(|end| end.is_installed()).count(), 4);
}

#[test]
fn a_host_is_found_by_description_guid_or_name() {
    let mut topology = Topology::default();
    for (guid, description) in
        [(0x10, "a mlx5_10"), (0x20, "a mlx5_2"), (0x30, "twin"), (0x40, "twin")]
    {
        topology.add(softverbs_topology::Node::new(Kind::Ca, guid, description, 1));
    }
    let rig = Rig::new(&Plan::new(topology, true, Architecture::InfiniBand).unwrap());
    let find = |name| Ok(find_host(rig.subnet(), Some(name))?.iter().map(|it| it.guid()).collect());
    for name in ["a mlx5_2", "0x20", "0x21", "H-0000000000000020", "0000:0000:0000:0021"] {
        assert_eq!(find(name), Ok(vec![0x21]), "{name}");
    }
    assert_eq!(find("a"), Ok(vec![0x21, 0x11]));
    assert_eq!(
        find("twin"),
        Err(NameError::Ambiguous { name: "twin".into(), count: 2, example: 0x30 })
    );
    assert_eq!(find("mlx5_2"), Err(NameError::Unknown("mlx5_2".into())));
}

#[test]
fn tables_past_the_limit_are_refused() {
    let switch = |guid| softverbs_topology::Node::new(Kind::Switch, guid, "", 254);
    let topology = Topology { nodes: (1..2000).map(switch).collect() };
    assert!(matches!(
        Plan::new(topology, true, Architecture::InfiniBand),
        Err(TooLarge::Tables(_))
    ));
}
