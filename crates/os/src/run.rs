//! A directory in which all processes of one run leave reports for the launcher that watches it.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::{fmt, io};

use rustix::fs::{FlockOperation, Mode, OFlags, flock};

use crate::cancellation;
use crate::dirs::{DirError, PrivateDir};
use crate::settings::Settings;

/// A line for each thing that `--strict` objects to.
pub const STRICT_TOPIC: &str = "strict";
/// A copy of what the run's processes have said on standard error.
pub const MESSAGE_TOPIC: &str = "messages";
/// Its length is the number of the present [`round`].
const ROUNDS: &str = "rounds";

const SUFFIX: &str = ".run";

/// The launcher's hold on the directory, which is removed with it.
pub struct RunDir(PrivateDir);

impl RunDir {
    pub fn create(settings: &Settings) -> Result<Self, DirError> {
        let runtime = PrivateDir::create(&settings.runtime_dir())?;
        loop {
            let path = runtime.path().join(format!("{:016x}{SUFFIX}", crate::random()));
            let held = PrivateDir::create(&path).and_then(|dir| {
                flock(&dir, FlockOperation::LockShared)
                    .map_err(|errno| DirError::io(&path, errno))?;
                Ok(Self(dir))
            });
            // Otherwise a sweep came before the lock.
            match held {
                Ok(dir) if path.exists() => return Ok(dir),
                Err(error) if error.errno() != rustix::io::Errno::NOENT => return Err(error),
                _ => {}
            }
        }
    }

    /// For [`Settings::run_dir`].
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The lines that have been reported on `topic`, in order.
    pub fn lines(&self, topic: &str) -> Vec<String> {
        let bytes = fs::read(self.path().join(topic)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().map(String::from).collect()
    }

    /// A file from which each read gives what has been reported on `topic` since the last.
    pub fn follow(&self, topic: &str) -> io::Result<File> {
        append(self.path(), topic, "")?;
        File::open(self.path().join(topic))
    }

    pub fn begin_round(&self) -> io::Result<()> {
        append(self.path(), ROUNDS, "\n")
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path());
    }
}

/// Adds a line to the report on `topic`, in one piece. Does nothing if no launcher watches.
pub fn report(settings: &Settings, topic: &str, line: &str) -> io::Result<()> {
    settings.run_dir.as_ref().map_or(Ok(()), |dir| append(dir, topic, &format!("{line}\n")))
}

/// As [`crate::say`], with a copy for the launcher that watches `run_dir`.
pub fn say(run_dir: Option<&Path>, message: fmt::Arguments<'_>) {
    crate::say(message);
    run_dir.inspect(|dir| _ = append(dir, MESSAGE_TOPIC, &format!("softverbs: {message}\n")));
}

/// A process tells each cause once in a round. Most runs are one round, but a process that runs many
/// tests has to explain the failure of each.
pub fn round(settings: &Settings) -> u64 {
    let rounds = settings.run_dir.as_ref().and_then(|dir| rustix::fs::stat(dir.join(ROUNDS)).ok());
    rounds.map_or(0, |file| file.st_size as u64)
}

fn append(dir: &Path, topic: &str, text: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
    cancellation::postponed(|| {
        let file = rustix::fs::open(dir.join(topic), flags, Mode::RUSR | Mode::WUSR)?;
        rustix::io::write(file, text.as_bytes())?;
        Ok(())
    })
}

/// Removes the directories of launchers that were killed.
pub(crate) fn sweep(runtime: &PrivateDir) {
    for name in runtime.names().iter().filter(|name| name.ends_with(SUFFIX)) {
        if let Ok(dir) = PrivateDir::open(&runtime.path().join(name))
            && flock(dir.as_fd(), FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            drop(RunDir(dir));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_last_as_long_as_the_launcher() {
        let runtime = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(runtime.path().into()), ..Settings::default() };
        let run = RunDir::create(&settings).unwrap();
        let settings = Settings { run_dir: Some(run.path().into()), ..settings };
        let abandoned = PrivateDir::create(&runtime.path().join("0.run")).unwrap();
        for line in ["one", "two"] {
            report(&settings, "topic", line).unwrap();
        }
        crate::fabric::sweep(&settings);
        assert!(!abandoned.path().exists());
        assert_eq!(run.lines("topic"), ["one", "two"]);
        drop(run);
        assert_eq!(fs::read_dir(runtime.path()).unwrap().count(), 0);
    }
}
