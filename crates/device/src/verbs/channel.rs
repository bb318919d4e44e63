//! Completion channels.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::fork::Generation;
use softverbs_os::thread::Backoff;

use super::context::Context;
use super::shared::Shared;
use crate::events::{EventQueue, EventSource};
use crate::runtime::{Runtime, waits};

/// How long [`Channel::retire`] waits for the threads that closing has woken.
const WAKING_TIME: Duration = Duration::from_millis(250);

/// It keeps nothing of its context alive, since a thread may still wait in it when that is closed.
pub struct Channel {
    context: Weak<Shared>,
    runtime: Weak<Runtime>,
    generation: Generation,
    pub(super) queue: Arc<EventQueue<()>>,
    is_closed: AtomicBool,
}

impl Channel {
    pub fn new(context: &Context) -> Result<Self, Error> {
        let process = context.shared.process();
        process.check_ours()?;
        Ok(Self {
            context: Arc::downgrade(&context.shared),
            runtime: Arc::downgrade(&context.shared.runtime),
            generation: process.generation,
            queue: EventQueue::new()?,
            is_closed: AtomicBool::new(false),
        })
    }

    /// Readable while an event waits.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.queue.fd()
    }

    /// The token of the next CQ with an event. It waits as [`Context::next_event`] does.
    pub fn next_event(&self) -> Result<usize, Error> {
        self.generation.is_current().then(|| self.wait()).ok_or(Error::Inherited)?
    }

    /// The same for the program's own `ibv_get_cq_event`, which a fault rule may refuse.
    pub fn get_cq_event(&self) -> Result<usize, Error> {
        if self.generation.has_fast_path() {
            return self.wait();
        }
        self.context.upgrade().map_or(Ok(()), |it| it.check_polling("ibv_get_cq_event"))?;
        self.next_event()
    }

    fn wait(&self) -> Result<usize, Error> {
        self.queue.watch.waiters.fetch_add(1, Ordering::Relaxed);
        waits::wake_dormant(&self.runtime, &self.queue);
        let mut event = self.queue.next();
        // The queue's lock orders this after `close`.
        if event.is_ok() && self.is_closed.load(Ordering::Relaxed) {
            self.wake_one();
            event = Err(Errno::IO);
        }
        self.queue.watch.waiters.fetch_sub(1, Ordering::Release); // Pairs with `retire`.
        Ok(event?.0)
    }

    /// Ends every wait with `EIO`, now and later, as Linux does when the context is closed.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.wake_one();
    }

    fn wake_one(&self) {
        EventSource::new(&self.queue).raise(());
    }

    /// Lets the threads that [`Self::close`] has woken leave, before the channel is dropped.
    pub fn retire(&self) {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while self.is_closed.load(Ordering::Relaxed)
            && self.queue.watch.waiters.load(Ordering::Acquire) > 0
            && start.elapsed() < WAKING_TIME
        {
            backoff.pause();
        }
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        // In a forked child, destroyed CQs leave their references behind. A closed channel has no CQ.
        if self.generation.is_current() && !self.is_closed.load(Ordering::Relaxed) {
            super::shared::check_unused(&self.queue, Object::Channel)
        } else {
            Ok(())
        }
    }
}

impl Scoped for Channel {
    fn scope(&self) -> CallScope {
        self.context.upgrade().as_deref().scope()
    }
}
