//! The bookkeeping of a ring of bytes that are kept elsewhere.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Ring {
    capacity: usize,
    start: usize,
    used: usize,
}

impl Ring {
    /// `capacity` is not zero.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, start: 0, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Whether enough is free to be worth waking a writer for.
    pub fn is_roomy(&self) -> bool {
        self.capacity - self.used >= self.capacity / 4
    }

    /// The free bytes that come next, as far as the ring's end.
    pub fn vacant(&self) -> Range<usize> {
        self.run(self.used, self.capacity - self.used)
    }

    /// The used bytes after the oldest `skip`, as far as the ring's end.
    pub fn occupied(&self, skip: usize) -> Range<usize> {
        self.run(skip, self.used.saturating_sub(skip))
    }

    fn run(&self, from: usize, len: usize) -> Range<usize> {
        let start = (self.start + from) % self.capacity;
        start..self.capacity.min(start + len)
    }

    /// `len` is no more than [`Self::vacant`] has.
    pub fn push(&mut self, len: usize) {
        self.used += len;
    }

    /// `len` is no more than [`Self::used`].
    pub fn pop(&mut self, len: usize) {
        self.start = (self.start + len) % self.capacity;
        self.used -= len;
    }
}
