//! Another process's memory, through the descriptor of `/proc/self/mem` that it gave us.
//!
//! Unlike `process_vm_writev`, that names no process id: it cannot reach a successor of the peer,
//! and it works across PID namespaces and under Yama and seccomp.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use super::words::{WORD, last_unit};
use crate::fork::PrivateFd;
use crate::mapping::{as_atomic, pages, write_bytes};
use crate::sync::{AtomicU32, AtomicU64, Ordering, fence};
use crate::task::Task;
use crate::thread::Backoff;

/// How many peers can copy to and from one process at once. Each needs a [`CopyOrder`].
pub const ORDERS: usize = 16;
/// The bytes before the first aligned word, the words, the bytes after them, and the last unit.
const PARTS: usize = 4;
/// A copier that takes longer than this may have been stopped.
const USUAL_COPY: Duration = Duration::from_millis(1);
/// A copy that has entered the kernel ends within this time. We wait as long for a copier that we
/// cannot see.
const LONGEST_COPY: Duration = Duration::from_secs(2);

crate::shareable! {
    /// The arguments of a copy, kept where the memory's owner can call it off.
    ///
    /// A copier may be stopped between checking a key and entering the kernel, for any length of
    /// time. The kernel reads the lengths from here, so once they are zero that copy does nothing.
    pub struct CopyOrder {
        /// One `struct iovec` for each part of the copy.
        iovecs: [[AtomicU64; 2]; PARTS],
        /// The [`Task`] that renewed it last.
        copier: AtomicU64,
        /// The copier may be inside the kernel with these arguments.
        is_copying: AtomicU32,
        revoked: AtomicU32,
    }
}

impl CopyOrder {
    /// Lets copies run again. The copier calls this before it checks any key.
    pub fn renew(&self) {
        self.copier.store(Task::current().raw(), Ordering::Relaxed);
        self.revoked.store(0, Ordering::Relaxed);
        // If that has undone a revocation, the copier now sees the reason for it.
        fence(Ordering::SeqCst);
    }

    /// Until the next [`Self::renew`], no copy starts. One that is in the kernel goes on.
    pub fn revoke(&self) {
        self.revoked.store(1, Ordering::Relaxed);
        // Pairs with `place`: either it sees the flag, or our zeroes overwrite its lengths.
        fence(Ordering::SeqCst);
        // Backwards, or the kernel could put a later part where an earlier one belongs.
        for [_, len] in self.iovecs.iter().rev() {
            len.store(0, Ordering::Release);
        }
        fence(Ordering::SeqCst);
    }

    /// Revokes the order, and returns once no copy is running. It does not allocate, and does not
    /// wait for a copier that is stopped or dead.
    pub fn cancel(&self) {
        self.revoke();
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        // Acquire: pairs with the end of a copy. After a renewal, the copy is a later one.
        while self.is_copying.load(Ordering::Acquire) != 0
            && self.is_revoked()
            // A thread stops only outside the kernel, where the revocation has reached it.
            && !self.copier_has_halted(start.elapsed())
        {
            backoff.pause();
        }
    }

    /// Whether a copier that has been `waited` for is stopped or dead.
    pub fn copier_has_halted(&self, waited: Duration) -> bool {
        let is_halted = || Task::from_raw(self.copier.load(Ordering::Relaxed)).is_halted();
        waited > USUAL_COPY && is_halted().unwrap_or(waited > LONGEST_COPY)
    }

    /// For the memory's owner, once the copier's process has ended.
    pub fn forget_copier(&self) {
        self.is_copying.store(0, Ordering::Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed) != 0
    }

    /// Records the parts of a copy, and says whether it may start.
    pub fn place(&self, parts: &[&[AtomicU8]]) -> bool {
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
        self.copy(libc::SYS_preadv, order, to, address, 0)
    }

    /// The same for memory that the process may be changing. The kernel copies a page's worth at a
    /// time, and on Intel processors its `rep movsb` tears the last word of each step, unless the step
    /// is one whole page. So this reads whole pages.
    pub fn read_whole_words(
        &self,
        order: &CopyOrder,
        to: &[AtomicU8],
        address: u64,
    ) -> Result<(), CopyError> {
        let pages = pages(address, to.len() as u64);
        let mut bytes = vec![0; (pages.end - pages.start) as usize];
        self.read(order, as_atomic(&mut bytes), pages.start)?;
        write_bytes(to, &bytes[(address - pages.start) as usize..]);
        Ok(())
    }

    /// With `ends_message`, the last byte becomes visible last.
    pub fn write(
        &self,
        order: &CopyOrder,
        address: u64,
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyError> {
        let last = if ends_message { last_unit(address, from.len()) } else { 0 };
        self.copy(libc::SYS_pwritev, order, from, address, last)
    }

    /// The kernel copies each part on its own, in order, and in steps that count from the part's
    /// start. So the aligned words make one part, and the `last` bytes another.
    fn copy(
        &self,
        call: libc::c_long,
        order: &CopyOrder,
        bytes: &[AtomicU8],
        address: u64,
        last: usize,
    ) -> Result<(), CopyError> {
        let (body, last) = bytes.split_at(bytes.len() - last);
        let (head, rest) = body.split_at(body.len().min(address.wrapping_neg() as usize % WORD));
        let (words, tail) = rest.split_at(rest.len() / WORD * WORD);
        let (mut parts, mut count) = ([&bytes[..0]; PARTS], 0);
        for part in [head, words, tail, last].into_iter().filter(|part| !part.is_empty()) {
            (parts[count], count) = (part, count + 1);
        }
        order.is_copying.store(1, Ordering::Relaxed);
        let outcome = self.transfer(call, order, &parts[..count], address);
        order.is_copying.store(0, Ordering::Release);
        outcome
    }

    fn transfer(
        &self,
        call: libc::c_long,
        order: &CopyOrder,
        parts: &[&[AtomicU8]],
        address: u64,
    ) -> Result<(), CopyError> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        // A short count may also mean that the process ended midway. A second try tells.
        for _ in 0..2 {
            if !order.place(parts) {
                return Err(CopyError::NotDone);
            }
            let (fd, iovecs) = (self.0.as_fd().as_raw_fd(), order.iovecs.as_ptr());
            // SAFETY: the vectors name `parts`, which are borrowed and may be written. The peer,
            // whom we trust as we do a debugger, only ever shortens them.
            let copied = unsafe { libc::syscall(call, fd, iovecs, parts.len(), address, 0u64) };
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
    fn a_word_is_read_whole_wherever_the_kernel_s_steps_would_end() {
        #[repr(align(4096))]
        struct Pages([AtomicU64; 1536]);
        let (memory, order) = (ProcessMemory::open_own().unwrap(), CopyOrder::zeroed());
        let Pages(words) = &*Box::new(Pages(Shareable::zeroed()));
        // The first word that is read, how many, and the one that changes.
        for (first, count, changing) in [(511, 1, 511), (503, 9, 511), (8, 1024, 519), (8, 9, 16)] {
            let (mut bytes, is_done) = (vec![0; 8 * count], AtomicU32::new(0));
            let torn = std::thread::scope(|scope| {
                scope.spawn(|| {
                    while is_done.load(Ordering::Relaxed) == 0 {
                        words[changing].store(u64::MAX, Ordering::Relaxed);
                        words[changing].store(0, Ordering::Relaxed);
                    }
                });
                let is_torn = |_: &u32| {
                    let (to, from) = (as_atomic(&mut bytes), words[first].as_ptr() as u64);
                    let has_failed = memory.read_whole_words(&order, to, from).is_err();
                    let word = &bytes[8 * (changing - first)..][..8];
                    has_failed || word != [word[0]; 8]
                };
                let torn = (0..20_000).filter(is_torn).count();
                is_done.store(1, Ordering::Relaxed);
                torn
            });
            assert_eq!(torn, 0, "{count} words from word {first}");
        }
    }

    #[test]
    fn a_revoked_order_copies_nothing_until_it_is_renewed() {
        let (memory, order) = (ProcessMemory::open_own().unwrap(), CopyOrder::zeroed());
        let (from, to) = ([1, 2, 3].map(AtomicU8::new), <[AtomicU8; 3]>::zeroed());
        let written = || to.each_ref().map(|byte| byte.load(Ordering::Relaxed));
        order.revoke();
        assert_eq!(memory.write(&order, to.as_ptr() as u64, &from, true), Err(CopyError::NotDone));
        assert_eq!(written(), [0; 3]);
        order.renew();
        assert_eq!(memory.write(&order, to.as_ptr() as u64, &from, true), Ok(()));
        assert_eq!(written(), [1, 2, 3]);
        assert_eq!(memory.read(&order, &to, 8), Err(CopyError::Unmapped));
    }
}
