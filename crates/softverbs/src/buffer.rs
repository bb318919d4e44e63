//! Memory that the program and the adapter own in turn.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, slice};

use softverbs_proto::work::Sge;

use crate::domain::Domain;
use crate::memory::Memory;

/// Registered bytes for one request at a time. It dereferences to `[u8]`; peers cannot reach it.
///
/// A send, a write and a read move its length. A receive may fill its capacity, and sets its
/// length to that of the message.
pub struct Buffer {
    memory: Memory,
    capacity: usize,
    len: usize,
}

impl Buffer {
    /// `memory` has at least `len` bytes and no remote access.
    pub(crate) fn new(memory: Memory, len: usize) -> Self {
        Self { memory, capacity: len, len }
    }

    /// The length that it was made with.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Changes its length, and none of its bytes.
    ///
    /// # Panics
    /// If `len` is more than its capacity.
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity(), "{len} bytes do not fit a buffer of {}", self.capacity());
        self.len = len;
    }

    pub(crate) fn is_in(&self, domain: &Arc<Domain>) -> bool {
        Arc::ptr_eq(self.memory.domain(), domain)
    }

    /// Names its first `len` bytes to the adapter. Whoever posts that must keep the buffer, and
    /// not look into it, until the request has completed or its QP is gone.
    pub(crate) fn sge(&self, len: usize) -> Sge {
        Sge { addr: self.memory.address(), length: len as u32, lkey: self.memory.key() }
    }

    fn start(&self) -> *mut u8 {
        self.memory.words().as_ptr().cast_mut().cast()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `len` is within the pages. They have no remote access, so the adapter touches
        // them only for a request, and meanwhile nobody calls this: see `sge`.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the pages are ours alone.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.len, self.capacity())
    }
}
