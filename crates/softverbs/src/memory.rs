//! Registered memory, under both buffers and regions.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use softverbs_device::Mr;
use softverbs_os::mapping::Mapping;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;

use crate::domain::Domain;

pub const WORD: usize = size_of::<u64>();

/// Zeroed pages that are registered for as long as they exist. The fields drop in this order.
pub struct Memory {
    mr: Mr,
    pages: Mapping,
    len: usize,
    domain: Arc<Domain>,
}

impl Memory {
    /// Registers the first `len` bytes of `pages`, which hold a whole number of words.
    pub fn register(
        domain: &Arc<Domain>,
        pages: Mapping,
        len: usize,
        access: Access,
    ) -> Result<Self, softverbs_device::Error> {
        let address = words(&pages, len).as_ptr().expose_provenance() as u64;
        // SAFETY: the pages outlive the registration, and are seen as atomics. `Buffer` says why
        // it may see them otherwise.
        let mr = unsafe { Mr::new(&domain.pd, address, len as u64, address, access) }?;
        Ok(Self { mr, pages, len, domain: domain.clone() })
    }

    /// The last may reach beyond what is registered.
    pub fn words(&self) -> &[AtomicU64] {
        words(&self.pages, self.len)
    }

    pub fn address(&self) -> u64 {
        self.words().as_ptr().addr() as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn key(&self) -> Key {
        self.mr.key()
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }
}

fn words(pages: &Mapping, len: usize) -> &[AtomicU64] {
    pages.slice(0, len.div_ceil(WORD)).expect("the pages were mapped for this length")
}
