//! Receiving many datagrams in one system call.

use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_UDP, c_int};

use super::{Control, Marks, Socket};

const BUFFERS: usize = 8;
/// Holds any datagram, and any run of them that the kernel has coalesced.
const BUFFER_LEN: usize = 1 << 16;
/// After a lull, a look for a further datagram would only delay the one that has come. An
/// acknowledgement and then a reply are no stream yet.
const STREAM: u8 = 2;

/// Datagrams from one source, back to back.
pub struct Arrival<'a> {
    pub source: SocketAddr,
    pub marks: Marks,
    pub bytes: &'a mut [u8],
    /// The length of each but the last, which may be shorter. Never zero.
    pub segment: usize,
}

struct Calls {
    messages: [libc::mmsghdr; BUFFERS],
    vectors: [libc::iovec; BUFFERS],
    names: [libc::sockaddr_in6; BUFFERS],
    controls: [Control; BUFFERS],
}

/// Its memory is resident only as far as datagrams have filled it.
pub struct Batch {
    calls: Box<Calls>,
    bytes: Vec<u8>,
    /// How many of the latest looks have found something.
    streak: u8,
}

// SAFETY: the pointers in `calls` lead into the batch itself, and are set anew before each use.
unsafe impl Send for Batch {}

impl Default for Batch {
    fn default() -> Self {
        // SAFETY: zeros are a valid value of these plain C structures.
        let calls = Box::new(unsafe { MaybeUninit::zeroed().assume_init() });
        Self { calls, bytes: vec![0; BUFFERS * BUFFER_LEN], streak: 0 }
    }
}

impl Batch {
    /// Takes some of what waits in the socket.
    pub fn fill(&mut self, socket: &Socket) -> impl ExactSizeIterator<Item = Arrival<'_>> {
        let Calls { messages, vectors, names, controls } = &mut *self.calls;
        let most = if self.streak < STREAM { 1 } else { BUFFERS };
        let places = vectors.iter_mut().zip(&mut *names).zip(&mut *controls);
        let buffers = self.bytes.chunks_mut(BUFFER_LEN).zip(&mut messages[..most]);
        for (((vector, name), control), (buffer, message)) in places.zip(buffers) {
            *vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: BUFFER_LEN };
            let header = &mut message.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (vector, 1);
            header.msg_namelen = size_of_val(name) as _;
            header.msg_name = std::ptr::from_mut(name).cast();
            header.msg_controllen = size_of_val(control) as _;
            header.msg_control = std::ptr::from_mut(control).cast();
        }
        let (fd, no_timeout) = (socket.as_fd().as_raw_fd(), std::ptr::null::<libc::timespec>());
        let flags = libc::MSG_DONTWAIT;
        // SAFETY: each message points to buffers of ours, with their lengths. The calls are raw ones
        // because libc's are cancellation points.
        let count = unsafe {
            if most == 1 {
                let len = libc::syscall(libc::SYS_recvmsg, fd, &raw mut messages[0].msg_hdr, flags);
                messages[0].msg_len = len as _;
                (len >= 0).into()
            } else {
                let messages = messages.as_mut_ptr();
                libc::syscall(libc::SYS_recvmmsg, fd, messages, most, flags, no_timeout)
            }
        };
        self.streak = if count > 0 { self.streak.saturating_add(1) } else { 0 };
        let filled = self.bytes.chunks_mut(BUFFER_LEN).zip(&messages[..count.max(0) as usize]);
        filled.zip(names.iter().zip(&*controls)).map(|((buffer, message), (name, control))| {
            let bytes = &mut buffer[..message.msg_len as usize];
            let (source, segment) = (source(name), bytes.len().max(1));
            let mut arrival = Arrival { source, marks: Marks::default(), bytes, segment };
            let len: usize = message.msg_hdr.msg_controllen as _;
            arrival.note(&control.0[..len.min(control.0.len())]);
            arrival
        })
    }
}

fn source(name: &libc::sockaddr_in6) -> SocketAddr {
    let ip = match c_int::from(name.sin6_family) {
        // That is where a `sockaddr_in` has its address.
        libc::AF_INET => IpAddr::V4(Ipv4Addr::from(name.sin6_flowinfo.to_ne_bytes())),
        _ => IpAddr::V6(Ipv6Addr::from(name.sin6_addr.s6_addr)),
    };
    SocketAddr::new(ip, u16::from_be(name.sin6_port))
}

impl Arrival<'_> {
    /// Reads the control messages: a length, a level, a type, and a value padded to eight bytes.
    fn note(&mut self, control: &[u8]) {
        const { assert!(size_of::<libc::cmsghdr>() == 16) };
        for message in control.as_chunks::<24>().0 {
            let (words, _) = message.as_chunks();
            let [level, kind, value] = [2, 3, 4].map(|at| c_int::from_ne_bytes(words[at]));
            match (level, kind) {
                (SOL_UDP, libc::UDP_GRO) => self.segment = value.max(1) as usize,
                (IPPROTO_IP, libc::IP_TOS) => self.marks.traffic_class = words[4][0],
                (IPPROTO_IPV6, libc::IPV6_TCLASS) => self.marks.traffic_class = value as u8,
                (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                    self.marks.hop_limit = value as u8;
                }
                _ => {}
            }
        }
    }
}
