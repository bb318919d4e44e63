//! A request's local buffers, and what they hold.

use std::ops::Range;
use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{Shareable, page_size, pages, read_bytes};
use softverbs_os::memory::{PageMap, Pages, Release, mark_payload_initialised};
use softverbs_os::{checkers, pinned};
use softverbs_proto::ids::Key;
use softverbs_proto::region::{Access, RegionKind};
use softverbs_proto::work::Sge;

use crate::Regions;

/// An SGE, by the addresses that its bytes have in the process.
#[derive(Clone)]
pub struct Buffer {
    pub key: Key,
    pub bytes: Range<u64>,
}

impl Buffer {
    /// It leaves out the SGEs that name no registered memory.
    pub fn all_of(regions: &dyn Regions, sges: &[Sge]) -> Box<[Self]> {
        let find = |sge: &Sge| {
            let region = regions.find(sge.lkey).filter(|it| it.kind == RegionKind::Memory)?;
            let start = region.translate(region.pd, Access::empty(), sge.addr, sge.length).ok()?;
            Some(Self { key: sge.lkey, bytes: start..start + u64::from(sge.length) })
        };
        sges.iter().filter(|sge| sge.length > 0).filter_map(find).collect()
    }

    pub fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

/// `None` if the memory is no longer registered, or not there.
pub fn checksum(regions: &dyn Regions, buffers: &[Buffer]) -> Option<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for Buffer { key, bytes } in buffers {
        let mut outcome = None;
        regions.with_pages(*key, &mut |map| outcome = add_bytes(&mut hasher, map, bytes));
        outcome?;
    }
    Some(hasher.finalize())
}

fn add_bytes(hasher: &mut crc32fast::Hasher, map: &PageMap, bytes: &Range<u64>) -> Option<()> {
    const STEP: usize = 1024;
    let (shared, mut copy) = (<[AtomicU8; STEP]>::zeroed(), [0; STEP]);
    for address in bytes.clone().step_by(STEP) {
        let shared = &shared[..STEP.min((bytes.end - address) as usize)];
        // SAFETY: the range is registered. Should that end meanwhile, the load is guarded.
        checkers::unreported(|| unsafe { pinned::load(map, shared, address, drop) }).ok()?;
        mark_payload_initialised(shared);
        read_bytes(&mut copy, shared);
        hasher.update(&copy[..shared.len()]);
    }
    Some(())
}

/// The call that has released any of the buffer's pages since they were registered.
pub fn released_by(regions: &dyn Regions, Buffer { key, bytes }: &Buffer) -> Option<Release> {
    let (byte, mut release) = ([AtomicU8::new(0)], None);
    regions.with_pages(*key, &mut |map| {
        let pages = pages(bytes.start, bytes.end - bytes.start).step_by(page_size());
        for page in pages.take_while(|_| map.get() != Pages::InPlace) {
            let (address, note) = (page.max(bytes.start), |it| release = Some(it));
            // SAFETY: as in `add_bytes`.
            let _ = checkers::unreported(|| unsafe { pinned::load(map, &byte, address, note) });
        }
    });
    release
}
