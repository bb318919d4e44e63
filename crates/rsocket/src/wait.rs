//! Putting a program's thread to sleep until a socket changes.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libc::{POLLIN, pollfd};
use softverbs_os::blocking::{self, Wakeup};
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

use crate::{Error, Result};

/// How long a thread keeps looking before it sleeps. Waking it takes about as long.
const SPIN: Duration = Duration::from_micros(50);

/// A pool, since a thread-local one could not be closed when its thread ends.
static SPARE: ProcessLocal<Lock<Vec<Arc<Sleeper>>>> = ProcessLocal::new();

/// Stands for one thread while it waits.
pub struct Sleeper {
    wakeup: Wakeup,
    /// The lock around a [`Sleepers`] orders its setting before a waker's look at it.
    asleep: AtomicBool,
}

impl Sleeper {
    fn sleep(&self, others: &[pollfd], timeout: Option<Duration>, restarts: bool) -> Result {
        // The kernel restarts a read after a handler with SA_RESTART, and never a poll.
        if restarts && timeout.is_none() {
            return Ok(self.wakeup.wait()?);
        }
        let ours = pollfd { fd: self.wakeup.as_fd().as_raw_fd(), events: POLLIN, revents: 0 };
        let mut fds = [&[ours], others].concat();
        blocking::poll(&mut fds, timeout)?;
        if fds[0].revents != 0 {
            self.wakeup.wait()?;
        }
        Ok(())
    }
}

/// The threads to wake at the next change. One that has stopped waiting is not taken off: at worst
/// it is woken once for nothing.
#[derive(Default)]
pub struct Sleepers(Vec<Arc<Sleeper>>);

impl Sleepers {
    pub fn add(&mut self, sleeper: &Arc<Sleeper>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, sleeper)) {
            self.0.push(sleeper.clone());
        }
    }

    pub fn wake(&mut self) {
        for sleeper in self.0.drain(..) {
            if sleeper.asleep.swap(false, Ordering::Relaxed) {
                sleeper.wakeup.wake();
            }
        }
    }
}

/// How a call waits.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    timeout: Option<Duration>,
    /// Ordinary descriptors that also end a sleep. `None` for a call on one socket.
    others: Option<&'a [pollfd]>,
}

impl<'a> Wait<'a> {
    /// As `recv` does: a signal interrupts it, unless that has `SA_RESTART` and there is no timeout.
    pub fn for_one(timeout: Option<Duration>) -> Self {
        Self { timeout, others: None }
    }

    /// As `poll` does: any signal interrupts it.
    pub fn for_many(timeout: Option<Duration>, others: &'a [pollfd]) -> Self {
        Self { timeout, others: Some(others) }
    }

    /// Repeats `attempt` for as long as it would block and time is left. When it is given a
    /// sleeper, it must first arrange for that to be woken by any change that could help.
    ///
    /// This is a cancellation point, reached with no lock held. Cancelling leaks the sleeper.
    pub fn until<T>(
        self,
        mut attempt: impl FnMut(Option<&Arc<Sleeper>>) -> Result<T>,
    ) -> Result<T> {
        let mut start = None;
        loop {
            match attempt(None) {
                Err(Error::WouldBlock) if self.timeout != Some(Duration::ZERO) => {}
                result => return result,
            }
            let elapsed = start.get_or_insert_with(Instant::now).elapsed();
            let left = self.timeout.map(|timeout| timeout.saturating_sub(elapsed));
            if left == Some(Duration::ZERO) {
                return Err(Error::WouldBlock);
            } else if elapsed >= SPIN
                && let Some(result) = self.last_attempt_and_sleep(left, &mut attempt)?
            {
                return Ok(result);
            }
        }
    }

    fn last_attempt_and_sleep<T>(
        self,
        timeout: Option<Duration>,
        attempt: impl FnOnce(Option<&Arc<Sleeper>>) -> Result<T>,
    ) -> Result<Option<T>> {
        let spare = SPARE.get_or_init(Lock::default);
        let reused = spare.lock().pop();
        let sleeper = match reused {
            Some(sleeper) => sleeper,
            None => Arc::new(Sleeper { wakeup: Wakeup::new()?, asleep: false.into() }),
        };
        sleeper.asleep.store(true, Ordering::Relaxed);
        let result = match attempt(Some(&sleeper)) {
            Err(Error::WouldBlock) => sleeper
                .sleep(self.others.unwrap_or_default(), timeout, self.others.is_none())
                .map(|()| None),
            result => result.map(Some),
        };
        sleeper.asleep.store(false, Ordering::Relaxed);
        spare.lock().push(sleeper);
        result
    }
}
