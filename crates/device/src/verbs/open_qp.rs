//! A QP's entry in the tables of its process, from its creation to its end.

use std::sync::Arc;

use softverbs_chaos::Freedom;
use softverbs_observe::Error;
use softverbs_proto::efa;
use softverbs_proto::event::EventKind;
use softverbs_proto::profile::Features;
use softverbs_proto::qp::{QpCap, Transport, within};
use softverbs_shm::qp::Identity;
use softverbs_shm::receive::Shape;

use super::cq::Cq;
use super::pd::{NOTHING_LENT, Pd};
use super::tags::Matcher;
use crate::carrier::Endpoint;
use crate::events::EventSource;
use crate::process::quotas::{Resource, Share, qp_size};
use crate::process::receive_queue::OwnedQueue;
use crate::process::table::Entry;
use crate::qp::lone_send::NextSlot;
use crate::qp::{QpContext, QpSlot, QueuePair, SendQueue, Setup, schedule, state};
use crate::runtime::{Runtime, settle};

/// What a QP needs of the SRQ that it takes its receives from.
pub struct SharedReceives<'a> {
    pub queue: &'a Arc<OwnedQueue>,
    pub events: &'a EventSource<EventKind>,
    pub matcher: Option<&'a Matcher>,
}

pub struct OpenQp {
    /// That of the PD's runtime, which takes four loads to reach.
    pub endpoint: Arc<Endpoint>,
    pub pd: Pd,
    pub index: u32,
    pub slot: Entry<QpSlot>,
    pub identity: Identity,
    /// What was granted.
    pub cap: QpCap,
    pub receives: Arc<OwnedQueue>,
    pub events: EventSource<EventKind>,
    pub next_slot: NextSlot,
    _cqs: [Cq; 2],
    _shares: [Share; 2],
}

pub fn destroyed() -> Error {
    Error::Invalid("the QP is being destroyed")
}

impl OpenQp {
    pub fn new(
        pd: &Pd,
        transport: Transport,
        [send_cq, recv_cq]: [&Cq; 2],
        srq: Option<SharedReceives<'_>>,
        requested: QpCap,
        signal_all: bool,
    ) -> Result<Self, Error> {
        let (runtime, context) = (pd.runtime()?, pd.context());
        let (process, matcher) = (runtime.process(), srq.as_ref().and_then(|srq| srq.matcher));
        if matcher.is_some() && transport != Transport::Rc {
            return Err(Error::Invalid("only an RC QP can use an SRQ that matches tags"));
        }
        pd.check_context_of([send_cq.context(), recv_cq.context()])?;
        let profile = pd.profile();
        if !profile.has(Features::for_transport(transport)) {
            return Err(Error::Lacks(Features::for_transport(transport)));
        }
        let mut cap = profile
            .grant(requested, srq.is_some() || transport.is_xrc() || transport == Transport::Dci)?;
        if context.adapter.is_efa() {
            let deepest = efa::deepest_receive_queue(&profile.limits, requested.max_recv_sge);
            within("max_recv_wr, with that many SGEs,", requested.max_recv_wr.into(), deepest)?;
        }
        if process.settings.chaos.has(Freedom::Grants) {
            let max_recv_sge = cap.max_recv_sge.min(requested.max_recv_sge);
            let max_recv_wr = cap.max_recv_wr.min(requested.max_recv_wr);
            cap = QpCap { max_recv_wr, max_recv_sge, ..requested };
        }
        let _shares = [pd.take(Resource::Qp)?, pd.lock_memory(0, qp_size(&cap))?];
        let receives = match &srq {
            Some(srq) => srq.queue.clone(),
            None => OwnedQueue::new(
                &process.arena,
                Shape { depth: cap.max_recv_wr, max_sge: cap.max_recv_sge },
                pd.id(),
            )?,
        };
        let sends = SendQueue::new(pd.lender(), cap.max_send_wr).or(Err(NOTHING_LENT))?;
        let (index, qpn) = runtime.endpoint.take_qp_number()?;
        let identity = Identity {
            qpn,
            transport,
            adapter: context.adapter.port.id,
            pd: pd.id(),
            receive_queue: receives.extent(),
            receive_cq: matcher.map_or(recv_cq, |matcher| &matcher.cq).index(),
            matches_tags: matcher.is_some(),
        };
        let events = EventSource::new(&context.events);
        let setup = Setup {
            index,
            identity,
            adapter: context.adapter,
            profile,
            is_privileged: pd.is_privileged(),
            context: context.open.serial,
            cap,
            requested,
            ring_blocks: None,
            signal_all,
            blocks_own_multicast: false,
            send_cq: send_cq.index(),
            sends_polled: process.cqs.sends_polled.entry(index),
            receives: receives.clone(),
            events: events.clone(),
            srq_events: srq.map(|srq| srq.events.clone()),
            target: None,
            tags: matcher.map(|matcher| matcher.tags.clone()),
        };
        process.segment.qps[index as usize].open(&identity);
        let slot = runtime.qps.0.entry(index);
        let context = QpContext::new(process, setup, sends);
        schedule::open(process, &context);
        *slot.lock() = Some(Box::new(QueuePair::new(context)));
        let _cqs = [send_cq.clone(), recv_cq.clone()];
        Ok(Self {
            endpoint: runtime.endpoint.clone(),
            pd: pd.clone(),
            index,
            slot,
            identity,
            cap,
            receives,
            events,
            next_slot: NextSlot::default(),
            _cqs,
            _shares,
        })
    }

    /// Runs `action` under the QP's lock.
    pub fn with<T>(&self, action: impl FnOnce(&Runtime, &mut QueuePair) -> T) -> Result<T, Error> {
        let runtime = self.pd.runtime()?;
        self.slot.with(|qp| action(runtime, qp)).ok_or_else(destroyed)
    }

    /// Stops the QP for good, and then does as [`Cq::retire`].
    pub fn retire(&self) {
        if self.shut_down() {
            self.events.retire();
        }
    }

    /// False in a forked child.
    fn shut_down(&self) -> bool {
        let Ok(runtime) = self.pd.runtime() else { return false };
        settle(runtime, &self.slot);
        let (process, mut entry) = (runtime.process(), self.slot.lock());
        // Its number may be another QP's by now, if this is not the first call.
        if let Some(mut qp) = entry.take_if(|qp| qp.context.setup.events.is(&self.events)) {
            runtime.endpoint.udp.iter().for_each(|udp| udp.groups.detach(None, self.identity.qpn));
            let is_vacant = state::shut_down(process, &mut qp);
            process.segment.qps[self.index as usize].close();
            if is_vacant {
                process.numbers.qps.give_back((self.index, self.identity.qpn));
            } else {
                // The stopped peer will write to both when it goes on, so neither is ever used again.
                std::mem::forget(self.receives.clone());
            }
            // The lock goes before the QP, whose memory may go back to the program's allocator.
            drop(entry);
        }
        true
    }
}

impl Drop for OpenQp {
    fn drop(&mut self) {
        if self.shut_down() {
            self.events.withdraw();
        }
    }
}
