//! rdma-core's own tests, unmodified. `docs/calls.md` says why some are skipped.

mod common;

use std::io;

use common::{Conditions, Sandbox, Stage};

fn run_suite(link: &'static str, floor: usize) -> io::Result<()> {
    run_tests(vec!["--link", link], &[], floor)
}

fn run_tests(options: Vec<&'static str>, filters: &[&str], floor: usize) -> io::Result<()> {
    let stage = Stage::new()?;
    let suite = stage.add_script("upstream-suite")?;
    let conditions = Conditions { options, private_network: true, ..Conditions::default() };
    let outcome = Sandbox::new(&stage)?.run(&conditions, suite, filters)?;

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

/// Those of DC streams skip themselves, as do those of compressed and padded CQEs.
#[test]
fn mlx5_dc_devx_and_cqs() -> io::Result<()> {
    let filters = ["test_mlx5_dc", "test_mlx5_devx", "test_mlx5_cq"];
    run_tests(vec!["--adapter", "mlx5"], &filters, 10)
}

#[test]
fn efa() -> io::Result<()> {
    run_tests(vec!["--adapter", "efa"], &["test_efa"], 16)
}
