//! When the progress thread is woken by packets.
//!
//! Waking it for each one would cost a program that polls half its speed. But a program that only
//! watches its memory needs the thread for every write.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Reader, SOCKET, Wire};
use crate::node::Node;
use crate::node::progress::TICK;

/// How long the thread stays on call after it was needed.
const ON_CALL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Watch {
    is_on: bool,
    needed_until: Option<Instant>,
}

impl Wire {
    /// For the progress thread, before its timers: an answer in the socket is not late.
    pub fn look_in(&self, node: &Node) {
        let is_polling = node.segment.polling.iter().any(|lane| lane.load(Ordering::Relaxed) != 0);
        if self.receive(node, Reader::Thorough(4)).one_sided && !is_polling {
            self.watch.lock().needed_until = Some(Instant::now() + ON_CALL);
        }
    }

    /// For the progress thread, before it waits for `timeout`. Says how long it may.
    pub fn before_wait(&self, node: &Node, timeout: Option<Duration>) -> Option<Duration> {
        let watch = &mut *self.watch.lock();
        let stands_by = node.progress.program_polls()
            && timeout.is_some_and(|timeout| timeout <= TICK)
            && watch.needed_until.is_none_or(|until| until < Instant::now());
        self.set_watch(node, watch, !stands_by);
        let has_work = self.has_debtors.load(Ordering::Relaxed) || self.is_congested();
        timeout.into_iter().chain(has_work.then_some(TICK)).min()
    }

    /// The program is about to sleep.
    pub fn take_over(&self, node: &Node) {
        self.set_watch(node, &mut self.watch.lock(), true);
    }

    fn set_watch(&self, node: &Node, watch: &mut Watch, on: bool) {
        if let Some(port) = self.port.load().as_ref().filter(|_| watch.is_on != on) {
            let poller = &node.progress.poller;
            let done = if on {
                poller.watch_level(&port.socket, SOCKET)
            } else {
                poller.ignore(&port.socket)
            };
            watch.is_on ^= done.is_ok();
        }
    }
}
