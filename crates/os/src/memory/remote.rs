//! Another process's memory, through the descriptor of `/proc/self/mem` that it gave us.
//!
//! Unlike `process_vm_writev`, that names no process id: it cannot reach a successor of the peer,
//! and it works across PID namespaces and under Yama and seccomp.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU8;

use rustix::fs::{Mode, OFlags};

use crate::fork::PrivateFd;
use crate::sync::{AtomicU32, AtomicU64, Ordering, fence};

crate::shareable! {
    /// The arguments of a copy, kept where the memory's owner can call it off.
    ///
    /// A copier may be stopped between checking a key and entering the kernel, for any length of
    /// time. The kernel reads the lengths from here, so once they are zero that copy does nothing.
    pub struct CopyOrder {
        /// Two `struct iovec`: all but the last byte, and then that.
        iovecs: [[AtomicU64; 2]; 2],
        revoked: AtomicU32,
    }
}

impl CopyOrder {
    /// Lets copies run again. The copier calls this before it checks any key.
    pub fn renew(&self) {
        self.revoked.store(0, Ordering::Relaxed);
    }

    /// Until the next [`Self::renew`], no copy starts. One that is in the kernel goes on.
    pub fn revoke(&self) {
        self.revoked.store(1, Ordering::Relaxed);
        // Pairs with `place`: either it sees the flag, or our zeroes overwrite its lengths.
        fence(Ordering::SeqCst);
        // Backwards, or the kernel could put the last byte where the first belongs.
        for [_, len] in self.iovecs.iter().rev() {
            len.store(0, Ordering::Release);
        }
        fence(Ordering::SeqCst);
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed) != 0
    }

    /// Records the parts of a copy, and says whether it may start.
    pub fn place(&self, parts: [&[AtomicU8]; 2]) -> bool {
        for ([base, len], part) in self.iovecs.iter().zip(parts) {
            base.store(part.as_ptr() as u64, Ordering::Relaxed);
            len.store(part.len() as u64, Ordering::Relaxed);
        }
        fence(Ordering::SeqCst);
        !self.is_revoked()
    }

    /// The bytes that the kernel would copy now.
    pub fn remaining(&self) -> u64 {
        self.iovecs.iter().map(|[_, len]| len.load(Ordering::Relaxed)).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyError {
    /// The process does not have that memory.
    Unmapped,
    /// The order was revoked, the process has ended, or the kernel refuses.
    NotDone,
}

#[derive(Debug)]
pub struct ProcessMemory(PrivateFd);

impl ProcessMemory {
    /// `None` if this process is not dumpable, or has no `/proc`.
    pub fn open_own() -> Option<Self> {
        // Root could open it anyway, but such a process has asked not to be looked into.
        if rustix::process::dumpable_behavior() != Ok(rustix::process::DumpableBehavior::Dumpable) {
            return None;
        }
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        PrivateFd::open(|| rustix::fs::open(c"/proc/self/mem", flags, Mode::empty())).ok().map(Self)
    }

    pub fn read(&self, order: &CopyOrder, to: &[AtomicU8], address: u64) -> Result<(), CopyError> {
        self.copy(libc::SYS_preadv, order, [to, &[]], address)
    }

    /// The last byte becomes visible last: the kernel copies each part on its own.
    pub fn write(
        &self,
        order: &CopyOrder,
        address: u64,
        from: &[AtomicU8],
    ) -> Result<(), CopyError> {
        self.copy(
            libc::SYS_pwritev,
            order,
            from.split_at(from.len().saturating_sub(1)).into(),
            address,
        )
    }

    /// Writes in one piece, so that a revocation cannot tear the value.
    pub fn write_whole(
        &self,
        order: &CopyOrder,
        address: u64,
        from: &[AtomicU8],
    ) -> Result<(), CopyError> {
        self.copy(libc::SYS_pwritev, order, [from, &[]], address)
    }

    fn copy(
        &self,
        call: libc::c_long,
        order: &CopyOrder,
        parts: [&[AtomicU8]; 2],
        address: u64,
    ) -> Result<(), CopyError> {
        let len = parts[0].len() + parts[1].len();
        // A short count may also mean that the process ended midway. A second try tells.
        for _ in 0..2 {
            if !order.place(parts) {
                return Err(CopyError::NotDone);
            }
            let fd = self.0.as_fd().as_raw_fd();
            // SAFETY: the vectors name `parts`, which are borrowed and may be written. The peer,
            // whom we trust as we do a debugger, only ever shortens them.
            let copied =
                unsafe { libc::syscall(call, fd, order.iovecs.as_ptr(), 2, address, 0u64) };
            let refused = || crate::last_errno() != crate::Errno::IO;
            match usize::try_from(copied) {
                Ok(copied) if copied == len => return Ok(()),
                Ok(0) => return Err(CopyError::NotDone),
                Err(_) if refused() => return Err(CopyError::NotDone),
                _ => {}
            }
        }
        Err(if order.is_revoked() { CopyError::NotDone } else { CopyError::Unmapped })
    }
}

impl From<PrivateFd> for ProcessMemory {
    fn from(fd: PrivateFd) -> Self {
        Self(fd)
    }
}

impl AsFd for ProcessMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::mapping::Shareable;

    #[test]
    fn a_revoked_order_copies_nothing_until_it_is_renewed() {
        let (memory, order) = (ProcessMemory::open_own().unwrap(), CopyOrder::zeroed());
        let (from, to) = ([1, 2, 3].map(AtomicU8::new), <[AtomicU8; 3]>::zeroed());
        let written = || to.each_ref().map(|byte| byte.load(Ordering::Relaxed));
        order.revoke();
        assert_eq!(memory.write(&order, to.as_ptr() as u64, &from), Err(CopyError::NotDone));
        assert_eq!(written(), [0; 3]);
        order.renew();
        assert_eq!(memory.write(&order, to.as_ptr() as u64, &from), Ok(()));
        assert_eq!(written(), [1, 2, 3]);
        assert_eq!(memory.read(&order, &to, 8), Err(CopyError::Unmapped));
    }
}
