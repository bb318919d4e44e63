//! Why a connection through librdmacm has failed, in the cases that every adapter shares.

use std::net::SocketAddr;

use super::pending;
use crate::log::Finding;

pub const TOPIC: &str = "rdma_cm";

#[derive(Clone, Copy)]
pub enum Refused {
    ByPeer,
    /// On another host, where we cannot see why.
    NoListener,
    NoAnswer,
    NoAdapter,
}

/// `outcome` follows the connection's name in a sentence.
pub fn finding(peer: SocketAddr, outcome: &str, why: String) -> Finding {
    let what = format!("the connection to {} port {} {outcome}", peer.ip(), peer.port());
    Finding { topic: TOPIC, what, why }
}

pub fn failed(peer: SocketAddr, refused: Refused) {
    let (outcome, why) = match refused {
        Refused::ByPeer => {
            ("was refused", "the peer called rdma_reject, destroyed its id, or exited")
        }
        Refused::NoListener => ("was refused", "nobody listens there; start the server first"),
        Refused::NoAnswer => (
            "timed out",
            "the peer is stopped or cut off, or it does not take its events with rdma_get_cm_event \
             and answer them",
        ),
        Refused::NoAdapter => (
            "has no path",
            "its route does not lead through an interface with an RDMA adapter, or nobody answers for \
             that address; see `ip route get` and `rdma link`",
        ),
    };
    let finding = finding(peer, outcome, why.into());
    match refused {
        // Programs reject peers on purpose, so this is reported only if the program then fails.
        Refused::ByPeer => pending::hold(finding),
        _ => finding.tell_anywhere(),
    }
}
