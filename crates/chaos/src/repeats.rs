//! Reads that see a later request of their QP.
//!
//! A responder may fetch a read's data after it has executed the requests behind it. The requester
//! brings that about by itself: it repeats the read after those, and holds back the completions from
//! the first try until then. That try has made the checks, which an adapter makes in order too.

use std::collections::VecDeque;
use std::ops::Range;

use softverbs_proto::work::{Status, precedes};

use crate::batches::Entry;

/// A request that has left the send queue, and whether the program wants to hear of its success.
pub type Finished<T> = (Entry<T>, bool);

pub struct Repeats<T> {
    /// The numbers of the unfinished reads that later requests may overtake, with their buffers.
    open: VecDeque<(u32, Range<u64>)>,
    /// How many of the latest of those are to be repeated. Reads stay in order among themselves.
    chosen: usize,
    /// The number of each read that is being repeated, and that of its repetition.
    awaited: VecDeque<(u32, u32)>,
    waiting: VecDeque<(u32, Finished<T>)>,
}

impl<T> Default for Repeats<T> {
    fn default() -> Self {
        Self {
            open: VecDeque::new(),
            chosen: 0,
            awaited: VecDeque::new(),
            waiting: VecDeque::new(),
        }
    }
}

impl<T> Repeats<T> {
    pub fn add_read(&mut self, number: u32, buffers: Range<u64>) {
        self.open.push_back((number, buffers));
        self.chosen += usize::from(self.chosen > 0);
    }

    /// The earlier reads end before whatever is posted from now on.
    pub fn fence(&mut self) {
        self.open.clear();
        self.chosen = 0;
    }

    /// Whether a repetition could overwrite these bytes.
    pub fn would_fill(&self, bytes: &Range<u64>) -> bool {
        self.open.iter().any(|(_, read)| read.start < bytes.end && bytes.start < read.end)
    }

    /// A request overtakes some of the latest reads. `draw` decides how many.
    pub fn overtake(&mut self, draw: u64) {
        if draw.is_multiple_of(2) && !self.open.is_empty() {
            let spared = if draw & 2 == 0 { 0 } else { (draw / 4) as usize % self.open.len() };
            self.chosen = self.chosen.max(self.open.len() - spared);
        }
    }

    /// The reads to repeat, in order. The first repetition gets the number `next`.
    pub fn take_chosen(&mut self, next: u32) -> Vec<u32> {
        if self.chosen == 0 {
            return Vec::new();
        }
        let first = self.open.len() - self.chosen;
        let reads: Vec<_> = self.open.range(first..).map(|&(read, _)| read).collect();
        self.awaited.extend((0..).zip(&reads).map(|(at, &read)| (read, next.wrapping_add(at))));
        // The others would otherwise be repeated after these.
        self.fence();
        reads
    }

    /// Takes a request that has left the send queue.
    pub fn finish(&mut self, number: u32, finished: Finished<T>) {
        self.open.pop_front_if(|(read, _)| *read == number);
        let Some((read, _)) = self.awaited.pop_front_if(|(_, repeat)| *repeat == number) else {
            return self.waiting.push_back((number, finished));
        };
        let status = finished.0.completion.status;
        if !matches!(status, Status::Success | Status::Flushed) {
            // It is the read that has failed, and so the requests behind it are flushed.
            for (number, (entry, _)) in &mut self.waiting {
                entry.completion.status = if *number == read { status } else { Status::Flushed };
            }
        }
    }

    /// The next request whose completion need not wait for a repetition.
    pub fn take_ready(&mut self) -> Option<Finished<T>> {
        let first = self.awaited.front();
        let is_ready = |(number, _): &mut (u32, _)| first.is_none_or(|it| precedes(*number, it.0));
        self.waiting.pop_front_if(is_ready).map(|(_, finished)| finished)
    }
}
