//! Where processes meet: a directory for each fabric, with its table and a socket for each member.
//!
//! There is no daemon. The first process to come makes the directory, the last to go removes it,
//! and what a killed process leaves blocks nobody and is removed by whoever notices.

mod board;
mod files;
mod final_messages;
mod groups;
mod holds;
mod layout;
mod port_slots;
mod port_watch;
mod ports;
mod records;
mod shared_port;
mod snapshots;
mod steering;
pub mod sysfs_trees;
mod table;
mod usage;

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, readlinkat, symlinkat, unlinkat};
use rustix::io::Errno;
use softverbs_fault::Rule;
use softverbs_proto::efa;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::Driver;

use crate::dirs::{DirError, PrivateDir};
use crate::fork::Generation;
use crate::mapping::{Mapped, Mapping, SharedFile};
use crate::rules::Listed;
use crate::settings::{FabricName, Settings};
use crate::socket::{Connection, Listener};
use board::capture_link;
pub use board::{Board, Notice};
use files::socket_path;
pub use files::{Draft, path_of};
pub use final_messages::FinalMessages;
pub use groups::Groups;
pub use holds::{Holds, Inode, Want};
pub use layout::{
    BLOCK_BITS, BLOCKS, FIRST_SHARED_BLOCK, LAYOUT_VERSION, MemberId, SHARED_BLOCKS,
    SHORT_BLOCK_BITS,
};
use layout::{DIR_SUFFIX, USABLE_BLOCKS};
pub use port_watch::PortWatch;
pub use ports::{EVERY_AGENT, Place, Ports, Terms};
pub use records::Records;
pub use shared_port::{PortError, SharedPort};
pub use snapshots::Snapshots;
pub use table::{Hold, Table};
use table::{IN_USE, NEXT_BLOCK, owner_of, pid_at};
pub use usage::Usage;

/// While this file is there, the fabric stays although nobody is on it.
const AWAITED: &str = "awaited";
/// A line for each rule that was removed before it fired.
const UNFIRED: &str = "unfired";

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("{0}; set SOFTVERBS_DIR to a writable directory of your own, with some free space")]
    Dir(#[from] DirError),
    #[error(
        "fabric {name} is in use by an incompatible version of softverbs (layout {theirs}, not \
         {LAYOUT_VERSION}); run all programs with one version, or choose another --fabric"
    )]
    Incompatible { name: FabricName, theirs: u32 },
    #[error("fabric {0} is locked by a stopped process; continue that, or choose another --fabric")]
    Locked(FabricName),
    #[error("the fabric has no QP numbers left; end some programs, or choose another --fabric")]
    Full,
    #[error(
        "EFA's 16-bit QP numbers leave room for {0} processes on a fabric; end some, or \
         choose another --fabric"
    )]
    FullOfEfa(u32),
}

impl JoinError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Dir(error) => error.errno(),
            Self::Incompatible { .. } => Errno::PROTO,
            Self::Locked(_) => Errno::BUSY,
            Self::Full | Self::FullOfEfa(_) => Errno::NOMEM,
        }
    }
}

/// A hold on a fabric, which exists for as long as anyone has one.
#[derive(Debug)]
pub struct Fabric {
    dir: PrivateDir,
    table: Table,
    generation: Generation,
    /// How many blocks it takes QP numbers from.
    blocks: u32,
    block_bits: u32,
}

impl Fabric {
    /// Makes the fabric if nobody is on it.
    pub fn join(settings: &Settings) -> Result<Self, JoinError> {
        let name = &settings.fabric;
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            PrivateDir::create(&settings.runtime_dir())?;
            let outcome = Self::try_join(path_of(settings));
            let in_time = Instant::now() < deadline;
            match outcome {
                Ok(Some(mut fabric)) => {
                    if settings.hardware.has_driver(Driver::Efa) {
                        fabric.fit_efa(settings);
                    }
                    return match fabric.table.version().unwrap_or(0) {
                        LAYOUT_VERSION => Ok(fabric),
                        theirs => Err(JoinError::Incompatible { name: name.clone(), theirs }),
                    };
                }
                Ok(None) if !in_time => return Err(JoinError::Locked(name.clone())),
                Err(error) if error.errno() != Errno::NOENT || !in_time => return Err(error.into()),
                // Someone else is making or removing it.
                _ => crate::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    /// Keeps to the blocks whose numbers fit EFA's addresses, less the one that has QP0.
    fn fit_efa(&mut self, settings: &Settings) {
        // Other adapters, and the filter that steers the wire's packets, know only full blocks.
        let is_alone = settings.hardware.profiles().iter().all(|it| it.driver == Driver::Efa);
        if is_alone && settings.wire.is_none() {
            self.block_bits = SHORT_BLOCK_BITS;
        }
        self.blocks = (1 << (efa::QPN_BITS - self.block_bits)) - 1;
    }

    fn try_join(path: PathBuf) -> Result<Option<Self>, DirError> {
        let fabric = Self::open(PrivateDir::create(&path)?)?;
        let table = &fabric.table;
        let held = || {
            if table.try_hold(IN_USE, Hold::Exclusive)? {
                table.initialise()?;
            }
            Ok(table.try_hold(IN_USE, Hold::Shared)? && !table.is_removed())
        };
        Ok(held().map_err(|errno: Errno| DirError::io(&path, errno))?.then_some(fabric))
    }

    fn open(dir: PrivateDir) -> Result<Self, DirError> {
        let table = Table::open(&dir).map_err(|errno| DirError::io(dir.path(), errno))?;
        Ok(Self {
            dir,
            table,
            generation: Generation::current(),
            blocks: USABLE_BLOCKS,
            block_bits: BLOCK_BITS,
        })
    }

    /// Takes a first block of QP numbers, and with it an identity and a socket.
    pub fn enrol(&self) -> Result<(MemberId, Listener), JoinError> {
        let salt = crate::random() as u32 / BLOCKS * BLOCKS;
        let member = MemberId(salt | self.take_block(|block| MemberId(salt | block))?);
        self.forget(member);
        let _ = self.table.set(pid_at(member.first_block()), std::process::id());
        let listener = self.listen(&member.socket_name()).map_err(|errno| self.failed(errno))?;
        Ok((member, listener))
    }

    /// Has a new fabric start its QP numbers at random. Other hosts remember those of its predecessor.
    pub fn shuffle_blocks(&self) {
        if self.table.get(NEXT_BLOCK) == 0 {
            let _ = self.table.set(NEXT_BLOCK, crate::random() as u32 % USABLE_BLOCKS);
        }
    }

    /// Takes one more block for `member`, who must have enrolled through this hold.
    pub fn extend(&self, member: MemberId) -> Result<u32, JoinError> {
        self.take_block(|_| member)
    }

    /// Goes round all blocks before it uses one again, so that a stale QP number names nothing.
    fn take_block(&self, owner: impl Fn(u32) -> MemberId) -> Result<u32, JoinError> {
        let next = self.table.get(NEXT_BLOCK) % self.blocks;
        for block in (next..next + self.blocks).map(|turn| turn % self.blocks + 1) {
            let (at, owner) = (owner_of(block), owner(block).0);
            // The kernel would grant us a lock that we hold already.
            let take = || {
                if self.table.get(at) == owner || !self.table.try_hold(at, Hold::Exclusive)? {
                    return Ok(false);
                }
                self.table.set(at, owner).and(self.table.set(NEXT_BLOCK, block)).map(|()| true)
            };
            if take().map_err(|errno| self.failed(errno))? {
                return Ok(block);
            }
        }
        Err(if self.blocks == USABLE_BLOCKS {
            JoinError::Full
        } else {
            JoinError::FullOfEfa(self.blocks)
        })
    }

    fn failed(&self, errno: Errno) -> JoinError {
        DirError::io(self.dir.path(), errno).into()
    }

    /// How many low bits of a QP number tell it from the others of its block.
    pub fn block_bits(&self) -> u32 {
        self.block_bits
    }

    pub fn block_of(&self, qpn: Qpn) -> u32 {
        qpn.get() >> self.block_bits
    }

    /// Who took `block` last. It may have ended since.
    pub fn owner(&self, block: u32) -> Option<MemberId> {
        MemberId::from_raw(self.table.get(owner_of(block)))
    }

    /// The process id that another member had in its own namespace, if that has ended.
    pub fn pid_of_the_late(&self, member: MemberId) -> Option<u32> {
        let block = member.first_block();
        (self.owner(block) == Some(member) && !self.table.is_held_by_another(owner_of(block)))
            .then(|| self.table.get(pid_at(block)))
    }

    /// Fails with `ENOENT` or `ECONNREFUSED` if the member has ended.
    pub fn connect(&self, member: MemberId) -> Result<Connection, Errno> {
        self.call(&member.socket_name())
    }

    /// Removes the socket of a member that has ended, or is about to.
    pub fn forget(&self, member: MemberId) {
        self.remove(&member.socket_name());
    }

    /// Gives up the hold, and removes the fabric if that was the last. Dropping does the same.
    pub fn leave(&self) {
        if !self.generation.is_current() {
            return;
        }
        // Let go first, or two that leave at once would each see the other.
        let _ = self.table.try_hold(IN_USE, Hold::Nothing);
        if self.table.try_hold(IN_USE, Hold::Exclusive) == Ok(true) && !self.table.is_removed() {
            let mut names = self.dir.names();
            if names.iter().any(|name| name == AWAITED) {
                let _ = self.table.try_hold(IN_USE, Hold::Nothing);
                return;
            }
            // The table goes last: once it is gone, another process may fill the directory again.
            names.sort_by_key(|name| name == table::NAME);
            for name in names {
                let _ = unlinkat(&self.dir, name, AtFlags::empty());
            }
            let _ = rustix::fs::rmdir(self.dir.path());
        }
    }

    /// Some may have ended.
    pub fn members(&self) -> impl Iterator<Item = MemberId> {
        self.dir.names().into_iter().filter_map(|name| MemberId::from_socket_name(&name))
    }

    fn remove_stale_sockets(&self) {
        for member in self.members() {
            let block = member.first_block();
            if self.owner(block) != Some(member) || !self.table.is_held_by_another(owner_of(block))
            {
                self.forget(member);
            }
        }
    }
}

/// The files in the fabric's directory.
impl Fabric {
    /// Files in it end with the fabric's last user. Directories stay, and so keep it alive.
    pub fn dir(&self) -> &PrivateDir {
        &self.dir
    }

    /// Opens a file whose bytes can be locked, and makes it if it is missing.
    pub fn table(&self, name: &str) -> Result<Table, Errno> {
        Table::open_named(&self.dir, name)
    }

    /// The file in which a process locks the byte at a port's id while a rule has that port down.
    pub fn outages(&self) -> Result<Table, Errno> {
        self.table("outages")
    }

    /// If nobody else is on the fabric, keeps them off until this hold ends.
    pub fn monopolise(&self) -> bool {
        self.table.try_hold(IN_USE, Hold::Exclusive) == Ok(true)
    }

    /// Fails with `EADDRINUSE` if the name is taken.
    pub fn listen(&self, name: &str) -> Result<Listener, Errno> {
        Listener::bind(&socket_path(&self.dir, name))
    }

    pub fn call(&self, name: &str) -> Result<Connection, Errno> {
        Connection::connect(&socket_path(&self.dir, name))
    }

    pub fn remove(&self, name: &str) {
        let _ = unlinkat(&self.dir, name, AtFlags::empty());
    }

    /// Maps the whole of a file, and gives its length.
    pub fn map(&self, name: &str) -> Result<(Mapping, usize), Errno> {
        files::map(&self.dir, name)
    }

    /// Starts a file of `len` zero bytes.
    pub fn draft(&self, len: usize) -> Result<(Draft<'_>, Mapping), Errno> {
        Draft::new(&self.dir, len)
    }

    /// Each `wire` address is a host with attachments of its own.
    pub fn groups(&self, wire: Option<IpAddr>) -> Result<Groups, Errno> {
        Groups::open(&self.dir, wire)
    }

    /// A file with room for `capacity` records of up to `longest` bytes.
    pub fn records(&self, name: &str, longest: usize, capacity: u32) -> Result<Records, Errno> {
        Records::open(&self.dir, name, longest, capacity)
    }

    /// A file with a row of up to `capacity` words.
    pub fn snapshots(&self, name: &str, capacity: u16) -> Result<Snapshots, Errno> {
        Snapshots::open(&self.dir, name, capacity)
    }

    /// Gives this process a share in the counts of the adapter that has this name on the fabric. Each
    /// `wire` address is a host with adapters of its own.
    pub fn usage(&self, adapter: &str, wire: Option<IpAddr>) -> Result<Usage, Errno> {
        Usage::open(&self.dir, adapter, wire)
    }

    /// Also gives the file, whose contents are the caller's to lay out.
    pub fn holds(&self, name: &str) -> Result<(Holds, SharedFile), Errno> {
        Holds::open(&self.dir, name)
    }

    /// `agent` takes the requests for the ports that are held through the result. Each `wire`
    /// address is a host with ports of its own.
    pub fn ports(&self, agent: Qpn, wire: Option<IpAddr>) -> Result<Ports, Errno> {
        Ports::open(&self.dir, agent, wire)
    }

    /// Fails as [`Self::share_port`] would because of the address or the port, but takes neither.
    pub fn check_port(&self, address: SocketAddr) -> Result<(), PortError> {
        SharedPort::check(&self.dir, address)
    }

    /// Starts this process's file of them.
    pub fn final_messages(&self, address: IpAddr) -> Result<FinalMessages, Errno> {
        FinalMessages::create(&self.dir, address)
    }

    /// Takes over the files of the address's processes that have ended.
    pub fn abandoned_messages(&self, address: IpAddr) -> Vec<FinalMessages> {
        FinalMessages::abandoned(&self.dir, address)
    }

    /// Whether any process with the address uses the connection manager.
    pub fn has_agent(&self, address: IpAddr) -> bool {
        let ports = self.ports(Qpn::default(), Some(address));
        ports.is_ok_and(|ports| ports.holders(EVERY_AGENT).next().is_some())
    }

    /// Keep a [`PortWatch`] on the result, or no further process can share the port.
    pub fn share_port(&self, address: SocketAddr) -> Result<SharedPort, PortError> {
        SharedPort::join(&self.dir, address)
    }
}

/// Fault rules and captures.
impl Fabric {
    pub fn board(&self) -> Result<Mapped<Board>, Errno> {
        Board::open(&self.dir)
    }

    /// Whether anyone else has a hold on it.
    pub fn is_running(&self) -> bool {
        self.table.is_held_by_another(IN_USE)
    }

    /// Returns the rule's number, unless the fabric has all the rules that it can. One that is not
    /// running is kept for its programs to come, until the rules are removed.
    pub fn add_rule(&self, rule: &Rule) -> Result<Option<u64>, Errno> {
        let board = self.board()?;
        if !self.is_running() {
            self.table(AWAITED)?;
        }
        let number = board.add_rule(rule);
        self.wake_members();
        Ok(number)
    }

    /// Returns the rules that it has removed.
    pub fn remove_rules(&self, is_chosen: impl Fn(&Listed) -> bool) -> Result<Vec<Listed>, Errno> {
        let board = self.board()?;
        let removed = board.remove_rules(is_chosen);
        if board.rules.list().is_empty() {
            self.remove(AWAITED);
        }
        self.wake_members();
        let lines: String =
            removed.iter().filter(|it| it.fired == 0).map(Listed::to_line).collect();
        if !lines.is_empty() {
            Table::append(&self.dir, UNFIRED, lines.as_bytes())?;
        }
        Ok(removed)
    }

    pub fn clear_rules(&self) -> Result<(), Errno> {
        self.remove_rules(|_| true).map(drop)
    }

    /// The rules that were removed before they fired, for as long as the fabric lasts.
    pub fn removed_unfired(&self) -> Vec<Listed> {
        let lines = std::fs::read_to_string(self.dir.path().join(UNFIRED)).unwrap_or_default();
        lines.lines().filter_map(Listed::from_line).collect()
    }

    /// A connection wakes the thread that accepts it.
    pub fn wake_members(&self) {
        self.members().for_each(|member| drop(self.connect(member)));
    }

    /// Asks peers to record what they send to `member` in this file, too.
    pub fn offer_capture(&self, member: MemberId, file: &Path) -> Result<(), Errno> {
        self.remove(&capture_link(member));
        symlinkat(file, &self.dir, capture_link(member))
    }

    /// Valid if the member's notice says so.
    pub fn capture_of(&self, member: MemberId) -> Option<PathBuf> {
        let target = readlinkat(&self.dir, capture_link(member), Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.leave();
    }
}

/// The fabrics that exist, in order.
pub fn names(settings: &Settings) -> Vec<String> {
    let entries = PrivateDir::open(&settings.runtime_dir()).map_or(Vec::new(), |dir| dir.names());
    let mut names: Vec<String> =
        entries.iter().filter_map(|name| Some(name.strip_suffix(DIR_SUFFIX)?.into())).collect();
    names.sort();
    names
}

/// The ids of the fabric's living members, each as its own PID namespace has it. This does not join.
pub fn member_pids(settings: &Settings) -> Vec<u32> {
    let Ok(dir) = PrivateDir::open(&path_of(settings)) else { return Vec::new() };
    let Ok(table) = Table::find_named(&dir, table::NAME) else { return Vec::new() };
    let members = dir.names().into_iter().filter_map(|name| MemberId::from_socket_name(&name));
    let blocks = members.map(MemberId::first_block);
    let living = blocks.filter(|&block| table.is_held_by_another(owner_of(block)));
    living.map(|block| table.get(pid_at(block))).collect()
}

/// Removes what killed processes left in the runtime directory.
pub fn sweep(settings: &Settings) {
    let Ok(runtime) = PrivateDir::open(&settings.runtime_dir()) else { return };
    crate::run::sweep(&runtime);
    for name in runtime.names().iter().filter(|name| name.ends_with(DIR_SUFFIX)) {
        // Dropping it removes a fabric that nobody is on.
        if let Ok(fabric) = PrivateDir::open(&runtime.path().join(name)).and_then(Fabric::open)
            && fabric.table.version() == Some(LAYOUT_VERSION)
        {
            fabric.remove_stale_sockets();
            if let Some(board) = Board::find(&fabric.dir) {
                board.clear_stale_notices(&fabric.table);
            }
        }
    }
    sysfs_trees::sweep(settings);
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn settings(dir: &std::path::Path) -> Settings {
        Settings { dir: Some(dir.into()), ..Settings::default() }
    }

    #[test]
    fn members_get_distinct_blocks_and_the_last_one_tidies_up() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path().join("too-long-for-a-socket-address".repeat(4));
        let [first, second] = [(); 2].map(|()| Fabric::join(&settings(&dir)).unwrap());
        let (one, listener) = first.enrol().unwrap();
        let (two, _) = second.enrol().unwrap();
        assert_eq!([one.first_block(), two.first_block(), first.extend(one).unwrap()], [1, 2, 3]);
        assert_eq!([second.owner(3), second.owner(4)], [Some(one), None]);
        second.connect(one).unwrap();
        assert!(listener.accept().unwrap().is_some());
        assert_eq!(first.connect(two).unwrap_err(), Errno::CONNREFUSED);

        drop(second);
        sweep(&settings(&dir));
        assert_eq!(first.members().collect::<Vec<_>>(), [one]);
        drop(first);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }

    #[test]
    fn another_version_is_refused_only_while_it_runs() {
        let dir = tempfile::tempdir().unwrap();
        let table = dir.path().join("default.fabric/table");
        let theirs = b"softverbs\0\0\0\x63\0\0\0";
        let running = Fabric::join(&settings(dir.path())).unwrap();
        fs::write(&table, theirs).unwrap();
        let refused = Fabric::join(&settings(dir.path())).unwrap_err();
        assert!(matches!(refused, JoinError::Incompatible { theirs: 99, .. }), "{refused}");

        drop(running);
        PrivateDir::create(table.parent().unwrap()).unwrap();
        fs::write(&table, theirs).unwrap();
        Fabric::join(&settings(dir.path())).unwrap();
    }
}
