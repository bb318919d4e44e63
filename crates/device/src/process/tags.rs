//! The state of this process's tag-matching SRQs. Only its own threads match, never a sender.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_os::sync::Lock;
use softverbs_proto::ids::{PdId, Qpn};
use softverbs_proto::tags::{Rendezvous, TagList};
use softverbs_proto::work::{CompletionOpcode, Sge};
use softverbs_shm::chunks::Extent;

/// A buffer that waits for a tag.
pub struct Tagged {
    pub wr_id: u64,
    pub sges: Box<[Sge]>,
}

impl Tagged {
    pub fn room(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }
}

/// What has become of the first fragment of a message.
pub enum Arrival {
    /// It fills an ordinary receive, which completes with this opcode.
    Ordinary(CompletionOpcode),
    Matched(Tagged),
}

#[derive(Default)]
pub struct Matching {
    pub list: TagList<Tagged>,
    /// The messages that have more fragments to come.
    pub arriving: BTreeMap<Qpn, Arrival>,
    /// The reads that each QP has yet to start.
    pub rendezvous: BTreeMap<Qpn, Vec<(Tagged, Rendezvous)>>,
}

pub struct Tags {
    pub pd: PdId,
    pub matching: Lock<Matching>,
}

impl Tags {
    /// Forgets the message that a QP was in the midst of, and gives its tagged buffer if it had one.
    pub fn interrupt(&self, qpn: Qpn) -> Option<Tagged> {
        match self.matching.lock().arriving.remove(&qpn)? {
            Arrival::Matched(buffer) => Some(buffer),
            Arrival::Ordinary(_) => None,
        }
    }
}

/// By the place of their SRQ's ordinary receives.
#[derive(Default)]
pub struct TagLists(Lock<BTreeMap<u32, Arc<Tags>>>);

impl TagLists {
    pub fn add(&self, queue: Extent, pd: PdId) -> Arc<Tags> {
        let tags = Arc::new(Tags { pd, matching: Lock::default() });
        self.0.lock().insert(queue.0, tags.clone());
        tags
    }

    pub fn remove(&self, queue: Extent) {
        self.0.lock().remove(&queue.0);
    }

    pub fn get(&self, queue: Extent) -> Option<Arc<Tags>> {
        self.0.lock().get(&queue.0).cloned()
    }
}
