//! Reports a request that uses pages which the program has given up.

use softverbs_os::memory::Release;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_shm::qp::QpRecord;
use softverbs_shm::segment::Segment;

use super::report::report_or_explain;
use crate::Regions;
use crate::log::{Finding, Log};

/// A copy through `key` has reached orphaned pages of the segment's owner.
///
/// If it fills a receive of the QP `receiver`, the report waits until the program polls a receive of that
/// QP. UCX, for one, frees its receive buffers just before it destroys their QP, and a datagram that comes
/// in between does no harm.
#[cold]
pub fn copied_orphaned_pages(
    log: &Log,
    segment: &Segment,
    (key, receiver): (Key, Option<Qpn>),
    release: Release,
    place: Option<&dyn Fn() -> Option<String>>,
) {
    // An XRC completion names a target, which is in no process, so a poll could not find the note.
    let is_xrc = |qp: &QpRecord| qp.identity().is_none_or(|it| it.transport == Transport::XrcRecv);
    match receiver.and_then(|qpn| segment.qp(qpn)).filter(|(_, qp)| !is_xrc(qp)) {
        Some((index, _)) => segment.orphaned_receives.note(index, key, release),
        None => used_orphaned_pages(log, segment, key, release, place),
    }
}

/// A request has used orphaned pages through `key`, which is among `regions`. `place` says where the
/// request was posted.
#[cold]
pub fn used_orphaned_pages(
    log: &Log,
    regions: &dyn Regions,
    key: Key,
    release: Release,
    place: Option<&dyn Fn() -> Option<String>>,
) {
    let Some(region) = regions.find_past_or_present(key) else { return };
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
