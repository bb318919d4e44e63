//! Explains why a QP's oldest request fails, is lost, or gets nowhere.

use std::time::{Duration, Instant};

use softverbs_os::memory;
use softverbs_proto::adapter::Route;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::MAX_MESSAGE;
use softverbs_proto::qp::Transport;
use softverbs_proto::region::{Access, KeyFault};
use softverbs_proto::responder::{Answer, Refusal};
use softverbs_proto::retry::Setback;
use softverbs_proto::work::Status;

use super::cause::{KeyUse, Scene, briefly};
use super::responder::{Addressee, COMPLETION};
use super::{HANG, departed_owner, is_management, who};
use crate::node::Node;
use crate::qp::Core;
use crate::qp::view::Oldest;
use crate::seam::journal::{Counter, Who};
use crate::seam::voice::Finding;

/// What has befallen one request so far.
#[derive(Default)]
pub struct Trouble {
    refusal: Option<Refusal>,
    /// The cause of a failure that the QP's own adapter has found.
    own: Option<String>,
    since: Option<Instant>,
    /// The peer has executed nothing for seconds.
    stalled: bool,
    hang_told: bool,
}

/// The peer has answered the oldest request with `refusal`.
#[cold]
pub fn heard(qp: &mut Core, refusal: Refusal) {
    let trouble = qp.trouble();
    (trouble.refusal, trouble.own) = (Some(refusal), None);
}

/// The oldest request is about to fail or be lost, for a reason that cannot be found out afterwards.
#[cold]
pub fn blame(qp: &mut Core, cause: impl ToString) {
    qp.trouble().own = Some(cause.to_string());
}

/// The oldest request is about to complete with `status`.
#[cold]
pub fn failed(node: &Node, qp: &mut Core, status: Status) {
    let trouble = std::mem::take(qp.trouble());
    let Some(oldest) = qp.oldest().filter(|_| status != Status::Flushed) else { return };
    Counter::SendErrors.add_to(&node.segment);
    let attempt = Attempt { node, qp, oldest, trouble: &trouble };
    if let Some(why) = attempt.why_failed(status) {
        let what = format!("{} failed with {status}", attempt.name());
        let find = || Some(Finding { topic: COMPLETION, what, why });
        node.memory.causes.keep(attempt.qpn(), find).inspect(|finding| finding.tell(node));
    }
}

/// A fault rule is about to fail the oldest request. It has said so itself, but to no inquest.
#[cold]
pub fn failed_by_rule(node: &Node, qp: &Core, status: Status) {
    let Some(oldest) = qp.oldest() else { return };
    let attempt = Attempt { node, qp, oldest, trouble: &Trouble::default() };
    let what = format!("{} failed with {status}", attempt.name());
    let why = "a fault rule makes it fail".into();
    node.memory.causes.keep(attempt.qpn(), || Some(Finding { topic: COMPLETION, what, why }));
}

/// The oldest request will be looked at again after `delay`.
#[cold]
pub fn set_back(node: &Node, qp: &mut Core, setback: Setback, delay: Duration) {
    let is_rnr = matches!(setback, Setback::NotReady { .. });
    if is_rnr { Counter::RnrRetries } else { Counter::Timeouts }.add_to(&node.segment);
    let waited = qp.trouble().since.get_or_insert_with(Instant::now).elapsed();
    if setback == (Setback::NotReady { timer: 0 }) {
        tell_of_longest_rnr_timer(node, qp, delay);
    }
    if waited >= HANG || delay >= HANG {
        let attr = qp.attr();
        let how = match attr.timeout {
            _ if is_rnr && attr.rnr_retry == 7 => "is retrying for ever (rnr_retry 7)".into(),
            _ if is_rnr => "is still retrying".into(),
            0 => "gets no answer, and waits for ever (timeout 0)".into(),
            code => format!("gets no answer, and is retried every {delay:.1?} (timeout {code})"),
        };
        hangs(node, qp, &how);
    }
}

fn tell_of_longest_rnr_timer(node: &Node, qp: &Core, delay: Duration) {
    let (Some(oldest), Some(trouble)) = (qp.oldest(), qp.current_trouble()) else { return };
    let attempt = Attempt { node, qp, oldest, trouble };
    let what = format!("{} found no receive, and is retried after {delay:.0?}", attempt.name());
    let why = format!(
        "QP {} has min_rnr_timer 0, which means the longest wait, and which rdma_cm sets; post \
         receives before the peer sends, or set min_rnr_timer to 12 (0.64 ms) with ibv_modify_qp",
        attempt.oldest.request.dest_qpn
    );
    Finding { topic: "rnr timer", what, why }.tell(node);
}

/// The peer has executed nothing for `stalled_for`.
#[cold]
pub fn stalled(node: &Node, qp: &mut Core, stalled_for: Duration) {
    qp.trouble().stalled = true;
    hangs(node, qp, &format!("has waited for {stalled_for:.0?}"));
}

fn hangs(node: &Node, qp: &mut Core, how: &str) {
    let trouble = std::mem::take(qp.trouble());
    if let Some(oldest) = qp.oldest().filter(|it| !trouble.hang_told && !is_management(&it.request))
    {
        let attempt = Attempt { node, qp, oldest, trouble: &trouble };
        let what = format!("{} {how}", attempt.name());
        Finding { topic: "hang", what, why: attempt.why_unanswered() }.tell(node);
    }
    *qp.trouble() = Trouble { hang_told: true, ..trouble };
}

/// The oldest request is unreliable, and has nowhere to go.
#[cold]
pub fn lost(node: &Node, qp: &Core) {
    let Some(oldest) =
        qp.oldest().filter(|it| it.wqe.path.group.is_none() && !is_management(&it.request))
    else {
        return;
    };
    Counter::DroppedMessages.add_to(&node.segment);
    // A fault rule speaks for itself.
    let is_by_rule = qp.current_trouble().is_some_and(|trouble| trouble.own.is_some());
    if is_by_rule || !node.memory.is_worth_a_look(0) {
        return;
    }
    let dest = oldest.request.dest_qpn;
    let was_in_use = departed_owner(node, dest).is_some_and(|owner| owner.had_traffic);
    if !was_in_use || node.memory.goes_on(dest) {
        let stalled = qp.peer().is_some_and(|peer| peer.outbound().any(|link| link.is_stalled()));
        let attempt =
            Attempt { node, qp, oldest, trouble: &Trouble { stalled, ..Trouble::default() } };
        let what = format!("{} was dropped", attempt.name());
        Finding { topic: "drop", what, why: attempt.why_unanswered() }.tell(node);
    }
}

/// What the QP is waiting for in vain, as far as is known.
pub fn waiting_for(node: &Node, qp: &Core) -> Option<String> {
    let is_connected = qp.setup.identity.transport != Transport::Ud;
    if let Some(peer) = qp.peer().filter(|peer| is_connected && peer.is_gone()) {
        return Some(format!(
            "QP {} will receive nothing more: {}",
            qp.setup.identity.qpn,
            gone(who(peer))
        ));
    }
    let trouble = qp.current_trouble().filter(|it| it.since.is_some() || it.stalled)?;
    let attempt = Attempt { node, qp, oldest: qp.oldest()?, trouble };
    Some(format!("{} is waiting: {}", attempt.name(), attempt.why_unanswered()))
}

fn the_peer(who: Option<Who>) -> String {
    who.map_or("the peer".into(), |who| format!("the peer, {who},"))
}

fn gone(who: Option<Who>) -> String {
    format!("{} has exited or closed its device", the_peer(who))
}

struct Attempt<'a> {
    node: &'a Node,
    qp: &'a Core,
    oldest: Oldest,
    trouble: &'a Trouble,
}

impl Attempt<'_> {
    fn qpn(&self) -> Qpn {
        self.qp.setup.identity.qpn
    }

    fn name(&self) -> String {
        let wqe = &self.oldest.wqe;
        // Many programs put a pointer there.
        match wqe.wr_id {
            id @ 0..1_000_000 => format!("{} (wr_id {id}) on QP {}", wqe.opcode, self.qpn()),
            id => format!("{} (wr_id {id:#x}) on QP {}", wqe.opcode, self.qpn()),
        }
    }

    /// `None` if nothing is wrong with the request, as when a fault rule fails it.
    fn why_failed(&self, status: Status) -> Option<String> {
        let own = self.trouble.own.clone();
        match (status, self.trouble.refusal) {
            // `own` may be about an earlier try, which was lost.
            (Status::LocalLengthError, _) => self.wrong_length().or(own),
            (Status::LocalProtectionError, _) => self.wrong_buffer().or(own),
            _ if own.is_some() => own,
            (Status::RetryExceeded, _) if self.trouble.since.is_some() || self.trouble.stalled => {
                Some(self.why_unanswered())
            }
            (Status::RnrRetryExceeded, Some(refusal)) => Some(self.at_target(refusal)),
            (_, Some(refusal)) if refusal.answer(0) == Answer::Nak(status) => {
                let note = Addressee::Requester.take_note(self.node, self.qpn());
                Some(note.unwrap_or_else(|| self.at_target(refusal)))
            }
            _ => None,
        }
    }

    fn wrong_length(&self) -> Option<String> {
        let (len, mtu) = (self.oldest.wqe.len, self.qp.setup.adapter.mtu().bytes());
        if self.oldest.wqe.opcode.is_one_word() {
            (len != 8).then(|| format!("its SGEs have {len} bytes; an atomic takes exactly 8"))
        } else if self.oldest.request.transport == Transport::Ud {
            (len > mtu.into()).then(|| {
                format!("it has {len} bytes, but a datagram must fit the MTU of {mtu}; split it")
            })
        } else {
            (len > MAX_MESSAGE.into())
                .then(|| format!("it has {len} bytes, above the limit of {MAX_MESSAGE}; split it"))
        }
    }

    fn wrong_buffer(&self) -> Option<String> {
        let (pd, access) = (self.qp.setup.identity.pd, self.oldest.wqe.opcode.local_access());
        self.oldest.sges.iter().find_map(|&sge| {
            let buffer = KeyUse::local(&self.node.segment, pd, access, sge);
            let is_there = |address| {
                memory::fault_in(address, sge.length.into(), access.contains(Access::LOCAL_WRITE))
                    .map_err(|_| KeyFault::Unmapped)
            };
            buffer.check().and_then(is_there).err().map(|fault| buffer.explain(fault))
        })
    }

    fn at_target(&self, refusal: Refusal) -> String {
        let request = &self.oldest.request;
        let Some(segment) = self.qp.peer().and_then(|peer| peer.segment()) else {
            return briefly(refusal, request.dest_qpn);
        };
        let record = match request.transport {
            Transport::XrcSend => self.node.xrc_target(request.dest_qpn).map(|it| it.record),
            _ => segment.qp(request.dest_qpn).map(|(_, record)| record),
        };
        let qp = record.and_then(|record| record.snapshot());
        Scene { request, segment, qp, receive: None }.explain(refusal)
    }

    fn why_unanswered(&self) -> String {
        if let Some(cause) = &self.trouble.own {
            return cause.clone();
        }
        if let Some(obstacle) = self.qp.obstacle() {
            return obstacle.into();
        }
        let (route, dest_qpn) = (self.oldest.request.route, self.oldest.request.addressee());
        let peer = self.qp.peer().filter(|peer| !peer.is_gone());
        match (peer, self.trouble.refusal) {
            _ if route == Route::Nowhere => self.wrong_address(),
            (None, _) => match departed_owner(self.node, dest_qpn) {
                Some(owner) => format!("{}, and QP {dest_qpn} went with it", gone(owner.who)),
                None => format!(
                    "no process on fabric {} has QP {dest_qpn}; check the QP number that was \
                     exchanged, and that the peer still runs, on the same fabric",
                    self.node.settings.fabric
                ),
            },
            (Some(peer), _) if self.trouble.stalled => format!(
                "{} is stopped or starved, and its memory is out of reach meanwhile; let it run",
                the_peer(who(peer))
            ),
            (Some(_), Some(refusal)) => self.at_target(refusal),
            (Some(_), None) => format!("nothing that it sends reaches QP {dest_qpn}"),
        }
    }

    fn wrong_address(&self) -> String {
        let address = match self.oldest.request.transport {
            Transport::Ud => *self.node.memory.dead_end.lock(),
            _ => Some(self.qp.attr().address),
        };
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
