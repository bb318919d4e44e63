//! The behaviour of librdmacm, as C programs see it. The cases are in `c/cm`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("cm", &["-lrdmacm", "-libverbs", "-ldl"])
}
