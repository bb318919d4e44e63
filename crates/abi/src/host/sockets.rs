//! The C library's calls that make a socket, or that take or give its address.
//!
//! They serve `NETLINK_RDMA` and ibacm's socket, and pass everything else on as it came. A thread may
//! be cancelled in that, so they hold nothing that must be dropped then.

use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};

use libc::{AF_NETLINK, AF_UNIX, msghdr, sockaddr, sockaddr_nl, sockaddr_un, socklen_t};
use rustix::net::SocketFlags;
use softverbs_hooks::call_next;
use softverbs_os::redirect::{self, Redirect};
use softverbs_os::settings::Settings;
use softverbs_os::{Errno, cancellation, netlink};

use super::files::Outcome;

/// A pointer that is only passed on.
type Opaque = *mut c_void;

fn status(outcome: Result<(), Errno>) -> c_int {
    outcome.map_or_else(c_int::fail, |()| 0)
}

/// The descriptor, if it stands in for a netlink socket.
#[inline]
fn ours<'a>(fd: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: it is only used for system calls during the caller's own, which fail if it is not open.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) }).filter(|&fd| netlink::is_ours(fd))
}

pub extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    const NETLINK_RDMA: c_int = 20;
    let flags =
        SocketFlags::from_bits_retain((kind & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)) as _);
    let is_valid = matches!(kind & !(flags.bits() as c_int), libc::SOCK_RAW | libc::SOCK_DGRAM);
    if (domain, protocol) == (AF_NETLINK, NETLINK_RDMA) && is_valid && redirect::is_on() {
        return open_netlink(flags).unwrap_or_else(c_int::fail);
    }
    call_next!(socket, Current, (domain: c_int, kind: c_int, protocol: c_int) -> c_int)
        .unwrap_or_else(c_int::fail)
}

#[cold]
fn open_netlink(flags: SocketFlags) -> Result<c_int, Errno> {
    cancellation::postponed(|| {
        let settings = Settings::from_env().or(Err(Errno::PROTONOSUPPORT))?;
        let answer = move |request: &[u8], port_id| {
            softverbs_device::status::answer_netlink(&settings, request, port_id)
        };
        netlink::open(flags, answer).map(IntoRawFd::into_raw_fd)
    })
}

/// The port id in an address that the program gives for a netlink socket.
///
/// # Safety
/// `address` is null, or has `len` bytes.
unsafe fn read_port_id(address: *const sockaddr, len: socklen_t) -> Result<u32, Errno> {
    let is_whole = !address.is_null() && len as usize >= size_of::<sockaddr_nl>();
    // SAFETY: the caller's promise.
    let address = is_whole.then(|| unsafe { address.cast::<sockaddr_nl>().read_unaligned() });
    let address = address.filter(|it| c_int::from(it.nl_family) == AF_NETLINK);
    address.map(|it| it.nl_pid).ok_or(Errno::INVAL)
}

/// Gives the program as much of a netlink address as fits in `room` bytes, and its whole length.
///
/// # Safety
/// `to` has that room, and `len` is valid.
unsafe fn write_address(port_id: u32, to: Opaque, room: socklen_t, len: *mut socklen_t) {
    let family = (AF_NETLINK as u16).to_ne_bytes();
    let address = [[family[0], family[1], 0, 0], port_id.to_ne_bytes(), [0; 4]];
    let bytes = address.as_flattened();
    // SAFETY: the caller's promise.
    unsafe {
        to.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len().min(room as usize));
        len.write_unaligned(bytes.len() as socklen_t);
    }
}

/// Calls `call` with the address, or with the one that stands in for it.
///
/// # Safety
/// `address` is null, or has `len` bytes.
unsafe fn with_address(
    address: *const sockaddr,
    len: socklen_t,
    call: impl Fn(*const sockaddr, socklen_t) -> Result<c_int, Errno>,
) -> c_int {
    const PATH: usize = std::mem::offset_of!(sockaddr_un, sun_path);
    let path_len = (len as usize).min(size_of::<sockaddr_un>()).saturating_sub(PATH);
    // SAFETY: the caller's promise, and an address with a path has a family.
    let is_unix = || c_int::from(unsafe { address.cast::<u16>().read_unaligned() }) == AF_UNIX;
    if address.is_null() || path_len == 0 || !is_unix() {
        return call(address, len).unwrap_or_else(c_int::fail);
    }
    // The path need not end with a zero.
    let mut path = [0; size_of::<sockaddr_un>()];
    // SAFETY: the caller's promise; and `path` is a C string, which outlives the redirection.
    let redirect = unsafe {
        path.as_mut_ptr().copy_from_nonoverlapping(address.byte_add(PATH).cast(), path_len);
        Redirect::of_ibacm(path.as_ptr())
    };
    let outcome = match redirect {
        None => call(address, len),
        Some(redirect) => redirect.follow_to_socket(call).flatten(),
    };
    outcome.unwrap_or_else(c_int::fail)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn bind(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    let call = |address, len| call_next!(bind, Current, (fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int);
    // SAFETY: the caller's promise.
    unsafe {
        match ours(fd) {
            // The groups that it may name are granted, and nothing is ever sent to them.
            Some(fd) => status(read_port_id(address, len).and_then(|id| netlink::bind(fd, id))),
            None => with_address(address, len, call),
        }
    }
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    let call = |address, len| call_next!(connect, Current, (fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int);
    // SAFETY: the caller's promise.
    unsafe {
        match ours(fd) {
            Some(fd) => status(read_port_id(address, len).and_then(|peer| match peer {
                0 => netlink::bind(fd, netlink::port_id(fd)),
                // Only an administrator may send to another program.
                _ => Err(Errno::PERM),
            })),
            None => with_address(address, len, call),
        }
    }
}

/// Defines a call that gives the address with this port id for a netlink socket.
macro_rules! naming {
    ($name:ident, $port_id:expr) => {
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name(fd: c_int, address: Opaque, len: *mut socklen_t) -> c_int {
            let Some(ours) = ours(fd).filter(|_| !address.is_null() && !len.is_null()) else {
                return call_next!($name, Current, (fd: c_int, address: Opaque, len: *mut socklen_t) -> c_int)
                    .unwrap_or_else(c_int::fail);
            };
            // SAFETY: the caller's promise.
            unsafe { write_address($port_id(ours), address, len.read_unaligned(), len) };
            0
        }
    };
}

naming!(getsockname, netlink::port_id);
naming!(getpeername, |_| 0);

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: Opaque,
    len: socklen_t,
) -> c_int {
    use libc::{NETLINK_ADD_MEMBERSHIP as FIRST, NETLINK_GET_STRICT_CHK as LAST};
    if level == libc::SOL_NETLINK && ours(fd).is_some() {
        // They ask for groups that are silent, or for forms of errors that a client cannot count on.
        return status((FIRST..=LAST).contains(&name).then_some(()).ok_or(Errno::NOPROTOOPT));
    }
    call_next!(setsockopt, Current, (fd: c_int, level: c_int, name: c_int, value: Opaque, len: socklen_t) -> c_int)
        .unwrap_or_else(c_int::fail)
}

/// Calls `receive`. If that has taken a netlink message, it came from the kernel.
///
/// # Safety
/// `sender` gives null, or the place for an address with its length, as `receive` will use them.
#[inline]
unsafe fn from_kernel(
    fd: c_int,
    sender: impl FnOnce() -> (Opaque, *mut socklen_t),
    receive: impl FnOnce() -> Result<isize, Errno>,
) -> isize {
    let sender = ours(fd).map(|_| sender()).filter(|(to, len)| !to.is_null() && !len.is_null());
    // SAFETY: the caller's promise.
    let room = sender.map_or(0, |(_, len)| unsafe { len.read_unaligned() });
    let received = receive().unwrap_or_else(isize::fail);
    if let Some((to, len)) = sender.filter(|_| received >= 0) {
        // SAFETY: the caller's promise.
        unsafe { write_address(0, to, room, len) };
    }
    received
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
    let receive =
        || call_next!(recvmsg, Current, (fd: c_int, message: *mut msghdr, flags: c_int) -> isize);
    let sender = || match message.is_null() {
        true => Default::default(),
        // SAFETY: the caller's promise.
        false => unsafe { ((*message).msg_name, &raw mut (*message).msg_namelen) },
    };
    // SAFETY: the caller's promise.
    unsafe { from_kernel(fd, sender, receive) }
}

/// Defines a form of `recvfrom`, with the parameters that come before the sender's address.
macro_rules! receiving {
    ($name:ident($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name(
            fd: c_int,
            $($parameter: $type,)*
            sender: Opaque,
            len: *mut socklen_t,
        ) -> isize {
            let receive = || {
                call_next!($name, Current, (fd: c_int, $($parameter: $type,)* sender: Opaque, len: *mut socklen_t) -> isize)
            };
            // SAFETY: the caller's promise.
            unsafe { from_kernel(fd, || (sender, len), receive) }
        }
    };
}

receiving!(recvfrom(buffer: Opaque, size: usize, flags: c_int));
receiving!(__recvfrom_chk(buffer: Opaque, size: usize, room: usize, flags: c_int));
