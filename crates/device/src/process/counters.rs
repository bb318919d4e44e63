//! What completion counters count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::work::{CompletionOpcode, Status};

bitflags::bitflags! {
    /// The kinds of request that a counter can be attached for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Counted: u32 {
        const SEND = 1;
        const RECEIVE = 1 << 1;
        const READ = 1 << 2;
        const WRITE = 1 << 4;
    }
}

#[derive(Default)]
pub struct Counts {
    /// Successes count by their length. Errors always count once.
    pub counts_bytes: bool,
    pub successes: AtomicU64,
    pub errors: AtomicU64,
}

impl Counts {
    pub fn add(&self, status: Status, len: u32) {
        let (value, amount) = match status {
            Status::Success if self.counts_bytes => (&self.successes, len.into()),
            Status::Success => (&self.successes, 1),
            _ => (&self.errors, 1),
        };
        // Release: pairs with `Counter::read`, and publishes the request's data.
        value.fetch_add(amount, Ordering::Release);
    }
}

/// The counters that are attached to a QP.
#[derive(Default)]
pub struct Attachments(pub Vec<(Counted, Arc<Counts>)>);

impl Attachments {
    pub fn covers(&self, kinds: Counted) -> bool {
        self.0.iter().any(|(counted, _)| counted.intersects(kinds))
    }

    /// The counter for such requests of the send queue, signalled or not.
    #[inline(never)]
    pub fn of_request(&self, opcode: CompletionOpcode) -> Option<&Counts> {
        let kind = match opcode {
            CompletionOpcode::Send => Counted::SEND,
            CompletionOpcode::Read => Counted::READ,
            CompletionOpcode::Write => Counted::WRITE,
            _ => return None,
        };
        self.0.iter().find(|(counted, _)| counted.contains(kind)).map(|(_, counts)| &**counts)
    }
}
