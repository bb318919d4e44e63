//! Executes the requests on a peer's link to this process.

use super::state::Runtime;
use super::{mail, responses};
use crate::carrier::shm::{Link, Peer, inbound};

/// Executes up to `budget` requests, and returns whether there were any.
#[inline(always)]
pub fn execute(runtime: &Runtime, peer: &Peer, link: &Link, budget: usize) -> bool {
    let process = runtime.process();
    mail::collect_receives(runtime);
    let (mut done, has_met_reply) = inbound::execute(process, peer, link, budget, 0);
    if has_met_reply {
        done += execute_replies(runtime, peer, link, budget - done);
    }
    if done > 0 {
        peer.ring(process);
    }
    done > 0
}

#[inline(never)]
fn execute_replies(runtime: &Runtime, peer: &Peer, link: &Link, budget: usize) -> usize {
    let end = link.ring.end_of_work(budget);
    responses::read_before_reply(runtime, peer);
    inbound::execute(runtime.process(), peer, link, budget, end).0
}
