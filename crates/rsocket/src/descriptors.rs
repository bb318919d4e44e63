//! The numbers by which programs name sockets and epoll sets.
//!
//! Each is a real descriptor, so that no file can have the same.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{EventfdFlags, epoll, eventfd};
use softverbs_os::Errno;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::{Guard, Lock};

use crate::epoll::{Target, change_in_kernel};
use crate::{Change, Epoll, Error, Result, Socket};

enum Entry {
    Socket(Arc<Socket>),
    Epoll(Arc<Epoll>),
}

fn table() -> Guard<'static, BTreeMap<RawFd, Entry>> {
    static TABLE: ProcessLocal<Lock<BTreeMap<RawFd, Entry>>> = ProcessLocal::new();
    TABLE.get_or_init(Lock::default).lock()
}

/// A bit for each number in use, up to Linux's usual ceiling. Unlike the table, it can be read
/// without a lock, and a forked child inherits it along with the descriptors.
static ISSUED: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];

fn issued_bit(fd: RawFd) -> Option<(&'static AtomicU64, u64)> {
    let number = usize::try_from(fd).ok()?;
    Some((ISSUED.get(number / 64)?, 1 << (number % 64)))
}

/// The descriptor is the program's from now on.
fn insert(fd: OwnedFd, entry: Entry) -> Result<RawFd> {
    let (word, bit) = issued_bit(fd.as_raw_fd()).ok_or(Errno::MFILE)?;
    word.fetch_or(bit, Ordering::Relaxed);
    let fd = fd.into_raw_fd();
    // There is one if the program closed the number without telling us.
    let stale = table().insert(fd, entry);
    drop(stale);
    Ok(fd)
}

/// An exec ends the socket, so its descriptor is always closed then.
pub fn add_socket(socket: Arc<Socket>) -> Result<RawFd> {
    // Whoever reads it by mistake gets an error instead of waiting for ever.
    let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    insert(fd, Entry::Socket(socket))
}

/// The descriptor is the kernel's epoll set for the ordinary members.
pub fn add_epoll() -> Result<RawFd> {
    insert(epoll::create(epoll::CreateFlags::CLOEXEC)?, Entry::Epoll(Arc::default()))
}

/// Whether the number is that of a socket or a set. It takes no lock.
pub(crate) fn is_issued(fd: RawFd) -> bool {
    issued_bit(fd).is_some_and(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)
}

pub fn socket(fd: RawFd) -> Result<Arc<Socket>> {
    if !is_issued(fd) {
        return Err(Error::NotASocket);
    }
    match table().get(&fd) {
        Some(Entry::Socket(socket)) => Ok(socket.clone()),
        _ => Err(Error::NotASocket),
    }
}

pub fn epoll(fd: RawFd) -> Result<Arc<Epoll>> {
    match table().get(&fd) {
        Some(Entry::Epoll(epoll)) => Ok(epoll.clone()),
        _ if fd < 0 => Err(Error::Closed),
        _ => Err(Error::Invalid("the descriptor is not from repoll_create")),
    }
}

/// `epoll_ctl` on `set`, whose descriptor is `own`.
pub fn change_epoll(
    set: &Epoll,
    own: BorrowedFd<'_>,
    fd: BorrowedFd<'_>,
    change: Change,
) -> Result {
    let target = match socket(fd.as_raw_fd()) {
        Ok(socket) => Target::Socket(Arc::downgrade(&socket)),
        Err(_) => {
            // The kernel refuses a loop of sets, so their locks are always taken in one order.
            change_in_kernel(own, fd, change)?;
            let Ok(inner) = epoll(fd.as_raw_fd()) else { return Ok(()) };
            Target::Set(Arc::downgrade(&inner))
        }
    };
    set.change(target, change)
}

/// Closes whatever has this number here. The descriptor itself is for the caller to close.
pub fn remove(fd: RawFd) -> Result {
    if issued_bit(fd).is_none_or(|(word, bit)| word.fetch_and(!bit, Ordering::Relaxed) & bit == 0) {
        return Err(Error::NotASocket);
    }
    let entry = table().remove(&fd);
    if let Some(Entry::Socket(socket)) = entry {
        socket.close();
    }
    Ok(())
}
