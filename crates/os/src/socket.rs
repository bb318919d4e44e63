//! Unix sockets between the processes of a fabric. They carry descriptors and wake-ups, and the
//! kernel closes them when a process ends, however it does. No call here blocks.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::fork::PrivateFd;

const MAX_FDS: usize = 2;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn socket() -> Result<PrivateFd> {
    PrivateFd::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
}

/// For the options that rustix lacks.
pub(crate) fn set_option<T>(fd: BorrowedFd<'_>, level: i32, name: i32, value: &T) -> Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, which is as long as we say.
    match unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, value, len) } {
        0 => Ok(()),
        _ => Err(crate::last_errno()),
    }
}

#[derive(Debug)]
pub struct Listener(PrivateFd);

impl Listener {
    pub fn bind(path: &Path) -> Result<Self> {
        let fd = socket()?;
        net::bind(&fd, &SocketAddrUnix::new(path)?)?;
        net::listen(&fd, i32::MAX)?;
        Ok(Self(fd))
    }

    /// The next connection from a process of this user, if one waits.
    pub fn accept(&self) -> Result<Option<Connection>> {
        loop {
            match PrivateFd::open(|| net::accept_with(&self.0, FLAGS)).and_then(Connection::new) {
                Ok(connection) => return Ok(Some(connection)),
                Err(Errno::AGAIN) => return Ok(None),
                Err(Errno::ACCESS | Errno::CONNABORTED) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// What [`Connection::receive`] found.
#[derive(Debug)]
pub enum Received {
    /// A descriptor is missing if this process has no room for it.
    Message(u64, [Option<PrivateFd>; MAX_FDS]),
    Nothing,
    Closed,
}

#[derive(Debug)]
pub struct Connection {
    fd: PrivateFd,
    pid: Option<u32>,
}

impl Connection {
    /// Succeeds whether or not the listener's process is running at the moment.
    pub fn connect(path: &Path) -> Result<Self> {
        let fd = socket()?;
        net::connect(&fd, &SocketAddrUnix::new(path)?)?;
        Self::new(fd)
    }

    pub(crate) fn pair() -> Result<[Self; 2]> {
        PrivateFd::adopting(|adopt| {
            let pair = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
            Ok([pair.0, pair.1].map(|fd| adopt(fd).into()))
        })
    }

    fn new(fd: PrivateFd) -> Result<Self> {
        // Not rustix's call, whose type cannot hold the id 0 of a process in another namespace.
        let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let raw = fd.as_fd().as_raw_fd();
        // SAFETY: the buffer is ours, and as long as we say. On failure it keeps an invalid user.
        unsafe {
            libc::getsockopt(
                raw,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut len,
            )
        };
        if peer.uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::ACCESS);
        }
        Ok(Self { fd, pid: u32::try_from(peer.pid).ok().filter(|&pid| pid != 0) })
    }

    /// The peer's process id, if it has one in our namespace. For looking at it, never acting on it.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    pub fn send(&self, word: u64, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::INVAL);
        }
        let bytes = word.to_ne_bytes();
        net::sendmsg(&self.fd, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    pub fn receive(&self) -> Received {
        self.receive_with(RecvFlags::CMSG_CLOEXEC)
    }

    /// The descriptor in the message at this place of the queue, where the message stays. Nobody
    /// else may be peeking.
    pub(crate) fn peek(&self, place: usize) -> Result<Option<PrivateFd>> {
        let offset = (place * size_of::<u64>()) as libc::c_int;
        set_option(self.as_fd(), libc::SOL_SOCKET, libc::SO_PEEK_OFF, &offset)?;
        match self.receive_with(RecvFlags::CMSG_CLOEXEC | RecvFlags::PEEK) {
            Received::Message(_, [fd, _]) => fd.map(Some).ok_or(Errno::MFILE),
            Received::Nothing => Ok(None),
            Received::Closed => Err(Errno::PIPE),
        }
    }

    fn receive_with(&self, flags: RecvFlags) -> Received {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = [0; 8];
        PrivateFd::adopting(|adopt| {
            loop {
                let buffers = &mut [IoSliceMut::new(&mut bytes)];
                match net::recvmsg(&self.fd, buffers, &mut control, flags) {
                    Ok(message) if message.bytes == 8 => break,
                    Err(Errno::AGAIN) => return Received::Nothing,
                    // The peer closed with our messages unread. Its own are still to come.
                    Err(Errno::CONNRESET) => {}
                    _ => return Received::Closed,
                }
            }
            let mut fds = [None, None];
            if let Some(RecvAncillaryMessage::ScmRights(rights)) = control.drain().next() {
                fds.iter_mut().zip(rights).for_each(|(place, fd)| *place = Some(adopt(fd)));
            }
            Received::Message(u64::from_ne_bytes(bytes), fds)
        })
    }

    pub fn is_closed(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut fds = [PollFd::new(&self.fd, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

/// One that was not made by a call, and so has no peer to vouch for.
impl From<PrivateFd> for Connection {
    fn from(fd: PrivateFd) -> Self {
        Self { fd, pid: None }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
