//! What a host's tools rely on, as C programs see it: `NETLINK_RDMA` and `hw_counters`. The cases are in
//! `c/host`.

mod common;

fn main() -> std::io::Result<std::process::ExitCode> {
    common::cases::main("host", &["-libverbs"])
}
