//! Completion counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::context::{Context, Shared};
use crate::error::{Error, Object};
use crate::node::completions::CompletionQueue;
use crate::node::tally::Tally;
use crate::seam::faults::aims_at;

/// One of a counter's two values. Both wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Successes,
    Errors,
}

/// Counts the requests of the QPs that it is attached to, or their bytes.
pub struct Counter {
    pub(super) context: Arc<Shared>,
    pub(super) tally: Arc<Tally>,
    number: u32,
    /// Stays empty. A program waits by reading the counter, which therefore polls this.
    idle: CompletionQueue,
}

impl Counter {
    pub fn new(context: &Context, counts_bytes: bool) -> Result<Self, Error> {
        let context = context.shared.clone();
        context.node.check_ours()?;
        let number = context.node.numbers.counters.take(Ok)?;
        let tally = Arc::new(Tally { counts_bytes, ..Tally::default() });
        Ok(Self { context, tally, number, idle: CompletionQueue::default() })
    }

    /// Unique in the process.
    pub fn number(&self) -> u32 {
        self.number
    }

    fn value(&self, which: Count) -> Result<&AtomicU64, Error> {
        self.context.node.check_ours().map(|()| match which {
            Count::Successes => &self.tally.successes,
            Count::Errors => &self.tally.errors,
        })
    }

    pub fn read(&self, which: Count) -> Result<u64, Error> {
        let value = self.value(which)?;
        self.context.node.poll(&self.idle, 0, |_| {});
        Ok(value.load(Ordering::Acquire)) // Pairs with `Tally::add`.
    }

    pub fn set(&self, which: Count, to: u64) -> Result<(), Error> {
        self.value(which).map(|value| value.store(to, Ordering::Relaxed))
    }

    pub fn add(&self, which: Count, amount: u64) -> Result<(), Error> {
        self.value(which).map(|value| _ = value.fetch_add(amount, Ordering::Relaxed))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        // In a forked child, destroyed QPs leave their references behind.
        let is_ours = self.context.node.is_ours();
        if is_ours { super::check_unused(&self.tally, Object::Counter) } else { Ok(()) }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if self.context.node.is_ours() {
            self.context.node.numbers.counters.give_back(self.number);
        }
    }
}

aims_at!(Counter, context);
