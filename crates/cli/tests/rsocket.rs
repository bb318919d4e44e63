//! rsocket as C programs see it. The cases are in `c/rsocket`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("rsocket", &["-lrdmacm", "-libverbs", "-ldl"])
}
