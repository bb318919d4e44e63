//! The QPs of a process, each behind its lock.

use softverbs_os::biased::BiasedLock;
use softverbs_os::sync::BriefGuard;
use softverbs_proto::limits::MAX_QP;

use super::context::index_of;
use super::pair::QueuePair;
use crate::carrier::shm::AttemptId;
use crate::process::table::Table;

#[derive(Default)]
#[repr(align(128))]
pub struct QpSlot(BiasedLock<Option<Box<QueuePair>>>);

pub type QpGuard<'a> = BriefGuard<'a, Option<Box<QueuePair>>>;

impl QpSlot {
    #[inline(always)]
    pub fn lock(&self) -> QpGuard<'_> {
        for_any_change(self.0.lock())
    }

    pub fn try_lock(&self) -> Option<QpGuard<'_>> {
        self.0.try_lock().map(for_any_change)
    }

    /// Unlike the others, this leaves [`QueuePair::is_unobstructed`] for its caller to keep true.
    #[inline(always)]
    pub(super) fn lock_for_lone_send(&self) -> QpGuard<'_> {
        self.0.lock()
    }

    /// `None` if the slot has no QP.
    #[inline(always)]
    pub fn with<T>(&self, action: impl FnOnce(&mut QueuePair) -> T) -> Option<T> {
        self.lock().as_deref_mut().map(action)
    }
}

#[inline(always)]
fn for_any_change(mut guard: QpGuard<'_>) -> QpGuard<'_> {
    guard.iter_mut().for_each(|qp| qp.is_unobstructed = false);
    guard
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
        slot.lock().as_deref_mut().filter(|qp| qp.context.attempt == attempt).map(action)
    }

    pub fn for_each(&self, action: impl Fn(&mut QueuePair)) {
        self.0.iter().for_each(|slot| _ = slot.with(&action));
    }
}
