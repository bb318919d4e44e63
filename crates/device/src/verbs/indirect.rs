//! Indirect keys, which give other addresses and rights to the memory of a region.

use softverbs_observe::Error;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::window::Binding;

use super::pd::Pd;
use crate::carrier::quiesce;
use crate::runtime;

/// It grants nothing once its region is deregistered, or it has been dropped.
pub struct IndirectMr {
    pd: Pd,
    key: Key,
}

impl IndirectMr {
    /// Requests name the bytes of `binding` from `iova` on, under a key that has the low byte of the
    /// binding's. Those that lie outside the region stay out of reach.
    pub fn new(pd: &Pd, binding: &Binding, iova: u64) -> Result<Self, Error> {
        let process = pd.process()?;
        let free = process.numbers.take_key()?;
        let access = binding.access & (Access::REMOTE | Access::LOCAL_WRITE);
        match process.windows.add_indirect(free, pd.id(), &Binding { access, ..*binding }, iova) {
            Some(key) => Ok(Self { pd: pd.clone(), key }),
            None => {
                process.numbers.give_back_key(free);
                Err(Error::Invalid("the key's list must name a region of its PD"))
            }
        }
    }

    pub fn key(&self) -> Key {
        self.key
    }
}

impl Drop for IndirectMr {
    fn drop(&mut self) {
        if let Ok(runtime) = self.pd.runtime() {
            let process = runtime.process();
            runtime::catch_up(runtime);
            process.windows.remove(self.key, || ());
            quiesce::wait_for_copies(&runtime.endpoint);
            process.scheduled(|scheduler, outlet, _| scheduler.flush_stores(self.key, outlet));
            process.numbers.give_back_key(self.key);
        }
    }
}
