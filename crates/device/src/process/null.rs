//! The memory behind null regions. With real addresses, they need no case of their own in a copy.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::Mapping;
use softverbs_os::{Errno, memory};
use softverbs_proto::ids::PdId;
use softverbs_proto::limits::MAX_MESSAGE;
use softverbs_proto::region::{Access, Region, RegionKind};

/// Zeros, then a sink. Messages are copied in fragments, so only the start of each is ever touched.
#[derive(Default)]
pub struct NullMemory(OnceLock<Mapping>);

impl NullMemory {
    pub fn region(&self, pd: PdId) -> Result<Region, Errno> {
        let len = u64::from(MAX_MESSAGE);
        let memory = match self.0.get() {
            Some(memory) => memory,
            None => Mapping::sparse(2 * len as usize).map(|new| self.0.get_or_init(|| new))?,
        };
        let address = memory.slice::<AtomicU8>(0, 1).unwrap_or_default().as_ptr() as u64;
        memory::fault_in(address, 1, false)?;
        let (kind, access) = (RegionKind::Null, Access::LOCAL_WRITE);
        Ok(Region { kind, pd, access, iova: address + len, address, len })
    }
}
