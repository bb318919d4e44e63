//! Queues of events behind a descriptor, and the acknowledgements that destruction waits for.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, OnceLock};

use softverbs_observe::calls::await_acknowledgements;
use softverbs_os::Errno;
use softverbs_os::notifier::Notifier;
use softverbs_os::sync::Lock;
use softverbs_proto::event::EventKind;

pub(crate) type AsyncQueue = EventQueue<EventKind>;

pub(crate) struct EventQueue<T> {
    notifier: Notifier,
    pending: Lock<VecDeque<(Arc<SourceState>, T)>>,
    pub watch: ChannelWatch,
}

/// Of a completion channel: what it takes to find a wait that no event can end.
#[derive(Default)]
pub(crate) struct ChannelWatch {
    /// The threads in `ibv_get_cq_event`, and those that were cancelled there.
    pub waiters: AtomicU32,
    /// The indices of the CQs that hold completions, and that nobody has waited for in a long time.
    pub dormant: Lock<BTreeSet<u32>>,
}

/// It may be called under any lock.
pub type Listener = Box<dyn Fn(EventKind) + Send + Sync>;

/// What a queue carries.
pub(crate) trait Event {
    /// The call that acknowledges one.
    const ACKNOWLEDGEMENT: &str;

    fn kind(&self) -> Option<EventKind> {
        None
    }
}

impl Event for () {
    const ACKNOWLEDGEMENT: &str = "ibv_ack_cq_events";
}

impl Event for EventKind {
    const ACKNOWLEDGEMENT: &str = "ibv_ack_async_event";

    fn kind(&self) -> Option<EventKind> {
        Some(*self)
    }
}

#[derive(Default)]
struct SourceState {
    token: AtomicUsize,
    muted: AtomicBool,
    /// Takes its asynchronous events in place of the queue.
    listener: OnceLock<Listener>,
    acknowledgements: Lock<Acknowledgements>,
    acknowledged: Condvar,
}

#[derive(Default)]
struct Acknowledgements {
    unacknowledged: u32,
    /// Someone waits for the count to reach zero. Waking nobody would cost a system call all the same.
    closing: bool,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Arc<Self>, Errno> {
        Ok(Arc::new(Self {
            notifier: Notifier::new()?,
            pending: Lock::default(),
            watch: ChannelWatch::default(),
        }))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.lock().is_empty()
    }

    /// The next event, with its source's token. A cancellation point: see [`Notifier::wait`].
    pub fn next(&self) -> Result<(usize, T), Errno> {
        loop {
            self.notifier.wait()?;
            let mut pending = self.pending.lock();
            if let Some((state, event)) = pending.pop_front() {
                let mut acknowledgements = state.acknowledgements.lock();
                acknowledgements.unacknowledged = acknowledgements.unacknowledged.saturating_add(1);
                return Ok((state.token.load(Ordering::Relaxed), event));
            }
        }
    }
}

/// One object's way into an event queue.
pub(crate) struct EventSource<T> {
    queue: Arc<EventQueue<T>>,
    state: Arc<SourceState>,
}

impl<T> Clone for EventSource<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), state: self.state.clone() }
    }
}

impl<T> EventSource<T> {
    pub fn new(queue: &Arc<EventQueue<T>>) -> Self {
        Self { queue: queue.clone(), state: Arc::default() }
    }

    pub fn queue(&self) -> &Arc<EventQueue<T>> {
        &self.queue
    }

    pub fn set_token(&self, token: usize) {
        self.state.token.store(token, Ordering::Relaxed);
    }

    /// For an object that the program does not know of.
    pub fn mute(&self) {
        self.state.muted.store(true, Ordering::Relaxed);
    }

    /// For an object that the program knows of through a vendor library alone.
    pub fn divert(&self, listener: Listener) {
        let _ = self.state.listener.set(listener);
    }

    pub fn raise(&self, event: T)
    where
        T: Event,
    {
        if let Some((listener, kind)) = self.state.listener.get().zip(event.kind()) {
            return listener(kind);
        } else if self.state.muted.load(Ordering::Relaxed) {
            return;
        }
        self.queue.pending.lock().push_back((self.state.clone(), event));
        self.queue.notifier.post();
    }

    pub fn acknowledge(&self, count: u32) {
        let mut acknowledgements = self.state.acknowledgements.lock();
        acknowledgements.unacknowledged = acknowledgements.unacknowledged.saturating_sub(count);
        if acknowledgements.closing {
            self.state.acknowledged.notify_all();
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    /// Takes back the events that nobody has read.
    pub fn withdraw(&self) {
        self.queue.pending.lock().retain(|(state, _)| {
            let ours = Arc::ptr_eq(state, &self.state);
            if ours {
                self.queue.notifier.retract();
            }
            !ours
        });
    }

    /// Withdraws what it can, and waits until the other events are acknowledged.
    pub fn retire(&self)
    where
        T: Event,
    {
        self.withdraw();
        let mut acknowledgements = self.state.acknowledgements.lock();
        acknowledgements.closing = true;
        let count = |acknowledgements: &Acknowledgements| acknowledgements.unacknowledged as usize;
        await_acknowledgements(
            &self.state.acknowledged,
            acknowledgements,
            count,
            T::ACKNOWLEDGEMENT,
        );
    }
}
