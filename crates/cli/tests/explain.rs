//! Explanations, `--strict` and `softverbs status`, as the users of C programs meet them. The cases
//! are in `c/explain`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("explain", &["-libverbs", "-lrdmacm"])
}
