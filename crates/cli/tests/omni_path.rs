//! Omni-Path fabrics, with the distribution's opa-fm, its tools and perftest on them. The stories are
//! in `scripts/omni-path-checks`.

mod common;

fn check(story: &str) -> std::io::Result<()> {
    common::stories::tell(&common::Stage::new()?, "omni-path-checks", story)
}

stories! {
    opa_fm_brings_a_tree_up_and_reroutes
    opa_fm_puts_virtual_fabrics_on_lanes_of_their_own
    the_built_in_manager_brings_a_tree_up_and_reroutes
    the_tools_read_hosts_and_switches
    links_have_the_states_of_hfi1
    a_fabric_keeps_its_architecture
    both_kinds_share_a_fabric_without_psm2
}
