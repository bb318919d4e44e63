//! The distribution's own verbs programs and perftest, unmodified.
//!
//! They use TCP only to exchange addresses, and fail when there is no adapter.

mod common;

use std::io;
use std::sync::Mutex;

use common::{Conditions, Sandbox, Stage};

const SELECTION: &[&str] = &["verbs", "perftest"];
const TOTALS: &str = "35 passed, 0 failed";

fn run_clients(conditions: Conditions) -> io::Result<()> {
    // Both programs of a pair spin, and without a network namespace all pairs share the ports.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let stage = Stage::new()?;
    let clients = stage.add_script("clients")?;
    let sandbox = Sandbox::new(&stage)?;
    let conditions = Conditions { private_network: true, ..conditions };
    let outcome = sandbox.run(&conditions, clients, SELECTION)?;

    assert!(outcome.status.success(), "{outcome}");
    assert!(outcome.output.lines().any(|line| line == TOTALS), "{outcome}");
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
