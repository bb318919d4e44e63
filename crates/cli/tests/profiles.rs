//! The vendors' profiles and `--adapter FILE`, as C programs see them. The cases are in `c/profiles`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("profiles", &["-libverbs", "-lrdmacm", "-libumad"])
}
