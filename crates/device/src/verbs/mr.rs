//! Memory regions.

use softverbs_os::memory;
use softverbs_proto::ids::Key;
use softverbs_proto::region::{Access, Region};
use softverbs_shm::keys::index_of;

use super::pd::Pd;
use crate::Error;

/// Once it has been dropped, nothing touches the memory through it.
pub struct Mr {
    pd: Pd,
    key: Key,
}

impl Mr {
    /// Registers `len` bytes at `address`, which requests then name from `iova` on.
    ///
    /// # Safety
    /// Until the region is dropped, the adapter may read those addresses at any time, and write
    /// them if `access` has `LOCAL_WRITE`.
    pub unsafe fn new(
        pd: &Pd,
        address: u64,
        len: u64,
        iova: u64,
        access: Access,
    ) -> Result<Self, Error> {
        let node = pd.node()?;
        let region = Region::new(pd.id(), address, len, iova, access)?;
        if access.contains(Access::ON_DEMAND) {
            return Err(Error::Unsupported("on-demand paging"));
        }
        if access.contains(Access::FLUSH_PERSISTENT) {
            return Err(Error::Unsupported("flushing to persistent memory"));
        }
        memory::fault_in(address, len, access.contains(Access::LOCAL_WRITE))?;
        let key = node.numbers.take_key()?;
        node.segment.keys[index_of(key)].publish(key, &region);
        Ok(Self { pd: pd.clone(), key })
    }

    /// A region for local buffers that read as zeros and forget what is written, at any address.
    pub fn null(pd: &Pd) -> Result<Self, Error> {
        let node = pd.node()?;
        let (region, key) = (node.null_region(pd.id())?, node.numbers.take_key()?);
        node.segment.keys[index_of(key)].publish(key, &region);
        Ok(Self { pd: pd.clone(), key })
    }

    /// A region is in use while a window is bound to it.
    pub fn check_unused(&self) -> Result<(), Error> {
        if self.pd.node().is_ok_and(|node| node.has_windows_on(self.key)) {
            Err(Error::InUse("memory region"))
        } else {
            Ok(())
        }
    }

    /// Both the L_Key and the R_Key.
    pub fn key(&self) -> Key {
        self.key
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Ok(node) = self.pd.node() {
            node.catch_up();
            node.segment.keys[index_of(self.key)].withdraw();
            node.unbind_windows_on(self.key);
            node.wait_for_copies();
            node.numbers.give_back_key(self.key);
        }
    }
}
