//! How much of each adapter is in use, and how much memory this process has locked.
//!
//! [`super::numbers`] enforces the engine's own limits. These are the lower ones of a profile, which
//! the processes of a host share. A figure that has been lowered to the engine's is higher on the
//! hardware, so each process counts against it by itself.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use softverbs_observe::Error;
use softverbs_os::Errno;
use softverbs_os::fabric::{Fabric, Usage};
use softverbs_os::fork::Generation;
use softverbs_os::mapping::page_size;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::profile::{Driver, Limits, SOFT};
use softverbs_proto::qp::QpCap;

/// The bytes that a queue's entries take on common adapters, and so lock.
pub const CQE_SIZE: u64 = 64;
const SEGMENT_SIZE: u64 = 16;
/// A send request's opcode, flags and remote address.
const SEND_HEADER_SIZE: u64 = 48;

/// The same for a receive queue.
pub fn receive_queue_size(depth: u32, max_sge: u32) -> u64 {
    u64::from(depth) * (u64::from(max_sge) * SEGMENT_SIZE).next_power_of_two()
}

/// And for both queues of a QP.
pub fn qp_size(cap: &QpCap) -> u64 {
    let data = (u64::from(cap.max_send_sge) * SEGMENT_SIZE).max(cap.max_inline_data.into());
    u64::from(cap.max_send_wr) * (SEND_HEADER_SIZE + data).next_multiple_of(64)
        + receive_queue_size(cap.max_recv_wr, cap.max_recv_sge)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Qp,
    Cq,
    Srq,
    Pd,
    Ah,
    Mr,
    Mw,
    /// In bytes.
    DeviceMemory,
    /// `max_dest_rd_atomic`, summed over the QPs.
    ResponderResources,
}

const RESOURCES: usize = Resource::ResponderResources as usize + 1;
const _: () = assert!(RESOURCES <= Usage::COLUMNS);

impl Resource {
    fn limit(self, limits: &Limits) -> (&'static str, u32) {
        match self {
            Self::Qp => ("queue pairs", limits.max_qp),
            Self::Cq => ("completion queues", limits.max_cq),
            Self::Srq => ("shared receive queues", limits.max_srq),
            Self::Pd => ("protection domains", limits.max_pd),
            Self::Ah => ("address handles", limits.max_ah),
            Self::Mr => ("memory regions", limits.max_mr),
            Self::Mw => ("memory windows", limits.max_mw),
            Self::DeviceMemory => ("bytes of device memory", limits.max_dm_size),
            Self::ResponderResources => (
                "responder resources for all QPs together (max_res_rd_atom)",
                limits.max_res_rd_atom,
            ),
        }
    }

    /// Whether the processes of a host share the adapter's limit.
    fn is_shared_on(self, adapter: Adapter) -> bool {
        // EFA has one entry for all the handles that lead to a GID, so its limit is not on their sum.
        self.limit(&adapter.profile.limits).1 < self.limit(&SOFT.limits).1
            && !(self == Self::Ah && adapter.is_efa())
    }
}

/// A count for each resource of each adapter, and then the bytes that are locked.
type Counts = Arc<[AtomicU64]>;

pub struct Quotas {
    counts: Counts,
    /// For each adapter that has been opened and has a vendor's limits, the counts of the whole host.
    hosts: [OnceLock<Arc<Usage>>; MAX_ADAPTERS as usize],
    generation: Generation,
    memlock: Option<u64>,
}

/// A part of a quota, which goes back when this is dropped.
#[derive(Default)]
pub struct Share(Option<Part>);

enum Part {
    OfProcess { counts: Counts, index: usize, amount: u64 },
    OfHost { usage: Arc<Usage>, resource: Resource, amount: u32, generation: Generation },
}

impl Quotas {
    pub fn new(memlock: Option<u64>) -> Self {
        let counts = (0..=usize::from(MAX_ADAPTERS) * RESOURCES).map(|_| AtomicU64::new(0));
        let hosts = [const { OnceLock::new() }; _];
        Self { counts: counts.collect(), hosts, generation: Generation::current(), memlock }
    }

    /// For an adapter that is being opened, by its first port.
    pub fn open(
        &self,
        fabric: &Fabric,
        adapter: Adapter,
        wire: Option<IpAddr>,
    ) -> Result<(), Errno> {
        let host = &self.hosts[usize::from(adapter.index)];
        if adapter.profile.driver != Driver::Soft && host.get().is_none() {
            let name = format!("{}-{:016x}", adapter.profile.name, adapter.guid());
            let _ = host.set(Arc::new(fabric.usage(&name, wire)?));
        }
        Ok(())
    }

    pub fn take(&self, adapter: Adapter, resource: Resource, amount: u32) -> Result<Share, Error> {
        if adapter.profile.driver == Driver::Soft && resource != Resource::DeviceMemory {
            return Ok(Share::default());
        }
        let (what, limit) = resource.limit(&adapter.profile.limits);
        // An adapter that reports no such budget has enough for all its QPs.
        if matches!((resource, limit), (Resource::ResponderResources, 0)) {
            return Ok(Share::default());
        }
        let (device, generation) = (usize::from(adapter.device_index()), self.generation);
        // A forked child may allocate device memory, but does not have the host's counts.
        let is_shared = resource.is_shared_on(adapter) && generation.is_current();
        let Some(usage) = self.hosts[device].get().filter(|_| is_shared) else {
            let index = device * RESOURCES + resource as usize;
            return (self.add(index, amount.into(), limit.into()))
                .map_err(|_| Error::Exhausted(what, limit));
        };
        match usage.add(resource as usize, amount, limit) {
            Ok(()) => {
                Ok(Share(Some(Part::OfHost { usage: usage.clone(), resource, amount, generation })))
            }
            Err(0) => Err(Error::Exhausted(what, limit)),
            Err(others) => Err(Error::ExhaustedOnHost { what, limit, others }),
        }
    }

    /// Linux counts whole pages, and counts a page again for each object that pins it.
    pub fn lock(&self, address: u64, len: u64) -> Result<Share, Error> {
        let Some(limit) = self.memlock.filter(|_| len > 0) else { return Ok(Share::default()) };
        let page = page_size() as u64;
        let wanted = (address % page).saturating_add(len).div_ceil(page).saturating_mul(page);
        self.add(self.counts.len() - 1, wanted, limit).map_err(|locked| Error::LockedMemory {
            setting: "--memlock",
            wanted,
            locked,
            limit,
        })
    }

    /// The error is how much is in use.
    fn add(&self, index: usize, amount: u64, limit: u64) -> Result<Share, u64> {
        let sum = |used: u64| used.checked_add(amount).filter(|&sum| sum <= limit);
        self.counts[index].fetch_update(Ordering::Relaxed, Ordering::Relaxed, sum)?;
        Ok(Share(Some(Part::OfProcess { counts: self.counts.clone(), index, amount })))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        match &self.0 {
            Some(Part::OfProcess { counts, index, amount }) => {
                counts[*index].fetch_sub(*amount, Ordering::Relaxed);
            }
            Some(Part::OfHost { usage, resource, amount, generation })
                if generation.is_current() =>
            {
                usage.subtract(*resource as usize, *amount);
            }
            _ => {}
        }
    }
}
