//! Shared receive queues.

use std::sync::{Arc, OnceLock};

use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::{MAX_SGE, MAX_WR};
use softverbs_proto::qp::within;
use softverbs_proto::work::Sge;
use softverbs_shm::receive::Shape;

use super::pd::Pd;
use super::qp::Qp;
use super::tags::Matcher;
use crate::error::{Error, Object};
use crate::events::EventSource;
use crate::node::receive_queues::OwnedQueue;
use crate::seam::faults::aims_at;
use crate::seam::{Aim, strict};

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
    /// In an XRC domain: the QP whose number and record stand for this queue. It goes first.
    pub(super) entrance: Option<Arc<Qp>>,
    pub(super) inner: Arc<Inner>,
}

pub(super) struct Inner {
    /// Goes before the queue, whose place names it.
    pub matcher: OnceLock<Matcher>,
    pub pd: Pd,
    number: u32,
    pub queue: Arc<OwnedQueue>,
    pub events: EventSource<EventKind>,
}

fn depth(max_wr: u32) -> Result<u32, Error> {
    match within("max_wr", max_wr.into(), MAX_WR)? {
        0 => Err(Error::Invalid("an SRQ needs room for at least one request")),
        depth => Ok(depth),
    }
}

impl Srq {
    pub fn new(pd: &Pd, max_wr: u32, max_sge: u32) -> Result<Self, Error> {
        let node = pd.node()?;
        let depth = depth(max_wr)?;
        let max_sge = within("max_sge", max_sge.max(1).into(), MAX_SGE)?;
        let queue = OwnedQueue::resizable(node, Shape { depth, max_sge }, pd.id())?;
        let (number, events) =
            (node.numbers.srqs.take(Ok)?, EventSource::new(&pd.context().events));
        Ok(Self {
            entrance: None,
            inner: Arc::new(Inner {
                matcher: OnceLock::new(),
                pd: pd.clone(),
                number,
                queue,
                events,
            }),
        })
    }

    /// Unique in the process.
    pub fn number(&self) -> u32 {
        self.inner.number
    }

    /// The number by which XRC initiators name it, if it is in a domain.
    pub fn xrc_number(&self) -> Option<Qpn> {
        self.entrance.as_deref().map(Qp::number)
    }

    pub fn set_token(&self, token: usize) {
        self.inner.events.set_token(token);
    }

    pub fn query(&self) -> Result<SrqAttr, Error> {
        let (queue, max_sge) = (self.inner.queue.shared()?, self.inner.queue.shape.max_sge);
        Ok(SrqAttr { max_wr: queue.depth(), max_sge, limit: queue.limit() })
    }

    /// Changes both or neither. The depth that results may be more than was asked for.
    pub fn modify(&self, max_wr: Option<u32>, limit: Option<u32>) -> Result<(), Error> {
        let (queue, depth) = (self.inner.queue.shared()?, max_wr.map(depth).transpose()?);
        within("srq_limit", limit.unwrap_or(queue.limit()).into(), depth.unwrap_or(queue.depth()))?;
        depth.map_or(Ok(()), |depth| self.inner.queue.resize(depth))?;
        limit.into_iter().for_each(|limit| queue.set_limit(limit));
        Ok(())
    }

    #[inline]
    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let (node, post) =
            (self.inner.pd.node()?, |sges: &[Sge]| self.inner.queue.post(wr_id, sges));
        if node.faults.are_on() {
            let subject = self.inner.pd.context().adapter.target().subject;
            let posted = node.faults.post_receive(None, subject, (wr_id, sges), post);
            return posted.map(|()| strict::posted_receive(node, None, wr_id, sges));
        }
        post(sges)
    }

    pub fn acknowledge_async_event(&self) {
        if self.inner.pd.node().is_ok() {
            self.inner.events.acknowledge(1);
        }
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        match &self.entrance {
            Some(entrance) => super::check_unused(entrance, Object::Srq),
            None => super::check_unused(&self.inner, Object::Srq),
        }
    }

    /// As [`crate::Cq::retire`].
    pub fn retire(&self) {
        self.entrance.iter().for_each(|entrance| entrance.retire());
        if self.inner.pd.node().is_ok() {
            self.inner.events.retire();
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Ok(node) = self.pd.node() {
            self.events.withdraw();
            node.numbers.srqs.give_back(self.number);
        }
    }
}

aims_at!(Srq, inner.pd);
