//! Executes a request in its target's own process, where `--chaos` and `--strict` see it arrive.

use std::sync::atomic::AtomicU8;

use softverbs_observe::explain::PeerView;
use softverbs_os::mapping::{as_atomic, to_vec};
use softverbs_os::thread::Backoff;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_shm::qp::QpRecord;

use super::access::Local;
use super::executor::Executor;
use super::held_qp::Verdict;
use crate::process::Process;

/// How often a request waits for a lock that a process of this host holds: a millisecond or so.
pub const TRIES: usize = 230;

/// `peer` describes the sender, for explanations. The caller holds a lock that deregistration waits
/// for.
pub fn execute<'a>(
    process: &'a Process,
    peer: Option<&dyn Fn() -> PeerView<'a>>,
    request: &Request,
    payload: &[AtomicU8],
) -> Verdict {
    let is_held = request.transport == Transport::Ud
        && process.scheduled(|it, _, now| it.hold_datagram(request, || to_vec(payload), now))
            == Some(true);
    if is_held { Verdict::Executed } else { execute_now(process, peer, None, request, payload) }
}

/// The same for a DC initiator on another host, which `initiator` stands for.
pub fn execute_for(
    process: &Process,
    initiator: &QpRecord,
    request: &Request,
    payload: &[AtomicU8],
) -> Verdict {
    execute_now(process, None, Some(initiator), request, payload)
}

/// Executes a datagram that `--chaos` has held back.
pub fn deliver(process: &Process, request: &Request, payload: &mut [u8]) {
    let (payload, mut backoff) = (as_atomic(payload), Backoff::default());
    let execute = || process.with_access(|| execute_now(process, None, None, request, payload));
    for _ in (0..TRIES).take_while(|_| matches!(execute(), None | Some(Verdict::Busy))) {
        backoff.pause();
    }
}

#[inline(never)]
fn execute_now<'a>(
    process: &'a Process,
    peer: Option<&dyn Fn() -> PeerView<'a>>,
    initiator: Option<&QpRecord>,
    request: &Request,
    payload: &[AtomicU8],
) -> Verdict {
    if let Some(requests) = &process.requests {
        let target = process.segment.qp(request.dest_qpn).and_then(|(_, record)| record.identity());
        let receives = target.filter(|_| request.opcode.is_send()).map(|it| it.receive_queue);
        requests.arriving(request.dest_qpn, receives);
    }
    let message = process.scheduled(|scheduler, outlet, _| scheduler.arrive(request, outlet));
    let (access, peer) =
        (Local::new(process).scheduled_as(message.as_ref()), || peer.map(|it| it()));
    let executor = Executor::new(process, &process.segment, access, &peer);
    match initiator {
        Some(initiator) => executor.execute_for(initiator, request, payload),
        None => executor.execute(request, payload),
    }
}
