//! libmlx5, as C programs see it. The cases are in `c/mlx5`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("mlx5", &["-libverbs", "-lmlx5"])
}
