//! When the progress thread is woken by packets.
//!
//! Waking it for each one would cost a program that polls half its speed. But a program that only
//! watches its memory needs the thread for every write.

use std::time::{Duration, Instant};

use softverbs_os::poller::Poller;
use softverbs_os::udp::Socket;

/// How long packets go on waking the thread after it was needed.
const WATCH_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Watch {
    is_on: bool,
    needed_until: Option<Instant>,
}

impl Watch {
    /// The thread has executed a request that no poller would have.
    pub fn note_needed(&mut self) {
        self.needed_until = Some(Instant::now() + WATCH_TIME);
    }

    pub fn was_needed_lately(&self) -> bool {
        self.needed_until.is_some_and(|until| until >= Instant::now())
    }

    pub fn set(&mut self, poller: &Poller, (socket, token): (&Socket, u64), is_on: bool) {
        if self.is_on != is_on {
            let done =
                if is_on { poller.watch_level(socket, token) } else { poller.ignore(socket) };
            self.is_on ^= done.is_ok();
        }
    }
}
