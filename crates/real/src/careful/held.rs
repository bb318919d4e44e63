//! The send requests that a `delay` rule or `--chaos` holds back from the provider.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::{Guard, Lock};
use softverbs_os::thread::briefly;

use super::outgoing::{Outgoing, move_to_error};
use crate::explain;
use crate::objects::Qp;

#[derive(Default)]
pub struct Held {
    /// By when they are due, and then by the order of their posts.
    requests: BTreeMap<(Instant, u64), (Arc<Qp>, Outgoing)>,
    count: u64,
}

static HELD: ProcessLocal<Lock<Held>> = ProcessLocal::new();

/// Whoever has this may post carefully, so requests reach each provider in their order.
pub fn lock() -> Guard<'static, Held> {
    HELD.get_or_init(Lock::default).lock()
}

impl Held {
    pub fn first_due(&self) -> Option<Instant> {
        self.requests.keys().next().map(|&(due, _)| due)
    }

    pub fn last_due(&self) -> Option<Instant> {
        self.requests.keys().next_back().map(|&(due, _)| due)
    }

    /// `due` is no earlier than that of the QP's other requests.
    pub fn add(&mut self, qp: Arc<Qp>, outgoing: Outgoing, due: Instant) {
        if self.first_due().is_none_or(|first| due < first) {
            qp.device().process.poller.wake();
        }
        qp.notes.lock().held += 1;
        self.count += 1;
        self.requests.insert((due, self.count), (qp, outgoing));
    }

    /// Gives the provider those that are due by this time.
    pub fn release_due(&mut self, time: Instant) {
        self.requests.extract_if(..=(time, u64::MAX), |_, _| true).for_each(|(_, it)| release(it));
    }

    fn release_if(&mut self, is_chosen: impl Fn(&Qp) -> bool) {
        self.requests.extract_if(.., |_, (qp, _)| is_chosen(qp)).for_each(|(_, it)| release(it));
    }
}

fn release((qp, mut outgoing): (Arc<Qp>, Outgoing)) {
    qp.notes.lock().held -= 1;
    let code = outgoing.issue(&qp);
    if code != 0 {
        // The program was told that it is posted, so it can only learn otherwise from a flush.
        explain::posts::send_refused("ibv_post_send", &qp, &[], code);
        move_to_error(&qp);
        outgoing.issue(&qp);
    }
}

/// For a call that changes or destroys the QP.
pub fn release_of(qp: &Qp) {
    lock().release_if(|other| std::ptr::eq(other, qp));
    qp.notes.lock().last_due = None;
}

/// For a call that destroys something which any request may point to.
pub fn release_all() {
    lock().release_if(|_| true);
}

/// The process may be exiting from a signal handler, while this thread has the lock.
pub fn release_at_exit() {
    briefly(|| HELD.get_or_init(Lock::default).try_lock())
        .iter_mut()
        .for_each(|held| held.release_if(|_| true));
}
