//! Puts things right after a peer has ended, at whatever instant it did.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::clock;
use softverbs_os::fabric::MemberId;
use softverbs_os::thread::Backoff;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;

use super::state::Runtime;
use super::{requests, responses};
use crate::carrier::shm::{Peer, SLOTS, inbound};
use crate::process::Process;
use crate::process::progress::TICK;
use crate::process::timers::Timer;
use crate::process::timing::set_timer;

pub fn handle_exit(runtime: &Runtime, peer: &Arc<Peer>) {
    let process = runtime.process();
    process.explainer.note_exit(peer.member, peer.view());
    peer.mark_gone();
    release_locks(process, peer.member);
    for link in peer.inbound() {
        if let Some(mut ring) = link.ring.inherit(peer.member, process.member)
            && ring.peek().is_some()
        {
            // It may have been done already, and an atomic must not be done twice.
            ring.advance();
        }
        // What it sent is on its way, and so still arrives.
        let mut backoff = Backoff::default();
        for _ in (0..300).take_while(|_| link.ring.has_work()) {
            if !requests::execute(runtime, peer, link, SLOTS) {
                backoff.pause();
            }
        }
        // Deregistration does not wait for the links of a peer that is no longer listed.
        link.ring.close(process.member, || backoff.pause());
    }
    for link in std::mem::take(&mut *peer.last_links.lock()) {
        // Deregistration does not know this link, but it waits for every access slot.
        process.with_access(|| inbound::execute(process, peer, &link, SLOTS, u64::MAX));
    }
    peer.outbound().for_each(|link| responses::abandon(runtime, peer, link));
    runtime.endpoint.peers.remove(process, peer);
    // A DC target may have begun a receive for it.
    (process.segment.used_qps())
        .filter(|(_, record)| record.identity().is_some_and(|it| it.transport == Transport::Dct))
        .for_each(|(index, _)| process.segment.mailbox.mark(index));
    runtime.workers.iter().for_each(|worker| worker.clear());
    process.fabric.forget(peer.member);
    // The news must not overtake the responses that are on their way back.
    let due = |index| runtime.qps.with(index, |qp| qp.context.timed.as_ref()?.responses.last_due());
    match peer.held.qps().into_iter().filter_map(|index| due(index)?).max() {
        Some(due) => {
            let wait = due.saturating_sub(clock::now()) + TICK.as_nanos() as u64;
            set_timer(&process.progress, Timer::PeerExit, wait);
        }
        None => runtime.tell_of_exit(),
    }
}

/// Frees the locks that `dead` held while it executed a request in this process.
fn release_locks(process: &Process, dead: MemberId) {
    let (segment, member) = (&process.segment, process.member);
    for (slot, order) in segment.access_slots.iter().zip(&segment.orders) {
        let Some(_slot) = slot.lock.inherit(dead, member) else { continue };
        order.forget_copier();
        segment.atomics.iter().for_each(|lock| drop(lock.inherit(dead, member)));
        let qpn = Qpn::new(slot.qpn.load(Ordering::Relaxed));
        let Some((index, record)) = segment.qp(qpn) else { continue };
        if let Some(_record) = record.lock.inherit(dead, member) {
            // A receive that is finished but was never delivered is the QP's again.
            process.collect_receives();
            let queue = record.identity().and_then(|qp| segment.receive_queue(qp.receive_queue));
            if let Some(receive) =
                queue.zip(record.receive()).and_then(|(queue, slot)| queue.slot(slot))
            {
                receive.reopen(qpn);
            }
        }
        segment.mailbox.mark(index);
    }
}
