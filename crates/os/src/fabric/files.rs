//! Paths in a fabric's directory, and files that appear there only once they are complete.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::layout::DIR_SUFFIX;
use super::table::Table;
use crate::dirs::PrivateDir;
use crate::fork::PrivateFd;
use crate::mapping::{Mapping, SharedFile};
use crate::settings::Settings;

/// The fabric's directory, whether or not that exists.
pub fn path_of(settings: &Settings) -> PathBuf {
    settings.runtime_dir().join(format!("{}{DIR_SUFFIX}", settings.fabric))
}

/// A file that is filled before it gets its name, so that nobody sees half of it.
pub struct Draft<'a> {
    dir: &'a PrivateDir,
    name: String,
}

impl<'a> Draft<'a> {
    /// `len` zero bytes, with their space taken now: a full file system would be a SIGBUS later.
    pub(super) fn new(dir: &'a PrivateDir, len: usize) -> Result<(Self, Mapping)> {
        let draft = Self { dir, name: format!("{:016x}.draft", crate::random()) };
        let file = Table::open_named(dir, &draft.name)?.into_shared();
        file.grow(len)?;
        match rustix::fs::fallocate(file.as_fd(), FallocateFlags::empty(), 0, len as u64) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::INTR) => Ok((draft, file.map(0, len)?)),
            Err(errno) => Err(errno),
        }
    }

    /// Fails with `EEXIST` if another has been quicker.
    pub fn publish(self, name: &str) -> Result<()> {
        let dir = self.dir;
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
        let _ = rustix::fs::unlinkat(self.dir, &self.name, AtFlags::empty());
    }
}

/// A path to the fabric's socket with this name that fits in a socket address.
pub(super) fn socket_path(dir: &PrivateDir, name: &str) -> PathBuf {
    const LONGEST: usize = 107;
    let path = dir.path().join(name);
    if path.as_os_str().len() <= LONGEST {
        return path;
    }
    format!("/proc/self/fd/{}/{name}", dir.as_fd().as_raw_fd()).into()
}

/// Maps the whole of a file, and gives its length.
pub(super) fn map(dir: &PrivateDir, name: &str) -> Result<(Mapping, usize)> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let fd = PrivateFd::open(|| rustix::fs::openat(dir, name, flags, Mode::empty()))?;
    let file = SharedFile::from(fd);
    let len = file.size()?;
    Ok((file.map(0, len)?, len))
}

/// How the names of an address's files start. Containers that share a fabric may each have the address.
pub(super) fn wire_prefix(address: IpAddr) -> String {
    format!("wire-{address}-{:x}", crate::host::network_namespace())
}
