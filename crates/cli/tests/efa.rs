//! The EFA adapter, SRD and libefa, as C programs see them. The cases are in `c/efa`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("efa", &["-libverbs", "-lefa"])
}
