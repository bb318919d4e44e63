//! Programs that are subnet managers. One counts for as long as it holds its port's lock.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use softverbs_os::fabric::Hold;
use softverbs_os::{Errno, thread};
use softverbs_subnet::Port;

use crate::Site;

/// Far beyond the records of agents.
fn lock_of(port: Port<'_>) -> u64 {
    1 << 40 | u64::from(port.index())
}

impl Site {
    /// Sets the port's IsSM bit until the descriptor is closed, as opening Linux's `issm` does.
    pub fn claim_manager(&self, id: u16, wait: bool) -> Result<OwnedFd, Errno> {
        let (port, file) = (self.subnet().end(id), self.locks()?);
        self.reap_managers();
        while !file.try_hold(lock_of(port), Hold::Exclusive)? {
            if !wait {
                return Err(Errno::AGAIN);
            }
            thread::sleep(Duration::from_millis(20));
        }
        if !self.change(|_, changes| port.claim(changes)) {
            return Err(Errno::NOSPC);
        }
        file.as_fd().try_clone_to_owned().or(Err(Errno::MFILE))
    }

    /// Notices the managers that have ended. It costs nothing while there is none.
    pub fn reap_managers(&self) {
        let lives = |port| self.observer().map_or(true, |it| it.is_held_by_another(lock_of(port)));
        for port in self.subnet().claims().filter(|&port| !lives(port)) {
            self.change(|_, changes| {
                port.release(changes);
                // Its successor may have come in between.
                lives(port).then(|| port.claim(changes));
            });
        }
    }
}
