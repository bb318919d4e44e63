//! Passes a target QP's events on to the processes that have a handle on it, or an SRQ.

use softverbs_proto::ids::Qpn;
use softverbs_shm::xrc::Listener;

use crate::carrier::Endpoint;

/// Lets every handle know of a target's events, and the SRQs of a receive that it has abandoned.
/// On one host that is left to its initiator, since the executor may not know their processes, and
/// cannot stop to connect to them.
#[inline(never)]
pub fn relay_events(endpoint: &Endpoint, qpn: Qpn) {
    let Some(target) = endpoint.process.xrc.target(qpn) else { return };
    if target.record.has_events() {
        let events: Vec<_> = target.record.take_events().collect();
        for handle in listeners(endpoint, Some(qpn)) {
            events.iter().for_each(|&event| handle.raise(event));
            alert(endpoint, handle.qpn);
        }
    }
    if target.has_abandoned_receive() {
        alert_srqs(endpoint);
    }
}

/// Call it when a peer has introduced itself.
pub fn relay_late_events(endpoint: &Endpoint) {
    let unrelayed = std::mem::take(&mut *endpoint.process.xrc.unrelayed.lock());
    unrelayed.into_iter().for_each(|listener| alert(endpoint, listener));
}

pub(super) fn alert_srqs(endpoint: &Endpoint) {
    listeners(endpoint, None).for_each(|srq| alert(endpoint, srq.qpn));
}

/// The handles on a target, or without one the SRQs.
fn listeners(endpoint: &Endpoint, target: Option<Qpn>) -> impl Iterator<Item = Listener<'_>> {
    let all = endpoint.process.xrc.opened().into_iter().flat_map(|table| table.targets.listeners());
    all.filter(move |listener| listener.target == target)
}

/// Has a listener's process look at it.
fn alert(endpoint: &Endpoint, listener: Qpn) {
    let Some(peer) = endpoint.owner_of(listener) else { return };
    let mut unrelayed = endpoint.process.xrc.unrelayed.lock();
    match peer.segment().map(|segment| (segment, segment.qp(listener))) {
        Some((segment, Some((index, _)))) => segment.mailbox.mark(index),
        Some(_) => {}
        None => drop(unrelayed.insert(listener)),
    }
    peer.ring(&endpoint.process);
}
