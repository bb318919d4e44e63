//! One UDP port, shared by the fabric's processes that have the same address.
//!
//! Each process has a seat, and reads that seat's socket. A program in the kernel picks the socket by
//! the packet's QP number. It can only name a socket by its place in the group, and the kernel
//! reorders the group when a socket closes; so none closes while any process lives. They all wait in
//! the queue of a Unix socket, the vault, which every process holds and hands to newcomers.
//!
//! | Bytes of the file | Hold | A lock on the first byte means |
//! |---|---|---|
//! | 0..4 | the seat that gets QP1's packets | a process is joining or steering |
//! | 32 + 32n | the blocks of QP numbers of seat n, two bytes each | its process lives |

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_RSH, BPF_W};
use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;
use rustix::net::sockopt;

use super::files::socket_path;
use super::layout::{BLOCK_BITS, BLOCKS};
use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::socket::{Connection, Listener, Received};
use crate::sync::Lock;
use crate::udp::Socket;
use crate::{host, thread};

/// The vault's queue holds this many with the smallest of the usual limits on socket buffers.
const MAX_SEATS: usize = 256;
const GATE: u64 = 0;
const RECORD: usize = 32;
/// How long a process waits for others, which only a stopped one makes it do.
const PATIENCE: Duration = Duration::from_secs(5);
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
    #[error("UDP port {0} is shared by {MAX_SEATS} processes, which is the most")]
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

/// What goes into one end comes out of the other.
type Vault = [Connection; 2];

struct Seats {
    name: String,
    file: Table,
}

impl Seats {
    /// Containers that share a fabric may each have the address.
    fn open(dir: &PrivateDir, address: SocketAddr) -> Result<Self, Errno> {
        let name = format!("wire-{}-{:x}", address.ip(), host::network_namespace());
        Ok(Self { file: Table::open_named(dir, &name)?, name })
    }

    fn door(&self, seat: usize) -> String {
        format!("{}-{seat}.door", self.name)
    }

    /// Runs `work` while no other process does.
    fn in_turn<T>(&self, work: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        retry(PATIENCE, || Ok(self.file.try_hold(GATE, Hold::Exclusive)?.then_some(())))?;
        let outcome = work();
        let _ = self.file.try_hold(GATE, Hold::Nothing);
        outcome
    }

    /// The seats that other processes have, with their records.
    fn taken(&self) -> Vec<(usize, [u8; RECORD])> {
        let records = self.file.read(place(0), MAX_SEATS * RECORD);
        let seats = records.as_chunks().0.iter().copied().enumerate();
        seats.filter(|&(seat, _)| self.file.is_held_by_another(place(seat))).collect()
    }
}

fn place(seat: usize) -> u64 {
    (RECORD * (seat + 1)) as u64
}

fn retry<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, Errno>,
) -> Result<T, Errno> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt()? {
            Some(done) => return Ok(done),
            None if Instant::now() > deadline => return Err(Errno::TIMEDOUT),
            None => thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// Takes the port, if nobody at all has it.
fn bind_first(address: SocketAddr) -> Result<Socket, Errno> {
    let bind = || match Socket::bind(address, false) {
        Err(Errno::ADDRINUSE) => Ok(None),
        bound => bound.map(Some),
    };
    retry(CLOSING, bind)
        .map_err(|errno| if errno == Errno::TIMEDOUT { Errno::ADDRINUSE } else { errno })
}

pub struct SharedPort {
    pub socket: Socket,
    seat: usize,
    seats: Seats,
    vault: Vault,
    door: Listener,
    /// This process's. The lock also keeps its threads apart at the gate.
    blocks: Lock<Vec<u16>>,
}

fn take_seat(
    dir: &PrivateDir,
    seats: &Seats,
    address: SocketAddr,
) -> Result<(usize, Socket, Vault, Listener), Errno> {
    let vault = match ask_for_vault(dir, seats)? {
        Some(vault) => vault,
        None => new_vault(address)?,
    };
    let taken = seats.taken();
    let is_free = |seat: &usize| taken.iter().all(|(theirs, _)| theirs != seat);
    let seat = (0..MAX_SEATS).find(is_free).ok_or(Errno::USERS)?;
    let socket = match vault[1].peek(seat)? {
        Some(fd) => Socket::adopt(fd)?,
        None => deposit(&vault, Socket::bind(address, true)?)?,
    };
    let _ = unlinkat(dir, seats.door(seat), AtFlags::empty());
    let door = Listener::bind(&socket_path(dir, &seats.door(seat)))?;
    seats.file.write(place(seat), &[0; RECORD])?;
    seats.file.try_hold(place(seat), Hold::Exclusive)?;
    Ok((seat, socket, vault, door))
}

/// Asks one more process at each try, in case the first is stopped. `None` if none lives.
fn ask_for_vault(dir: &PrivateDir, seats: &Seats) -> Result<Option<Vault>, Errno> {
    let mut calls: Vec<(usize, Connection)> = Vec::new();
    retry(PATIENCE, || {
        for (_, call) in &calls {
            if let Received::Message(_, [first, second]) = call.receive() {
                let ends = first.zip(second).ok_or(Errno::MFILE)?;
                return Ok(Some(Some([ends.0.into(), ends.1.into()])));
            }
        }
        let taken = seats.taken();
        let mut others = taken.iter().filter(|(seat, _)| calls.iter().all(|it| it.0 != *seat));
        let call = |&(seat, _): &(usize, _)| {
            Some((seat, Connection::connect(&socket_path(dir, &seats.door(seat))).ok()?))
        };
        let call = others.find_map(call);
        calls.extend(call);
        Ok(taken.is_empty().then_some(None))
    })
}

fn new_vault(address: SocketAddr) -> Result<Vault, Errno> {
    let (socket, vault) = (bind_first(address)?, Connection::pair()?);
    sockopt::set_socket_send_buffer_size(&vault[0], MAX_SEATS << 10)?;
    // A program needs a group, and that starts with a second socket. With one in place, a newcomer's
    // socket takes none of our packets. Where this fails, only sharing does.
    let _ = sockopt::set_socket_reuseport(&socket, true)
        .and_then(|()| Socket::bind(address, true))
        .and_then(|_second| attach(&socket, &[], 0));
    deposit(&vault, socket).map(|_| vault)
}

fn deposit(vault: &Vault, socket: Socket) -> Result<Socket, Errno> {
    vault[0].send(0, &[socket.as_fd()]).map(|()| socket)
}

/// Has the kernel give each block's packets to its seat, and all others to `fallback`.
fn attach(socket: &Socket, routes: &[(u16, usize)], fallback: u32) -> Result<(), Errno> {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![
        // The BTH's second word ends with the QP number.
        step(BPF_LD | BPF_W | BPF_ABS, 4, 0),
        step(BPF_ALU | BPF_RSH, BLOCK_BITS, 0),
        step(BPF_ALU | BPF_AND, BLOCKS - 1, 0),
    ];
    for &(block, seat) in routes {
        steps.extend([step(BPF_JMP | BPF_JEQ, block.into(), 1), step(BPF_RET, seat as u32, 0)]);
    }
    steps.push(step(BPF_RET, fallback, 0));
    // A little-endian `sock_fprog`. The struct itself has padding, which Valgrind would report.
    let program = [steps.len(), steps.as_ptr().expose_provenance()];
    socket.set(libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

impl SharedPort {
    pub(super) fn check(dir: &PrivateDir, address: SocketAddr) -> Result<(), PortError> {
        let check = |seats: Seats| {
            seats.in_turn(|| {
                if seats.taken().is_empty() { bind_first(address).map(drop) } else { Ok(()) }
            })
        };
        Seats::open(dir, address).and_then(check).map_err(|errno| PortError::new(address, errno))
    }

    pub(super) fn join(dir: &PrivateDir, address: SocketAddr) -> Result<Self, PortError> {
        let join = |seats: Seats| {
            let (seat, socket, vault, door) = seats.in_turn(|| take_seat(dir, &seats, address))?;
            Ok(Self { socket, seat, seats, vault, door, blocks: Lock::default() })
        };
        Seats::open(dir, address).and_then(join).map_err(|errno| PortError::new(address, errno))
    }

    pub fn door(&self) -> BorrowedFd<'_> {
        self.door.as_fd()
    }

    /// Hands the vault to the processes that are asking for it.
    pub fn welcome(&self) {
        while let Ok(Some(newcomer)) = self.door.accept() {
            let _ = newcomer.send(0, &self.vault.each_ref().map(AsFd::as_fd));
        }
    }

    /// From now on, the packets for the block's QP numbers come to this process.
    pub fn attract_block(&self, block: u32) -> Result<(), PortError> {
        let blocks = &mut *self.blocks.lock();
        blocks.push(block as u16);
        let record: Vec<u8> = blocks.iter().flat_map(|block| block.to_le_bytes()).collect();
        self.steer(blocks, place(self.seat), &record[..record.len().min(RECORD)])
    }

    /// The same for QP1, and for numbers that no process has.
    pub fn attract_qp1(&self) -> Result<(), PortError> {
        self.steer(&self.blocks.lock(), GATE, &(self.seat as u32).to_le_bytes())
    }

    /// Writes `bytes` to the file, and makes the kernel's program agree with that.
    fn steer(&self, blocks: &[u16], at: u64, bytes: &[u8]) -> Result<(), PortError> {
        let Seats { file, .. } = &self.seats;
        let steer = || {
            file.write(at, bytes)?;
            let taken = self.seats.taken();
            let mut routes: Vec<_> = blocks.iter().map(|&block| (block, self.seat)).collect();
            for (seat, record) in &taken {
                let theirs = record.as_chunks().0.iter().map(|&block| u16::from_le_bytes(block));
                routes.extend(theirs.take_while(|&block| block != 0).map(|block| (block, *seat)));
            }
            let wanted = file.get(GATE) as usize;
            let lives = taken.iter().any(|&(seat, _)| seat == wanted);
            let fallback = if lives { wanted } else { self.seat };
            let is_alone = self.seat == 0 && taken.is_empty();
            attach(&self.socket, &routes, fallback as u32)
                .or_else(|errno| is_alone.then_some(()).ok_or(errno))
        };
        self.seats.in_turn(steer).map_err(|errno| PortError::new(self.socket.address(), errno))
    }
}
