//! One UDP port, shared by the fabric's processes that have the same address.
//!
//! Each process has a slot, and reads that slot's socket. A BPF program picks the socket by
//! the packet's QP number. It can only name a socket by its place in the group, and the kernel
//! reorders the group when a socket closes; so none closes while any process lives. They all wait in
//! the queue of a Unix socket, the store, which every process holds and passes to those that join.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;
use rustix::net::sockopt;

use super::files::socket_path;
use super::layout::DIR_SUFFIX;
use super::port_slots::{
    LAUNCHER, MAX_LAUNCHERS, MAX_PROCESSES, MAX_SLOTS, PEER_TIMEOUT, RECORD, SETUP_LOCK, Slots,
    SocketStore, place, retry,
};
use super::steering::attach;
use super::table::Hold;
use crate::dirs::PrivateDir;
use crate::socket::{Connection, Listener, Received};
use crate::sync::Lock;
use crate::udp::Socket;

/// Sent to a launcher's door by a process that wants the port for another fabric.
pub(super) const GIVE_WAY: u64 = 1;
/// A process that has ended may take this long to let go of the port.
const CLOSING: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error(
        "UDP port {0} is already in use: by Soft-RoCE (rdma_rxe), by softverbs on another fabric \
         or of another user, or by another program; end that, or give --wire another address"
    )]
    Taken(SocketAddr),
    #[error("UDP port {0} is held only by stopped processes; continue one of them")]
    Stopped(SocketAddr),
    #[error("UDP port {0} is shared by {MAX_PROCESSES} processes, which is the most")]
    Full(SocketAddr),
    #[error("cannot use UDP port {0}: {1}")]
    System(SocketAddr, Errno),
}

impl PortError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Taken(_) => Errno::ADDRINUSE,
            Self::Stopped(_) => Errno::BUSY,
            Self::Full(_) => Errno::NOMEM,
            Self::System(_, errno) => *errno,
        }
    }

    fn new(address: SocketAddr, errno: Errno) -> Self {
        match errno {
            Errno::ADDRINUSE => Self::Taken(address),
            Errno::TIMEDOUT => Self::Stopped(address),
            Errno::USERS => Self::Full(address),
            errno => Self::System(address, errno),
        }
    }
}

/// Takes the port, if no program has it. `dir` is the caller's fabric.
fn bind_first(dir: &PrivateDir, address: SocketAddr) -> Result<Socket, Errno> {
    let bind = || match Socket::bind(address, false) {
        Err(Errno::ADDRINUSE) => Ok(None),
        bound => bound.map(Some),
    };
    if let Some(socket) = bind()? {
        return Ok(socket);
    }
    let patience = if ask_launchers_to_give_way(dir, address) { PEER_TIMEOUT } else { CLOSING };
    retry(patience, bind)
        .map_err(|errno| if errno == Errno::TIMEDOUT { Errno::ADDRINUSE } else { errno })
}

/// Returns whether any were asked. A launcher whose command uses no adapter must not keep the port
/// from another fabric, such as the private one of a `run` inside it.
fn ask_launchers_to_give_way(own: &PrivateDir, address: SocketAddr) -> bool {
    let Some(Ok(runtime)) = own.path().parent().map(PrivateDir::open) else { return false };
    let mut has_asked = false;
    for name in runtime.names().iter().filter(|name| name.ends_with(DIR_SUFFIX)) {
        if let Ok(dir) = PrivateDir::open(&runtime.path().join(name))
            && let Some(slots) = Slots::find(&dir, address).filter(Slots::has_only_launchers)
        {
            for (slot, _) in slots.taken() {
                has_asked |= slots.call(&dir, slot).and_then(|it| it.send(GIVE_WAY, &[])).is_ok();
            }
        }
    }
    has_asked
}

pub struct SharedPort {
    pub socket: Socket,
    slot: usize,
    slots: Slots,
    store: SocketStore,
    door: Listener,
    /// Some sandboxes cannot steer packets, and there only one process can have the port.
    can_steer: bool,
    /// This process's. The lock also serialises its threads, which share the file lock.
    blocks: Lock<Vec<u16>>,
}

fn take_slot(
    dir: &PrivateDir,
    slots: &Slots,
    address: SocketAddr,
) -> Result<(usize, Socket, SocketStore, Listener), Errno> {
    let store = match request_store(dir, slots)? {
        Some(store) => store,
        None => new_store(dir, address)?,
    };
    // A socket can only be bound beside others that all have the option.
    slots.set_sole_reader(&store, None)?;
    let taken = slots.taken();
    let is_free = |slot: &usize| taken.iter().all(|(theirs, _)| theirs != slot);
    let slot = (0..MAX_SLOTS).find(is_free).ok_or(Errno::USERS)?;
    let socket = match store[1].peek(slot)? {
        Some(fd) => Socket::adopt(fd)?,
        None => add_to_store(&store, Socket::bind(address, true)?)?,
    };
    let _ = unlinkat(dir, slots.listener_name(slot), AtFlags::empty());
    let door = Listener::bind(&socket_path(dir, &slots.listener_name(slot)))?;
    slots.file.write(place(slot), &[0; RECORD])?;
    slots.file.try_hold(place(slot), Hold::Exclusive)?;
    Ok((slot, socket, store, door))
}

/// Asks one more process at each try, in case the first is stopped. `None` if none lives.
fn request_store(dir: &PrivateDir, slots: &Slots) -> Result<Option<SocketStore>, Errno> {
    let mut calls: Vec<(usize, Connection)> = Vec::new();
    retry(PEER_TIMEOUT, || {
        for (_, call) in &calls {
            if let Received::Message(_, [first, second]) = call.receive() {
                let ends = first.zip(second).ok_or(Errno::MFILE)?;
                return Ok(Some(Some([ends.0.into(), ends.1.into()])));
            }
        }
        let taken = slots.taken();
        let mut others = taken.iter().filter(|(slot, _)| calls.iter().all(|it| it.0 != *slot));
        let call = others.find_map(|&(slot, _)| Some((slot, slots.call(dir, slot).ok()?)));
        calls.extend(call);
        Ok(taken.is_empty().then_some(None))
    })
}

fn new_store(dir: &PrivateDir, address: SocketAddr) -> Result<SocketStore, Errno> {
    let (socket, store) = (bind_first(dir, address)?, Connection::pair()?);
    sockopt::set_socket_send_buffer_size(&store[0], MAX_SLOTS << 10)?;
    // A program needs a group, and that starts with a second socket. With one in place, a joining
    // process's socket takes none of our packets. Where this fails, only sharing does.
    let _ = sockopt::set_socket_reuseport(&socket, true)
        .and_then(|()| Socket::bind(address, true))
        .and_then(|_second| attach(&socket, &[], 0));
    add_to_store(&store, socket).map(|_| store)
}

fn add_to_store(store: &SocketStore, socket: Socket) -> Result<Socket, Errno> {
    store[0].send(0, &[socket.as_fd()]).map(|()| socket)
}

impl SharedPort {
    pub(super) fn check(dir: &PrivateDir, address: SocketAddr) -> Result<(), PortError> {
        let check = |slots: Slots| {
            slots.with_setup_lock(|| {
                if slots.taken().is_empty() { bind_first(dir, address).map(drop) } else { Ok(()) }
            })
        };
        Slots::open(dir, address).and_then(check).map_err(|errno| PortError::new(address, errno))
    }

    pub(super) fn join(dir: &PrivateDir, address: SocketAddr) -> Result<Self, PortError> {
        let join = |slots: Slots| {
            let (can_steer, (slot, socket, store, door)) = slots.with_setup_lock(|| {
                let share = take_slot(dir, &slots, address)?;
                Ok((slots.route(&share.2, (share.0, &share.1), &[]).is_ok(), share))
            })?;
            Ok(Self { socket, slot, slots, store, door, can_steer, blocks: Lock::default() })
        };
        Slots::open(dir, address).and_then(join).map_err(|errno| PortError::new(address, errno))
    }

    /// Readable while processes wait for [`Self::welcome`].
    pub(super) fn door(&self) -> BorrowedFd<'_> {
        self.door.as_fd()
    }

    /// Hands the store to the next process that is asking for it.
    pub(super) fn welcome(&self) -> Option<Connection> {
        let connection = self.door.accept().ok()??;
        let _ = connection.send(0, &self.store.each_ref().map(AsFd::as_fd));
        Some(connection)
    }

    /// The slots of the other processes, lowest first.
    pub(super) fn others(&self) -> Vec<usize> {
        self.slots.taken().into_iter().map(|(slot, _)| slot).collect()
    }

    pub(super) fn call(&self, dir: &PrivateDir, slot: usize) -> Result<Connection, Errno> {
        self.slots.call(dir, slot)
    }

    /// Marks the share as a launcher's. False if a launcher must not keep it.
    pub fn keep_for_launcher(&self) -> bool {
        self.slot < MAX_LAUNCHERS
            && self.can_steer
            && self.slots.file.write(place(self.slot), &LAUNCHER).is_ok()
    }

    /// Whether all the others are launchers.
    pub fn has_only_launchers(&self) -> bool {
        self.slots.has_only_launchers()
    }

    /// Takes the packets away from the processes that have ended. False if that has to wait: the
    /// holder of a lock may itself be waiting for the caller's [`Self::welcome`].
    pub(super) fn reroute(&self) -> bool {
        self.blocks.try_lock().is_some_and(|blocks| {
            let route = || self.route(&blocks);
            self.slots.with_setup_lock_within(Duration::ZERO, route) != Err(Errno::TIMEDOUT)
        })
    }

    fn route(&self, blocks: &[u16]) -> Result<(), Errno> {
        self.slots.route(&self.store, (self.slot, &self.socket), blocks)
    }

    /// From now on, the packets for the block's QP numbers come to this process.
    pub fn attract_block(&self, block: u32) -> Result<(), PortError> {
        let blocks = &mut *self.blocks.lock();
        // A call that has failed may be repeated.
        if !blocks.contains(&(block as u16)) {
            blocks.push(block as u16);
        }
        let record: Vec<u8> = blocks.iter().flat_map(|block| block.to_le_bytes()).collect();
        self.steer(blocks, place(self.slot), &record[..record.len().min(RECORD)])
    }

    /// The same for QP1, and for numbers that no process has.
    pub fn attract_qp1(&self) -> Result<(), PortError> {
        self.steer(&self.blocks.lock(), SETUP_LOCK, &(self.slot as u32).to_le_bytes())
    }

    /// Writes `bytes` to the file, and makes the kernel's program agree with that.
    fn steer(&self, blocks: &[u16], at: u64, bytes: &[u8]) -> Result<(), PortError> {
        let is_alone = || self.slot == 0 && self.others().is_empty();
        let steer = || {
            self.slots.file.write(at, bytes)?;
            let routed = self.route(blocks);
            routed.or_else(|errno| is_alone().then_some(()).ok_or(errno))
        };
        self.slots
            .with_setup_lock(steer)
            .map_err(|errno| PortError::new(self.socket.address(), errno))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::net::{RecvFlags, recv};

    use super::super::layout::BLOCK_BITS;
    use super::*;

    fn join_beside(first: &SharedPort, dir: &PrivateDir) -> SharedPort {
        std::thread::scope(|scope| {
            let joining = scope.spawn(|| SharedPort::join(dir, first.socket.address()).unwrap());
            while !joining.is_finished() {
                first.welcome();
            }
            joining.join().unwrap()
        })
    }

    /// Without the program, the kernel would choose by the source port. So this tries many.
    #[track_caller]
    fn assert_gets(port: &SharedPort, block: u32) {
        let (address, patience) = (port.socket.address(), Timespec { tv_sec: 10, tv_nsec: 0 });
        let bth = [0, block << BLOCK_BITS, 0].map(u32::to_be_bytes);
        for _ in 0..32 {
            let sender = UdpSocket::bind((address.ip(), 0)).unwrap();
            sender.send_to(bth.as_flattened(), address).unwrap();
            assert_eq!(
                poll(&mut [PollFd::new(&port.socket, PollFlags::IN)], Some(&patience)),
                Ok(1)
            );
            assert_eq!(recv(&port.socket, &mut [0; 16], RecvFlags::empty()), Ok((12, 12)));
        }
    }

    #[test]
    fn packets_find_their_process_while_others_come_and_go() {
        let is_sole = |port: &SharedPort| !sockopt::socket_reuseport(&port.socket).unwrap();
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let Ok(address) = UdpSocket::bind((ip, 0)).and_then(|it| it.local_addr()) else {
                assert!(ip.is_ipv6());
                continue;
            };
            let temporary = tempfile::tempdir().unwrap();
            let dir = &PrivateDir::create(&temporary.path().join("fabric")).unwrap();
            let launcher = SharedPort::join(dir, address).unwrap();
            if !launcher.keep_for_launcher() {
                return;
            }
            let first = join_beside(&launcher, dir);
            first.attract_block(1).unwrap();
            assert_eq!([&launcher, &first].map(is_sole), [false, true]);
            assert_gets(&first, 1);

            let second = join_beside(&launcher, dir);
            assert_eq!([&launcher, &first, &second].map(is_sole), [false; 3]);
            assert_gets(&first, 1);
            second.attract_block(2).unwrap();
            assert_gets(&first, 1);
            assert_gets(&second, 2);

            drop(first);
            assert!(launcher.reroute() && is_sole(&second));
            assert_gets(&second, 1);

            // Its slot goes to the next process, before anybody has noticed its end.
            drop(second);
            let [third, fourth] = [3, 4].map(|block| {
                let port = join_beside(&launcher, dir);
                port.attract_block(block).map(|()| port).unwrap()
            });
            assert_gets(&third, 3);
            assert_gets(&fourth, 4);
        }
    }
}
