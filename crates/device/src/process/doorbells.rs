//! Queues that the program fills by itself. It rings their doorbells with plain stores, which wake
//! nobody, so the progress thread has to look.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;

/// Names a receive queue or an SRQ in this process.
pub type ReceiveQueueId = u32;

/// What a vendor library does about its queues.
pub trait Doorbells: Send + Sync {
    /// Posts what has been rung, and returns whether there was any. Receive queues have no register
    /// that tells of news, so they are left out unless `with_receives`. The caller holds no lock.
    fn serve(&self, with_receives: bool) -> bool;

    /// Does that for one receive queue, which a message has found empty. The caller holds the lock
    /// of a QP's record.
    fn fetch_receives(&self, queue: ReceiveQueueId) -> bool;
}

#[derive(Default)]
pub struct DoorbellList {
    all: ArcSwap<Vec<Arc<dyn Doorbells>>>,
    /// Spares other programs the look at the list.
    was_used: AtomicBool,
}

impl DoorbellList {
    pub fn add(&self, new: &Arc<dyn Doorbells>) {
        self.was_used.store(true, Ordering::Relaxed);
        self.all.rcu(|all| [&all[..], std::slice::from_ref(new)].concat());
    }

    /// Takes back one [`Self::add`].
    pub fn remove(&self, old: &Arc<dyn Doorbells>) {
        self.all.rcu(|all| {
            let mut rest = all.to_vec();
            all.iter().position(|it| Arc::ptr_eq(it, old)).map(|at| rest.remove(at));
            rest
        });
    }

    pub fn is_empty(&self) -> bool {
        !self.was_used.load(Ordering::Relaxed) || self.all.load().is_empty()
    }

    pub fn serve(&self, with_receives: bool) -> bool {
        !self.is_empty()
            && self.all.load().iter().fold(false, |any, it| it.serve(with_receives) | any)
    }

    pub fn fetch_receives(&self, queue: ReceiveQueueId) -> bool {
        !self.is_empty() && self.all.load().iter().any(|it| it.fetch_receives(queue))
    }
}
