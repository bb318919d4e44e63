//! What adapters offer beyond the basic verbs, as C programs see it. The cases are in `c/features`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("features", &["-libverbs", "-ldl"])
}
