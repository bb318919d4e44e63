//! How long a sender waits for its target before it wakes that, or does the work itself.
//!
//! Both cost a system call, so a target that is polling gets plenty of time. One that is not may be
//! spinning on its own memory, and then the sender is quicker than any wake-up.

use std::time::{Duration, Instant};

use softverbs_proto::responder::Request;

use super::link::Link;
use super::peer::Peer;
use super::serving;
use crate::node::Node;

/// No request times out sooner against a live peer, which may just be short of a processor.
pub const STALL_LIMIT: Duration = Duration::from_secs(3);

/// Unreliable requests stop waiting for a link that has not moved for this long.
pub const UNRELIABLE_STALL_LIMIT: Duration = Duration::from_millis(20);

/// About what it takes a polling target to answer.
const A_MOMENT: Duration = Duration::from_nanos(800);
/// About what it takes a progress thread to wake.
const A_WAKE_UP: Duration = Duration::from_micros(50);
/// A target that has not turned up by now is stopped, or has lost its processor.
const ABSENCE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Patience {
    looks: u32,
    waiting_since: Option<Instant>,
    kicked: bool,
    /// The target was absent, and has executed nothing since.
    absent: bool,
    /// How far our last takeover got.
    taken_to: u64,
    /// Counted by the progress thread.
    pub stalled_for: Duration,
}

impl Patience {
    #[inline]
    pub fn note_progress(&mut self, executed: u64) {
        let absent = self.absent && executed == self.taken_to;
        *self = Self { absent, taken_to: self.taken_to, ..Self::default() };
    }

    /// Called while `backlog` requests wait. True if it has executed some.
    #[inline]
    pub fn wait(&mut self, node: &Node, peer: &Peer, link: &Link, backlog: u64) -> bool {
        // The clock costs more than a poll, and most answers come within a few.
        self.looks = self.looks.wrapping_add(1);
        (self.looks.is_multiple_of(4) || !self.stalled_for.is_zero())
            && self.look(node, peer, link, backlog)
    }

    fn look(&mut self, node: &Node, peer: &Peer, link: &Link, backlog: u64) -> bool {
        let now = Instant::now();
        let waited = now - *self.waiting_since.get_or_insert(now);
        let Some(target) = peer.segment().filter(|_| waited >= A_MOMENT) else { return false };
        let is_away = !target.is_polling();
        let oldest = link.ring.slot(link.ring.executed()).request();
        let (kick_after, take_over_after) = match oldest {
            _ if self.absent => (ABSENCE, A_MOMENT),
            _ if !is_away => (ABSENCE / 2, ABSENCE),
            // A receive is of no use before the target polls. An atomic is better left to it, where
            // it is atomic with the program's own too.
            Some(Request { opcode, .. }) if opcode.consumes_receive() => (A_WAKE_UP, ABSENCE),
            Some(Request { opcode, .. }) if opcode.is_one_word() => (A_MOMENT, ABSENCE),
            _ if peer.memory().is_none() => (A_MOMENT, ABSENCE),
            // The kernel copies several times more slowly than a second thread.
            _ if backlog > 2 => (A_MOMENT, A_WAKE_UP),
            _ => (A_WAKE_UP, A_MOMENT),
        };
        if waited >= kick_after && !std::mem::replace(&mut self.kicked, true) {
            peer.kick(node);
        }
        let absent = self.absent || waited >= ABSENCE;
        let Some(taken_to) =
            (waited >= take_over_after).then(|| serving::visit(node, peer, link, absent)).flatten()
        else {
            return false;
        };
        (self.absent, self.taken_to) = (absent, taken_to);
        true
    }
}
