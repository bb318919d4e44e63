//! The receive queue of a QP, and shared receive queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use softverbs_os::sync::Lock;
use softverbs_proto::ids::PdId;
use softverbs_proto::work::Status;
use softverbs_shm::chunks::Extent;
use softverbs_sys::{Slot, ibv_srq};

use super::context::Context;
use super::handle::Handle;
use crate::history::History;
use crate::process::NEVER;

pub struct ReceiveQueue {
    /// The provider's function that posts to it.
    pub post: Slot,
    /// The epoch of the fault rules in which a receive needs no closer look, if there is one.
    pub posts_freely_in: AtomicU64,
    pub history: History,
    pub depth: u32,
    /// What the program was told, which `--chaos` may make less than the provider's.
    pub max_sge: u32,
    pub pd: PdId,
    /// Its name in the checks of `--strict`.
    pub id: Extent,
    /// The receives that a rule has spoiled, each by its id and with the status that it is to have.
    pub injected: Lock<Vec<(u64, Status)>>,
}

// SAFETY: `post` is only called, and providers take calls from any thread.
unsafe impl Send for ReceiveQueue {}
// SAFETY: as above.
unsafe impl Sync for ReceiveQueue {}

impl ReceiveQueue {
    pub fn new(post: Slot, pd: PdId, depth: u32, max_sge: u32) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self {
            post,
            posts_freely_in: NEVER.into(),
            history: History::new(depth, max_sge, true),
            depth,
            max_sge,
            pd,
            id: Extent(COUNT.fetch_add(1, Ordering::Relaxed)),
            injected: Lock::default(),
        }
    }
}

pub struct Srq {
    pub queue: ReceiveQueue,
    pub context: Arc<Context>,
    pub handle: Handle,
    /// The completions that were polled for QPs which have since been reset or destroyed.
    polled_earlier: AtomicU32,
}

impl Srq {
    pub fn new(context: Arc<Context>, srq: *mut ibv_srq, queue: ReceiveQueue) -> Self {
        Self { queue, context, handle: Handle::new(srq), polled_earlier: AtomicU32::new(0) }
    }

    pub fn polled_earlier(&self) -> u32 {
        self.polled_earlier.load(Ordering::Relaxed)
    }

    pub fn add_polled(&self, count: u32) {
        self.polled_earlier.fetch_add(count, Ordering::Relaxed);
    }
}
