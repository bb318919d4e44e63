//! rdma-core's own vendor-neutral tests, unmodified. `docs/calls.md` says why some are skipped.

mod common;

use std::io;

use common::{Conditions, Sandbox, Stage};

fn run_suite(link: &'static str, floor: usize) -> io::Result<()> {
    let stage = Stage::new()?;
    let suite = stage.add_script("upstream-suite")?;
    let options = vec!["--link", link];
    let conditions = Conditions { options, private_network: true, ..Conditions::default() };
    let outcome = Sandbox::new(&stage)?.run(&conditions, suite, &[])?;

    let count = |verdict| outcome.output.lines().filter(|line| line.starts_with(verdict)).count();
    assert!(outcome.status.success() && count("fail ") == 0, "{outcome}");
    assert!(count("pass ") >= floor, "fewer than {floor} passed: {outcome}");
    Ok(())
}

#[test]
fn on_ethernet() -> io::Result<()> {
    run_suite("ethernet", 146)
}

#[test]
fn on_infiniband() -> io::Result<()> {
    run_suite("infiniband", 145)
}
