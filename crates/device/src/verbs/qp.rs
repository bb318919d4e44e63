//! Queue pairs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_os::heap;
use softverbs_os::sync::BriefGuard;
use softverbs_os::thread::Backoff;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::work::Sge;
use softverbs_shm::qp::Identity;
use softverbs_shm::receive::Shape;

use super::cq::Cq;
use super::pd::{NOTHING_LENT, Pd};
use super::srq::Srq;
use super::xrc::Xrcd;
use crate::events::EventSource;
use crate::node::Node;
use crate::node::receive_queues::OwnedQueue;
use crate::node::table::Entry;
use crate::node::xrc::{XrcDomain, XrcListener, XrcTarget};
use crate::qp::send_queue::SendQueue;
use crate::qp::{Core, QpSlot, Setup};
use crate::seam::{Aim, Inquest, Target, explain, strict};
use crate::{Counted, Counter, Error, SendRequest};

fn destroyed() -> Error {
    Error::Invalid("the QP is being destroyed")
}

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
    pub(super) pd: Pd,
    index: u32,
    slot: Entry<QpSlot>,
    identity: Identity,
    cap: QpCap,
    signal_all: bool,
    receives: Arc<OwnedQueue>,
    events: EventSource<EventKind>,
    srq: Option<Srq>,
    _cqs: [Cq; 2],
    /// Differs from the identity's for a handle on an XRC target.
    number: Qpn,
    /// Present if it stands for an XRC SRQ.
    _listener: Option<XrcListener>,
    _xrcd: Option<Xrcd>,
}

impl Qp {
    /// An XRC initiator has no use for `recv_cq` and `srq`. [`Xrcd::target`] makes the targets.
    pub fn new(pd: &Pd, init: &QpInit<'_>) -> Result<Self, Error> {
        match init.transport {
            Transport::XrcRecv => Err(Error::Invalid("an XRC target QP needs an XRC domain")),
            Transport::XrcSend => {
                pd.node()?.prepare_for_xrc()?;
                Self::new_in(pd, &QpInit { recv_cq: init.send_cq, srq: None, ..*init }, None)
            }
            _ if init.srq.is_some_and(|srq| srq.xrc_number().is_some()) => {
                Err(Error::Invalid("an XRC SRQ serves only the target QPs of its domain"))
            }
            _ => Self::new_in(pd, init, None),
        }
    }

    pub(super) fn new_in(pd: &Pd, init: &QpInit<'_>, xrcd: Option<&Xrcd>) -> Result<Self, Error> {
        let (node, context) = (pd.node()?, pd.context());
        let QpInit { transport, send_cq, recv_cq, srq, signal_all, .. } = *init;
        let matcher = srq.and_then(|srq| srq.inner.matcher.get());
        if matcher.is_some() && transport != Transport::Rc {
            return Err(Error::Invalid("only an RC QP can use an SRQ that matches tags"));
        }
        let mut contexts = [send_cq.context(), recv_cq.context()]
            .into_iter()
            .chain(srq.map(|srq| srq.inner.pd.context()))
            .chain(xrcd.map(|xrcd| xrcd.pd().context()));
        if !contexts.all(|theirs| Arc::ptr_eq(theirs, context)) {
            return Err(Error::Invalid("the PD, the CQs and the SRQ belong to different contexts"));
        }
        let cap = init.cap.grant(srq.is_some() || transport.is_xrc())?;
        let receives = match srq {
            Some(srq) => srq.inner.queue.clone(),
            None => OwnedQueue::new(
                node,
                Shape { depth: cap.max_recv_wr, max_sge: cap.max_recv_sge },
                pd.id(),
            )?,
        };
        let sends = SendQueue::new(pd, cap.max_send_wr).or(Err(NOTHING_LENT))?;
        let (index, qpn) = node.take_qp_number()?;
        let identity = Identity {
            qpn,
            transport,
            adapter: context.adapter.port.id,
            pd: pd.id(),
            receive_queue: receives.extent,
            receive_cq: matcher.map_or(recv_cq, |matcher| &matcher.cq).index(),
            matches_tags: matcher.is_some(),
        };
        let events = EventSource::new(&context.events);
        let setup = Setup {
            index,
            identity,
            adapter: context.adapter,
            context: context.serial,
            cap,
            requested: init.cap,
            signal_all,
            send_cq: send_cq.index(),
            receives: receives.clone(),
            events: events.clone(),
            srq_events: srq.map(|srq| srq.inner.events.clone()),
            target: None,
            tags: matcher.map(|matcher| matcher.tags.clone()),
        };
        node.segment.qps[index as usize].open(&identity);
        *node.qps.at(index).core.lock() = Some(Box::new(Core::new(node, setup, sends)));
        let (srq, _cqs) = (srq.cloned(), [send_cq.clone(), recv_cq.clone()]);
        Ok(Self {
            pd: pd.clone(),
            index,
            slot: node.qps.entry(index),
            identity,
            cap,
            signal_all,
            receives,
            events,
            srq,
            _cqs,
            number: qpn,
            _listener: None,
            _xrcd: xrcd.cloned(),
        })
    }

    /// Makes it stand for the XRC target that `hold` gets.
    pub(super) fn into_handle(
        mut self,
        hold: impl FnOnce(&Identity) -> Result<XrcTarget, Error>,
    ) -> Result<Self, Error> {
        let target = hold(&self.identity)?;
        self.number = target.qpn;
        self.parts()?.1.with(|qp| qp.setup.target = Some(target));
        Ok(self)
    }

    /// Makes it stand for its SRQ, towards the target QPs of an XRC domain.
    pub(super) fn open_to(&mut self, domain: &XrcDomain) -> Result<(), Error> {
        self._listener = Some(domain.listen(self.number)?);
        let record = &self.parts()?.0.segment.qps[self.index as usize];
        self.events.mute();
        record.domain.store(domain.id, Ordering::Relaxed);
        record.advance(QpState::Rtr, None);
        Ok(())
    }

    pub fn number(&self) -> Qpn {
        self.number
    }

    pub fn transport(&self) -> Transport {
        self.identity.transport
    }

    /// What was granted.
    pub fn cap(&self) -> QpCap {
        self.cap
    }

    pub fn vendor_id(&self) -> u32 {
        self.pd.context().adapter.attr().vendor_id
    }

    /// The program has asked what was granted, so `--strict` lets it use all of that.
    pub fn accept_grant(&self) {
        if let Ok((_, slot)) = self.parts() {
            slot.with(|qp| qp.setup.requested = self.cap);
        }
    }

    pub fn signals_all(&self) -> bool {
        self.signal_all
    }

    pub fn set_token(&self, token: usize) {
        self.events.set_token(token);
    }

    #[inline(always)]
    fn parts(&self) -> Result<(&Node, &QpSlot), Error> {
        self.pd.node().map(|node| (&**node, &*self.slot))
    }

    pub fn query(&self) -> Result<QpAttr, Error> {
        let (node, slot) = self.parts()?;
        slot.with(|qp| qp.query(node)).ok_or_else(destroyed)
    }

    pub fn inquest(&self) -> Inquest {
        Inquest::open(&self.pd.context().node, self.number)
    }

    /// What its oldest request is waiting for, if that has met with trouble.
    pub fn waiting_for(&self) -> Option<String> {
        let (node, slot) = self.parts().ok()?;
        slot.with(|qp| explain::requester::waiting_for(node, qp))?
    }

    /// Sets the attributes that `mask` names, all or none, and returns the state that results.
    pub fn modify(&self, attr: &QpAttr, mask: AttrMask) -> Result<QpState, Error> {
        let (node, slot) = self.parts()?;
        if mask.contains(AttrMask::STATE) && matches!(attr.state, QpState::Reset | QpState::Error) {
            settle(node, slot);
        }
        slot.with(|qp| qp.modify(node, attr, mask)).ok_or_else(destroyed)?
    }

    #[inline]
    pub fn post_send(&self, request: &SendRequest<'_>) -> Result<(), Error> {
        let mut batch = self.send_batch()?;
        if batch.try_send(request) { Ok(()) } else { batch.push(request) }
    }

    /// Locks the send queue for several requests.
    #[inline(always)]
    pub fn send_batch(&self) -> Result<SendBatch<'_>, Error> {
        let (node, slot) = self.parts()?;
        let core = slot.core.lock();
        Ok(SendBatch { node, slot, core, start: None })
    }

    #[inline(always)]
    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let (node, slot) = self.parts()?;
        let state = || node.segment.qps[self.index as usize].progress().state;
        if self.srq.is_some() {
            return Err(Error::Invalid("the QP takes its receives from an SRQ"));
        } else if self.transport().is_xrc() {
            return Err(Error::Invalid("an XRC QP has no receive queue"));
        } else if state() == QpState::Reset {
            return Err(Error::WrongState(QpState::Reset));
        }
        // A datagram that found no receive is lost, not kept for the next one.
        if self.transport() == Transport::Ud && self.receives.shared()?.is_empty() {
            node.catch_up();
        }
        if node.faults.are_on() {
            self.post_watched_receive(node, slot, wr_id, sges)?;
        } else {
            self.receives.post(wr_id, sges)?;
        }
        if state() == QpState::Error {
            slot.with(|qp| qp.attend(node));
        }
        Ok(())
    }

    #[cold]
    fn post_watched_receive(
        &self,
        node: &Node,
        slot: &QpSlot,
        wr_id: u64,
        sges: &[Sge],
    ) -> Result<(), Error> {
        let post = |sges: &[Sge]| self.receives.post(wr_id, sges);
        let Some((Some(subject), requested)) = slot.with(|qp| (qp.subject(), qp.setup.requested))
        else {
            return post(sges);
        };
        node.faults.post_receive(Some(self.transport()), subject, (wr_id, sges), post)?;
        strict::posted_receive(node, Some((&self.identity, requested)), wr_id, sges);
        Ok(())
    }

    /// The counter stays attached until the QP is destroyed.
    pub fn attach_counter(&self, counter: &Counter, kinds: Counted) -> Result<(), Error> {
        let (node, slot) = self.parts()?;
        self.pd.context().check_owns(&counter.context)?;
        slot.with(|qp| qp.attach(node, kinds, &counter.tally)).ok_or_else(destroyed)?
    }

    pub fn acknowledge_async_event(&self) {
        if self.parts().is_ok() {
            self.events.acknowledge(1);
        }
    }

    /// Stops the QP for good, and then does as [`Cq::retire`].
    pub fn retire(&self) {
        if self.shut_down() {
            self.events.retire();
        }
    }

    /// False in a forked child.
    fn shut_down(&self) -> bool {
        let Ok((node, slot)) = self.parts() else { return false };
        settle(node, slot);
        let mut entry = slot.core.lock();
        // Its number may be another QP's by now, if this is not the first call.
        if let Some(mut core) = entry.take_if(|core| core.setup.events.is(&self.events)) {
            let is_vacant = core.shut_down(node);
            node.segment.qps[self.index as usize].close();
            if is_vacant {
                node.numbers.qps.give_back((self.index, self.identity.qpn));
            } else {
                // The visitor will write to both when it goes on, so neither is ever used again.
                std::mem::forget(self.receives.clone());
            }
            // Before the core, whose memory may go back to the program's allocator.
            drop(entry);
        }
        true
    }
}

impl Aim for Qp {
    fn target(&self) -> Target {
        self.pd.target().on_qp(self.number())
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if self.shut_down() {
            self.events.withdraw();
        }
    }
}

/// Gives what is on its way, in either direction, a moment to arrive. On hardware it would have by
/// the time the kernel gets round to a change of state, and programs count on that.
pub(super) fn settle(node: &Node, slot: &QpSlot) {
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    node.catch_up();
    while slot.with(|qp| qp.is_moving()) == Some(true) && start.elapsed() < Duration::from_millis(5)
    {
        if !node.work() {
            backoff.pause();
        }
    }
}

/// Requests that go out together, when this is dropped.
pub struct SendBatch<'a> {
    node: &'a Node,
    core: BriefGuard<'a, Option<Box<Core>>>,
    slot: &'a QpSlot,
    /// Where in the send queue the requests that wait for the drop begin.
    start: Option<usize>,
}

impl SendBatch<'_> {
    /// Sends the request at once, beyond the reach of `abort`, if it is of the commonest kind and
    /// nothing stands in its way. Otherwise it does nothing, and the caller goes on to `push`.
    #[inline(always)]
    pub fn try_send(&mut self, request: &SendRequest<'_>) -> bool {
        match &mut *self.core {
            Some(core) if !self.node.faults.are_on() => {
                core.send_directly(self.node, self.slot, request).is_some()
            }
            _ => false,
        }
    }

    /// A refusal leaves the earlier requests in the batch.
    #[inline]
    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<(), Error> {
        let core = self.core.as_mut().ok_or_else(destroyed)?;
        heap::check_room_for_request()?;
        self.start.get_or_insert(core.queued());
        if self.node.faults.are_on() {
            return core.enqueue_watched(self.node, request);
        }
        core.enqueue(self.node, request)
    }

    /// Takes back every request of the batch.
    pub fn abort(mut self) {
        if let Some((core, start)) = self.core.as_mut().zip(self.start) {
            core.withdraw_from(start);
        }
    }
}

impl Drop for SendBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(core) = self.core.as_mut().filter(|_| self.start.is_some()) {
            core.transmit(self.node);
        }
    }
}
