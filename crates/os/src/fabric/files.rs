//! What the subnet keeps in its fabric's directory: files with locks, mapped files and sockets.

use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::table::{Hold, IN_USE, Table};
use super::{DIR_SUFFIX, Fabric};
use crate::dirs::PrivateDir;
use crate::fork::PrivateFd;
use crate::mapping::{Mapping, SharedFile};
use crate::settings::Settings;
use crate::socket::{Connection, Listener};

/// The fabric's directory, whether or not that exists.
pub fn path_of(settings: &Settings) -> PathBuf {
    settings.runtime_dir().join(format!("{}{DIR_SUFFIX}", settings.fabric))
}

/// A file that is filled before it gets its name, so that nobody sees half of it.
pub struct Draft<'a> {
    fabric: &'a Fabric,
    name: String,
}

impl Fabric {
    /// Files in it end with the fabric's last user. Directories stay, and so keep it alive.
    pub fn dir(&self) -> &PrivateDir {
        &self.dir
    }

    /// Opens a file whose bytes can be locked, and makes it if it is missing.
    pub fn table(&self, name: &str) -> Result<Table> {
        Table::open_named(&self.dir, name)
    }

    /// The file in which a process locks the byte at a port's id while a rule has that port down.
    pub fn outages(&self) -> Result<Table> {
        self.table("outages")
    }

    /// Maps the whole of a file, and gives its length.
    pub fn map(&self, name: &str) -> Result<(Mapping, usize)> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let fd = PrivateFd::open(|| rustix::fs::openat(&self.dir, name, flags, Mode::empty()))?;
        let file = SharedFile::from(fd);
        let len = file.size()?;
        Ok((file.map(0, len)?, len))
    }

    /// `len` zero bytes, with their space taken now: a full file system would be a SIGBUS later.
    pub fn draft(&self, len: usize) -> Result<(Draft<'_>, Mapping)> {
        let draft = Draft { fabric: self, name: format!("{:016x}.draft", crate::random()) };
        let file = self.table(&draft.name)?.into_shared();
        file.grow(len)?;
        match rustix::fs::fallocate(file.as_fd(), FallocateFlags::empty(), 0, len as u64) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::INTR) => Ok((draft, file.map(0, len)?)),
            Err(errno) => Err(errno),
        }
    }

    /// If nobody else is on the fabric, keeps them off until this hold ends.
    pub fn monopolise(&self) -> bool {
        self.table.try_hold(IN_USE, Hold::Exclusive) == Ok(true)
    }

    /// Fails with `EADDRINUSE` if the name is taken.
    pub fn listen(&self, name: &str) -> Result<Listener> {
        Listener::bind(&self.socket_path(name))
    }

    pub fn call(&self, name: &str) -> Result<Connection> {
        Connection::connect(&self.socket_path(name))
    }

    pub fn remove(&self, name: &str) {
        let _ = rustix::fs::unlinkat(&self.dir, name, AtFlags::empty());
    }
}

impl Draft<'_> {
    /// Fails with `EEXIST` if another has been quicker.
    pub fn publish(self, name: &str) -> Result<()> {
        let dir = &self.fabric.dir;
        match rustix::fs::renameat_with(dir, &self.name, dir, name, RenameFlags::NOREPLACE) {
            // Some file systems cannot.
            Err(Errno::INVAL | Errno::NOSYS) => {
                rustix::fs::linkat(dir, &self.name, dir, name, AtFlags::empty())
            }
            outcome => outcome,
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.fabric.remove(&self.name);
    }
}
