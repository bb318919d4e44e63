//! Putting things right after a peer has ended, at whatever instant it did.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::thread::Backoff;
use softverbs_proto::ids::Qpn;

use super::link::SLOTS;
use super::peer::Peer;
use crate::node::Node;

impl Node {
    pub(super) fn bury(&self, peer: &Arc<Peer>) {
        self.memory.note_departure(peer);
        peer.mark_gone();
        self.clear_seats(peer);
        for link in peer.inbound() {
            if let Some(mut ring) = link.ring.inherit(peer.member, self.member)
                && ring.peek().is_some()
            {
                // It may have been done already, and an atomic must not be done twice.
                ring.advance();
            }
            // What it sent is on its way, and so still arrives.
            let mut backoff = Backoff::default();
            for _ in (0..300).take_while(|_| link.ring.has_work()) {
                if !self.serve(peer, link, SLOTS) {
                    backoff.pause();
                }
            }
            // Deregistration does not wait for the links of a peer that is struck off.
            link.ring.close(self.member, || backoff.pause());
        }
        for link in std::mem::take(&mut *peer.last_links.lock()) {
            // Deregistration does not know this link, but it waits for every seat.
            let seated = self.segment.seats.iter().find_map(|it| it.lock.try_enter(self.member));
            seated.inspect(|_| _ = self.serve_up_to(peer, &link, SLOTS, u64::MAX));
        }
        peer.outbound().for_each(|link| link.abandon(self, peer));
        self.peers.strike_off(peer);
        self.fabric.forget(peer.member);
        self.mourners.lock().iter().for_each(|mourner| mourner());
    }

    /// Frees the locks that it held as a visitor.
    fn clear_seats(&self, peer: &Peer) {
        let (segment, dead) = (&self.segment, peer.member);
        for (seat, order) in segment.seats.iter().zip(&segment.orders) {
            let Some(_seated) = seat.lock.inherit(dead, self.member) else { continue };
            order.forget_copier();
            segment.atomics.iter().for_each(|lock| drop(lock.inherit(dead, self.member)));
            let qpn = Qpn::new(seat.qpn.load(Ordering::Relaxed));
            let Some((index, record)) = segment.qp(qpn) else { continue };
            if let Some(_held) = record.lock.inherit(dead, self.member) {
                // A receive that is finished but was never delivered is the QP's again.
                self.collect_receives();
                let queue =
                    record.identity().and_then(|qp| segment.receive_queue(qp.receive_queue));
                if let Some(receive) =
                    queue.zip(record.receive()).and_then(|(queue, slot)| queue.slot(slot))
                {
                    receive.reopen(qpn);
                }
            }
            segment.mailbox.mark(index);
        }
    }
}
