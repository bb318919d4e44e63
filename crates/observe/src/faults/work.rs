//! What rules do to work requests. A new action on a request is decided in `SendRules::with_effect`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use softverbs_fault::{Action, Event, Subject, status_name};
use softverbs_os::clock;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Sge, Status};

use super::rule::ActiveRule;
use super::rule_set::{ActiveRules, RuleSet};
use crate::Error;
use crate::status::HeldRequest;

const POST_SEND: &str = "ibv_post_send";

/// A rule's selection of one request.
#[derive(Clone, Copy, PartialEq)]
struct RuleMatch {
    rule: u64,
    ordinal: u64,
}

/// What the rules have decided for one request.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct InjectedFault {
    /// By [`clock::uptime`], with the id of the first rule that holds it.
    held_until: Option<(Duration, u64)>,
    failure: Option<(RuleMatch, Status)>,
    /// With the number of times that it has been lost.
    loss: Option<(RuleMatch, u32)>,
}

/// Why a request does not get through just now.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Failure(Status),
    /// The responder reports the gap before a later request, but only the first time.
    Loss {
        is_first: bool,
    },
}

impl InjectedFault {
    /// How much longer the request must wait.
    pub fn delay(&self) -> Option<Duration> {
        Some(self.held_until?.0.saturating_sub(clock::uptime())).filter(|left| !left.is_zero())
    }

    pub fn failure(&self) -> Option<Status> {
        self.failure.map(|(_, status)| status)
    }

    /// How a rule keeps the request from its peer just now, if one does.
    pub fn hold(&self, rules: &ActiveRules, qpn: Qpn, wr_id: u64) -> Option<HeldRequest> {
        let delayed = self.held_until.filter(|_| self.delay().is_some()).map(|(_, rule)| rule);
        let lost = self.loss.filter(|&(_, times)| times > 0).map(|(selection, _)| selection.rule);
        let rule = rules.find(delayed.or(lost)?).map(|it| it.listed.rule.to_string());
        Some(HeldRequest { qpn, wr_id, rule, delay: self.delay() })
    }

    /// Whether [`Self::apply`] may find anything.
    pub fn has_obstacle(&self) -> bool {
        self.failure.is_some() || self.loss.is_some()
    }

    /// The request is about to be sent, for the first time or again. `None` lets it go.
    pub fn apply(&mut self, rules: &ActiveRules, qpn: Qpn, wr_id: u64) -> Option<Obstacle> {
        let request = format_args!("request {wr_id:#x} of QP {qpn}");
        if let Some((selection, status)) = self.failure.take()
            && let Some(rule) = rules.find(selection.rule)
        {
            rule.fire(format_args!("{request} fails with {}", status_name(status)));
            return Some(Obstacle::Failure(status));
        }
        let (selection, times) = self.loss.take()?;
        let is_first = times == 0;
        let rule = rules.find(selection.rule);
        rule.filter(|rule| is_first || rule.selects_retry(selection.ordinal, times))?
            .fire(format_args!("{request} is lost"));
        self.loss = Some((selection, times.saturating_add(1)));
        Some(Obstacle::Loss { is_first })
    }
}

/// The rules that can match one QP's send requests, worked out once for each change of the rules.
#[derive(Default)]
pub struct SendRules {
    /// Each with the opcodes that it matches, as a mask.
    on_requests: Vec<(Arc<ActiveRule>, u32)>,
    /// Present if a rule matches the call that posts them.
    on_call: Option<ActiveRules>,
    subject: Subject,
}

impl SendRules {
    pub fn new(rules: &ActiveRules, transport: Transport, subject: Subject) -> Self {
        let matches = |rule: &ActiveRule, event| rule.listed.rule.matches(event, subject);
        let with_mask = |rule: &Arc<ActiveRule>| {
            let opcodes = (0..u32::BITS).filter_map(Opcode::from_raw);
            let matched = opcodes.filter(|&it| matches(rule, Event::Request(it, transport)));
            let mask = matched.fold(0, |mask, opcode| mask | 1 << opcode as u32);
            (mask != 0).then(|| (rule.clone(), mask))
        };
        let fails_call = rules.0.iter().any(|rule| matches(rule, Event::Call(POST_SEND)));
        let on_requests = rules.0.iter().filter_map(with_mask).collect();
        Self { on_requests, on_call: fails_call.then(|| rules.clone()), subject }
    }

    /// A bit for each opcode that a rule matches.
    pub fn opcodes(&self) -> u32 {
        self.on_requests.iter().fold(0, |all, (_, mask)| all | mask)
    }

    pub fn may_refuse_post(&self) -> bool {
        self.on_call.is_some()
    }

    /// Decides whether the posting of one request is refused.
    #[inline]
    pub fn check_post(&self) -> Result<(), Error> {
        let Some(rules) = &self.on_call else { return Ok(()) };
        rules.check_call(POST_SEND, self.subject).map_err(Error::Injected)
    }

    /// Decides on a request that has been posted. Delays add up; otherwise the first rule wins.
    #[inline(always)]
    pub fn judge(&self, opcode: Opcode) -> Option<Box<InjectedFault>> {
        // Most runs have one rule, and a loop in the caller would cost as much as counting the match.
        match &self.on_requests[..] {
            [only] => self.judge_by(only, opcode, None),
            _ => self.judge_by_all(opcode),
        }
    }

    #[inline(never)]
    fn judge_by_all(&self, opcode: Opcode) -> Option<Box<InjectedFault>> {
        self.on_requests.iter().fold(None, |fault, rule| self.judge_by(rule, opcode, fault))
    }

    /// Adds one rule's decision to that of the rules before it.
    #[inline(always)]
    fn judge_by(
        &self,
        (rule, opcodes): &(Arc<ActiveRule>, u32),
        opcode: Opcode,
        fault: Option<Box<InjectedFault>>,
    ) -> Option<Box<InjectedFault>> {
        if opcodes >> opcode as u32 & 1 != 0
            && let Some(ordinal) = rule.count_match()
        {
            return Some(self.with_effect(fault, rule, ordinal));
        }
        fault
    }

    #[cold]
    fn with_effect(
        &self,
        fault: Option<Box<InjectedFault>>,
        rule: &ActiveRule,
        ordinal: u64,
    ) -> Box<InjectedFault> {
        let mut fault = fault.unwrap_or_default();
        let selection = RuleMatch { rule: rule.listed.id, ordinal };
        match rule.listed.rule.action {
            Action::Error(status) => _ = fault.failure.get_or_insert((selection, status)),
            Action::Drop => _ = fault.loss.get_or_insert((selection, 0)),
            Action::Delay(time) => {
                fault.held_until.get_or_insert_with(|| (clock::uptime(), selection.rule)).0 += time;
                let qpn = self.subject.qpn.unwrap_or_default();
                rule.fire(format_args!("a request of QP {qpn} is held for {time:?}"));
            }
            Action::Fail { .. } | Action::PortDown | Action::GidChange | Action::DeviceFatal => {}
        }
        fault
    }
}

/// Remembers that no rule can match a receive, so that posting one need not look at the rules.
#[derive(Default)]
pub struct ReceiveRules {
    /// The epoch of the fabric's rules for which that is known, plus one.
    none_in_epoch: AtomicU64,
}

impl ReceiveRules {
    /// `None` if no rule can match a receive in this epoch.
    #[inline]
    pub fn in_epoch(&self, epoch: u32, rules: &RuleSet) -> Option<ActiveRules> {
        let mark = u64::from(epoch) + 1;
        if self.none_in_epoch.load(Ordering::Relaxed) == mark {
            None
        } else {
            self.find(mark, rules)
        }
    }

    #[cold]
    fn find(&self, mark: u64, rules: &RuleSet) -> Option<ActiveRules> {
        let rules = rules.current();
        let may_match = rules.0.iter().any(|rule| rule.listed.rule.may_match_receives());
        if !may_match {
            self.none_in_epoch.store(mark, Ordering::Relaxed);
        }
        may_match.then_some(rules)
    }
}

/// Posts a receive, to a QP of the kind `transport` or else to an SRQ. One that is to fail gets
/// buffers that are of no use, so that both ends see all that they would of a real mistake.
#[cold]
pub fn post_receive(
    rules: &ActiveRules,
    transport: Option<Transport>,
    subject: Subject,
    (wr_id, sges): (u64, &[Sge]),
    post: impl FnOnce(&[Sge]) -> Result<(), Error>,
) -> Result<(), Error> {
    let name = if transport.is_some() { "ibv_post_recv" } else { "ibv_post_srq_recv" };
    rules.check_call(name, subject).map_err(Error::Injected)?;
    let Some(rule) = rules.select(Event::Receive(transport), subject) else { return post(sges) };
    let is_short = rule.listed.rule.action == Action::Error(Status::LocalLengthError);
    let defect = if is_short { "has no room" } else { "has a wrong lkey" };
    rule.fire(format_args!("receive {wr_id:#x} {defect}"));
    let spoil =
        |&sge| if is_short { Sge { length: 0, ..sge } } else { Sge { lkey: Key(0), ..sge } };
    post(&sges.iter().map(spoil).collect::<Vec<_>>())
}
