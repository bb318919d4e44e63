//! Registered memory without `unsafe`.

use std::sync::atomic::AtomicU8;

use softverbs_observe::Error;
use softverbs_os::mapping::{Mapping, read_bytes, write_bytes};
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::work::Sge;

use super::mr::Mr;
use super::pd::Pd;

/// Zeroed memory that is registered for as long as it exists.
pub struct Buffer {
    /// Dropped before the memory.
    mr: Mr,
    memory: Mapping,
    len: usize,
}

impl Buffer {
    pub fn new(pd: &Pd, len: usize, access: Access) -> Result<Self, Error> {
        let memory = Mapping::private(len)?;
        let address = memory.slice::<AtomicU8>(0, len).unwrap_or_default().as_ptr() as u64;
        // SAFETY: the memory outlives the region, and is only ever seen as atomics.
        let mr = unsafe { Mr::new(pd, address, len as u64, address, access - Access::ZERO_BASED) }?;
        Ok(Self { mr, memory, len })
    }

    pub fn bytes(&self) -> &[AtomicU8] {
        self.memory.slice(0, self.len).unwrap_or_default()
    }

    /// The address by which requests name the first byte.
    pub fn address(&self) -> u64 {
        self.bytes().as_ptr() as u64
    }

    pub fn key(&self) -> Key {
        self.mr.key()
    }

    pub fn sge(&self, offset: usize, length: u32) -> Sge {
        Sge { addr: self.address() + offset as u64, length, lkey: self.key() }
    }

    /// Copies in as much of `from` as fits at `offset`.
    pub fn write(&self, offset: usize, from: &[u8]) {
        write_bytes(self.bytes().get(offset..).unwrap_or_default(), from);
    }

    /// Fills `to`, as far as there are bytes at `offset`.
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        read_bytes(to, self.bytes().get(offset..).unwrap_or_default());
    }
}
