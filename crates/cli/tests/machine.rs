//! `/sys` and `/dev` as C programs see them. The cases are in `c/machine`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("machine", &["-libverbs", "-ldl"])
}
