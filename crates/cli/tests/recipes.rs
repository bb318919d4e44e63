//! The recipes of `docs/recipes.md`, as they are written there.

mod common;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, io, iter};

use common::{Conditions, Sandbox, Stage, ordinary_user};

/// The first block of code under `heading`.
fn recipe(heading: &str) -> &'static str {
    let page = include_str!("../../../docs/recipes.md");
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).expect("the heading exists");
    let block = section.split("```").nth(1).expect("the section has code");
    block.split_once('\n').expect("the code follows its language").1
}

/// Runs `setup` and then a recipe, in a shell that is not on softverbs, and looks for `expected`.
fn follow(heading: &str, setup: &str, expected: &str) -> io::Result<()> {
    // The programs spin, and without a network namespace they share the ports.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let stage = Stage::new()?;
    stage.add_script("mpi-check.c")?;
    let script = [
        &format!("stage={}; PATH=$stage:/usr/bin:/bin", stage.root().display()),
        "unset LD_PRELOAD LD_LIBRARY_PATH SOFTVERBS_FABRIC SOFTVERBS_MACHINE",
        recipe("A server and a client"),
        setup,
        recipe(heading),
    ];
    let conditions = Conditions { private_network: true, ..Conditions::default() };
    let outcome = Sandbox::new(&stage)?.run(&conditions, "bash", &["-ec", &script.join("\n")])?;
    let words = outcome.output.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(outcome.status.success() && words.contains(expected), "{outcome}");
    Ok(())
}

#[test]
fn perftest() -> io::Result<()> {
    follow("perftest", "", " 65536 100 ")
}

#[test]
fn ucx() -> io::Result<()> {
    follow("UCX", "", "Final: 100 ")
}

#[test]
fn libfabric() -> io::Result<()> {
    follow("libfabric", "", " 4k 20 =20 ")
}

#[test]
fn open_mpi() -> io::Result<()> {
    follow("Open MPI", r#"mpicc -o mpi-job "$stage/mpi-check.c""#, "all data correct")
}

/// The namespace's counters show that no TCP connection was accepted.
#[test]
fn rsocket() -> io::Result<()> {
    let setup = r#"trap 'awk "/^Tcp: [0-9]/ { print \"accepted\", \$7, \"over TCP\" }" /proc/net/snmp' EXIT"#;
    follow("rsocket", setup, "accepted 0 over TCP")
}

#[test]
fn pytest() -> io::Result<()> {
    let test = "from pyverbs.device import Context
def test_port_is_active(): assert Context(name='soft0').query_port(1).state == 4";
    follow("pytest", &format!("echo \"{test}\" > test_port.py"), "1 passed")
}

/// Cargo runs as whoever runs these tests, since the toolchain is theirs.
#[test]
fn cargo_test() -> io::Result<()> {
    const MANIFEST: &str = "package = { name = 'user', edition = '2024' }\n[workspace]";
    const TEST: &str = r#"
        #[link(name = "ibverbs")]
        unsafe extern "C" { safe fn ibv_get_device_list(count: &mut i32) -> usize; }
        #[test]
        fn has_the_adapter() {
            let mut count = 0;
            ibv_get_device_list(&mut count);
            assert!(count == 1 && std::path::Path::new("/sys/class/infiniband/soft0").exists());
        }"#;
    let stage = Stage::new()?;
    let package = stage.path("package");
    let as_user =
        ordinary_user().map(|id| format!("setpriv --clear-groups --reuid={id} --regid={id}"));
    let runner = format!(
        "#!/bin/sh\nexec {} env -i HOME={root}/home SOFTVERBS_DIR={root}/home/run {root}/softverbs \"$@\"",
        as_user.unwrap_or_default(),
        root = stage.root().display(),
    );
    for (name, text) in [
        ("Cargo.toml", MANIFEST),
        ("src/lib.rs", TEST),
        (".cargo/config.toml", recipe("cargo test")),
        ("softverbs", &runner),
    ] {
        let path = package.join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, text)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = iter::once(package.clone()).chain(env::split_paths(&inherited));
    let output = Command::new(env!("CARGO"))
        .args(["test", "--lib", "--offline", "--target-dir=target"])
        .current_dir(&package)
        .env("PATH", env::join_paths(path).unwrap())
        .output()?;
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    Ok(())
}
