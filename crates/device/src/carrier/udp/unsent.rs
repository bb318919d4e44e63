//! Datagrams for which their socket had no room yet.
//!
//! Their senders hold a QP, and so must not wait. Keeping the datagrams for a moment stands for the
//! pause that a lossless link would impose.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_os::sync::Lock;
use softverbs_os::udp::{Marks, Run, Socket};

/// A full socket drains sooner than this, unless its packets wait for a neighbour that is not there.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const MOST_BYTES: usize = 16 << 20;

/// A call of [`Socket::send`] that has to be made later.
struct Waiting {
    socket: Arc<Socket>,
    to: SocketAddr,
    marks: Marks,
    bytes: Vec<u8>,
    segment: usize,
}

impl Waiting {
    fn send(&self) -> Result<(), Errno> {
        self.socket.send(self.to, self.marks, Run { bytes: &self.bytes, segment: self.segment })
    }
}

#[derive(Default)]
pub struct Unsent {
    queue: Lock<Queue>,
    has_runs: AtomicBool,
    /// A wait was in vain. Until a datagram goes out, those that find no room are lost.
    is_clogged: AtomicBool,
}

#[derive(Default)]
struct Queue {
    runs: VecDeque<Waiting>,
    bytes: usize,
    /// When the oldest run came to the front.
    since: Option<Instant>,
}

impl Unsent {
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_runs.load(Ordering::Relaxed)
    }

    /// Sends the run now, or else after those that wait. It fails with `EAGAIN` if it is lost.
    pub fn send(
        &self,
        socket: &Arc<Socket>,
        to: SocketAddr,
        marks: Marks,
        run: Run<'_>,
    ) -> Result<(), Errno> {
        self.flush();
        let outcome = if self.is_empty() { socket.send(to, marks, run) } else { Err(Errno::AGAIN) };
        let is_clogged = self.is_clogged.load(Ordering::Relaxed);
        if outcome != Err(Errno::AGAIN) || is_clogged {
            if is_clogged && outcome.is_ok() {
                self.is_clogged.store(false, Ordering::Relaxed);
            }
            return outcome;
        }
        let Run { bytes, segment } = run;
        let (queue, socket) = (&mut *self.queue.lock(), socket.clone());
        queue.bytes =
            Some(queue.bytes + bytes.len()).filter(|&sum| sum <= MOST_BYTES).ok_or(Errno::AGAIN)?;
        queue.runs.push_back(Waiting { socket, to, marks, bytes: bytes.to_vec(), segment });
        self.has_runs.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Sends what there is room for by now.
    #[inline]
    pub fn flush(&self) {
        if let Some(mut queue) = (!self.is_empty()).then(|| self.queue.try_lock()).flatten() {
            self.flush_queue(&mut queue);
        }
    }

    #[cold]
    fn flush_queue(&self, queue: &mut Queue) {
        while let Some(run) = queue.runs.front() {
            if run.send() != Err(Errno::AGAIN) {
                queue.since = None;
            } else if queue.since.get_or_insert_with(Instant::now).elapsed() < LONGEST_WAIT {
                return;
            } else {
                self.is_clogged.store(true, Ordering::Relaxed);
            }
            queue.bytes -= run.bytes.len();
            queue.runs.pop_front();
        }
        queue.since = None;
        self.has_runs.store(false, Ordering::Relaxed);
    }

    /// For a process that is about to end: sends everything, waiting for room but for no lock.
    pub fn finish(&self) {
        let Some(mut queue) = self.queue.try_lock() else { return };
        while let Some(run) = queue.runs.front() {
            run.socket.wait_for_room(LONGEST_WAIT);
            self.flush_queue(&mut queue);
        }
    }
}
