//! The behaviour of libibverbs and the adapter, as C programs see it. The cases are in `c/verbs`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("verbs", &["-libverbs"])
}
