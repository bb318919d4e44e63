//! Programs that are built with ThreadSanitizer. The cases are in `c/tsan`, and a report fails one.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("tsan", &["-fsanitize=thread", "-lrdmacm", "-libverbs"])
}
