//! Shared receive queues.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use softverbs_chaos::Freedom;
use softverbs_netlink::SrqType;
use softverbs_observe::calls::Scoped;
use softverbs_observe::scoped_by;
use softverbs_observe::{Error, Object};
use softverbs_observe::{faults, strict};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::{Driver, Features, Profile};
use softverbs_proto::qp::{QpCap, QpState, Transport, within};
use softverbs_proto::work::Sge;
use softverbs_shm::receive::Shape;

use super::cq::Cq;
use super::direct::{DirectReceiver, Unowned};
use super::open_qp::{OpenQp, SharedReceives};
use super::pd::Pd;
use super::shared::Shared;
use super::tags::{Matcher, TagRequest};
use super::xrc::Xrcd;
use crate::events::{EventSource, Listener};
use crate::process::inventory::ListedSrq;
use crate::process::quotas::{Resource, Share, receive_queue_size};
use crate::process::receive_queue::OwnedQueue;
use crate::xrc::XrcListener;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqAttr {
    pub max_wr: u32,
    pub max_sge: u32,
    /// An event comes when fewer receives than this are left; then it is zero again.
    pub limit: u32,
}

/// A clone is a user of the queue, like a QP.
#[derive(Clone)]
pub struct Srq {
    /// Present in an XRC domain. It ends before the queue.
    stand_in: Option<Arc<StandIn>>,
    inner: Arc<Inner>,
}

/// The QP whose number and record stand for an SRQ, towards the target QPs of its XRC domain.
struct StandIn {
    qp: OpenQp,
    _listener: XrcListener,
    _xrcd: Xrcd,
}

struct Inner {
    /// Goes before the queue, whose place names it.
    matcher: OnceLock<Matcher>,
    pd: Pd,
    number: u32,
    queue: Arc<OwnedQueue>,
    events: EventSource<EventKind>,
    _shares: [Share; 2],
}

fn depth(pd: &Pd, max_wr: u32) -> Result<u32, Error> {
    let Profile { limits, rounding, .. } = pd.profile();
    match within("max_wr", max_wr.into(), limits.max_srq_wr)? {
        // Neither its provider nor its driver has a least size.
        0 if pd.profile().driver == Driver::Mlx5 => Ok(1),
        0 => Err(Error::Invalid("an SRQ needs room for at least one request")),
        depth if pd.process()?.settings.chaos.has(Freedom::Grants) => Ok(depth),
        depth => Ok(rounding.srq.apply(depth, limits.max_srq_wr)),
    }
}

impl Srq {
    pub fn new(pd: &Pd, max_wr: u32, max_sge: u32) -> Result<Self, Error> {
        let process = pd.process()?;
        pd.context().require(Features::SRQ)?;
        let (depth, least) =
            (depth(pd, max_wr)?, (!process.settings.chaos.has(Freedom::Grants)).into());
        let max_sge =
            within("max_sge", max_sge.max(least).into(), pd.profile().limits.max_srq_sge)?;
        let _shares =
            [pd.take(Resource::Srq)?, pd.lock_memory(0, receive_queue_size(depth, max_sge))?];
        let queue = OwnedQueue::resizable(&process.arena, Shape { depth, max_sge }, pd.id())?;
        let (number, events) =
            (process.numbers.srqs.take(Ok)?, EventSource::new(&pd.context().events));
        Self {
            stand_in: None,
            inner: Arc::new(Inner {
                matcher: OnceLock::new(),
                pd: pd.clone(),
                number,
                queue,
                events,
                _shares,
            }),
        }
        .listed_as(SrqType::Basic)
    }

    fn listed_as(self, kind: SrqType) -> Result<Self, Error> {
        let Inner { pd, number, queue, .. } = &*self.inner;
        let listed = ListedSrq { pd: pd.id(), kind, queue: queue.extent() };
        pd.process()?.inventory.lock().srqs.insert(*number, listed);
        Ok(self)
    }

    /// Makes a new SRQ one that matches tags.
    pub fn matching(self, cq: &Cq, max_tags: u32, max_ops: u32) -> Result<Self, Error> {
        let Inner { matcher, pd, queue, .. } = &*self.inner;
        let _ = matcher.set(Matcher::new(pd, queue.extent(), cq, max_tags, max_ops)?);
        self.listed_as(SrqType::TagMatching)
    }

    /// Lets the target QPs of an XRC domain fill a new SRQ, whose completions go to `cq`.
    pub fn in_domain(mut self, xrcd: &Xrcd, cq: &Cq) -> Result<Self, Error> {
        let pd = &self.inner.pd;
        pd.check_context_of([xrcd.pd().context()])?;
        let qp = OpenQp::new(
            pd,
            Transport::XrcRecv,
            [cq; 2],
            Some(self.receives()),
            QpCap::default(),
            false,
        )?;
        let _listener = xrcd.domain().listen(qp.identity.qpn)?;
        let record = &pd.process()?.segment.qps[qp.index as usize];
        qp.events.mute();
        record.domain.store(xrcd.domain().id, Ordering::Relaxed);
        record.advance(QpState::Rtr, None);
        self.stand_in = Some(Arc::new(StandIn { qp, _listener, _xrcd: xrcd.clone() }));
        self.listed_as(SrqType::Xrc)
    }

    pub(super) fn context(&self) -> &Arc<Shared> {
        self.inner.pd.context()
    }

    pub(super) fn receives(&self) -> SharedReceives<'_> {
        let Inner { queue, events, matcher, .. } = &*self.inner;
        SharedReceives { queue, events, matcher: matcher.get() }
    }

    /// Unique in the process.
    pub fn number(&self) -> u32 {
        self.inner.number
    }

    /// The number by which XRC initiators name it, if it is in a domain.
    pub fn xrc_number(&self) -> Option<Qpn> {
        self.stand_in.as_ref().map(|stand_in| stand_in.qp.identity.qpn)
    }

    pub fn profile(&self) -> &'static Profile {
        self.inner.pd.profile()
    }

    pub fn set_token(&self, token: usize) {
        self.inner.events.set_token(token);
    }

    /// What it finds has no part in an XRC domain.
    pub fn unowned(&self) -> Unowned<Self> {
        let inner = Arc::downgrade(&self.inner);
        Unowned(Box::new(move || Some(Self { stand_in: None, inner: inner.upgrade()? })))
    }

    /// As [`Cq::divert_events`].
    pub fn divert_events(&self, listener: Listener) {
        self.inner.events.divert(listener);
    }

    pub fn direct_receiver(&self) -> DirectReceiver {
        DirectReceiver::new(self.context(), &self.inner.queue, None)
    }

    pub fn query(&self) -> Result<SrqAttr, Error> {
        let (queue, max_sge) = (self.inner.queue.shared()?, self.inner.queue.shape().max_sge);
        Ok(SrqAttr { max_wr: queue.depth(), max_sge, limit: queue.limit() })
    }

    /// Changes both or neither. The depth that results may be more than was asked for.
    pub fn modify(&self, max_wr: Option<u32>, limit: Option<u32>) -> Result<(), Error> {
        let resized = |max_wr| {
            self.context()
                .require(Features::SRQ_RESIZE)
                .and_then(|()| depth(&self.inner.pd, max_wr))
        };
        let (queue, depth) = (self.inner.queue.shared()?, max_wr.map(resized).transpose()?);
        within("srq_limit", limit.unwrap_or(queue.limit()).into(), depth.unwrap_or(queue.depth()))?;
        depth.map_or(Ok(()), |depth| self.inner.queue.resize(depth))?;
        limit.into_iter().for_each(|limit| queue.set_limit(limit));
        Ok(())
    }

    #[inline]
    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let process = self.inner.pd.process()?;
        let post =
            |sges: &[Sge]| self.inner.queue.post_tracked(&process.requests, None, wr_id, sges);
        match process.rules_for_receives() {
            Some(rules) => faults::post_receive(
                &rules,
                None,
                self.context().adapter.scope().subject,
                (wr_id, sges),
                post,
            )?,
            None => post(sges)?,
        }
        if process.settings.strict {
            strict::posted_receive(&process.log, None, wr_id, sges);
        }
        Ok(())
    }

    /// Returns the handle of a buffer that is added.
    pub fn post_tag_request(&self, request: &TagRequest<'_>) -> Result<Option<u32>, Error> {
        self.inner.pd.process()?;
        self.inner.matcher.get().ok_or(Error::Invalid("the SRQ matches no tags"))?.post(request)
    }

    pub fn acknowledge_async_event(&self) {
        if self.inner.pd.process().is_ok() {
            self.inner.events.acknowledge(1);
        }
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        match &self.stand_in {
            Some(stand_in) => super::shared::check_unused(stand_in, Object::Srq),
            None => super::shared::check_unused(&self.inner, Object::Srq),
        }
    }

    /// As [`Cq::retire`].
    pub fn retire(&self) {
        self.stand_in.iter().for_each(|stand_in| stand_in.qp.retire());
        if self.inner.pd.process().is_ok() {
            self.inner.events.retire();
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Ok(process) = self.pd.process() {
            self.events.withdraw();
            process
                .requests
                .iter()
                .for_each(|requests| requests.srq_destroyed(self.queue.extent()));
            process.inventory.lock().srqs.remove(&self.number);
            process.numbers.srqs.give_back(self.number);
        }
    }
}

scoped_by!(Srq, inner.pd);
