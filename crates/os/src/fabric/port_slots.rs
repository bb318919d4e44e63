//! The file that says which process has which slot of a shared UDP port, and the routes that follow
//! from it.
//!
//! A process that shares the port with launchers alone gets every packet, and its socket has
//! `SO_REUSEPORT` turned off. If the kernel comes to that socket first, as it does to the newest on
//! IPv4, it then runs no program. If it comes to another, the program picks the same socket.
//!
//! | Bytes of the file | Hold | A lock on the first byte means |
//! |---|---|---|
//! | 0..4 | the slot that gets QP1's packets | a process is joining or steering |
//! | 4..8 | one more than the slot whose socket may have `SO_REUSEPORT` off, or zero | |
//! | 32 + 32n | the blocks of QP numbers of slot n, two bytes each, up to a zero | its process lives |

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt;

use super::files::{socket_path, wire_prefix};
use super::steering::attach;
use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::socket::Connection;
use crate::thread;
use crate::udp::Socket;

pub const MAX_PROCESSES: usize = 256;
/// A launcher keeps only one of the first slots, so that launchers never crowd programs out.
pub const MAX_LAUNCHERS: usize = 16;
/// The store's queue holds this many with the smallest of the usual limits on socket buffers.
pub const MAX_SLOTS: usize = MAX_PROCESSES + MAX_LAUNCHERS;
pub const SETUP_LOCK: u64 = 0;
const SOLE_READER: u64 = 4;
pub const RECORD: usize = 32;
/// A launcher has no blocks, and this for its record.
pub const LAUNCHER: [u8; 3] = [0, 0, 1];
/// How long a process waits for others, which only a stopped one makes it do.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(5);

/// A socket pair. Descriptors are sent on the first socket, and wait in the queue of the second.
pub type SocketStore = [Connection; 2];

pub struct Slots {
    name: String,
    pub file: Table,
}

impl Slots {
    pub fn open(dir: &PrivateDir, address: SocketAddr) -> Result<Self, Errno> {
        let name = wire_prefix(address.ip());
        Ok(Self { file: Table::open_named(dir, &name)?, name })
    }

    /// The same, if the fabric has ever had the address.
    pub fn find(dir: &PrivateDir, address: SocketAddr) -> Option<Self> {
        let name = wire_prefix(address.ip());
        Some(Self { file: Table::find_named(dir, &name).ok()?, name })
    }

    pub fn has_only_launchers(&self) -> bool {
        self.taken().iter().all(|(_, record)| is_launcher(record))
    }

    pub fn call(&self, dir: &PrivateDir, slot: usize) -> Result<Connection, Errno> {
        Connection::connect(&socket_path(dir, &self.listener_name(slot)))
    }

    pub fn listener_name(&self, slot: usize) -> String {
        format!("{}-{slot}.door", self.name)
    }

    /// Runs `work` while no other process does.
    pub fn with_setup_lock<T>(&self, work: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        self.with_setup_lock_within(PEER_TIMEOUT, work)
    }

    pub fn with_setup_lock_within<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        retry(timeout, || Ok(self.file.try_hold(SETUP_LOCK, Hold::Exclusive)?.then_some(())))?;
        let outcome = work();
        let _ = self.file.try_hold(SETUP_LOCK, Hold::Nothing);
        outcome
    }

    /// The slots that other processes have, with their records.
    pub fn taken(&self) -> Vec<(usize, [u8; RECORD])> {
        let records = self.file.read(place(0), MAX_SLOTS * RECORD);
        let slots = records.as_chunks().0.iter().copied().enumerate();
        slots.filter(|&(slot, _)| self.file.is_held_by_another(place(slot))).collect()
    }

    /// Makes the kernel's program agree with the file, and with the `blocks` of the caller, who has
    /// `slot` and the setup lock.
    pub fn route(
        &self,
        store: &SocketStore,
        (slot, socket): (usize, &Socket),
        blocks: &[u16],
    ) -> Result<(), Errno> {
        let mut routes: Vec<_> = blocks.iter().map(|&block| (block, slot)).collect();
        let others = self.taken();
        for &(slot, record) in &others {
            let theirs = record.as_chunks().0.iter().map(|&block| u16::from_le_bytes(block));
            routes.extend(theirs.take_while(|&block| block != 0).map(|block| (block, slot)));
        }
        // A process with QPs can say more about a number that names none than a launcher can.
        let wanted = self.file.get(SETUP_LOCK) as usize;
        let fallback = routes.iter().map(|&(_, slot)| slot).min_by_key(|&slot| slot != wanted);
        let fallback = fallback.unwrap_or(slot);
        routes.retain(|&(_, slot)| slot != fallback);
        attach(socket, &routes, fallback as u32)?;
        // Only a process that joins or a launcher ever has to undo this, and those can spare the
        // descriptor that it takes.
        let own = self.file.read(place(slot), RECORD);
        let mut all =
            others.iter().map(|(slot, record)| (*slot, &record[..])).chain([(slot, &*own)]);
        let is_sole = all.all(|(slot, record)| slot == fallback || is_launcher(record));
        self.set_sole_reader(store, is_sole.then_some(fallback))
    }

    /// Turns `SO_REUSEPORT` off for this slot's socket, and on for all others. The caller has the setup
    /// lock.
    pub fn set_sole_reader(&self, store: &SocketStore, slot: Option<usize>) -> Result<(), Errno> {
        let set_reuseport = |slot, is_on| {
            let socket = store[1].peek(slot)?;
            socket.map_or(Ok(()), |socket| sockopt::set_socket_reuseport(socket, is_on))
        };
        let present = (self.file.get(SOLE_READER) as usize).checked_sub(1);
        if present != slot {
            // In this order, the file is right wherever the caller is killed.
            present.map_or(Ok(()), |present| set_reuseport(present, true))?;
            self.file.set(SOLE_READER, slot.map_or(0, |slot| slot as u32 + 1))?;
            // The packets arrive without this too.
            let _ = slot.map(|slot| set_reuseport(slot, false));
        }
        Ok(())
    }
}

fn is_launcher(record: &[u8]) -> bool {
    record.starts_with(&LAUNCHER)
}

pub fn place(slot: usize) -> u64 {
    (RECORD * (slot + 1)) as u64
}

pub fn retry<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, Errno>,
) -> Result<T, Errno> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt()? {
            Some(done) => return Ok(done),
            None if Instant::now() >= deadline => return Err(Errno::TIMEDOUT),
            None => thread::sleep(Duration::from_micros(200)),
        }
    }
}
