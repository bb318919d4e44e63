//! Explains calls that block for want of something that the program has left undone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, PoisonError, Weak};

use softverbs_os::sync::Guard;
use softverbs_os::{poller, thread};

use super::HANG;
use crate::events::EventQueue;
use crate::node::Node;
use crate::node::completions::{Armed, State};
use crate::seam::calls;
use crate::seam::voice::Finding;

/// Waits until `owed` finds no more events that have yet to be passed to the call `cure`.
pub fn await_acknowledgements<T>(
    settled: &Condvar,
    account: Guard<'_, T>,
    owed: impl Fn(&T) -> usize,
    cure: &str,
) {
    let waited = settled.wait_timeout_while(account, HANG, |account| owed(account) > 0);
    let (account, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
    if timeout.timed_out() {
        let finding = Finding {
            topic: calls::latest(),
            what: format!("{} has waited for {HANG:?}", calls::latest()),
            why: format!(
                "events that were read are not acknowledged ({} of them); call {cure} for each first",
                owed(&account)
            ),
        };
        finding.tell_anywhere();
    }
    drop(settled.wait_while(account, |account| owed(account) > 0));
}

/// Watches a completion channel for a wait that no event can end, since no CQ is armed.
#[derive(Default)]
pub struct ChannelWatch {
    /// A CQ has been armed since a wait last began.
    armed: AtomicBool,
    /// A wait has ended since a look began.
    woken: AtomicBool,
    /// A look is under way, or none is needed any more.
    busy: AtomicBool,
}

impl ChannelWatch {
    #[inline]
    pub fn note_arming(&self) {
        self.armed.store(true, Ordering::Relaxed);
    }
}

/// Runs `wait`, which waits for an event and may be a cancellation point.
#[inline]
pub fn watched<T>(node: &Weak<Node>, channel: &Arc<EventQueue<()>>, wait: impl FnOnce() -> T) -> T {
    let ChannelWatch { armed, woken, busy } = &channel.watch;
    if armed.load(Ordering::Relaxed) {
        armed.store(false, Ordering::Relaxed);
    } else if !busy.load(Ordering::Relaxed) {
        suspect(node, channel);
    }
    let outcome = wait();
    woken.store(true, Ordering::Relaxed);
    outcome
}

#[cold]
fn suspect(node: &Weak<Node>, channel: &Arc<EventQueue<()>>) {
    let busy = &channel.watch.busy;
    if !channel.is_empty() || busy.swap(true, Ordering::Relaxed) {
        return;
    }
    if poller::is_nonblocking(channel.fd()) {
        return;
    }
    channel.watch.woken.store(false, Ordering::Relaxed);
    // The waiter sleeps in a plain read, which signals and cancellation depend on. The references
    // are weak because a channel that has others counts as in use.
    let (node, weak) = (node.clone(), Arc::downgrade(channel));
    if thread::spawn("softverbs", move || watch(&node, &weak)).is_err() {
        busy.store(false, Ordering::Relaxed);
    }
}

/// Looks on for as long as no CQ of the channel is armed.
fn watch(node: &Weak<Node>, channel: &Weak<EventQueue<()>>) {
    let mut was_stuck = false;
    loop {
        thread::sleep(HANG / 2);
        let Some(node) = node.upgrade() else { return };
        let (mut stuck, mut may_wake, mut has_cqs) = (None, false, false);
        for (index, queue) in node.cqs.iter().enumerate() {
            let state: &State = &queue.state.lock();
            if let Some(source) =
                state.channel.as_ref().filter(|it| Arc::as_ptr(it.queue()) == channel.as_ptr())
            {
                let watch = &source.queue().watch;
                has_cqs = true;
                may_wake |= state.armed != Armed::No || watch.woken.load(Ordering::Relaxed);
                if may_wake {
                    watch.busy.store(false, Ordering::Relaxed);
                }
                stuck = stuck.or((state.len() > 0).then_some(index));
            }
        }
        match stuck {
            _ if may_wake || !has_cqs => return,
            Some(cq) if was_stuck => return tell_unarmed(&node, cq),
            _ => was_stuck = stuck.is_some(),
        }
    }
}

fn tell_unarmed(node: &Node, cq: usize) {
    let finding = Finding {
        topic: "hang",
        what: "ibv_get_cq_event waits for an event that cannot come".into(),
        why: format!(
            "CQ {cq} holds completions, but no CQ of the channel is armed; call ibv_req_notify_cq \
             before the first wait and after each event"
        ),
    };
    finding.tell(node);
}
