//! A fabric's table: a small file that says who owns what, with kernel locks that say who lives.
//!
//! | Bytes | Hold | A lock on the first byte means |
//! |---|---|---|
//! | 0..16 | `softverbs`, then the layout version | shared: in use; exclusive: being made or removed |
//! | 16..20 | the block to try next | |
//! | 64 + 4n | the member that last took block n | that member lives |
//! | After those, 4n | the process id of the member whose first block is n, for messages | |
//!
//! The first row never changes, so that any two versions can tell each other apart.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, pread, pwrite};

use super::layout::{BLOCKS, LAYOUT_VERSION};
use crate::dirs::PrivateDir;
use crate::fork::PrivateFd;
use crate::mapping::SharedFile;

pub(super) const NAME: &str = "table";
const MAGIC: &[u8; 12] = b"softverbs\0\0\0";
const VERSION: u64 = 12;
pub(super) const IN_USE: u64 = 0;
pub(super) const NEXT_BLOCK: u64 = 16;

pub(super) const fn owner_of(block: u32) -> u64 {
    64 + 4 * block as u64
}

pub(super) const fn pid_at(block: u32) -> u64 {
    owner_of(BLOCKS + block)
}

#[derive(Clone, Copy)]
pub enum Hold {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Nothing = libc::F_UNLCK as isize,
}

#[derive(Debug)]
pub struct Table(PrivateFd);

impl AsFd for Table {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Table {
    pub(super) fn open(dir: &PrivateDir) -> Result<Self> {
        Self::open_named(dir, NAME)
    }

    /// Another file of the fabric, whose bytes are locked in the same way.
    pub(super) fn open_named(dir: &PrivateDir, name: &str) -> Result<Self> {
        Self::open_with(dir, name, OFlags::CREATE)
    }

    /// As [`Self::open_named`], if the file is there.
    pub(super) fn find_named(dir: &PrivateDir, name: &str) -> Result<Self> {
        Self::open_with(dir, name, OFlags::empty())
    }

    /// Adds to the end of such a file, in one piece.
    pub(super) fn append(dir: &PrivateDir, name: &str, bytes: &[u8]) -> Result<()> {
        // Linux ignores the offset of a write to a file that is open for appending.
        Self::open_with(dir, name, OFlags::CREATE | OFlags::APPEND)?.write(0, bytes)
    }

    fn open_with(dir: &PrivateDir, name: &str, flags: OFlags) -> Result<Self> {
        let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        PrivateFd::open(|| rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)).map(Self)
    }

    /// Writes the whole file, so that a full file system shows now and not in mid-run.
    pub(super) fn initialise(&self) -> Result<()> {
        let mut bytes = [&MAGIC[..], &LAYOUT_VERSION.to_le_bytes()].concat();
        bytes.resize(pid_at(BLOCKS) as usize, 0);
        self.write(0, &bytes)
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        if pwrite(&self.0, bytes, at)? == bytes.len() { Ok(()) } else { Err(Errno::NOSPC) }
    }

    /// As many of `len` bytes as there are.
    pub fn read(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let read = pread(&self.0, &mut bytes[..], at).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    pub fn size(&self) -> usize {
        rustix::fs::fstat(&self.0).map_or(0, |stat| stat.st_size as usize)
    }

    pub fn into_shared(self) -> SharedFile {
        self.0.into()
    }

    /// `None` if the file is not a table at all.
    pub(super) fn version(&self) -> Option<u32> {
        let mut magic = [0; MAGIC.len()];
        pread(&self.0, &mut magic, 0).ok()?;
        (magic == *MAGIC).then(|| self.get(VERSION))
    }

    pub fn is_removed(&self) -> bool {
        rustix::fs::fstat(&self.0).is_ok_and(|stat| stat.st_nlink == 0)
    }

    /// Zero if it cannot be read.
    pub fn get(&self, at: u64) -> u32 {
        let mut bytes = [0; 4];
        let _ = pread(&self.0, &mut bytes, at);
        u32::from_le_bytes(bytes)
    }

    pub fn set(&self, at: u64, value: u32) -> Result<()> {
        self.write(at, &value.to_le_bytes())
    }

    /// False if another holds the byte.
    pub fn try_hold(&self, at: u64, hold: Hold) -> Result<bool> {
        match self.lock(libc::F_OFD_SETLK, at, hold) {
            Ok(_) => Ok(true),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    pub fn is_held_by_another(&self, at: u64) -> bool {
        (self.lock(libc::F_OFD_GETLK, at, Hold::Exclusive))
            .map_or(true, |lock| lock.l_type != Hold::Nothing as libc::c_short)
    }

    /// These locks belong to the open file, so closing another descriptor of it drops none.
    fn lock(&self, command: libc::c_int, at: u64, hold: Hold) -> Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: hold as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: at as libc::off_t,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a `struct flock`, and this one is ours.
        match unsafe { libc::fcntl(self.0.as_fd().as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock),
            _ => Err(crate::last_errno()),
        }
    }
}
