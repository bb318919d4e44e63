//! Explanations: the cause behind an error number, a completion status, a lost message or a hang.
//!
//! Each function here is reached only on a path that has already failed.

pub(super) mod calls;
mod cause;
pub mod hangs;
pub mod inquest;
pub(super) mod pending;
pub mod requester;
pub mod responder;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::fabric::MemberId;
use softverbs_os::sync::Lock;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_wire::mad::GSI_QKEY;

use super::journal::Who;
use crate::carrier::peer::Peer;
use crate::node::Node;

/// A wait counts as a hang after this long.
pub const HANG: Duration = Duration::from_secs(3);
/// How many peers are remembered after their end.
const MOST_DEPARTED: usize = 256;

/// What a node remembers for later explanations.
pub struct Memory {
    causes: inquest::Causes,
    departed: Lock<VecDeque<Departed>>,
    /// That of the latest address handle that leads nowhere.
    dead_end: Lock<Option<AddressVector>>,
    /// Dropped messages, by the code of their refusal.
    drops: [AtomicU32; 256],
    /// A QP that has gone and is still being sent to, with the first time and the latest.
    straggling: Lock<Option<(Qpn, Instant, Instant)>>,
}

#[derive(Clone)]
struct Departed {
    member: MemberId,
    who: Option<Who>,
    had_traffic: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            causes: Default::default(),
            departed: Lock::default(),
            dead_end: Lock::default(),
            drops: [const { AtomicU32::new(0) }; _],
            straggling: Lock::default(),
        }
    }
}

impl Memory {
    pub fn note_departure(&self, peer: &Peer) {
        let departed = &mut *self.departed.lock();
        departed.truncate(MOST_DEPARTED - 1);
        let (who, had_traffic) = (who(peer), had_traffic(peer));
        departed.push_front(Departed { member: peer.member, who, had_traffic });
    }

    #[cold]
    pub fn note_dead_end(&self, address: &AddressVector) {
        *self.dead_end.lock() = Some(*address);
    }

    /// Keeps a flood of drops from costing an explanation each.
    fn is_worth_a_look(&self, code: u8) -> bool {
        const FLOOD: u32 = 256;
        let earlier = self.drops[usize::from(code)].fetch_add(1, Ordering::Relaxed);
        earlier < FLOOD || earlier.is_multiple_of(FLOOD)
    }

    /// A few messages to a QP that has gone are part of any teardown. True once they go on.
    fn goes_on(&self, gone: Qpn) -> bool {
        let (straggling, now) = (&mut *self.straggling.lock(), Instant::now());
        let first = match *straggling {
            Some((qpn, first, latest)) if qpn == gone && now - latest < HANG => first,
            _ => now,
        };
        *straggling = Some((gone, first, now));
        now - first >= HANG
    }
}

/// The connection manager repeats its own datagrams, and reports in its own way.
fn is_management(request: &Request) -> bool {
    request.transport == Transport::Ud && request.key == GSI_QKEY
}

fn who(peer: &Peer) -> Option<Who> {
    let by_socket = || peer.socket.as_ref()?.pid().map(Who::unnamed);
    peer.segment().map(Who::owner_of).or_else(by_socket)
}

fn had_traffic(peer: &Peer) -> bool {
    let mut links = peer.inbound().chain(peer.outbound().map(|link| &*link.memory));
    links.any(|link| link.ring.executed() > 0)
}

/// The owner of `qpn`, if that is a peer already.
fn known_owner(node: &Node, qpn: Qpn) -> Option<Arc<Peer>> {
    node.peers.roster().member(node.member_with(qpn)?).cloned()
}

/// The owner of `qpn`, if that has ended.
fn departed_owner(node: &Node, qpn: Qpn) -> Option<Departed> {
    let member = node.member_with(qpn).filter(|&member| member != node.member)?;
    let known = node.memory.departed.lock().iter().find(|it| it.member == member).cloned();
    known.or_else(|| {
        let who = Some(Who::unnamed(node.fabric.pid_of_the_late(member)?));
        Some(Departed { member, who, had_traffic: false })
    })
}
