//! The distribution's `rdma`, node exporter, ibacm and mckey on a host of a fabric. The stories are in
//! `scripts/host-checks`.

mod common;

fn check(story: &str) -> std::io::Result<()> {
    let stage = common::Stage::new()?;
    stage.add_program("route", "route/route.c", &["-lrdmacm"])?;
    common::stories::tell(&stage, "host-checks", story)
}

stories! {
    rdma_shows_devices_and_links
    rdma_lists_running_programs
    the_exporter_shows_each_hosts_bytes
    the_exporter_outlasts_a_fabric
    ibacm_resolves_other_hosts
    ibacm_resolves_on_omni_path
    ibacm_asks_the_administrator
    ibacm_runs_on_a_single_switch
    joins_reach_the_built_in_administrator
    joins_reach_opensm
}
