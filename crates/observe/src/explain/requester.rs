//! Explains why a QP's oldest request fails, is lost, or gets nowhere.

use std::time::{Duration, Instant};

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::gids::GidType;
use softverbs_proto::ids::{PdId, Qpn};
use softverbs_proto::profile::Driver;
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::responder::{Answer, Refusal, Request};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::route::Route;
use softverbs_proto::work::{Sge, Status};
use softverbs_shm::qp::QpRecord;

use super::cause::{RefusedRequest, briefly};
use super::explainer::{COMPLETION, Explainer, PeerView, is_management};
use super::responder::Addressee;
use super::{one_end, wire};
use crate::journal::{Counter, ProcessName};
use crate::log::{Finding, HANG};

/// What has happened to one request so far.
#[derive(Default)]
pub struct RequestHistory {
    refusal: Option<Refusal>,
    /// The cause of a failure that the QP's own adapter has found.
    own: Option<String>,
    /// When it first had to be retried, and why it last had to.
    retried: Option<(Instant, RetryReason)>,
    /// The peer has executed nothing for seconds.
    stalled: bool,
    hang_told: bool,
}

impl RequestHistory {
    /// A responder on this host has refused the request.
    pub fn note_refusal(&mut self, refusal: Refusal) {
        (self.refusal, self.own) = (Some(refusal), None);
    }

    /// The request is about to fail or be lost, for a reason that cannot be found out afterwards.
    pub fn note_cause(&mut self, cause: impl ToString) {
        self.own = Some(cause.to_string());
    }

    pub fn has_cause(&self) -> bool {
        self.own.is_some()
    }
}

/// The facts about a QP's oldest request.
pub struct OldestRequest<'a> {
    pub explainer: &'a Explainer,
    pub attr: &'a QpAttr,
    pub pd: PdId,
    pub adapter: Adapter,
    pub wr_id: u64,
    pub len: u64,
    pub sges: &'a [Sge],
    pub is_multicast: bool,
    /// Its first fragment that has no response.
    pub request: Request,
    pub peer: Option<PeerView<'a>>,
    /// On XRC, the record of the target QP.
    pub xrc_target: Option<&'a QpRecord>,
    /// What stopped its last fragment, if the subnet did.
    pub obstacle: Option<&'a str>,
}

/// What a connected QP is waiting for in vain, if its peer has ended.
pub fn peer_is_gone(qpn: Qpn, peer: PeerView<'_>) -> String {
    format!("QP {qpn} will receive nothing more: {}", gone(peer.name()))
}

fn the_peer(name: Option<ProcessName>) -> String {
    name.map_or("the peer".into(), |name| format!("the peer, {name},"))
}

fn gone(name: Option<ProcessName>) -> String {
    format!("{} has exited or closed its device", the_peer(name))
}

impl OldestRequest<'_> {
    /// It is about to complete with `status`.
    pub fn failed(&self, history: &RequestHistory, status: Status) {
        self.count(Counter::SendErrors);
        if let Some(why) = self.why_failed(history, status) {
            self.keep_cause(status, why).inspect(|finding| finding.tell(&self.explainer.log));
        }
    }

    /// A fault rule is about to fail it. The rule tells the user itself, so the cause is only kept.
    pub fn failed_by_rule(&self, status: Status) {
        self.keep_cause(status, "a fault rule makes it fail".into());
    }

    fn keep_cause(&self, status: Status, why: String) -> Option<Finding> {
        let what = format!("{} failed with {status}", self.name());
        self.explainer.causes.keep(self.qpn(), || Some(Finding { topic: COMPLETION, what, why }))
    }

    /// It has a wait of `delay` between its tries.
    pub fn retried(&self, history: &mut RequestHistory, reason: RetryReason, delay: Duration) {
        let is_rnr = matches!(reason, RetryReason::RnrNak { .. });
        self.count(if is_rnr { Counter::RnrRetries } else { Counter::Timeouts });
        let since = history.retried.map_or_else(Instant::now, |(since, _)| since);
        history.retried = Some((since, reason));
        history.own.take_if(|_| is_rnr);
        if reason == (RetryReason::RnrNak { timer: 0 }) {
            self.tell_of_longest_rnr_timer(delay);
        }
        if since.elapsed() >= HANG || delay >= HANG {
            let how = match self.attr.timeout {
                _ if is_rnr && self.attr.rnr_retry == 7 => {
                    "is retrying for ever (rnr_retry 7)".into()
                }
                _ if is_rnr => "is still retrying".into(),
                _ if self.request.transport == Transport::Srd => "gets no answer".into(),
                0 => "gets no answer, and waits for ever (timeout 0)".into(),
                code => {
                    format!("gets no answer, and is retried every {delay:.1?} (timeout {code})")
                }
            };
            self.tell_of_hang(history, &how);
        }
    }

    fn tell_of_longest_rnr_timer(&self, delay: Duration) {
        let what = format!("{} found no receive, and is retried after {delay:.0?}", self.name());
        let why = format!(
            "QP {} has min_rnr_timer 0, which means the longest wait, and which rdma_cm sets; post \
             receives before the peer sends, or set min_rnr_timer to 12 (0.64 ms) with ibv_modify_qp",
            self.request.dest_qpn
        );
        Finding { topic: "rnr timer", what, why }.tell(&self.explainer.log);
    }

    /// The peer has executed nothing for `stalled_for`.
    pub fn stalled(&self, history: &mut RequestHistory, stalled_for: Duration) {
        history.stalled = true;
        self.tell_of_hang(history, &format!("has waited for {stalled_for:.0?}"));
    }

    fn tell_of_hang(&self, history: &mut RequestHistory, how: &str) {
        if !std::mem::replace(&mut history.hang_told, true) && !is_management(&self.request) {
            let (what, why) = (format!("{} {how}", self.name()), self.why_unanswered(history));
            Finding { topic: "hang", what, why }.tell(&self.explainer.log);
        }
    }

    /// It is unreliable, and has nowhere to go.
    pub fn lost(&self, history: &RequestHistory) {
        if self.is_multicast || is_management(&self.request) {
            return;
        }
        self.count(Counter::DroppedMessages);
        let (explainer, dest) = (self.explainer, self.request.dest_qpn);
        // A fault rule speaks for itself.
        if history.own.is_some() || !explainer.is_worth_a_look(0) {
            return;
        }
        let was_in_use = explainer.exited_owner(dest).is_some_and(|owner| owner.had_traffic);
        if !was_in_use || explainer.is_still_sent_to(dest) {
            let stalled = self.peer.is_some_and(|peer| peer.is_stalled);
            let why = self.why_unanswered(&RequestHistory { stalled, ..RequestHistory::default() });
            let what = format!("{} was dropped", self.name());
            Finding { topic: "drop", what, why }.tell(&explainer.log);
        }
    }

    /// What it is waiting for in vain, as far as is known.
    pub fn waiting_for(&self, history: &RequestHistory) -> Option<String> {
        (history.retried.is_some() || history.stalled)
            .then(|| format!("{} is waiting: {}", self.name(), self.why_unanswered(history)))
    }

    fn count(&self, counter: Counter) {
        counter.add_to(&self.explainer.log.segment);
    }

    fn qpn(&self) -> Qpn {
        self.request.src_qpn
    }

    fn name(&self) -> String {
        one_end::request_name(self.request.opcode, self.wr_id, self.qpn())
    }

    /// `None` if nothing is wrong with the request, as when a fault rule fails it.
    fn why_failed(&self, history: &RequestHistory, status: Status) -> Option<String> {
        let (own, Request { transport, opcode, .. }) = (history.own.clone(), self.request);
        let (regions, access) = (&*self.explainer.log.segment, opcode.local_access());
        match (status, history.refusal) {
            // `own` may be about an earlier try, which was lost.
            (Status::LocalLengthError, _) => {
                one_end::wrong_length(self.adapter, transport, opcode, self.len).or(own)
            }
            (Status::LocalProtectionError, _) => {
                one_end::wrong_buffer(regions, self.pd, access, self.sges).or(own)
            }
            _ if own.is_some() => own,
            (Status::RetryExceeded, _) if history.retried.is_some() || history.stalled => {
                Some(self.why_unanswered(history))
            }
            (Status::ResponseTimeout, _) if history.retried.is_some() => {
                Some(self.why_unanswered(history))
            }
            (Status::RemoteInvalidRdRequest, refusal)
                if refusal.is_some() || self.peer.is_none() =>
            {
                Some(self.why_unanswered(history))
            }
            (Status::RnrRetryExceeded, Some(refusal)) => Some(self.at_target(refusal)),
            (_, Some(refusal))
                if refusal.answer_on(self.request.transport, 0) == Answer::Nak(status) =>
            {
                let note = Addressee::Requester.take_note(self.explainer, self.qpn());
                Some(note.unwrap_or_else(|| self.at_target(refusal)))
            }
            _ => None,
        }
    }

    fn at_target(&self, refusal: Refusal) -> String {
        let request = &self.request;
        let Some(segment) = self.peer.and_then(|peer| peer.segment) else {
            return briefly(refusal, request.dest_qpn);
        };
        let record = match request.transport {
            Transport::XrcSend => self.xrc_target,
            _ => segment.qp(request.dest_qpn).map(|(_, record)| record),
        };
        let qp = record.and_then(|record| record.snapshot());
        RefusedRequest { request, segment, qp, receive: None }.explain(refusal)
    }

    fn why_unanswered(&self, history: &RequestHistory) -> String {
        if let Some(cause) = &history.own {
            return cause.clone();
        }
        if let Some(obstacle) = self.obstacle {
            return obstacle.into();
        }
        let (route, dest_qpn) = (self.request.route, self.request.addressee());
        let peer = self.peer.filter(|peer| !peer.is_gone);
        match (peer, history.refusal) {
            _ if route == Route::Nowhere => self.wrong_address(),
            _ if route == Route::Wire => {
                wire::why_retried(self.attr, history.retried.map(|it| it.1))
            }
            (None, _) => match self.explainer.exited_owner(dest_qpn) {
                Some(owner) => format!("{}, and QP {dest_qpn} went with it", gone(owner.name)),
                None => format!(
                    "no process on fabric {} has QP {dest_qpn}; check the QP number that was \
                     exchanged, and that the peer still runs, on the same fabric",
                    self.explainer.log.settings.fabric
                ),
            },
            (Some(peer), _) if history.stalled => format!(
                "{} is stopped or starved, and its memory is out of reach meanwhile; let it run",
                the_peer(peer.name())
            ),
            (Some(_), Some(refusal)) => self.at_target(refusal) + &self.better_gid(refusal),
            (Some(_), None) => format!("nothing that it sends reaches QP {dest_qpn}"),
        }
    }

    /// Words to add, if the peer may not have heard it for its GID's type.
    fn better_gid(&self, refusal: Refusal) -> String {
        let has_versions = self.adapter.gids().any(|entry| entry.kind == GidType::RoceV1);
        let best = self.adapter.best_gid().filter(|_| has_versions && refusal == Refusal::NoSuchQp);
        best.map(|best| format!("; here, the usual one is {best}")).unwrap_or_default()
    }

    fn wrong_address(&self) -> String {
        let address = match self.request.transport {
            transport if transport.names_destination() => *self.explainer.unreachable.lock(),
            _ => Some(self.attr.address),
        };
        let adapter = self.adapter;
        let crosses_hosts = adapter.uplink.is_some() && adapter.profile.driver != Driver::Soft;
        if let Some(why) = address.and_then(|it| one_end::unroutable(adapter, &it))
            && crosses_hosts
        {
            return why;
        }
        let wanted = match address {
            Some(AddressVector { grh: Some(grh), dlid, .. }) => {
                format!("GID {} with LID {}", grh.dgid.ip(), dlid.0)
            }
            Some(AddressVector { dlid, .. }) => format!("LID {}", dlid.0),
            None => "its address".into(),
        };
        format!(
            "no active port can be reached at {wanted}; give ah_attr the LID or GID that the peer \
             got from ibv_query_port or ibv_query_gid"
        )
    }
}
