//! Memory from an allocator that the program supplies.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::io::Errno;

/// What memory is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    SendQueue = 1,
    CompletionQueue = 2,
    Buffer = 3,
}

/// Its calls run the program's code, so they are made on the program's thread, with no lock held.
///
/// # Safety
/// What `lend` returns has room for `layout`, and is the caller's alone until `take_back`.
pub unsafe trait Lender: Send + Sync {
    /// `None` leaves it to the caller to find the memory.
    fn lend(&self, layout: Layout, purpose: Purpose) -> Result<Option<NonNull<u8>>, Errno>;

    /// # Safety
    /// `start` came from `lend` with this purpose, and is not used again.
    unsafe fn take_back(&self, start: NonNull<u8>, purpose: Purpose);
}

/// Memory that goes back to its lender when this is dropped.
pub struct Loan {
    lender: Arc<dyn Lender>,
    start: NonNull<u8>,
    purpose: Purpose,
}

// SAFETY: it only holds the address, and any thread may call the lender.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    /// `None` if the lender declines. Misaligned memory is `EINVAL`.
    pub fn take(
        lender: &Arc<dyn Lender>,
        layout: Layout,
        purpose: Purpose,
    ) -> Result<Option<Self>, Errno> {
        let Some(start) = lender.lend(layout, purpose)? else { return Ok(None) };
        let loan = Self { lender: lender.clone(), start, purpose };
        let is_aligned = start.addr().get().is_multiple_of(layout.align());
        if is_aligned { Ok(Some(loan)) } else { Err(Errno::INVAL) }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: `take` had it from this lender, and its users borrowed from us.
        unsafe { self.lender.take_back(self.start, self.purpose) };
    }
}
