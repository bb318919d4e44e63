//! What becomes of a completion that the provider has handed over.

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Completion, CompletionOpcode, Status, precedes};
use softverbs_sys::*;

use super::outgoing::move_to_error;
use crate::aside::aside;
use crate::explain::completions::{self, Failed};
use crate::objects::{Cq, Device, Injected, QPS, Qp};

/// 1 for the opcode of a receive's completion, and otherwise 0.
#[inline(always)]
pub fn side(opcode: u32) -> usize {
    usize::from(opcode & CompletionOpcode::Receive as u32 != 0)
}

/// Counts the completion. One that has failed is explained, or gets the status that a rule has chosen.
pub fn account(cq: &Cq, wc: &mut ibv_wc) {
    let device = cq.context.device;
    if wc.status == 0 {
        let tally = cq.tallies.get(wc.qp_num);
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

/// Gives the program the completion of the send that a rule has chosen, if this is its time.
///
/// An adapter may flush other requests of the QP before it reports that one. The program gets it first
/// all the same, and each of those flushes one place later.
fn inject_send(qp: &Qp, cq: &Cq, wc: &mut ibv_wc) -> bool {
    let injected = &mut qp.notes.lock().injected;
    let Some(Injected { wr_id, next }) = injected.filter(|_| cq.is(&qp.setup.send_cq)) else {
        return false;
    };
    let is_chosen = wc.wr_id == wr_id;
    if !is_chosen && wc.status != Status::Flushed as u32 {
        return false;
    }
    *injected = (!is_chosen).then_some(Injected { wr_id, next: *wc });
    *wc = ibv_wc { qp_num: wc.qp_num, ..next };
    true
}

/// Gives a receive that a rule has spoiled its status, in which drivers differ.
fn inject_receive(qp: &Qp, wc: &mut ibv_wc) -> bool {
    let receives = &mut *qp.receive_queue().injected.lock();
    let place =
        receives.iter().position(|it| it.0 == wc.wr_id && wc.status != Status::Flushed as u32);
    place.inspect(|&place| wc.status = receives.remove(place).1 as u32).is_some()
}

fn failed(qp: &Qp, cq: &Cq, wc: &mut ibv_wc) {
    let status = Status::from_raw(wc.status).unwrap_or(Status::GeneralError);
    let failed = Failed { wr_id: wc.wr_id, status, vendor_err: wc.vendor_err };
    // On SRD, only the one request fails.
    let goes_on = qp.transport() == Transport::Srd;
    let is_first = !std::mem::replace(&mut qp.notes.lock().has_failed, !goes_on);
    let is_receive = if inject_send(qp, cq, wc) {
        // An adapter may stop only the send queue of an unreliable QP.
        (is_first && !goes_on).then(|| move_to_error(qp));
        false
    } else if inject_receive(qp, wc) {
        true
    } else if status == Status::Flushed {
        is_first.then(|| completions::flushed(qp, failed));
        side(wc.opcode) == 1
    } else {
        !completions::failed(qp, cq, failed)
    };
    if goes_on {
        qp.tally().inspect(|it| _ = it[usize::from(is_receive)].fetch_add(1, Relaxed));
    }
    qp.note_stop();
    let opcode = if is_receive { CompletionOpcode::Receive } else { CompletionOpcode::Send };
    let real = Completion { wr_id: wc.wr_id, status, opcode, qpn: qp.qpn, ..Completion::default() };
    if let Some(scrambled) = qp.schedule.scramble(wc.wr_id, real) {
        *wc = ibv_wc { status: wc.status, vendor_err: wc.vendor_err, ..(&scrambled).into() };
    }
}
