//! Queues of events behind a descriptor, and the acknowledgements that destruction waits for.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar};

use softverbs_os::Errno;
use softverbs_os::notifier::Notifier;
use softverbs_os::sync::Lock;
use softverbs_proto::event::EventKind;

use crate::seam::explain::hangs::{ChannelWatch, await_acknowledgements};

pub(crate) type AsyncQueue = EventQueue<EventKind>;

pub(crate) struct EventQueue<T> {
    notifier: Notifier,
    pending: Lock<VecDeque<(Arc<Ledger>, T)>>,
    pub watch: ChannelWatch,
}

/// What a queue carries.
pub(crate) trait Event {
    /// The call that acknowledges one.
    const ACKNOWLEDGEMENT: &str;
}

impl Event for () {
    const ACKNOWLEDGEMENT: &str = "ibv_ack_cq_events";
}

impl Event for EventKind {
    const ACKNOWLEDGEMENT: &str = "ibv_ack_async_event";
}

#[derive(Default)]
struct Ledger {
    token: AtomicUsize,
    muted: AtomicBool,
    account: Lock<Account>,
    settled: Condvar,
}

#[derive(Default)]
struct Account {
    unacknowledged: u32,
    /// Someone waits for it to be settled. Waking nobody would cost a system call all the same.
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
            if let Some((ledger, event)) = pending.pop_front() {
                let mut account = ledger.account.lock();
                account.unacknowledged = account.unacknowledged.saturating_add(1);
                return Ok((ledger.token.load(Ordering::Relaxed), event));
            }
        }
    }
}

/// One object's way into an event queue.
pub(crate) struct EventSource<T> {
    queue: Arc<EventQueue<T>>,
    ledger: Arc<Ledger>,
}

impl<T> Clone for EventSource<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), ledger: self.ledger.clone() }
    }
}

impl<T> EventSource<T> {
    pub fn new(queue: &Arc<EventQueue<T>>) -> Self {
        Self { queue: queue.clone(), ledger: Arc::default() }
    }

    pub fn queue(&self) -> &Arc<EventQueue<T>> {
        &self.queue
    }

    pub fn set_token(&self, token: usize) {
        self.ledger.token.store(token, Ordering::Relaxed);
    }

    /// For an object that the program does not know of.
    pub fn mute(&self) {
        self.ledger.muted.store(true, Ordering::Relaxed);
    }

    pub fn raise(&self, event: T) {
        if self.ledger.muted.load(Ordering::Relaxed) {
            return;
        }
        self.queue.pending.lock().push_back((self.ledger.clone(), event));
        self.queue.notifier.post();
    }

    pub fn acknowledge(&self, count: u32) {
        let mut account = self.ledger.account.lock();
        account.unacknowledged = account.unacknowledged.saturating_sub(count);
        if account.closing {
            self.ledger.settled.notify_all();
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.ledger, &other.ledger)
    }

    /// Takes back the events that nobody has read.
    pub fn withdraw(&self) {
        self.queue.pending.lock().retain(|(ledger, _)| {
            let ours = Arc::ptr_eq(ledger, &self.ledger);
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
        let mut account = self.ledger.account.lock();
        account.closing = true;
        let owed = |account: &Account| account.unacknowledged as usize;
        await_acknowledgements(&self.ledger.settled, account, owed, T::ACKNOWLEDGEMENT);
    }
}
