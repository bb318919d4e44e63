//! Runs the responder's checks for a QP of this process, on requests that a peer has described.

use softverbs_observe::Regions;
use softverbs_observe::explain::{KeyUse, TargetQp};
use softverbs_proto::ids::{Key, Lid, Pkey, Qpn};
use softverbs_proto::qp::QpState;
use softverbs_proto::region::{Access, KeyFault, Region};
use softverbs_proto::responder::{Answer, Refusal, Request, Resources, Responder, admit};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::route::Route;
use softverbs_proto::work::{Placement, Sge, Status};

use super::messages::{Sender, Sent};
use crate::objects::{Qp, RegionTable};

/// Why the request at `place` among a sender's is refused.
pub struct Verdict {
    pub place: usize,
    pub request: Request,
    pub refusal: Refusal,
    pub why: String,
}

struct Holdings<'a> {
    regions: &'a RegionTable,
    receive: Option<&'a [Sge]>,
}

impl Resources for Holdings<'_> {
    fn region(&self, key: Key) -> Option<Region> {
        self.regions.find(key)
    }

    /// A missing receive has a status of its own, so it is not the cause of any other.
    fn receive(&mut self) -> Option<u64> {
        Some(self.receive.map_or(u64::MAX, |sges| sges.iter().map(|it| u64::from(it.length)).sum()))
    }
}

/// The QP as it was when the request came. If it answered at all, it was ready and in sequence.
fn responder(qp: &Qp, sender: &Sender, has_answered: bool) -> Option<Responder> {
    let attr = qp.attr()?;
    let withheld = match attr.max_dest_rd_atomic {
        0 => Access::REMOTE_READ | Access::REMOTE_ATOMIC,
        _ => Access::empty(),
    };
    let responder = Responder {
        transport: qp.setup.transport?,
        state: if has_answered { QpState::Rts } else { attr.state },
        adapter: 0,
        pkey: Pkey::DEFAULT,
        pd: qp.pd,
        access: attr.access - withheld,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        mtu: attr.path_mtu,
        qkey: attr.qkey,
        peer: attr.dest_qpn,
        expected_psn: if has_answered { sender.first_psn } else { qp.notes.lock().first_psns[1] },
    };
    // An iWARP QP has none of these attributes.
    let (peer, mtu, access) = (Qpn::new(sender.qpn), sender.mtu, Access::REMOTE);
    let on_tcp = Responder { peer, mtu, access, max_dest_rd_atomic: 1, ..responder };
    Some(if qp.device().is_iwarp { on_tcp } else { responder })
}

fn request(qp: &Qp, sender: &Sender, sent: &Sent) -> Request {
    Request {
        transport: sender.transport,
        opcode: sent.opcode,
        solicited: false,
        has_grh: false,
        mtu: sender.mtu,
        sl: 0,
        slid: Lid(0),
        route: Route::AnyAdapter,
        pkey: Pkey::DEFAULT,
        src_qpn: Qpn::new(sender.qpn),
        dest_qpn: qp.qpn,
        srqn: Qpn::default(),
        psn: sender.first_psn,
        offset: 0,
        len: sent.len,
        total: sent.len,
        key: sent.key,
        qkey: 0,
        va: sent.address,
        imm: 0,
        placement: Placement::empty(),
    }
}

/// Finds the first request that the QP refuses in a way that fits the requester's `status`. It may
/// have taken any of `receives`.
pub fn judge(qp: &Qp, sender: &Sender, status: Status, receives: &[Vec<Sge>]) -> Option<Verdict> {
    let (regions, queue) = (&*qp.device().regions, qp.receive_queue());
    let has_answered = status != Status::RetryExceeded;
    let responder = responder(qp, sender, has_answered)?;
    let refusal = |request: &Request, receive: Option<&[Sge]>| {
        if status == Status::RnrRetryExceeded {
            return request.opcode.consumes_receive().then_some(Refusal::NoReceive);
        }
        let bad_key = || {
            let sges = receive.filter(|_| request.opcode.is_send())?.iter();
            let mut known = sges.filter(|sge| sge.length > 0 && regions.knows(sge.lkey));
            known.find_map(|&it| {
                KeyUse::local(regions, queue.pd, Access::LOCAL_WRITE, it).check().err()
            })
        };
        let refusal = admit(request, &responder, &mut Holdings { regions, receive }).err();
        let refusal = refusal.or_else(|| bad_key().map(Refusal::ReceiveKey))?;
        let is_sure = match refusal {
            Refusal::RemoteKey(KeyFault::Unknown) => regions.knows(Key(request.key)),
            Refusal::InvalidateKey(_) => false,
            _ => true,
        };
        let is_silent = refusal.answer(0) == Answer::Retry(RetryReason::Timeout);
        (is_sure && is_silent != has_answered).then_some(refusal)
    };
    sender.requests.iter().enumerate().find_map(|(place, sent)| {
        let request = request(qp, sender, sent);
        let mut choices = [None].into_iter().chain(receives.iter().map(|sges| Some(&sges[..])));
        let (refusal, receive) = choices.find_map(|it| Some((refusal(&request, it)?, it)))?;
        let target = TargetQp {
            request: &request,
            qp: &responder,
            regions,
            receives_posted: queue.history.posted().into(),
            receive: receive.map(|sges| (queue.pd, sges.to_vec())),
            dc_key: 0,
        };
        Some(Verdict { place, request, refusal, why: target.explain(refusal) })
    })
}
