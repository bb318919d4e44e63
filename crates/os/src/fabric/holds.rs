//! Things that exist for as long as any process holds them, each named by a number.
//!
//! A hold is a shared lock on that byte of a file, so the kernel ends it with its process.

use std::collections::BTreeMap;
use std::os::fd::{OwnedFd, RawFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::mapping::SharedFile;
use crate::sync::Lock;

pub struct Holds {
    file: Table,
    /// Ours, which the kernel neither counts nor shows us.
    counts: Lock<BTreeMap<u64, u32>>,
}

/// What [`Holds::take`] may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    New,
    Existing,
    Either,
}

impl Holds {
    pub(super) fn open(dir: &PrivateDir, name: &str) -> Result<(Self, SharedFile), Errno> {
        let holds = Self { file: Table::open_named(dir, name)?, counts: Lock::default() };
        // Opened anew, since a mapping would keep the locks alive.
        Ok((holds, Table::open_named(dir, name)?.into_shared()))
    }

    /// False if the thing is not as wanted. `make` runs for a new one, before anyone can join it.
    pub fn take(
        &self,
        name: u64,
        want: Want,
        make: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<bool, Errno> {
        let mut counts = self.counts.lock();
        let taken = match counts.contains_key(&name) {
            true => want != Want::New,
            false => self.lock(name, want, make)?,
        };
        if taken {
            *counts.entry(name).or_default() += 1;
        }
        Ok(taken)
    }

    fn lock(
        &self,
        name: u64,
        want: Want,
        make: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<bool, Errno> {
        for _ in 0..5000 {
            if self.file.try_hold(name, Hold::Exclusive)? {
                let made = if want == Want::Existing { Ok(false) } else { make().map(|()| true) };
                let hold = if made == Ok(true) { Hold::Shared } else { Hold::Nothing };
                return self.file.try_hold(name, hold).and(made);
            } else if want == Want::New {
                return Ok(false);
            } else if self.file.try_hold(name, Hold::Shared)? {
                return Ok(true);
            }
            // Someone else is making or ending it.
            crate::thread::sleep(Duration::from_millis(1));
        }
        Err(Errno::BUSY)
    }

    /// `end` runs if that was the last hold of any process.
    pub fn release(&self, name: u64, end: impl FnOnce()) {
        let mut counts = self.counts.lock();
        match counts.remove(&name) {
            Some(count @ 2..) => drop(counts.insert(name, count - 1)),
            _ => {
                // Let go first, or two that do this at once would each see the other.
                let _ = self.file.try_hold(name, Hold::Nothing);
                if self.file.try_hold(name, Hold::Exclusive) == Ok(true) {
                    end();
                    let _ = self.file.try_hold(name, Hold::Nothing);
                }
            }
        }
    }

    pub fn exists(&self, name: u64) -> bool {
        self.counts.lock().contains_key(&name) || self.file.is_held_by_another(name)
    }
}

/// A file's identity, which no other file takes over while this exists.
pub struct Inode {
    pub device: u64,
    pub number: u64,
    /// A path descriptor: closing a duplicate would drop the program's locks on the file.
    _pin: Option<OwnedFd>,
}

impl Inode {
    pub fn of(fd: RawFd) -> Result<Self, Errno> {
        let mut stat = std::mem::MaybeUninit::uninit();
        // SAFETY: there is room for the result, and a bad descriptor is only an error.
        if unsafe { libc::fstat(fd, stat.as_mut_ptr()) } != 0 {
            return Err(crate::last_errno());
        }
        // SAFETY: the call has filled it.
        let stat: libc::stat = unsafe { stat.assume_init() };
        let (path, flags) = (format!("/proc/self/fd/{fd}"), OFlags::PATH | OFlags::CLOEXEC);
        let _pin = rustix::fs::open(path, flags, Mode::empty()).ok();
        Ok(Self { device: stat.st_dev, number: stat.st_ino, _pin })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::fabric::Fabric;
    use crate::settings::Settings;

    #[test]
    fn a_thing_lasts_until_its_last_holder_lets_go() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(dir.path().into()), ..Settings::default() };
        let fabric = Fabric::join(&settings).unwrap();
        let [one, two] = [(); 2].map(|()| fabric.holds("things").unwrap().0);
        let take = |holds: &Holds, want| holds.take(7, want, || Ok(())).unwrap();
        assert!(!take(&one, Want::Existing) && take(&one, Want::New) && take(&one, Want::Either));
        assert!(!take(&one, Want::New) && !take(&two, Want::New) && take(&two, Want::Existing));
        let ends = [&one, &two, &one].map(|holds| {
            let mut ended = false;
            holds.release(7, || ended = true);
            ended
        });
        assert_eq!((ends, two.exists(7)), ([false, false, true], false));
    }
}
