//! The distribution's own RDMA programs and middleware, unmodified.
//!
//! They use TCP only to exchange addresses, and fail when there is no adapter.

mod common;

use std::io;
use std::sync::Mutex;

use common::{Conditions, Sandbox, Stage};

fn run_clients(conditions: Conditions) -> io::Result<()> {
    run_script(conditions, "clients verbs perftest", 35)
}

/// `script` runs `clients`, which is to pass that many cases.
fn run_script(conditions: Conditions, script: &str, cases: u32) -> io::Result<()> {
    // Both programs of a pair spin, and without a network namespace all pairs share the ports.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let stage = Stage::new()?;
    stage.add_script("clients")?;
    stage.add_script("mpi-check.c")?;
    stage.add_script("rma-check.c")?;
    let sandbox = Sandbox::new(&stage)?;
    let conditions = Conditions { private_network: true, ..conditions };
    let script = format!("PATH={}:$PATH; {script}", stage.root().display());
    let outcome = sandbox.run(&conditions, "bash", &["-ec", &script])?;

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
    run_script(conditions, "clients cm rsocket apps", 30)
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
fn nvidia_s_transports_on_infiniband() -> io::Result<()> {
    let options = vec!["--adapter", "mlx5"];
    run_script(Conditions { options, ..Conditions::default() }, "CASE_SECONDS=60 clients mlx5", 21)
}

#[test]
fn nvidia_s_transports_on_ethernet() -> io::Result<()> {
    let options = vec!["--adapter", "mlx5", "--link", "ethernet"];
    let script = "CASE_SECONDS=60 clients ucx-{rc,ud,dc}-mlx5 mpi-{rc,dc}-x";
    run_script(Conditions { options, ..Conditions::default() }, script, 5)
}

#[test]
fn on_each_profile() -> io::Result<()> {
    // Each has the index of its IPv4 GID. rsocket matters most where there is no inline data.
    for (profile, gid, cases) in [
        ("mlx5", 0, "rc-pingpong rping"),
        ("mlx4", 0, "rc-pingpong rping"),
        ("efa", 0, "ud-pingpong"),
        ("bnxt_re", 3, "rc-pingpong rping"),
        ("erdma", 1, "rc-pingpong rping"),
        ("hns", 3, "rc-pingpong rping rstream"),
        ("irdma", 1, "rc-pingpong rping"),
        ("mana", 1, "rc-pingpong rping"),
        ("mthca", 0, "rc-pingpong rping"),
        ("qedr", 3, "rc-pingpong rping"),
        ("pvrdma", 1, "rc-pingpong rping"),
        ("ipath", 0, "rc-pingpong rping rstream riostream"),
        ("hfi1", 0, "rc-pingpong ud-pingpong rping"),
    ] {
        let conditions =
            Conditions { options: vec!["--adapter", profile], ..Conditions::default() };
        let count = cases.split(' ').count() as u32;
        run_script(conditions, &format!("RDMA_GID={gid} clients {cases}"), count)?;
    }
    Ok(())
}

#[test]
fn raw_ethernet() -> io::Result<()> {
    let options = vec!["--adapter", "mlx5", "--link", "ethernet"];
    run_script(Conditions { options, ..Conditions::default() }, "clients raw", 5)
}

#[test]
fn under_chaos() -> io::Result<()> {
    let options = vec!["--chaos", "--seed", "1"];
    // qperf and tgtd have races of their own, which the manual lists.
    let script = "CASE_SECONDS=60 clients verbs perftest cm rsocket apps -qperf-rc-send \
        -qperf-rc-write -qperf-rc-read -qperf-atomic";
    run_script(Conditions { options, ..Conditions::default() }, script, 61)
}

#[test]
fn middleware_keeps_its_registration_caches_right() -> io::Result<()> {
    run_script(Conditions::default(), "CASE_SECONDS=60 clients caches", 5)
}

#[test]
fn on_efa() -> io::Result<()> {
    let conditions = Conditions { options: vec!["--adapter", "efa"], ..Conditions::default() };
    run_script(conditions, "CASE_SECONDS=60 clients efa", 9)
}

#[test]
fn iser_logins() -> io::Result<()> {
    run_script(Conditions::default(), "CASE_SECONDS=60 clients iser", 1)
}

#[test]
fn with_paging_timestamps_and_device_memory() -> io::Result<()> {
    run_script(Conditions::default(), "clients features", 5)
}

#[test]
fn sixteen_ranks_with_the_usual_limit_on_descriptors() -> io::Result<()> {
    let script = "ulimit -n 1024; MPI_RANKS=16 CASE_SECONDS=200 clients mpi";
    run_script(Conditions::default(), script, 1)
}

/// Docker gives `/dev/shm` that much.
#[test]
fn with_64_mib_of_shared_memory() -> io::Result<()> {
    const SCRIPT: &str = r#"exec unshare --map-current-user --keep-caps --mount sh -ec '
        mount -t tmpfs -o size=64m none /dev/shm
        mount -t tmpfs -o size=64m,mode=700 none "$SOFTVERBS_DIR"
        BW_BYTES=1048576 setpriv --inh-caps=-all --ambient-caps=-all \
            softverbs run --isolate -- clients write-bw read-bw rping'"#;
    let stage = Stage::new()?;
    let probe = Sandbox::new(&stage)?.run(&Conditions::default(), "unshare", &["-Urm", "true"])?;
    if !probe.status.success() {
        eprintln!("skipped: an ordinary user cannot make namespaces here");
        return Ok(());
    }
    run_script(Conditions::default(), SCRIPT, 3)
}
