//! Explains a wait on a completion channel that no event can end, since no CQ is armed.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use softverbs_observe::log::{Finding, HANG};
use softverbs_os::{poller, thread};

use crate::events::{ChannelWatch, EventQueue};
use crate::process::Process;
use crate::process::cq::{Armed, State};
use crate::runtime::Runtime;

/// Runs `wait`, which waits for an event and may be a cancellation point.
#[inline]
pub fn watched<T>(
    runtime: &Weak<Runtime>,
    channel: &Arc<EventQueue<()>>,
    wait: impl FnOnce() -> T,
) -> T {
    let ChannelWatch { armed, woken, busy } = &channel.watch;
    if armed.load(Ordering::Relaxed) {
        armed.store(false, Ordering::Relaxed);
    } else if !busy.load(Ordering::Relaxed) {
        suspect(runtime, channel);
    }
    let outcome = wait();
    woken.store(true, Ordering::Relaxed);
    outcome
}

#[cold]
fn suspect(runtime: &Weak<Runtime>, channel: &Arc<EventQueue<()>>) {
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
    let (runtime, weak) = (runtime.clone(), Arc::downgrade(channel));
    if thread::spawn("softverbs", move || watch(&runtime, &weak)).is_err() {
        busy.store(false, Ordering::Relaxed);
    }
}

/// Looks on for as long as no CQ of the channel is armed.
fn watch(runtime: &Weak<Runtime>, channel: &Weak<EventQueue<()>>) {
    let mut was_stuck = false;
    loop {
        thread::sleep(HANG / 2);
        let Some(runtime) = runtime.upgrade() else { return };
        let (mut stuck, mut may_wake, mut has_cqs) = (None, false, false);
        for (index, queue) in runtime.process().cqs.queues.iter().enumerate() {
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
            Some(cq) if was_stuck => return tell_unarmed(runtime.process(), cq),
            _ => was_stuck = stuck.is_some(),
        }
    }
}

fn tell_unarmed(process: &Process, cq: usize) {
    let finding = Finding {
        topic: "hang",
        what: "ibv_get_cq_event waits for an event that cannot come".into(),
        why: format!(
            "CQ {cq} holds completions, but no CQ of the channel is armed; call ibv_req_notify_cq \
             before the first wait and after each event"
        ),
    };
    finding.tell(&process.log);
}
