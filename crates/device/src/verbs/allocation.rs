//! Buffers that the adapter allocates for the program to register.

use std::alloc::Layout;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_observe::Error;
use softverbs_os::Errno;
use softverbs_os::loan::{Loan, Purpose};
use softverbs_os::mapping::{Mapping, page_size};
use softverbs_os::sync::Lock;
use softverbs_proto::region::{Access, Region};

use super::mr::Mr;
use super::pd::{NOTHING_LENT, Pd};

/// Zeroed memory that starts a page. It lasts until this and its regions are dropped.
pub struct Allocation(Arc<Inner>);

struct Inner {
    /// Dropped before the domain, whose allocator may have lent it.
    memory: Memory,
    pd: Lock<Option<Pd>>,
    len: u64,
}

enum Memory {
    Lent(Loan),
    Mapped(Mapping),
}

impl Allocation {
    pub fn new(pd: &Pd, len: usize) -> Result<Self, Error> {
        pd.process()?;
        if len == 0 {
            return Err(Error::Invalid("the buffer's size is zero"));
        }
        let layout = Layout::from_size_align(len, page_size()).map_err(|_| Errno::NOMEM)?;
        let lent = pd.lender().map(|lender| Loan::take(lender, layout, Purpose::Buffer));
        let memory = match lent.transpose().or(Err(NOTHING_LENT))?.flatten() {
            Some(loan) => Memory::Lent(loan),
            None => Memory::Mapped(Mapping::private(len)?),
        };
        Ok(Self(Arc::new(Inner { memory, pd: Lock::new(Some(pd.clone())), len: len as u64 })))
    }

    /// Keeps the memory, but no longer the PD and its context. It cannot be registered again.
    pub fn leave_domain(&self) {
        self.0.pd.lock().take();
    }

    pub fn address(&self) -> u64 {
        match &self.0.memory {
            Memory::Lent(loan) => loan.start().as_ptr() as u64,
            Memory::Mapped(pages) => {
                pages.slice::<AtomicU8>(0, 1).unwrap_or_default().as_ptr() as _
            }
        }
    }

    /// As [`Mr::new`], for a part of the buffer.
    pub fn register(
        &self,
        pd: &Pd,
        address: u64,
        len: u64,
        iova: u64,
        access: Access,
    ) -> Result<Mr, Error> {
        pd.process()?;
        if !self.0.pd.lock().as_ref().is_some_and(|own| own.is(pd)) {
            return Err(Error::Invalid("the buffer was allocated from another PD"));
        }
        let end = address.checked_sub(self.address()).and_then(|offset| offset.checked_add(len));
        if end.is_none_or(|end| end > self.0.len) {
            return Err(Error::Invalid("the region exceeds the buffer"));
        }
        Mr::publish(pd, Region::new(pd.id(), address, len, iova, access)?, Some(self.0.clone()))
    }
}
