//! A process's memory regions by their keys, as explanations and checks need them.

use softverbs_os::memory::PageMap;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Region;
use softverbs_shm::keys::index_of;
use softverbs_shm::segment::Segment;

use crate::journal::ProcessName;

/// The simulated adapter keeps them in a [`Segment`]. A real adapter chooses its own keys, so
/// `--real` keeps a table for each.
pub trait Regions: Send + Sync {
    fn owner(&self) -> ProcessName;

    fn find(&self, key: Key) -> Option<Region>;

    /// It also finds a region that has been deregistered lately.
    fn find_past_or_present(&self, key: Key) -> Option<Region>;

    /// Calls `action` with the map of the region's pages, if the key has a region.
    fn with_pages(&self, key: Key, action: &mut dyn FnMut(&PageMap));
}

impl Regions for Segment {
    fn owner(&self) -> ProcessName {
        ProcessName::owner_of(self)
    }

    fn find(&self, key: Key) -> Option<Region> {
        self.region(key)
    }

    fn find_past_or_present(&self, key: Key) -> Option<Region> {
        self.keys.get(index_of(key))?.find_past_or_present(key)
    }

    fn with_pages(&self, key: Key, action: &mut dyn FnMut(&PageMap)) {
        if self.region(key).is_some() {
            action(self.page_map(key));
        }
    }
}
