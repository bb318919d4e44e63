//! Fault rules, as C programs see them. The cases are in `c/faults`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("faults", &["-libverbs", "-lrdmacm"])
}
