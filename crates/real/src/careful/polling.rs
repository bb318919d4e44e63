//! What becomes of a completion that the provider has handed over.

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Completion, CompletionOpcode, Status, precedes};
use softverbs_sys::*;

use super::outgoing::move_to_error;
use crate::aside::aside;
use crate::explain::completions::{self, Failed};
use crate::objects::{Cq, Device, QPS, Qp, TALLIES};

/// 1 for the opcode of a receive's completion, and otherwise 0.
#[inline(always)]
pub fn side(opcode: u32) -> usize {
    usize::from(opcode & CompletionOpcode::Receive as u32 != 0)
}

/// Counts the completion. One that has failed is explained, or gets the status that a rule has chosen.
pub fn account(cq: &Cq, wc: &mut ibv_wc) {
    let device = cq.context.device;
    if wc.status == 0 {
        let tally = TALLIES.get(Qp::tally_key(cq.first_qp, wc.qp_num));
        tally.inspect(|counts| _ = counts[side(wc.opcode)].fetch_add(1, Relaxed));
    }
    if device.process.is_ours() && (wc.status != 0 || device.requests.is_some()) {
        aside(|| match QPS.numbered(device, Qpn::new(wc.qp_num)) {
            Some(qp) if wc.status == 0 => check_strictly(&qp, cq, wc),
            Some(qp) => failed(&qp, cq, wc),
            None => {}
        });
    }
}

fn check_strictly(qp: &Qp, cq: &Cq, wc: &ibv_wc) {
    let Some(requests) = &qp.device().requests else { return };
    let opcode = CompletionOpcode::from_raw(wc.opcode).unwrap_or_default();
    let completion = Completion { wr_id: wc.wr_id, opcode, qpn: qp.qpn, ..Completion::default() };
    if side(wc.opcode) == 1 {
        Device::all()
            .iter()
            .flat_map(|device| &device.requests)
            .for_each(|it| it.received_elsewhere());
        requests.receive_polled(qp.receive_queue().id, &completion);
        return cq.audit(|audit| audit.receive_polled(qp.qpn));
    }
    let upto = {
        let (oldest, posted) = (&mut qp.notes.lock().oldest, qp.sends.posted());
        while precedes(*oldest, posted)
            && !qp.sends.is_signalled(std::mem::replace(oldest, oldest.wrapping_add(1)))
        {}
        *oldest
    };
    requests.sends_polled(&completion, upto);
    cq.audit(|audit| audit.sends_polled(qp.qpn, upto));
}

/// The status that a rule has chosen for the request, and whether that is a receive.
fn injected(qp: &Qp, wr_id: u64, status: Status) -> Option<(Status, bool)> {
    let is_flush = status == Status::Flushed;
    let send =
        qp.notes.lock().injected.take_if(|it| it.wr_id == wr_id && it.is_flushed == is_flush);
    send.map(|send| (send.status, false)).or_else(|| {
        let receives = &mut *qp.receive_queue().injected.lock();
        let place = receives.iter().position(|receive| receive.0 == wr_id && !is_flush)?;
        Some((receives.remove(place).1, true))
    })
}

fn failed(qp: &Qp, cq: &Cq, wc: &mut ibv_wc) {
    let status = Status::from_raw(wc.status).unwrap_or(Status::GeneralError);
    // On SRD, only the one request fails.
    let goes_on = qp.transport() == Transport::Srd;
    let is_receive = match injected(qp, wc.wr_id, status) {
        Some((chosen, is_receive)) => {
            (wc.status, wc.vendor_err) = (chosen as u32, 0);
            // An adapter may stop only the send queue of an unreliable QP.
            (!is_receive && !goes_on).then(|| move_to_error(qp));
            is_receive
        }
        None if status == Status::Flushed => side(wc.opcode) == 1,
        None => !completions::failed(
            qp,
            cq,
            Failed { wr_id: wc.wr_id, status, vendor_err: wc.vendor_err },
        ),
    };
    if goes_on {
        TALLIES
            .get(qp.own_tally_key())
            .inspect(|it| _ = it[usize::from(is_receive)].fetch_add(1, Relaxed));
    } else {
        qp.notes.lock().has_failed = true;
    }
    qp.note_stop();
    let opcode = if is_receive { CompletionOpcode::Receive } else { CompletionOpcode::Send };
    let real = Completion { wr_id: wc.wr_id, status, opcode, qpn: qp.qpn, ..Completion::default() };
    if let Some(scrambled) = qp.schedule.scramble(wc.wr_id, real) {
        *wc = ibv_wc { status: wc.status, vendor_err: wc.vendor_err, ..(&scrambled).into() };
    }
}
