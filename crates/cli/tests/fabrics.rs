//! Fabrics that are created from a topology, with the distribution's OpenSM, diagnostics and
//! perftest on them. The stories are in `scripts/fabric-checks`.

mod common;

fn check(story: &str) -> std::io::Result<()> {
    common::stories::tell(&common::Stage::new()?, "fabric-checks", story)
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
    senders_share_a_slow_link
    rates_and_delays_are_kept_and_checked
}
