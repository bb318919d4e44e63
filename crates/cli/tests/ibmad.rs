//! Our libibmad beside the installed one: one C program must print the same with either.

mod common;

use std::fs::{self, File};
use std::io;
use std::process::Command;

use common::Stage;

/// These take other arguments than the dump functions do, and are probed apart.
const NOT_DUMPS: [&str; 3] = ["mad_dump_field", "mad_dump_fields", "mad_dump_val"];

fn stdout(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    assert!(output.status.success(), "{command:?}: {}", output.status);
    Ok(output.stdout.iter().map(|&byte| char::from(byte)).collect())
}

fn installed_dump_functions() -> io::Result<String> {
    let library = stdout(Command::new("cc").arg("-print-file-name=libibmad.so.5"))?;
    let symbols = stdout(Command::new("nm").args(["--dynamic", "--defined-only", library.trim()]))?;
    let names = symbols.split([' ', '@']).filter(|word| word.starts_with("mad_dump_"));
    Ok(names.filter(|name| !NOT_DUMPS.contains(name)).collect::<Vec<_>>().join("\n"))
}

fn compare(topic: &str) -> io::Result<()> {
    let stage = Stage::new()?;
    let probe = stage.add_folder("ibmad", &["-rdynamic", "-libmad", "-libumad", "-ldl"])?;
    let names = stage.path("names");
    fs::write(&names, installed_dump_functions()?)?;
    let on_softverbs = || {
        let mut command = Command::new(stage.path("softverbs"));
        command.args(["run", "--isolate", "--"]);
        command
    };
    let loaded = stdout(on_softverbs().arg("ldd").arg(&probe))?;
    assert!(loaded.contains(softverbs_exports::MAD_CORE), "{loaded}");

    let theirs = stdout(Command::new(&probe).arg(topic).stdin(File::open(&names)?))?;
    let ours = stdout(on_softverbs().arg(&probe).arg(topic).stdin(File::open(&names)?))?;
    assert!(theirs.lines().count() > 10_000);
    let mut context = "";
    for (their_line, our_line) in theirs.lines().zip(ours.lines()) {
        assert_eq!(our_line, their_line, "after {context}");
        if their_line.starts_with("==") || their_line.starts_with("field ") {
            context = their_line;
        }
    }
    assert_eq!(ours.len(), theirs.len());
    Ok(())
}

#[test]
fn every_field_reads_writes_and_prints_the_same() -> io::Result<()> {
    compare("fields")
}

#[test]
fn every_dump_function_prints_the_same() -> io::Result<()> {
    compare("dumps")
}

#[test]
fn every_call_sends_the_same_and_reacts_the_same() -> io::Result<()> {
    compare("calls")
}
