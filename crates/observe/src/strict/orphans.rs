//! Reports a request that uses pages which the program has given up.

use softverbs_os::memory::Release;
use softverbs_proto::ids::Key;

use super::report::report_or_explain;
use crate::Regions;
use crate::log::{Finding, Log};

/// A copy through `key`, which is among `regions`, has reached orphaned pages. `place` says where the
/// request was posted.
#[cold]
pub fn used_orphaned_pages(
    log: &Log,
    regions: &dyn Regions,
    key: Key,
    release: Release,
    place: Option<&dyn Fn() -> Option<String>>,
) {
    let Some(region) = regions.find(key) else { return };
    let what = format!("a request used key {:#x} of {}", key.0, regions.owner());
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
