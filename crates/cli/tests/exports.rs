//! The unpacked libraries export what rdma-core's do, and nothing else.
//!
//! `SOFTVERBS_TEST_RDMA_CORE` may name the prefix of another rdma-core to compare with as well.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use softverbs_exports::{CORE, IN_CORE, IN_MAD_CORE, LIBRARIES, Library, MAD_CORE, VENDORS};

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stderr.is_empty(), "{command:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

fn softverbs_run() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_softverbs"));
    command.args(["run", "--isolate", "--"]);
    command
}

fn our_directory() -> PathBuf {
    let path = stdout(softverbs_run().args(["printenv", "LD_LIBRARY_PATH"]));
    std::env::split_paths(path.trim_end()).next().unwrap()
}

/// Each library that stands in for one of rdma-core's, with the folder that holds it.
fn libraries(dir: &Path) -> impl Iterator<Item = (&'static Library, PathBuf)> {
    let common = LIBRARIES.iter().chain(IN_MAD_CORE).map(|library| (library, dir.to_owned()));
    common.chain(VENDORS.iter().map(|library| (library, dir.join(library.short_name()))))
}

fn rdma_core_directories() -> Vec<PathBuf> {
    let found = stdout(Command::new("cc").arg("-print-file-name=libibverbs.so.1"));
    let installed = Path::new(found.trim_end()).parent().unwrap().to_owned();
    let other = std::env::var_os("SOFTVERBS_TEST_RDMA_CORE").map(|dir| Path::new(&dir).join("lib"));
    [installed].into_iter().chain(other).collect()
}

/// The symbols that a file defines, with their versions, and its version nodes.
fn definitions(file: &Path) -> BTreeSet<String> {
    let table = stdout(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(file));
    table.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

fn table(libraries: &[Library]) -> BTreeSet<String> {
    let rows = libraries.iter().flat_map(|library| {
        let nodes = library.nodes.iter().map(|node| &node.name).chain(library.private_nodes);
        library.exports().map(|row| row.versioned_name()).chain(nodes.map(|&node| node.to_owned()))
    });
    rows.collect()
}

fn assert_same(ours: &BTreeSet<String>, wanted: &BTreeSet<String>, what: &str) {
    let difference: Vec<_> = ours.symmetric_difference(wanted).collect();
    assert!(difference.is_empty(), "{what} differs from the table in {difference:?}");
}

#[test]
fn the_libraries_export_exactly_the_table() {
    let dir = our_directory();
    let mut in_core = table(IN_CORE);
    in_core.extend(VENDORS.iter().flat_map(Library::exports).map(|row| row.name_in_core()));
    assert_same(&definitions(&dir.join(CORE)), &in_core, CORE);
    assert_same(&definitions(&dir.join(MAD_CORE)), &table(IN_MAD_CORE), MAD_CORE);
    for (library, dir) in libraries(&dir) {
        let wanted = table(std::slice::from_ref(library));
        assert_same(&definitions(&dir.join(library.link_name())), &wanted, library.soname);
    }
}

#[test]
fn every_symbol_of_rdma_core_is_there_under_its_version() {
    let dir = our_directory();
    for theirs in rdma_core_directories() {
        for (Library { soname, .. }, dir) in libraries(&dir) {
            let ours = definitions(&dir.join(soname));
            let wanted = definitions(&theirs.join(soname));
            assert!(!wanted.is_empty());
            let missing: Vec<_> = (wanted.iter())
                .map(|symbol| symbol.split("@@IBVERBS_PRIVATE").next().unwrap())
                .filter(|symbol| !ours.contains(*symbol))
                .collect();
            assert!(missing.is_empty(), "{soname} lacks {missing:?} of {theirs:?}");
        }
    }
}

#[test]
fn vendor_libraries_bind_all_their_imports_to_ours() {
    for dir in rdma_core_directories() {
        for vendor in ["libmlx5.so.1", "libefa.so.1", "libmlx4.so.1", "libmana.so.1"] {
            let report = stdout(softverbs_run().args(["ldd", "-r"]).arg(dir.join(vendor)));
            assert!(report.contains(CORE), "{report}");
            assert_eq!(report.matches("/libibverbs.so.1").count(), 1, "{report}");
            assert!(!report.contains("undefined") && !report.contains("not found"), "{report}");
        }
    }
}

/// Every child of `run` loads the core, so it must not choose other libraries for them.
#[test]
fn the_core_needs_only_the_c_library() {
    let dynamic = stdout(Command::new("readelf").arg("-d").arg(our_directory().join(CORE)));
    let needed: Vec<_> = dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let glibc = ["[libc.so", "[ld-linux", "[libpthread.so", "[libdl.so", "[libm.so", "[librt.so"];
    assert!(!needed.is_empty());
    assert!(needed.iter().all(|line| glibc.iter().any(|name| line.contains(name))), "{needed:?}");
}

fn build_probe(dir: &Path) -> PathBuf {
    let probe = dir.join("probe");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exports.c");
    stdout(
        Command::new("cc")
            .arg(source)
            .args(["-libverbs", "-lrdmacm", "-libumad", "-ldl", "-o"])
            .arg(&probe),
    );
    probe
}

#[test]
fn functions_that_need_no_device_answer_as_rdma_core_does() {
    let scratch = tempfile::tempdir().unwrap();
    let probe = build_probe(scratch.path());
    let ours = stdout(softverbs_run().arg(&probe));
    for dir in rdma_core_directories() {
        let theirs = stdout(Command::new(&probe).env("LD_LIBRARY_PATH", &dir));
        let missing: Vec<_> =
            theirs.lines().filter(|fact| !ours.lines().any(|our| our == *fact)).collect();
        assert!(theirs.lines().count() > 100);
        assert!(missing.is_empty(), "{dir:?} says {missing:#?}, but softverbs says\n{ours}");
    }
}

#[test]
fn a_refusal_follows_the_function_s_own_convention() {
    let scratch = tempfile::tempdir().unwrap();
    let report = stdout(softverbs_run().arg(build_probe(scratch.path())).arg("refusals"));
    assert_eq!(report.matches(" refused\n").count(), 4, "{report}");
}
