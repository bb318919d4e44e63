//! `--chaos`, `softverbs explore` and the races that `--strict` finds. The cases are in `c/races`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("races", &["-libverbs", "-lrdmacm"])
}
