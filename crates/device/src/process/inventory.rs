//! Whose the protection domains and the queues of a process are, for `rdma resource`.
//!
//! Nothing else needs to know that, since each object holds on to its context.

use std::collections::BTreeMap;

use softverbs_netlink::SrqType;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::PdId;
use softverbs_shm::chunks::Extent;

use super::contexts::OpenContext;

#[derive(Clone, Copy)]
pub struct Owner {
    /// The GUID of the device's first port.
    pub device: u64,
    /// The serial number of the context.
    pub context: u64,
}

impl From<&OpenContext> for Owner {
    fn from(context: &OpenContext) -> Self {
        Self { device: context.adapter.guid(), context: context.serial }
    }
}

#[derive(Clone, Copy)]
pub struct ListedSrq {
    pub pd: PdId,
    pub kind: SrqType,
    pub queue: Extent,
}

/// Each by its number in the process. The connection manager's own domain is not listed.
#[derive(Clone, Default)]
pub struct Objects {
    pub pds: BTreeMap<u32, Owner>,
    pub cqs: BTreeMap<u32, Owner>,
    pub srqs: BTreeMap<u32, ListedSrq>,
}

/// Whoever holds it takes no other lock.
pub type Inventory = Lock<Objects>;
