//! The file behind `cmd_fd`, by which a context can be imported.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, memfd_create};
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

use super::context::Opened;
use super::device::Device;
use crate::errno::Result;

/// The open contexts and their devices' addresses, by the identity of their command files.
type Contexts = BTreeMap<(u64, u64), (Weak<Opened>, usize)>;

pub(super) fn contexts() -> &'static Lock<Contexts> {
    static CONTEXTS: ProcessLocal<Lock<Contexts>> = ProcessLocal::new();
    CONTEXTS.get_or_init(Lock::default)
}

pub(super) fn identity(fd: impl std::os::fd::AsFd) -> Result<(u64, u64)> {
    Ok(fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))?)
}

/// A file that stands for `context`, and like the kernel's refuses what is written to it at random.
pub(super) fn command_file(device: &Device, context: &Arc<Opened>) -> Result<OwnedFd> {
    let file = memfd_create(c"softverbs-context", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fcntl_add_seals(&file, SealFlags::GROW)?;
    let contexts = &mut *contexts().lock();
    contexts.retain(|_, (context, _)| context.strong_count() > 0);
    contexts.insert(identity(&file)?, (Arc::downgrade(context), device.as_c().expose_provenance()));
    Ok(file)
}
