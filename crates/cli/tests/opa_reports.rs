//! The distribution's Omni-Path tools read a two-level tree, under each manager. The stories are in
//! `scripts/opa-report-checks`.

mod common;

fn check(story: &str) -> std::io::Result<()> {
    common::stories::tell(&common::Stage::new()?, "opa-report-checks", story)
}

stories! {
    tools_read_the_built_in_managers_tree
    tools_read_opa_fms_tree
}
