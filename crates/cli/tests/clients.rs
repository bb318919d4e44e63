//! The distribution's own RDMA programs and middleware, unmodified.
//!
//! They use TCP only to exchange addresses, and fail when there is no adapter.

mod common;

use std::io;
use std::sync::Mutex;

use common::{Conditions, Sandbox, Stage};

fn run_clients(conditions: Conditions) -> io::Result<()> {
    run_groups(conditions, &["verbs", "perftest"], 35)
}

fn run_groups(conditions: Conditions, groups: &[&str], cases: u32) -> io::Result<()> {
    // Both programs of a pair spin, and without a network namespace all pairs share the ports.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let stage = Stage::new()?;
    let clients = stage.add_script("clients")?;
    stage.add_script("mpi-check.c")?;
    let sandbox = Sandbox::new(&stage)?;
    let conditions = Conditions { private_network: true, ..conditions };
    let outcome = sandbox.run(&conditions, clients, groups)?;

    assert!(outcome.status.success(), "{outcome}");
    let totals = format!("{cases} passed, 0 failed");
    assert!(outcome.output.lines().any(|line| line == totals), "{outcome}");
    assert!(!outcome.output.contains("softverbs: "), "correct programs get silence: {outcome}");
    let leftovers = sandbox.leftovers()?;
    assert!(leftovers.is_empty(), "left in the runtime directory: {leftovers:?}");
    Ok(())
}

#[test]
fn unconfined() -> io::Result<()> {
    run_clients(Conditions::default())
}

#[test]
fn under_seccomp() -> io::Result<()> {
    run_clients(Conditions { seccomp: true, ..Conditions::default() })
}

#[test]
fn undumpable() -> io::Result<()> {
    run_clients(Conditions { undumpable: true, ..Conditions::default() })
}

fn run_applications(link: &'static str) -> io::Result<()> {
    let conditions = Conditions { options: vec!["--link", link], ..Conditions::default() };
    run_groups(conditions, &["cm", "rsocket", "apps"], 30)
}

#[test]
fn applications_on_infiniband() -> io::Result<()> {
    run_applications("infiniband")
}

#[test]
fn applications_on_ethernet() -> io::Result<()> {
    run_applications("ethernet")
}

#[test]
fn with_paging_timestamps_and_device_memory() -> io::Result<()> {
    run_groups(Conditions::default(), &["features"], 5)
}
