//! Directories that no other user controls.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use crate::fork::PrivateFd;

/// Paths are shown quoted and escaped, since they are the user's text.
#[derive(Debug, thiserror::Error)]
pub enum DirError {
    #[error("cannot use {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{path:?} belongs to another user (uid {owner})")]
    Foreign { path: PathBuf, owner: u32 },
    #[error("other users can write to {path:?}")]
    Exposed { path: PathBuf },
}

impl DirError {
    pub fn io(path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::Io { path: path.into(), cause: cause.into() }
    }

    pub fn errno(&self) -> Errno {
        match self {
            Self::Io { cause, .. } => Errno::from_io_error(cause).unwrap_or(Errno::IO),
            Self::Foreign { .. } | Self::Exposed { .. } => Errno::ACCESS,
        }
    }
}

/// An open directory that belongs to this user, and that nobody else can write to.
#[derive(Debug)]
pub struct PrivateDir {
    fd: PrivateFd,
    path: PathBuf,
}

impl PrivateDir {
    /// Opens the directory, after making it and its parents if they are missing.
    pub fn create(path: &Path) -> Result<Self, DirError> {
        match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(DirError::io(path, error))
            }
            _ => Self::open(path),
        }
    }

    pub fn open(path: &Path) -> Result<Self, DirError> {
        let failed = |errno: Errno| DirError::io(path, errno);
        let user = geteuid().as_raw();
        // A link that someone else planted could aim us at any directory of our own.
        let entry = rustix::fs::lstat(path).map_err(failed)?;
        let is_roots_link =
            FileType::from_raw_mode(entry.st_mode).is_symlink() && entry.st_uid == 0;
        if entry.st_uid != user && !is_roots_link {
            return Err(DirError::Foreign { path: path.into(), owner: entry.st_uid });
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd =
            PrivateFd::open(|| rustix::fs::open(path, flags, Mode::empty())).map_err(failed)?;
        let stat = rustix::fs::fstat(&fd).map_err(failed)?;
        if stat.st_uid != user {
            return Err(DirError::Foreign { path: path.into(), owner: stat.st_uid });
        }
        if others_can_write(&stat) {
            return Err(DirError::Exposed { path: path.into() });
        }
        Ok(Self { fd, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path to this directory that no other user can redirect, for contents that are found by
    /// path: it has no links in it, and only this user or root can change any of its parents.
    pub fn trusted_path(&self) -> Result<PathBuf, DirError> {
        let path = self.path.canonicalize().map_err(|error| DirError::io(&self.path, error))?;
        // In a user namespace, root's files show an owner that stands for nobody there.
        let root = rustix::fs::stat(c"/").map_or(0, |stat| stat.st_uid);
        for parent in path.ancestors() {
            let stat = rustix::fs::lstat(parent).map_err(|errno| DirError::io(parent, errno))?;
            if ![0, root, geteuid().as_raw()].contains(&stat.st_uid) {
                return Err(DirError::Foreign { path: parent.into(), owner: stat.st_uid });
            }
            if others_can_write(&stat) && !Mode::from_raw_mode(stat.st_mode).contains(Mode::SVTX) {
                return Err(DirError::Exposed { path: parent.into() });
            }
        }
        Ok(path)
    }

    /// The names in the directory that are text, without `.` and `..`.
    pub fn names(&self) -> Vec<String> {
        let Ok(entries) = rustix::fs::Dir::read_from(&self.fd) else { return Vec::new() };
        (entries.map_while(Result::ok))
            .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
            .filter(|name| name != "." && name != "..")
            .collect()
    }
}

fn others_can_write(stat: &Stat) -> bool {
    let mode = Mode::from_raw_mode(stat.st_mode);
    // Where each user has a group of their own, the usual umask lets that group write.
    let own_group = stat.st_gid == getegid().as_raw() && stat.st_gid == geteuid().as_raw();
    mode.contains(Mode::WOTH) || mode.contains(Mode::WGRP) && !own_group
}

impl AsFd for PrivateDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_directory_that_others_can_write_to_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("a/b");
        let dir = PrivateDir::create(&path).unwrap();
        assert_eq!(dir.trusted_path().unwrap(), path.canonicalize().unwrap());
        set_permissions(parent.path(), Permissions::from_mode(0o777)).unwrap();
        assert!(matches!(dir.trusted_path(), Err(DirError::Exposed { .. })));
        assert!(matches!(PrivateDir::open(parent.path()), Err(DirError::Exposed { .. })));
    }
}
