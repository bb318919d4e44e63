//! libibumad, and verbs traffic on a subnet that is changed under it. The cases are in `c/management`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("management", &["-libverbs", "-libumad", "-lrdmacm"])
}
