//! Serves the process that started this one, and outlives it for long enough to clear up.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, getppid, setsid};

use super::signals::{Interruptions, change_mask, every_signal};

/// How often to look whether the owner is still there. The end of its pipe does not tell, since the
/// copies that it forks hold that too.
const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// How long a dying owner may take from closing its pipe to closing its last file.
const PATIENCE: Duration = Duration::from_secs(5);

/// The parent, as the lines that it writes to standard input. They end when it does, or when a signal
/// asks this process to end.
pub struct Owner {
    pid: Option<Pid>,
    input: BufReader<File>,
    interruptions: Interruptions,
}

impl Owner {
    /// Call it while the process has one thread.
    pub fn attend() -> io::Result<Self> {
        // A signal to the owner's group, `SIGKILL` too, must leave this process alive.
        let _ = setsid();
        change_mask(libc::SIG_BLOCK, &every_signal());
        let input = BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into());
        Ok(Self { pid: getppid(), input, interruptions: Interruptions::watch()? })
    }

    fn is_there(&self) -> bool {
        getppid() == self.pid
    }
}

impl Iterator for Owner {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        while self.input.buffer().is_empty() {
            let sources = &mut [self.input.get_ref().as_fd(), self.interruptions.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(sources, Some(&INTERVAL));
            if !self.is_there() || self.interruptions.take().is_some() {
                return None;
            } else if !sources[0].revents().is_empty() {
                break;
            }
        }
        let mut line = String::new();
        if let Ok(1..) = self.input.read_line(&mut line) {
            return Some(line.trim_end().into());
        }
        let deadline = Instant::now() + PATIENCE;
        while self.is_there() && Instant::now() < deadline {
            crate::thread::sleep(Duration::from_millis(1));
        }
        None
    }
}
