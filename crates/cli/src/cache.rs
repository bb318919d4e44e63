//! Choosing the directory that the libraries and the machine's files are unpacked into.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, path};

use rustix::fs::{StatVfsMountFlags, fstatvfs};
use softverbs_management::Host;
use softverbs_os::dirs::{DirError, PrivateDir};
use softverbs_os::settings::Settings;

use crate::{libraries, machine};

pub const VARIABLE: &str = "SOFTVERBS_CACHE";

#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("{0}; set SOFTVERBS_CACHE to a writable directory of your own, with some free space")]
    Dir(#[from] DirError),
    #[error(
        "libraries cannot be loaded from {0:?}, which is mounted noexec; set SOFTVERBS_CACHE to a \
         directory on another file system"
    )]
    NoExec(PathBuf),
    #[error(
        "the dynamic loader cannot take the path {0:?}; set SOFTVERBS_CACHE to one without a \
         space, ':', ';' or '$'"
    )]
    Inexpressible(PathBuf),
}

/// Directories whose contents are intact, and that no other user can change.
pub struct Unpacked {
    /// It contains `libraries` and `machine`. [`VARIABLE`] can name it.
    pub cache: PathBuf,
    pub libraries: PathBuf,
    pub machine: PathBuf,
}

pub fn unpack(settings: &Settings, host: &Host) -> Result<Unpacked, CacheError> {
    let unpack_in = |cache: &Path| unpack_in(cache, settings, host);
    if let Some(cache) = variable(VARIABLE) {
        return unpack_in(&cache);
    }
    // Under sudo, HOME may be another user's, where we must leave nothing.
    let home = variable("HOME").filter(|home| PrivateDir::open(home).is_ok());
    let usual = variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    let private = format!("softverbs-cache-{}", rustix::process::geteuid().as_raw());
    let temporary = variable("TMPDIR").unwrap_or("/tmp".into());

    // If nothing works, the trouble with the best place is the one worth curing.
    let best = usual.filter(|dir| dir.is_absolute()).map(|dir| dir.join("softverbs"));
    unpack_in(&best.unwrap_or_else(|| temporary.join(&private))).or_else(|error| {
        let spare = [&temporary, Path::new("/tmp"), Path::new("/var/tmp")];
        spare.iter().find_map(|dir| unpack_in(&dir.join(&private)).ok()).ok_or(error)
    })
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn unpack_in(cache: &Path, settings: &Settings, host: &Host) -> Result<Unpacked, CacheError> {
    let absolute = path::absolute(cache).map_err(|error| DirError::io(cache, error))?;
    let cache = PrivateDir::create(&absolute)?;
    let path = cache.trusted_path()?;
    // The loader's lists have no quoting, and it expands $ORIGIN, $LIB and the like.
    if path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(CacheError::Inexpressible(path));
    }
    if fstatvfs(&cache).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return Err(CacheError::NoExec(path));
    }
    let dir = path.join(libraries::directory_name());
    PrivateDir::create(&dir)?;
    let machine = libraries::unpack(&dir).and_then(|()| machine::unpack(&dir, settings, host));
    let machine = machine.map_err(|error| DirError::io(&dir, error))?;
    Ok(Unpacked { cache: path, libraries: dir, machine })
}
