//! Completion counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_observe::scoped_by;
use softverbs_observe::{Error, Object};
use softverbs_proto::profile::Features;

use super::context::Context;
use super::shared::Shared;
use crate::process::counters::Counts;
use crate::process::cq::CompletionQueue;
use crate::runtime;

/// One of a counter's two values. Both wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Successes,
    Errors,
}

/// Counts the requests of the QPs that it is attached to, or their bytes.
pub struct Counter {
    pub(super) context: Arc<Shared>,
    pub(super) counts: Arc<Counts>,
    number: u32,
    /// Stays empty. A program waits by reading the counter, which therefore polls this.
    idle: CompletionQueue,
}

impl Counter {
    pub fn new(context: &Context, counts_bytes: bool) -> Result<Self, Error> {
        let context = context.shared.clone();
        context.process().check_ours()?;
        context.require(Features::COUNTERS)?;
        let number = context.process().numbers.counters.take(Ok)?;
        let counts = Arc::new(Counts { counts_bytes, ..Counts::default() });
        Ok(Self { context, counts, number, idle: CompletionQueue::default() })
    }

    /// Unique in the process.
    pub fn number(&self) -> u32 {
        self.number
    }

    fn value(&self, which: Count) -> Result<&AtomicU64, Error> {
        self.context.process().check_ours().map(|()| match which {
            Count::Successes => &self.counts.successes,
            Count::Errors => &self.counts.errors,
        })
    }

    pub fn read(&self, which: Count) -> Result<u64, Error> {
        let value = self.value(which)?;
        runtime::poll(&self.context.runtime, &self.idle, 0, |_| {});
        Ok(value.load(Ordering::Acquire)) // Pairs with `Counts::add`.
    }

    pub fn set(&self, which: Count, to: u64) -> Result<(), Error> {
        self.value(which).map(|value| value.store(to, Ordering::Relaxed))
    }

    pub fn add(&self, which: Count, amount: u64) -> Result<(), Error> {
        self.value(which).map(|value| _ = value.fetch_add(amount, Ordering::Relaxed))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        // In a forked child, destroyed QPs leave their references behind.
        let is_ours = self.context.process().is_ours();
        if is_ours { super::shared::check_unused(&self.counts, Object::Counter) } else { Ok(()) }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if self.context.process().is_ours() {
            self.context.process().numbers.counters.give_back(self.number);
        }
    }
}

scoped_by!(Counter, context);
