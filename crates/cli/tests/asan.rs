//! What AddressSanitizer reports of buffers in flight. The cases are in `c/checkers`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("checkers", &["-fsanitize=address", "-libverbs"])
}
