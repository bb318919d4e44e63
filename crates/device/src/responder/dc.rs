//! Executes a request on a DC target, which many initiators use at once.
//!
//! The state of each connection is in its initiator's record, since an initiator has no responder
//! of its own: the PSN that is expected, the receive that its message fills, and the key that it
//! presents. For one request, that state takes the place of the target's. An initiator on another
//! host has a private record in the target's process.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_engine::responder::NotExecuted;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_shm::qp::QpRecord;

use super::access::Access;
use super::held_qp::{Execution, HeldQp, Verdict};

/// What a receive has for its sender while another host fills it, and once that has stopped. No
/// initiator has either number.
pub const REMOTE_SENDER: Qpn = Qpn::new(1);
pub const NO_SENDER: Qpn = Qpn::new(0);

/// `remote` is the initiator's record, if that is on another host.
#[inline(never)]
pub fn execute<'a, A: Access>(
    mut held: HeldQp<'a, A>,
    remote: Option<&'a QpRecord>,
    request: &Request,
    payload: &[AtomicU8],
) -> Verdict {
    let (target, identity) = (held.record, held.qp.identity);
    let is_open = (identity.transport, held.qp.progress.state) == (Transport::Dct, QpState::Rtr);
    if !is_open || !request.route.reaches(identity.adapter) {
        return held.execute(request, payload);
    }
    let refuse = |refusal| held.conclude(request, NotExecuted::Refused(refusal), payload);
    let sender = if remote.is_some() { REMOTE_SENDER } else { request.src_qpn };
    let Some(initiator) = remote.or_else(|| initiator_of(held.execution, request)) else {
        return refuse(Refusal::WrongSource);
    };
    let (connection, queue) =
        (initiator.progress(), held.execution.segment.receive_queue(identity.receive_queue));
    let claimed = |record: &QpRecord| {
        queue?.slot(record.receive()?).filter(|receive| receive.is_claimed_by(identity.qpn))
    };
    let begun = claimed(initiator).filter(|receive| receive.sender() == sender);
    if connection.state != QpState::Rts {
        return refuse(Refusal::WrongSource);
    } else if initiator.dc_key.load(Ordering::Relaxed) != target.dc_key.load(Ordering::Relaxed) {
        return refuse(Refusal::WrongDcKey);
    } else if request.opcode.is_send() && request.offset > 0 && begun.is_none() {
        return refuse(Refusal::OutOfSequence);
    }

    held.qp.responder.peer = request.src_qpn;
    held.qp.responder.expected_psn = connection.expected_psn;
    held.qp.progress.established = true;
    target.set_receive(begun.map(|receive| receive.number));
    let verdict = held.execute(request, payload);
    let unfinished =
        claimed(target).filter(|_| !matches!(verdict, Verdict::Refused(Refusal::NoReceive, _)));
    unfinished.inspect(|receive| receive.set_sender(sender));
    initiator.set_receive(unfinished.map(|receive| receive.number));
    if verdict == Verdict::Executed {
        initiator.expect(connection.life, request.next_psn());
    }
    verdict
}

fn initiator_of<'a, A: Access>(
    execution: &Execution<'a, A>,
    request: &Request,
) -> Option<&'a QpRecord> {
    let segment =
        if A::IS_LOCAL { (execution.peer)()?.segment? } else { &*execution.process.segment };
    let (_, record) = segment.qp(request.src_qpn)?;
    Some(record).filter(|it| it.identity().is_some_and(|it| it.transport == Transport::Dci))
}
