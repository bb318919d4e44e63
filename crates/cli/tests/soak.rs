//! Processes that work while others are stopped and killed. The cases are in `c/soak`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("soak", &["-libverbs"])
}
