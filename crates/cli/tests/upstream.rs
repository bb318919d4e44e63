//! rdma-core's own tests, unmodified. `docs/calls.md` says why some are skipped.

mod common;

use std::io;

use common::{Conditions, Sandbox, Stage};

fn run_suite(link: &'static str, floor: usize) -> io::Result<()> {
    run_tests(vec!["--link", link], &[], floor)
}

fn run_tests(options: Vec<&'static str>, filters: &[&str], floor: usize) -> io::Result<()> {
    run_through(&[], options, filters, floor)
}

/// `wrapper` is a command that starts the suite.
fn run_through(
    wrapper: &[&str],
    options: Vec<&'static str>,
    filters: &[&str],
    floor: usize,
) -> io::Result<()> {
    let stage = Stage::new()?;
    let suite = stage.add_script("upstream-suite")?;
    let conditions = Conditions { options, private_network: true, ..Conditions::default() };
    let suite = suite.to_string_lossy();
    let command = [wrapper, &[&suite], filters].concat();
    let outcome = Sandbox::new(&stage)?.run(&conditions, command[0], &command[1..])?;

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

#[test]
fn on_mlx5() -> io::Result<()> {
    run_tests(vec!["--adapter", "mlx5"], &[], 144)
}

/// Those of DC streams skip themselves, as do those of compressed and padded CQEs.
#[test]
fn mlx5_dc_devx_and_cqs() -> io::Result<()> {
    let filters = ["test_mlx5_dc", "test_mlx5_devx", "test_mlx5_cq"];
    run_tests(vec!["--adapter", "mlx5"], &filters, 10)
}

/// They skip themselves unless the user is root, for which a user namespace is enough.
#[test]
fn raw_packets_flows_and_rss() -> io::Result<()> {
    let stage = Stage::new()?;
    let probe = Sandbox::new(&stage)?.run(&Conditions::default(), "unshare", &["-r", "true"])?;
    if !probe.status.success() {
        eprintln!("skipped: an ordinary user cannot make namespaces here");
        return Ok(());
    }
    let options = vec!["--adapter", "mlx5", "--link", "ethernet"];
    run_through(&["unshare", "-r"], options, &["raw_qp", "test_flow", "test_rss"], 15)
}

#[test]
fn efa() -> io::Result<()> {
    run_tests(vec!["--adapter", "efa"], &["test_efa"], 16)
}
