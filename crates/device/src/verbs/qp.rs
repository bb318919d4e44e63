//! Queue pairs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_observe::faults::ActiveRules;
use softverbs_observe::{Error, faults, strict};
use softverbs_os::Errno;
use softverbs_proto::ethernet::rss::Rss;
use softverbs_proto::ids::{Gid, Lid, Qpn};
use softverbs_proto::profile::Features;
use softverbs_proto::profile::Profile;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::work::Sge;
use softverbs_shm::qp::QpRecord;

use super::counter::Counter;
use super::cq::Cq;
use super::direct::{DirectReceiver, DirectSender};
use super::failure_cause::FailureCause;
use super::multicast;
use super::open_qp::OpenQp;
use super::pd::Pd;
use super::send_batch::SendBatch;
use super::shared::Shared;
use super::srq::Srq;
use super::xrc::Xrcd;
use crate::events::Listener;
use crate::process::Process;
use crate::process::counters::Counted;
use crate::qp::{SendRequest, lone_send, state};
use crate::runtime::{self, Runtime};

#[derive(Clone, Copy)]
pub struct QpInit<'a> {
    pub transport: Transport,
    pub send_cq: &'a Cq,
    pub recv_cq: &'a Cq,
    pub srq: Option<&'a Srq>,
    pub cap: QpCap,
    pub signal_all: bool,
}

pub struct Qp {
    /// This ends before the objects that the QP uses.
    open: OpenQp,
    /// Differs from the identity's for a handle on an XRC target.
    number: Qpn,
    signal_all: bool,
    srq: Option<Srq>,
    _xrcd: Option<Xrcd>,
    role: Option<Box<Role>>,
}

/// What a raw packet QP stands for, if it is not an ordinary one.
pub(super) enum Role {
    WorkQueue,
    Rss { rss: Rss, _table: Arc<dyn Send + Sync> },
}

impl Qp {
    /// An XRC or DC initiator has no use for `recv_cq` and `srq`. [`Self::xrc_target`] makes the targets.
    pub fn new(pd: &Pd, init: &QpInit<'_>) -> Result<Self, Error> {
        let QpInit { transport, send_cq, mut recv_cq, mut srq, cap, signal_all } = *init;
        match transport {
            Transport::XrcRecv => {
                return Err(Error::Invalid("an XRC target QP needs an XRC domain"));
            }
            Transport::XrcSend => {
                let process = pd.process()?;
                process.xrc.open(&process.fabric)?;
                (recv_cq, srq) = (send_cq, None);
            }
            Transport::RawPacket => {
                pd.context().ethernet_port()?;
                srq.map_or(Ok(()), |_| Err(Error::Unsupported("an SRQ for a raw packet QP")))?;
            }
            Transport::Dci => (recv_cq, srq) = (send_cq, None),
            Transport::Dct if srq.is_none() => {
                return Err(Error::Invalid("a DC target needs an SRQ"));
            }
            Transport::Srd if srq.is_some() => {
                return Err(Error::Invalid("an SRD QP cannot use an SRQ"));
            }
            _ if srq.is_some_and(|srq| srq.xrc_number().is_some()) => {
                return Err(Error::Invalid("an XRC SRQ serves only the target QPs of its domain"));
            }
            _ => pd.check_context_of(srq.map(Srq::context))?,
        }
        let open = OpenQp::new(
            pd,
            transport,
            [send_cq, recv_cq],
            srq.map(Srq::receives),
            cap,
            signal_all,
        )?;
        Ok(Self {
            number: open.identity.qpn,
            open,
            signal_all,
            srq: srq.cloned(),
            _xrcd: None,
            role: None,
        })
    }

    /// From now on it gets no copy of what it sends to a group.
    pub fn block_own_multicast(&self) -> Result<(), Error> {
        self.open.pd.context().require(Features::BLOCK_OWN_MULTICAST)?;
        self.open.with(|_, qp| qp.context.setup.blocks_own_multicast = true)
    }

    /// A handle on a new XRC target QP, or on the one with this number. The QP lasts until the last
    /// handle in any process is gone.
    pub fn xrc_target(xrcd: &Xrcd, number: Option<Qpn>) -> Result<Self, Error> {
        let open = OpenQp::new(
            xrcd.pd(),
            Transport::XrcRecv,
            [xrcd.cq(); 2],
            None,
            QpCap::default(),
            false,
        )?;
        let target = match number {
            Some(number) => xrcd.domain().open_target(number, open.identity.qpn)?,
            None => xrcd.domain().create_target(&open.identity)?,
        };
        let number = target.qpn;
        open.with(|_, qp| qp.context.setup.target = Some(target))?;
        Ok(Self {
            open,
            number,
            signal_all: false,
            srq: None,
            _xrcd: Some(xrcd.clone()),
            role: None,
        })
    }

    pub(super) fn in_role(self, role: Role) -> Self {
        // The program has no QP that a work queue's events could name, and an RSS QP has none.
        self.open.events.mute();
        Self { role: Some(Box::new(role)), ..self }
    }

    pub(super) fn rss(&self) -> Option<&Rss> {
        if let Role::Rss { rss, .. } = self.role.as_deref()? { Some(rss) } else { None }
    }

    pub(super) fn context(&self) -> &Arc<Shared> {
        self.open.pd.context()
    }

    pub fn number(&self) -> Qpn {
        self.number
    }

    pub fn transport(&self) -> Transport {
        self.open.identity.transport
    }

    /// What was granted.
    pub fn cap(&self) -> QpCap {
        self.open.cap
    }

    pub fn profile(&self) -> &'static Profile {
        self.open.pd.profile()
    }

    /// The program has asked what was granted, so `--strict` lets it use all of that.
    pub fn accept_grant(&self) {
        let _ = self.open.with(|_, qp| qp.context.setup.requested = self.cap());
    }

    /// For the connection manager: its next request is a ReadyToUse message, which `--chaos` may delay.
    pub fn expect_ready_to_use(&self) {
        let _ = self
            .open
            .with(|_, qp| qp.context.chaos.iter_mut().for_each(|it| it.is_ready_to_use = true));
    }

    /// For a DC target: the key that initiators must present.
    pub fn set_dc_key(&self, key: u64) -> Result<(), Error> {
        let record = &self.open.pd.process()?.segment.qps[self.open.index as usize];
        record.dc_key.store(key, Ordering::Relaxed);
        Ok(())
    }

    pub fn signals_all(&self) -> bool {
        self.signal_all
    }

    pub fn set_token(&self, token: usize) {
        self.open.events.set_token(token);
    }

    /// As [`Cq::divert_events`].
    pub fn divert_events(&self, listener: Listener) {
        self.open.events.divert(listener);
    }

    pub fn direct_sender(&self) -> DirectSender {
        DirectSender::new(self.open.pd.context(), self.open.index, &self.open.events)
    }

    /// For a QP that has no SRQ.
    pub fn direct_receiver(&self) -> DirectReceiver {
        let OpenQp { pd, index, identity, receives, .. } = &self.open;
        DirectReceiver::new(pd.context(), receives, Some((*index, *identity, self.direct_sender())))
    }

    pub fn query(&self) -> Result<QpAttr, Error> {
        self.open.with(|runtime, qp| state::query(&runtime.endpoint, qp))
    }

    pub fn failure_cause(&self) -> FailureCause {
        FailureCause::watch(&self.open.pd.context().runtime, self.number)
    }

    /// What its oldest request is waiting for, if that has met with a problem.
    pub fn waiting_for(&self) -> Option<String> {
        self.open.with(|runtime, qp| qp.waiting_for(runtime.process())).ok()?
    }

    /// Sets the attributes that `mask` names, all or none, and returns the state that results.
    pub fn modify(&self, attr: &QpAttr, mask: AttrMask) -> Result<QpState, Error> {
        if self.rss().is_some() {
            return Err(Error::Unsupported("states of an RSS QP: it works from its creation"));
        }
        if mask.contains(AttrMask::STATE) && matches!(attr.state, QpState::Reset | QpState::Error) {
            runtime::settle(self.open.pd.runtime()?, &self.open.slot);
        }
        self.open.with(|runtime, qp| state::modify(&runtime.endpoint, qp, attr, mask))?
    }

    pub fn post_send(&self, request: &SendRequest<'_>) -> Result<(), Error> {
        if self.try_post_send(|| *request) { Ok(()) } else { self.send_batch()?.push(request) }
    }

    /// Posts a request on an RC QP if nothing stands in its way, and returns whether it did. It is
    /// short where the caller's request has constant fields.
    #[inline(always)]
    pub fn try_post_send<'a>(&self, request: impl Fn() -> SendRequest<'a>) -> bool {
        let OpenQp { endpoint, slot, next_slot, .. } = &self.open;
        next_slot.prefetch_once();
        self.transport() == Transport::Rc
            && endpoint.process.is_ours()
            && lone_send::try_post(endpoint, slot, next_slot, request)
    }

    /// Locks the send queue for several requests.
    #[inline(always)]
    pub fn send_batch(&self) -> Result<SendBatch<'_>, Error> {
        SendBatch::new(&self.open)
    }

    #[inline(always)]
    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let (process, receives) = (&self.open.endpoint.process, &self.open.receives);
        process.check_ours()?;
        let record = &process.segment.qps[self.open.index as usize];
        if self.srq.is_some()
            || !matches!(self.transport(), Transport::Rc | Transport::Uc)
            || record.progress().state == QpState::Reset
        {
            self.before_unusual_receive(record)?;
        }
        match process.rules_for_receives() {
            None if !process.settings.strict => receives.post(wr_id, sges)?,
            rules => self.post_observed(process, rules, wr_id, sges)?,
        }
        if record.progress().state == QpState::Error {
            self.flush_receives(self.open.pd.runtime()?);
        }
        // A program that takes turns with its peer posts a receive, and then its next message.
        self.open.next_slot.prefetch_once();
        Ok(())
    }

    #[inline(never)]
    fn before_unusual_receive(&self, record: &QpRecord) -> Result<(), Error> {
        if self.srq.is_some() {
            return Err(softverbs_observe::calls::RECEIVES_FROM_SRQ);
        } else if self.transport().is_xrc() {
            return Err(Error::Invalid("an XRC QP has no receive queue"));
        } else if self.transport() == Transport::Dci {
            return Err(Error::Invalid("a DC initiator has no receive queue"));
        } else if record.progress().state == QpState::Reset {
            self.check_receive_in_reset()?;
        }
        // A datagram that found no receive is lost, not kept for the next one.
        if matches!(self.transport(), Transport::Ud | Transport::RawPacket)
            && self.open.receives.shared()?.is_empty()
        {
            runtime::catch_up(self.open.pd.runtime()?);
        }
        Ok(())
    }

    #[cold]
    fn check_receive_in_reset(&self) -> Result<(), Error> {
        match self.role.as_deref() {
            // mlx5 would take the receive, and forget it at the next change of state.
            Some(Role::WorkQueue) => {
                Err(Error::Invalid("move the work queue to IBV_WQS_RDY first"))
            }
            Some(Role::Rss { .. }) => {
                Err(Error::Invalid("post to an RSS QP's work queues instead"))
            }
            None if self.open.slot.with(|qp| qp.context.refuses_early_requests())
                != Some(false) =>
            {
                Err(Error::WrongState(QpState::Reset))
            }
            None => Ok(()),
        }
    }

    /// Posts a receive that fault rules or `--strict` must see. Both leave the connection manager
    /// alone.
    #[cold]
    fn post_observed(
        &self,
        process: &Process,
        rules: Option<ActiveRules>,
        wr_id: u64,
        sges: &[Sge],
    ) -> Result<(), Error> {
        let receives = &self.open.receives;
        let facts = self.open.slot.with(|qp| (qp.context.is_manager(), qp.context.setup.requested));
        let Some((false, requested)) = facts else { return receives.post(wr_id, sges) };
        let post =
            |sges: &[Sge]| receives.post_tracked(&process.requests, Some(self.number), wr_id, sges);
        match rules {
            Some(rules) => {
                let subject = self.open.pd.context().adapter.scope().on_qp(self.number).subject;
                faults::post_receive(&rules, Some(self.transport()), subject, (wr_id, sges), post)?
            }
            None => post(sges)?,
        }
        if process.settings.strict {
            if process.segment.qps[self.open.index as usize].progress().state == QpState::Reset {
                strict::posted_in_reset(&process.log, self.number, wr_id);
            }
            strict::posted_receive(&process.log, Some((self.number, requested)), wr_id, sges);
            let cq = self.open.identity.receive_cq;
            process.cqs.audit(cq, |audit| audit.receive_posted(&process.log, self.number));
        }
        Ok(())
    }

    #[cold]
    fn flush_receives(&self, runtime: &Runtime) {
        self.open.slot.with(|qp| state::follow_record(&runtime.endpoint, qp));
    }

    /// The counter stays attached until the QP is destroyed.
    pub fn attach_counter(&self, counter: &Counter, kinds: Counted) -> Result<(), Error> {
        self.open.with(|runtime, qp| {
            self.open.pd.context().check_owns(&counter.context)?;
            state::attach_counter(runtime.process(), &mut qp.context, kinds, &counter.counts)
        })?
    }

    /// From now on, the QP also receives the datagrams that are sent to the group.
    pub fn attach_multicast(&self, gid: Gid, lid: Lid) -> Result<(), Error> {
        multicast::attach(&self.open, gid, lid)
    }

    pub fn detach_multicast(&self, gid: Gid, lid: Lid) -> Result<(), Error> {
        multicast::detach(&self.open, gid, lid)
    }

    /// A QP is in use while it is attached to a multicast group, or has a flow.
    pub fn check_unused(&self) -> Result<(), Error> {
        let has_flow = |process: &Process| process.flows.lead_to(self.number);
        if self.transport() == Transport::RawPacket && self.open.pd.process().is_ok_and(has_flow) {
            return Err(Error::Mistake(Errno::BUSY, "the QP still has a flow; first destroy that"));
        }
        multicast::check_detached(&self.open)
    }

    pub fn acknowledge_async_event(&self) {
        if self.open.pd.process().is_ok() {
            self.open.events.acknowledge(1);
        }
    }

    /// Stops the QP for good, and then does as [`Cq::retire`].
    pub fn retire(&self) {
        self.open.retire();
    }
}

impl Scoped for Qp {
    fn scope(&self) -> CallScope {
        self.open.pd.scope().on_qp(self.number)
    }
}
