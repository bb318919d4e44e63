//! Completions that have failed.

use std::sync::atomic::{AtomicU32, Ordering};

use softverbs_observe::Regions;
use softverbs_observe::explain::{COMPLETION, KeyUse, one_end};
use softverbs_observe::journal::Counter;
use softverbs_observe::log::Finding;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::PdId;
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Access;
use softverbs_proto::work::{Sge, Status};

use super::peers::{self, MOST_SUSPECTS};
use super::settings;
use crate::history::History;
use crate::objects::{Cq, QPS, Qp};
use crate::request::Request;

/// All that is valid in a failed completion, besides its QP.
#[derive(Clone, Copy)]
pub struct Failed {
    pub wr_id: u64,
    pub status: Status,
    pub vendor_err: u32,
}

/// The requests that the completion may be of, oldest first. Only a signalled one would have had a
/// completion of its own had it succeeded, so none after that can be it.
fn suspects(history: &History, outstanding: impl Iterator<Item = u32>, wr_id: u64) -> Vec<Request> {
    let mut has_ended = false;
    let possible =
        outstanding.take_while(|&it| !std::mem::replace(&mut has_ended, history.is_signalled(it)));
    let numbers = possible.filter(|&number| history.wr_id(number) == wr_id).take(MOST_SUSPECTS);
    numbers.map(|number| history.get(number)).collect()
}

/// For a queue whose completions come in no order, or that we have not all seen.
fn latest(history: &History, wr_id: u64) -> Vec<Request> {
    Vec::from_iter(history.kept().find(|&it| history.wr_id(it) == wr_id).map(|it| history.get(it)))
}

fn wrong_buffer(qp: &Qp, pd: PdId, access: Access, sges: &[Sge]) -> Option<String> {
    let regions = &*qp.device().regions;
    // Pinned pages are there whatever the program has done to their addresses.
    let is_in_doubt = |sge: &Sge| {
        let is_sound = KeyUse::local(regions, pd, access, *sge).check().is_ok();
        let is_pinned = regions.find(sge.lkey).is_some_and(|region| region.is_pinned());
        sge.length > 0 && regions.knows(sge.lkey) && !(is_sound && is_pinned)
    };
    one_end::wrong_buffer(
        regions,
        pd,
        access,
        &Vec::from_iter(sges.iter().copied().filter(is_in_doubt)),
    )
}

fn wrong_source(qp: &Qp, request: &Request) -> Option<String> {
    let opcode = request.opcode().filter(|opcode| opcode.has_data() && !request.is_inline())?;
    wrong_buffer(qp, qp.pd, opcode.local_access(), &request.sges)
}

/// What is wrong with the request itself. Drivers differ in the status that they give for that.
fn flaw(qp: &Qp, request: &Request) -> Option<String> {
    let (opcode, transport) = (request.opcode()?, qp.setup.transport?);
    if !opcode.runs_on(transport) {
        return Some(softverbs_observe::Error::WrongTransport(opcode, transport).to_string());
    }
    wrong_source(qp, request).or_else(|| {
        let adapter = qp.context.port(qp.attr()?.port_num)?.adapter;
        one_end::wrong_length(adapter, transport, opcode, request.len())
    })
}

fn is_local(status: Status) -> bool {
    use Status::*;
    matches!(
        status,
        LocalLengthError
            | LocalOperationError
            | LocalProtectionError
            | LocalAccessError
            | GeneralError
    )
}

/// The likely causes of a status that the other end or the network has brought about.
fn likely_causes(qp: &Qp, status: Status) -> Option<String> {
    let attr = qp.attr()?;
    let peer = settings::peer(qp, &attr);
    if !matches!(status, Status::RetryExceeded | Status::ResponseTimeout) {
        return Some(format!("{peer} {}", one_end::likely_cause(status)?));
    }
    let port = qp.context.port(attr.port_num)?;
    if port.attr.state != softverbs_sys::IBV_PORT_ACTIVE {
        return Some(format!(
            "port {} of {} is not active; see `ibv_devinfo`",
            attr.port_num,
            qp.device().name
        ));
    }
    let is_far = |it: &softverbs_proto::address::GlobalRoute| !port.has_gid(it.dgid);
    let leaves_host =
        port.adapter.link == LinkLayer::Ethernet && attr.address.grh.as_ref().is_some_and(is_far);
    let source = leaves_host.then(|| one_end::unroutable(port.adapter, &attr.address)).flatten();
    let others = [
        "its process has ended, or that QP has been destroyed or has failed",
        "dest_qp_num, the address or sq_psn is not what the peer has",
        "it had not reached RTR in time",
        "the network drops the packets, as it does if the MTUs differ",
    ];
    let causes = (1..).zip(source.as_deref().into_iter().chain(others));
    let causes: Vec<_> = causes.map(|(rank, cause)| format!("({rank}) {cause}")).collect();
    Some(format!("{peer} does not answer; the likely causes, in order: {}", causes.join("; ")))
}

fn tell(qp: &Qp, failed: Failed, name: String, why: Option<String>, posted: Option<String>) {
    let why = why.unwrap_or_else(|| "no rule that is known here finds its cause".into());
    let what = format!("{name} failed with {}", failed.status);
    Finding { topic: COMPLETION, what, why }.tell_with(&qp.device().process.log, || {
        let vendor = (failed.vendor_err != 0)
            .then(|| format!("the adapter's vendor_err is {:#x}", failed.vendor_err));
        posted.into_iter().chain(settings::details(qp)).chain(vendor).collect()
    });
}

/// The place of the suspect that has failed with this status, and why, if the facts show that.
fn find_cause(qp: &Qp, status: Status, suspects: &[Request]) -> Option<(usize, String)> {
    match is_local(status) {
        true => suspects.iter().enumerate().find_map(|(place, it)| Some((place, flaw(qp, it)?))),
        false => peers::why_refused_there(qp, suspects, status),
    }
}

fn send_failed(qp: &Qp, failed: Failed, suspects: &[Request], found: Option<(usize, String)>) {
    let (is_sure, place) =
        (found.is_some() || suspects.len() == 1, found.as_ref().map_or(0, |it| it.0));
    let request = suspects.get(place);
    let posted = request.map(|request| match request.describe(qp.transport()) {
        words if is_sure => format!("it was posted with {words}"),
        words => format!(
            "it is one of {} with that wr_id, of which the first was posted with {words}",
            suspects.len()
        ),
    });
    let kind = request.and_then(Request::opcode).map_or("a request".into(), |it| it.to_string());
    let why = found.map(|(_, why)| why).or_else(|| likely_causes(qp, failed.status));
    tell(qp, failed, one_end::request_name(kind, failed.wr_id, qp.qpn), why, posted);
}

fn receive_failed(qp: &Qp, failed: Failed, receive: &Request) {
    let too_small = || {
        let header = if qp.transport() == Transport::Ud {
            ", of which a datagram's GRH takes 40"
        } else {
            ""
        };
        (failed.status == Status::LocalLengthError).then(|| {
            format!(
                "the message was longer than its {} bytes{header}; post larger receives",
                receive.len()
            )
        })
    };
    let why = peers::why_refused_here(qp, Some(receive.sges.clone()))
        .or_else(too_small)
        .or_else(|| wrong_buffer(qp, qp.receive_queue().pd, Access::LOCAL_WRITE, &receive.sges));
    let posted = format!("it was posted with {}", receive.buffers());
    tell(qp, failed, one_end::request_name("a receive", failed.wr_id, qp.qpn), why, Some(posted));
}

/// The QP's first failed completion is a flush. Soft-RoCE reports a request with a bad buffer so, and
/// Soft-iWARP one that the peer has refused.
pub fn flushed(qp: &Qp, first: Failed) {
    let requests: Vec<_> =
        qp.outstanding_sends().take(MOST_SUSPECTS).map(|it| qp.sends.get(it)).collect();
    let own =
        requests.iter().enumerate().find_map(|(place, it)| Some((place, wrong_source(qp, it)?)));
    let may_ask = qp.device().is_iwarp && !requests.is_empty();
    let theirs =
        || may_ask.then(|| peers::why_refused_there(qp, &requests, Status::RemoteAccessError))?;
    if let Some((request, why)) =
        own.or_else(theirs).and_then(|(place, why)| Some((requests.get(place)?, why)))
    {
        Counter::SendErrors.add_to(&qp.device().process.log.segment);
        let failed = Failed { wr_id: request.wr.wr_id, ..first };
        send_failed(qp, failed, std::slice::from_ref(request), Some((0, why)));
    }
}

/// Counts and explains a completion of the QP that has failed, and is no flush. Returns whether it is
/// of a send queue, which its opcode does not tell.
pub fn failed(qp: &Qp, cq: &Cq, failed: Failed) -> bool {
    /// When thousands of QPs fail together, the first few say it all.
    const FLOOD: u32 = 64;
    static EARLIER: AtomicU32 = AtomicU32::new(0);
    let (sends, receives) = (&qp.sends, &qp.receive_queue().history);
    let may_send = cq.is(&qp.setup.send_cq);
    let may_receive = cq.is(&qp.setup.receive_cq) && (is_local(failed.status) || !may_send);
    let either = |sends, receives| {
        let keep = |may: bool, requests| if may { requests } else { Vec::new() };
        Some((keep(may_send, sends), keep(may_receive, receives)))
            .filter(|it: &(Vec<_>, Vec<_>)| it.0.len() + it.1.len() > 0)
    };
    let (sends, receives) = either(
        suspects(sends, qp.outstanding_sends(), failed.wr_id),
        suspects(receives, QPS.outstanding_receives(qp), failed.wr_id),
    )
    .or_else(|| either(latest(sends, failed.wr_id), latest(receives, failed.wr_id)))
    .unwrap_or_default();
    let receive = receives.first().filter(|_| !sends.iter().any(|it| flaw(qp, it).is_some()));
    let counter = if receive.is_some() { Counter::ReceiveErrors } else { Counter::SendErrors };
    counter.add_to(&qp.device().process.log.segment);
    let earlier = EARLIER.fetch_add(1, Ordering::Relaxed);
    match receive {
        _ if earlier >= FLOOD && !earlier.is_multiple_of(FLOOD) => {}
        Some(receive) => receive_failed(qp, failed, receive),
        None => send_failed(qp, failed, &sends, find_cause(qp, failed.status, &sends)),
    }
    receive.is_none()
}
