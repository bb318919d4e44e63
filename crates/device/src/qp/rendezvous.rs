//! The requests that a QP makes by itself for a tag-matching SRQ: a read of the data, then a FIN.

use softverbs_proto::ids::Qpn;
use softverbs_proto::work::{Opcode, Payload, Placement, SendFlags, Sge, Status, window};

use super::completion::complete_tagged;
use super::context::QpContext;
use super::send_queue::Wqe;
use crate::process::Process;
use crate::process::lanes::lane;

/// Queues what the responder has left for this QP, and returns whether there was any.
pub fn queue_requests(qp: &mut QpContext) -> bool {
    let (qpn, tags) = (qp.setup.identity.qpn, qp.setup.tags.as_ref());
    let Some(matches) = tags.and_then(|tags| tags.matching.lock().rendezvous.remove(&qpn)) else {
        return false;
    };
    qp.lane.get_or_insert_with(lane);
    for (buffer, request) in matches {
        let sges: Vec<Sge> = window(buffer.sges.iter().copied(), 0, request.len).collect();
        let read = Wqe {
            wr_id: buffer.wr_id,
            opcode: Opcode::Read,
            flags: SendFlags::empty(),
            placement: Placement::empty(),
            is_own: true,
            is_repeat: false,
            is_copied: false,
            is_silent: false,
            len: request.len,
            va: request.va,
            key: request.rkey.0,
            imm: 0,
            srqn: Qpn::new(0),
            buffers: qp.queue.keep_buffers(&[], Payload::Registered(&sges)),
        };
        qp.queue.push(read);
        let (len, buffers) =
            (request.fin.len() as u32, qp.queue.keep_buffers(&request.fin, Payload::Inline(&[])));
        qp.queue.push(Wqe {
            wr_id: 0,
            opcode: Opcode::Send,
            flags: SendFlags::FENCE,
            len,
            va: 0,
            key: 0,
            buffers,
            ..read
        });
    }
    true
}

/// Ends the tagged message that was arriving. No request is being executed on the QP.
pub fn flush(process: &Process, qp: &QpContext) {
    if let Some(buffer) =
        qp.setup.tags.as_ref().and_then(|tags| tags.interrupt(qp.setup.identity.qpn))
    {
        complete_tagged(process, qp, buffer.wr_id, Status::Flushed, 0);
    }
}
