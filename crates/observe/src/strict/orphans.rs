//! Reports a request that uses pages which the program has given up.

use softverbs_os::memory::Release;
use softverbs_proto::ids::Key;
use softverbs_shm::segment::Segment;

use super::report::report_or_explain;
use crate::journal::ProcessName;
use crate::log::{Finding, Log};

/// A copy through `key`, which is of `segment`, has reached orphaned pages. `place` says where the
/// request was posted.
#[cold]
pub fn used_orphaned_pages(
    log: &Log,
    segment: &Segment,
    key: Key,
    release: Release,
    place: Option<&dyn Fn() -> Option<String>>,
) {
    let Some(region) = segment.region(key) else { return };
    let what = format!("a request used key {:#x} of {}", key.0, ProcessName::owner_of(segment));
    let why = format!(
        "after the {} bytes at {:#x} were registered, {} released pages of them, so the request \
         reached the old pages and not what is at that address now; deregister memory before \
         releasing it, and have a registration cache forget it",
        region.len,
        region.address,
        release.call()
    );
    report_or_explain(log, Finding { topic: "orphaned pages", what, why }, || place?());
}
