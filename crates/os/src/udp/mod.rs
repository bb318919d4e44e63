//! UDP sockets for RoCEv2. They stay unconnected and forbid fragments, since only then is the IPv4
//! identification known beforehand: zero, counting up within a segmented send.

mod batch;
mod interface;
pub mod multicast;

use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP, c_int};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use softverbs_proto::grh::Grh;
use softverbs_proto::ids::Gid;

use crate::fork::PrivateFd;
pub use batch::{Arrival, Batch};
pub use interface::{Assignment, Interface, NotUsable};

/// Asked for in each direction. The kernel grants up to `net.core.rmem_max` and `wmem_max`.
const BUFFER: usize = 4 << 20;
/// Linux and adapters send RoCEv2 from the ports with these two bits set.
const FIRST_SOURCE_PORT: u16 = 0xc000;
/// Runs of datagrams that one call can send. More would gain little, and delay the first.
pub const MOST_RUNS: usize = 4;
const UDP_NO_CHECK6_RX: c_int = 102;

/// What routers look at in an IP header. Zero leaves either to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Marks {
    /// The network header of a datagram that has them, as far as a socket tells.
    pub fn header(self, sgid: Gid, dgid: Gid) -> Grh {
        let Self { traffic_class, hop_limit } = self;
        Grh { sgid, dgid, traffic_class, flow_label: 0, hop_limit }
    }
}

/// Datagrams of `segment` bytes each, back to back. The last may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub segment: usize,
}

/// Room for three control messages.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
struct Control([u8; 3 * size_of::<ControlMessage>()]);

#[repr(C)]
#[derive(Clone, Copy)]
struct ControlMessage {
    header: libc::cmsghdr,
    value: [u8; 8],
}

/// The marks that a socket's options give to a datagram that names none.
#[derive(Clone, Copy, Debug, Default)]
struct Preset {
    marks: Marks,
    /// The kernel's own hop limit, if `marks` hides it.
    hidden_hop_limit: u8,
}

#[derive(Debug)]
pub struct Socket {
    fd: PrivateFd,
    address: SocketAddr,
    /// From the first datagram. A socket that names its port may be shared, and keeps the kernel's.
    preset: OnceLock<Preset>,
}

impl Socket {
    /// With `shares`, it joins the sockets that have the port already. Port zero picks a free one
    /// of those that adapters send from.
    pub fn bind(address: SocketAddr, shares: bool) -> Result<Self> {
        let fd = open(address)?;
        if shares {
            sockopt::set_socket_reuseport(&fd, true)?;
        }
        match address.port() {
            0 => bind_source_port(&fd, address),
            _ => net::bind(&fd, &address),
        }?;
        let mut socket = Self::adopt(fd)?;
        if address.port() == 0 {
            socket.preset.take();
        }
        match address {
            SocketAddr::V4(_) => {
                socket.set(IPPROTO_IP, libc::IP_MTU_DISCOVER, &libc::IP_PMTUDISC_DO)
            }
            SocketAddr::V6(_) => socket.set(IPPROTO_IPV6, libc::IPV6_DONTFRAG, &1),
        }?;
        let _ = sockopt::set_socket_send_buffer_size(&socket, BUFFER);
        Ok(socket)
    }

    pub(crate) fn adopt(fd: PrivateFd) -> Result<Self> {
        let address = net::getsockname(&fd)?.try_into()?;
        Ok(Self { fd, address, preset: Preset::default().into() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `ip` and `port` on this socket's link, which matters if the address is link-local.
    pub fn neighbour(&self, ip: IpAddr, port: u16) -> SocketAddr {
        let mut neighbour = self.address;
        neighbour.set_ip(ip);
        neighbour.set_port(port);
        neighbour
    }

    pub(crate) fn set<T>(&self, level: c_int, name: c_int, value: &T) -> Result<()> {
        crate::socket::set_option(self.as_fd(), level, name, value)
    }

    /// Makes it fit for [`Batch::fill`], and says how many bytes its buffer holds. A kernel that
    /// lacks one of these options does without.
    pub fn prepare_to_receive(&self, coalesces: bool) -> usize {
        let options: &[_] = match self.address {
            SocketAddr::V4(_) => &[(IPPROTO_IP, libc::IP_RECVTOS), (IPPROTO_IP, libc::IP_RECVTTL)],
            SocketAddr::V6(_) => &[
                (IPPROTO_IPV6, libc::IPV6_RECVTCLASS),
                (IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT),
                // Adapters send no UDP checksum, and the kernel would drop all that they send.
                (SOL_UDP, UDP_NO_CHECK6_RX),
            ],
        };
        options.iter().for_each(|&(level, name)| _ = self.set(level, name, &1));
        let _ = self.set(SOL_UDP, libc::UDP_GRO, &c_int::from(coalesces));
        let _ = sockopt::set_socket_recv_buffer_size(self, BUFFER);
        sockopt::socket_recv_buffer_size(self).unwrap_or(0)
    }

    /// For a socket that only sends, and so is never read.
    pub fn refuse_input(&self) {
        let _ = self.set(SOL_SOCKET, libc::SO_RCVBUF, &0);
    }

    /// Whether the kernel knows of segmentation. An older one would send one long datagram.
    pub fn can_segment(&self) -> bool {
        self.set(SOL_UDP, libc::UDP_SEGMENT, &0).is_ok()
    }

    /// The level and the names of the traffic class and the hop limit, in a control message.
    fn mark_names(&self) -> (c_int, c_int, c_int) {
        match self.address {
            SocketAddr::V4(_) => (IPPROTO_IP, libc::IP_TOS, libc::IP_TTL),
            SocketAddr::V6(_) => (IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT),
        }
    }

    /// Makes `wanted` the socket's own, as far as the kernel allows.
    #[cold]
    fn make_preset(&self, wanted: Marks) -> Preset {
        let (level, class, _) = self.mark_names();
        let (hops, usual) = match self.address {
            SocketAddr::V4(_) => (libc::IP_TTL, sockopt::ip_ttl(self).map(|ttl| ttl as u8)),
            SocketAddr::V6(_) => (libc::IPV6_UNICAST_HOPS, sockopt::ipv6_unicast_hops(self)),
        };
        let set = |name, value| value != 0 && self.set(level, name, &c_int::from(value)).is_ok();
        let mut preset = Preset::default();
        if set(class, wanted.traffic_class) {
            preset.marks.traffic_class = wanted.traffic_class;
        }
        if let Ok(usual) = usual
            && set(hops, wanted.hop_limit)
        {
            (preset.marks.hop_limit, preset.hidden_hop_limit) = (wanted.hop_limit, usual);
        }
        preset
    }

    pub fn send(&self, to: SocketAddr, marks: Marks, run: Run<'_>) -> Result<()> {
        if run.bytes.len() <= run.segment && marks == self.preset_for(to, marks).marks {
            // The kernel has no message header to fetch for this call.
            return net::sendto(self, run.bytes, SendFlags::empty(), &to).map(drop);
        }
        self.send_runs(to, marks, [run]).map(drop)
    }

    fn preset_for(&self, to: SocketAddr, marks: Marks) -> Preset {
        let mut preset = *self.preset.get_or_init(|| self.make_preset(marks));
        if to.ip().is_multicast() {
            // The socket's own hop limit does not hold for groups.
            preset.marks.hop_limit = 0;
        }
        preset
    }

    /// Sends up to [`MOST_RUNS`] runs in one system call. Returns how many the kernel has taken, and
    /// fails only if that is none.
    pub fn send_runs<'a>(
        &self,
        to: SocketAddr,
        marks: Marks,
        runs: impl IntoIterator<Item = Run<'a>>,
    ) -> Result<usize> {
        let (preset, (level, class, hops)) = (self.preset_for(to, marks), self.mark_names());
        let hop_limit =
            if marks.hop_limit == 0 { preset.hidden_hop_limit } else { marks.hop_limit };
        // SAFETY: zeros are a valid value of these plain C structures.
        let (mut controls, mut messages, mut vectors): (
            [[ControlMessage; 3]; MOST_RUNS],
            [libc::mmsghdr; MOST_RUNS],
            [libc::iovec; MOST_RUNS],
        ) = unsafe { MaybeUninit::zeroed().assume_init() };
        let mut count = 0usize;
        let places = messages.iter_mut().zip(&mut vectors).zip(&mut controls);
        for (((message, vector), control), Run { bytes, segment }) in places.zip(runs) {
            let mut used = 0;
            let mut add = |level, kind, value: &[u8]| {
                let ControlMessage { header, value: place } = &mut control[used];
                (header.cmsg_level, header.cmsg_type) = (level, kind);
                header.cmsg_len = (size_of::<libc::cmsghdr>() + value.len()) as _;
                place[..value.len()].copy_from_slice(value);
                used += 1;
            };
            if marks.traffic_class != preset.marks.traffic_class {
                add(level, class, &c_int::from(marks.traffic_class).to_ne_bytes());
            }
            if marks.hop_limit != preset.marks.hop_limit {
                add(level, hops, &c_int::from(hop_limit).to_ne_bytes());
            }
            if bytes.len() > segment {
                add(SOL_UDP, libc::UDP_SEGMENT, &(segment as u16).to_ne_bytes());
            }
            *vector = libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
            let header = &mut message.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (vector, 1);
            header.msg_control = control.as_ptr() as _;
            header.msg_controllen = (used * size_of::<ControlMessage>()) as _;
            count += 1;
        }
        // SAFETY: the kernel writes only to the messages, and all that they point to outlives the call.
        // It is a raw one because libc's is a cancellation point.
        let sent = unsafe {
            to.with_sockaddr(|name, len| {
                for libc::mmsghdr { msg_hdr: header, .. } in &mut messages {
                    (header.msg_name, header.msg_namelen) = (name as _, len as _);
                }
                let fd = self.as_fd().as_raw_fd();
                libc::syscall(libc::SYS_sendmmsg, fd, messages.as_mut_ptr(), count, 0)
            })
        };
        usize::try_from(sent).map_err(|_| crate::last_errno())
    }

    /// Whether the send buffer has room, or gets some within `timeout`.
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        poll(&mut [PollFd::new(self, PollFlags::OUT)], Some(&timeout)).is_ok_and(|ready| ready > 0)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A socket of the address's family.
fn open(address: SocketAddr) -> Result<PrivateFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    PrivateFd::open(|| net::socket_with(family, SocketType::DGRAM, flags, None))
}

/// The kernel's own choice would be from 32768 up.
fn bind_source_port(fd: &PrivateFd, mut address: SocketAddr) -> Result<()> {
    let start = crate::random() as u16;
    let mut outcomes = (0..=u16::MAX - FIRST_SOURCE_PORT).map(|step| {
        address.set_port(start.wrapping_add(step) | FIRST_SOURCE_PORT);
        net::bind(fd, &address)
    });
    outcomes.find(|&outcome| outcome != Err(Errno::ADDRINUSE)).unwrap_or(Err(Errno::ADDRINUSE))
}

/// Whether a socket has this address and port of the network namespace.
pub fn is_taken(address: SocketAddr) -> bool {
    Socket::bind(address, false).is_err_and(|errno| errno == Errno::ADDRINUSE)
}

/// Fails if the kernel has no route from one address to the other. It sends nothing.
pub fn check_route(from: SocketAddr, to: IpAddr) -> Result<()> {
    let socket = Socket::bind(from, false)?;
    net::connect(&socket, &socket.neighbour(to, 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_names_no_port_gets_one_that_adapters_send_from() {
        let bind = |_| Socket::bind(([127, 0, 0, 1], 0).into(), false).unwrap();
        let sockets: Vec<_> = (0..200).map(bind).collect();
        assert!(sockets.iter().all(|socket| socket.address().port() >= 0xc000));
    }

    #[test]
    fn runs_arrive_as_their_datagrams_and_no_more_go_than_one_call_takes() {
        let bind = || Socket::bind(([127, 0, 0, 1], 0).into(), false).unwrap();
        let (sender, receiver, mut batch) = (bind(), bind(), Batch::default());
        if !sender.can_segment() {
            return;
        }
        receiver.prepare_to_receive(false);
        let bytes: Vec<u8> = (0..=250).collect();
        let all = Vec::from_iter(
            (bytes.chunks(31).zip([10, 31, 7, 40].repeat(2)))
                .map(|(bytes, segment)| Run { bytes, segment }),
        );
        for runs in [&all[..2], &all[..MOST_RUNS], &all] {
            let sent = sender.send_runs(receiver.address(), Marks::default(), runs.iter().copied());
            assert_eq!(sent, Ok(runs.len().min(MOST_RUNS)));
            let taken = runs.iter().take(MOST_RUNS);
            let expected = Vec::from_iter(taken.flat_map(|run| run.bytes.chunks(run.segment)));
            let mut arrived = Vec::new();
            while arrived.len() < expected.len() {
                wait_for_datagram(&receiver);
                arrived.extend(batch.fill(&receiver).map(|arrival| arrival.bytes.to_vec()));
            }
            assert_eq!(arrived, expected);
        }
    }

    fn wait_for_datagram(socket: &Socket) {
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        assert_eq!(poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&patience)), Ok(1));
    }

    /// The marks with which each of `sent` arrives, all from one socket.
    fn marks_on_arrival(ip: IpAddr, sent: &[Marks]) -> Option<Vec<Marks>> {
        let bind = || Socket::bind((ip, 0).into(), false).ok();
        let (sender, receiver, mut batch) = (bind()?, bind()?, Batch::default());
        receiver.prepare_to_receive(true);
        let pass = |&marks| {
            sender.send(receiver.address(), marks, Run { bytes: b"word", segment: 4 }).unwrap();
            wait_for_datagram(&receiver);
            let arrival = batch.fill(&receiver).next().unwrap();
            assert_eq!((arrival.source, &*arrival.bytes), (sender.address(), &b"word"[..]));
            arrival.marks
        };
        Some(sent.iter().map(pass).collect())
    }

    #[test]
    fn each_datagram_has_its_own_marks_whatever_the_first_had() {
        let all = [(0, 0), (0x68, 0), (0, 7), (0x68, 7), (0x22, 255)]
            .map(|(traffic_class, hop_limit)| Marks { traffic_class, hop_limit });
        for ip in [IpAddr::from([127, 0, 0, 1]), std::net::Ipv6Addr::LOCALHOST.into()] {
            let Some(usual) = marks_on_arrival(ip, &[Marks::default()]) else {
                assert!(ip.is_ipv6());
                continue;
            };
            let expect = |marks: &Marks| match marks.hop_limit {
                0 => Marks { hop_limit: usual[0].hop_limit, ..*marks },
                _ => *marks,
            };
            for first in all {
                let sent = [&[first], &all[..]].concat();
                assert_eq!(marks_on_arrival(ip, &sent), Some(sent.iter().map(expect).collect()));
            }
        }
    }
}
