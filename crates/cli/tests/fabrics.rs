//! Fabrics that are created from a topology, with the distribution's OpenSM, diagnostics and
//! perftest on them. The stories are in `scripts/fabric-checks`.

mod common;

use std::io;

use common::{Conditions, Sandbox, Stage};

fn check(story: &str) -> io::Result<()> {
    let stage = Stage::new()?;
    let (script, softverbs) = (stage.add_script("fabric-checks")?, stage.path("softverbs"));
    let sandbox = Sandbox::new(&stage)?;
    let conditions = Conditions { private_network: true, ..Conditions::default() };
    let outcome = sandbox.run(&conditions, script, &[&softverbs.to_string_lossy(), story])?;
    assert!(outcome.status.success(), "{outcome}");
    let leftovers = sandbox.leftovers()?;
    assert!(leftovers.is_empty(), "left in the runtime directory: {leftovers:?}");
    Ok(())
}

macro_rules! stories {
    ($($story:ident)+) => {$(
        #[test]
        fn $story() -> io::Result<()> {
            check(stringify!($story))
        }
    )+};
}

stories! {
    opensm_reroutes
    the_built_in_manager_reroutes
    partitions_keep_hosts_apart
    limited_members_reach_only_full_ones
    opensm_protects_the_subnet_with_a_key
    connections_follow_the_fabric
    a_capture_says_what_stopped_a_packet
    hosts_see_their_own_ports
    a_fabric_outlives_its_release
    hosts_have_the_fabrics_adapter
    mistakes_are_refused
}
