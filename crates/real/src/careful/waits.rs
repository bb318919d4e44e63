//! For `--strict`: finds a thread that waits for a completion event that cannot come.
//!
//! No call tells whether a real CQ holds completions. So when a thread has waited for a while, ours
//! polls one, and keeps it for the program's next poll.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softverbs_observe::explain::waits::lost_wakeup;
use softverbs_os::waiters::{Waiter, waiter_on};
use softverbs_proto::ids::Qpn;
use softverbs_proto::work::{Completion, CompletionOpcode};
use softverbs_sys::*;

use crate::objects::{Armed, CQS, Cq};
use crate::original::call;

pub const INTERVAL: Duration = Duration::from_millis(250);
/// After this many looks, a thread has waited for a second.
const LOOKS_IN_VAIN: u8 = 5;

pub fn look() {
    let cqs = CQS.all();
    for (cq, channel) in cqs.iter().filter_map(|cq| Some((cq, cq.channel.filter(|_| cq.is_plain)?)))
    {
        let (was_used, armed) = {
            let watch = &mut *cq.watch.lock();
            (std::mem::take(&mut watch.was_used), watch.armed)
        };
        // The handle keeps the CQ alive, and so its channel.
        let waits = |_| Some(waits_in_vain(&cqs, channel, armed));
        let is_in_vain = !was_used && cq.handle.with(waits) == Some(true);
        let (looks, early) = {
            let watch = &mut *cq.watch.lock();
            watch.looks_in_vain =
                if is_in_vain { watch.looks_in_vain.saturating_add(1) } else { 0 };
            (watch.looks_in_vain, watch.early)
        };
        match early {
            // It was polled at an earlier look, so an event for it would have come by now.
            Some(wc) if looks == LOOKS_IN_VAIN => report(cq, &wc, armed),
            None if looks >= LOOKS_IN_VAIN - 1 => poll_early(cq),
            _ => {}
        }
    }
}

fn waits_in_vain(cqs: &[Arc<Cq>], channel: RawFd, armed: Armed) -> bool {
    let is_armed = |cq: &Arc<Cq>| cq.channel == Some(channel) && cq.watch.lock().armed != Armed::No;
    let waits = match armed {
        Armed::Any => waiter_on(channel).is_some_and(|waiter| waiter != Waiter::None),
        // Completions that were not solicited are meant to wait.
        Armed::Solicited => false,
        // Nothing shows that the thread waits for this CQ, unless nothing else could wake it.
        Armed::No => !cqs.iter().any(is_armed) && waiter_on(channel) == Some(Waiter::Alone),
    };
    // SAFETY: the caller keeps the channel open.
    let channel = unsafe { BorrowedFd::borrow_raw(channel) };
    waits && poll(&mut [PollFd::new(&channel, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
}

fn poll_early(cq: &Cq) {
    if !cq.try_take_turn() {
        return;
    }
    let mut wc = ibv_wc::default();
    // SAFETY: the handle keeps the CQ alive, and no thread of the program polls it.
    let count = cq
        .handle
        .with(|it| Some(unsafe { call(cq.poll_cq, &[it, 1, &raw mut wc as usize]) } as i32));
    let watch = &mut *cq.watch.lock();
    (watch.early, watch.looks_in_vain) = ((count == Some(1)).then_some(wc), LOOKS_IN_VAIN - 1);
    cq.end_turn();
}

fn report(cq: &Cq, wc: &ibv_wc, armed: Armed) {
    let (device, opcode) =
        (cq.context.device, CompletionOpcode::from_raw(wc.opcode).unwrap_or_default());
    let oldest =
        Completion { wr_id: wc.wr_id, opcode, qpn: Qpn::new(wc.qp_num), ..Completion::default() };
    let place = || device.requests.as_ref()?.place_of(&oldest);
    lost_wakeup(&device.process.log, cq.number, armed == Armed::Any, place);
}
