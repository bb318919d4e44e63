//! Explains why a request fails on a path that takes time.

use std::time::Duration;

use softverbs_os::Errno;
use softverbs_proto::qp::QpAttr;
use softverbs_proto::retry::total_timeout;

/// `delay` is that of the cables there and back, in nanoseconds.
pub fn too_far(attr: &QpAttr, delay: u64) -> String {
    let delay = Duration::from_nanos(delay);
    format!("its answer needs at least {delay:.1?} on this path, {}", patience(attr))
}

pub fn starved(attr: &QpAttr) -> String {
    format!(
        "its share of the links is too small for one packet to pass in time, {}",
        patience(attr)
    )
}

fn patience(attr: &QpAttr) -> String {
    format!(
        "but timeout {} and retry_cnt {} give up after {:.1?}; raise the timeout",
        attr.timeout,
        attr.retry_cnt,
        total_timeout(attr).unwrap_or(Duration::MAX)
    )
}

pub fn unshared(errno: Errno) -> String {
    format!(
        "the file in which processes share the links cannot be written: {errno}; free some \
         descriptors, or space in the runtime directory"
    )
}
