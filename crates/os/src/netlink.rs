//! A socket that stands in for one of `NETLINK_RDMA`.
//!
//! It is one end of a pair of Unix sockets, and a thread answers at the other. So sending, receiving,
//! polling and closing need no help. What is known of it is kept in the two ends' abstract names, and
//! so any thread or signal handler can ask without a lock: the far end's says that it is ours, and its
//! own has its port id.

use std::io::Write;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketFlags,
    SocketType,
};
use rustix::thread::{CapabilitySet, capabilities};

use crate::fork::PrivateFd;

const KERNEL: &str = "softverbs-netlink-kernel/";
const PORT: &str = "softverbs-netlink-port/";
/// A request's bytes beyond this are cut off.
const LONGEST_REQUEST: usize = 1 << 16;

/// Until then no socket is ours, and nobody pays a system call to find that out.
static HAS_OPENED: AtomicBool = AtomicBool::new(false);

fn bind_name(fd: impl std::os::fd::AsFd, prefix: &str, number: u64) -> Result<()> {
    let mut name = [0; 64];
    let mut rest = &mut name[..];
    write!(rest, "{prefix}{number}").or(Err(Errno::NAMETOOLONG))?;
    let unused = rest.len();
    net::bind(fd, &SocketAddrUnix::new_abstract_name(&name[..name.len() - unused])?)
}

fn number_in(address: SocketAddrAny, prefix: &str) -> Option<u64> {
    let address = SocketAddrUnix::try_from(address).ok()?;
    str::from_utf8(address.abstract_name()?).ok()?.strip_prefix(prefix)?.parse().ok()
}

/// `answer` is given each datagram with the socket's port id, and gives those that go back.
pub fn open(
    flags: SocketFlags,
    answer: impl Fn(&[u8], u32) -> Vec<Vec<u8>> + Send + 'static,
) -> Result<OwnedFd> {
    let (near, far) = PrivateFd::adopting(|adopt| {
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .map(|(near, far)| (near, adopt(far)))
    })?;
    bind_name(&far, KERNEL, crate::random())?;
    rustix::io::ioctl_fionbio(&near, flags.contains(SocketFlags::NONBLOCK))?;
    if !flags.contains(SocketFlags::CLOEXEC) {
        rustix::io::fcntl_setfd(&near, FdFlags::empty())?;
    }
    crate::thread::spawn("softverbs-nl", move || _ = serve(&far, answer)).or(Err(Errno::NOBUFS))?;
    HAS_OPENED.store(true, Relaxed);
    Ok(near)
}

/// Returns when the program has closed its end.
fn serve(far: &PrivateFd, answer: impl Fn(&[u8], u32) -> Vec<Vec<u8>>) -> Result<()> {
    let mut request = Vec::with_capacity(LONGEST_REQUEST);
    loop {
        request.clear();
        rustix::io::retry_on_intr(|| {
            net::recv(far, spare_capacity(&mut request), RecvFlags::empty())
        })?;
        // An empty datagram reads like the end.
        let mut ends = [PollFd::new(far, PollFlags::RDHUP)];
        if request.is_empty() && poll(&mut ends, Some(&Timespec::default()))? > 0 {
            return Ok(());
        }
        let port_id = net::getpeername(far)?.and_then(|address| number_in(address, PORT));
        for reply in answer(&request, port_id.unwrap_or(0) as u32) {
            rustix::io::retry_on_intr(|| net::send(far, &reply, SendFlags::NOSIGNAL))?;
        }
    }
}

#[inline]
pub fn is_ours(fd: BorrowedFd<'_>) -> bool {
    HAS_OPENED.load(Relaxed)
        && net::getpeername(fd).ok().flatten().and_then(|it| number_in(it, KERNEL)).is_some()
}

/// Zero until it is bound.
pub fn port_id(fd: BorrowedFd<'_>) -> u32 {
    net::getsockname(fd).ok().and_then(|address| number_in(address, PORT)).unwrap_or(0) as u32
}

/// Zero asks for the process id, or for any other if that is taken.
pub fn bind(fd: BorrowedFd<'_>, wanted: u32) -> Result<()> {
    match port_id(fd) {
        0 if wanted != 0 => bind_name(fd, PORT, wanted.into()),
        0 => {
            let mut port_id = std::process::id();
            loop {
                match bind_name(fd, PORT, port_id.into()) {
                    // Linux goes on with negative numbers too.
                    Err(Errno::ADDRINUSE) => port_id = crate::random() as u32 | 1 << 31,
                    outcome => return outcome,
                }
            }
        }
        bound if bound == wanted => Ok(()),
        _ => Err(Errno::INVAL),
    }
}

/// Whether this thread may change devices, and see what belongs to the administrator.
pub fn is_privileged() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::NET_ADMIN))
}
