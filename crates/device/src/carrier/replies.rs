//! A request completes before the reply to it.
//!
//! On a cable, the acknowledgement travels ahead of whatever the peer's program sends in reply. Here
//! the two are on different links, so the answers are read before any receive is completed.

use super::peer::Peer;
use crate::node::Node;

impl Peer {
    /// Whether a request of ours to this peer has yet to complete.
    #[inline]
    pub fn owes_answers(&self) -> bool {
        self.outbound().any(|link| link.has_unanswered())
    }

    /// Completes every request that a message which has arrived may be the reply to. The caller
    /// holds no lock.
    #[inline(never)]
    pub fn take_answers(&self, node: &Node) {
        self.outbound().for_each(|link| link.take_answers(node, self));
    }
}
