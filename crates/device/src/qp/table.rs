//! The QPs of a process, each behind its lock.

use softverbs_os::biased::BiasedLock;
use softverbs_proto::limits::MAX_QP;

use super::context::index_of;
use super::pair::QueuePair;
use crate::carrier::shm::AttemptId;
use crate::process::table::Table;

#[derive(Default)]
#[repr(align(128))]
pub struct QpSlot(pub BiasedLock<Option<Box<QueuePair>>>);

impl QpSlot {
    /// `None` if the slot has no QP.
    #[inline(always)]
    pub fn with<T>(&self, action: impl FnOnce(&mut QueuePair) -> T) -> Option<T> {
        self.0.lock().as_deref_mut().map(action)
    }
}

pub struct QpTable(pub Table<QpSlot>);

impl Default for QpTable {
    fn default() -> Self {
        Self(Table::new(MAX_QP))
    }
}

impl QpTable {
    #[inline(always)]
    pub fn with<T>(&self, index: u32, action: impl FnOnce(&mut QueuePair) -> T) -> Option<T> {
        self.0.get(index)?.with(action)
    }

    /// Runs `action` on the QP that made the attempt, unless that has given it up.
    #[inline(always)]
    pub fn with_attempt<T>(
        &self,
        attempt: AttemptId,
        action: impl FnOnce(&mut QueuePair) -> T,
    ) -> Option<T> {
        let slot = self.0.get(index_of(attempt)).filter(|_| attempt.0 != 0)?;
        slot.0.lock().as_deref_mut().filter(|qp| qp.context.attempt == attempt).map(action)
    }

    pub fn for_each(&self, action: impl Fn(&mut QueuePair)) {
        self.0.iter().for_each(|slot| _ = slot.with(&action));
    }
}
