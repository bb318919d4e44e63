//! Notices a send buffer that changes while its request is outstanding.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{Shareable, read_bytes};
use softverbs_os::pinned;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::work::Sge;
use softverbs_shm::qp::Identity;
use softverbs_shm::segment::Segment;

use super::report::report;
use crate::log::Log;

/// What a request's buffers held when it was posted.
pub struct Buffers {
    sges: Box<[Sge]>,
    checksum: u32,
    /// `None` if the request is for its own QP, so that what arrives there is no reply.
    arrivals: Option<(Psn, u64)>,
}

impl Buffers {
    pub fn note(segment: &Segment, qpn: Qpn, target: Qpn, sges: &[Sge]) -> Option<Self> {
        let (identity, arrivals) = arrivals(segment, qpn)?;
        let arrivals = (target != qpn).then_some(arrivals);
        Some(Self { sges: sges.into(), checksum: checksum(segment, &identity, sges)?, arrivals })
    }

    pub fn check_unchanged(&self, log: &Log, qpn: Qpn, wr_id: u64) {
        let segment = &*log.segment;
        let Some((identity, now)) = arrivals(segment, qpn) else { return };
        // A reply shows as surely as a completion that the adapter is done with the buffer.
        if self.arrivals.is_none_or(|then| then == now)
            && checksum(segment, &identity, &self.sges).is_some_and(|sum| sum != self.checksum)
        {
            let why = format!(
                "its send buffer at {:#x} was changed before its completion was polled, and an \
                 adapter may read it until then; wait for the completion, or send it inline",
                self.sges.first().map_or(0, |sge| sge.addr)
            );
            report(log, format!("a request (wr_id {wr_id}) on QP {qpn}"), why);
        }
    }
}

/// A QP, and something that changes whenever a request arrives at it.
fn arrivals(segment: &Segment, qpn: Qpn) -> Option<(Identity, (Psn, u64))> {
    let qp = segment.qp(qpn)?.1.snapshot()?;
    let queue = segment.receive_queue(qp.identity.receive_queue);
    let consumed = queue.map_or(0, |queue| queue.posts().saturating_sub(queue.len()));
    Some((qp.identity, (qp.progress.expected_psn, consumed)))
}

/// `None` if the memory is not registered, or not there.
fn checksum(segment: &Segment, qp: &Identity, sges: &[Sge]) -> Option<u32> {
    const STEP: usize = 1024;
    let (shared, mut bytes) = (<[AtomicU8; STEP]>::zeroed(), [0; STEP]);
    let mut hasher = crc32fast::Hasher::new();
    for sge in sges.iter().filter(|sge| sge.length > 0) {
        let region = segment.region(sge.lkey)?;
        for offset in (0..sge.length as usize).step_by(STEP) {
            let len = STEP.min(sge.length as usize - offset);
            let address = sge.addr.wrapping_add(offset as u64);
            let address = region.translate(qp.pd, Default::default(), address, len as u32).ok()?;
            // SAFETY: the range is registered. Should that end meanwhile, the load is guarded.
            unsafe { pinned::load(segment.page_map(sge.lkey), &shared[..len], address, drop) }
                .ok()?;
            read_bytes(&mut bytes, &shared[..len]);
            hasher.update(&bytes[..len]);
        }
    }
    Some(hasher.finalize())
}
