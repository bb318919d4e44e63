//! `softverbs bench` runs every case to the end. Its figures are not judged here.

use std::process::Command;

const SOFTVERBS: &str = env!("CARGO_BIN_EXE_softverbs");

/// The report of a run that succeeds in silence and leaves nothing behind.
fn report(command: &mut Command) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let runtime = scratch.path().join("run");
    let output = command.env("SOFTVERBS_DIR", &runtime).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(runtime.read_dir().unwrap().count(), 0);
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn json_has_consistent_figures_for_every_case() {
    let text = report(Command::new(SOFTVERBS).args(["bench", "--json"]));
    let json: serde_json::Value = serde_json::from_str(&text).unwrap();
    let rows = json["results"].as_array().unwrap();
    for operation in ["send", "write", "read"] {
        assert_eq!(rows.iter().filter(|row| row["operation"] == operation).count(), 4, "{text}");
    }
    for row in rows {
        let figure = |name| row[name].as_f64().unwrap();
        let bytes = figure("bytes_per_second") / figure("messages_per_second");
        assert!(
            figure("latency_us") > 0.0 && (bytes / figure("bytes") - 1.0).abs() < 0.05,
            "{row}"
        );
    }
}

#[test]
fn the_table_is_complete_on_one_core_and_a_small_adapter() {
    let core = rustix::thread::sched_getcpu().to_string();
    // This adapter has a smaller MTU, and serves fewer reads, than the benchmark would take.
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core, SOFTVERBS, "bench"]).env("SOFTVERBS_ADAPTER", "mthca");
    let table = report(&mut command);
    assert_eq!(table.lines().filter(|line| line.ends_with(" MB/s")).count(), 12, "{table}");
}
