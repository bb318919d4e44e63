//! What a vendor library needs for queues that the program reads and writes by itself.
//!
//! The progress thread uses these handles, so none of them counts as a user of its object. Once the
//! object is destroyed they have no effect.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::calls::Scoped;
use softverbs_observe::{Error, faults};
use softverbs_os::mapping::as_atomic;
use softverbs_os::memory;
use softverbs_os::thread::Backoff;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::qp::{QpCap, QpState};
use softverbs_proto::region::Access;
use softverbs_proto::work::Sge;
use softverbs_shm::qp::Identity;

use super::shared::Shared;
use crate::carrier::Endpoint;
use crate::events::EventSource;
use crate::process::cq::{Armed, CqRing};
use crate::process::doorbells::{Doorbells, ReceiveQueueId};
use crate::process::memory::OwnMemory;
use crate::process::receive_queue::OwnedQueue;
use crate::process::table::Entry;
use crate::qp::{Address, QpSlot, QueuePair, SendRequest, direct, posting, sending, state};
use crate::responder::arrival::TRIES;

/// Finds an object for as long as something else holds it.
pub struct Unowned<T>(pub(super) Box<dyn Fn() -> Option<T> + Send + Sync>);

impl<T> Unowned<T> {
    pub fn get(&self) -> Option<T> {
        self.0()
    }
}

/// The process's progress thread, and its registered memory.
#[derive(Clone)]
pub struct DirectAccess(Arc<Endpoint>);

/// The progress thread looks for doorbells until this is dropped.
pub struct DoorbellWatch(Arc<Endpoint>, Arc<dyn Doorbells>);

impl DirectAccess {
    pub(super) fn new(context: &Shared) -> Self {
        Self(context.runtime.endpoint.clone())
    }

    /// Fails in a forked child, where no handle may be used.
    pub fn check_ours(&self) -> Result<(), Error> {
        self.0.process.check_ours()
    }

    pub fn watch(&self, doorbells: Arc<dyn Doorbells>) -> DoorbellWatch {
        let process = &self.0.process;
        process.segment.has_doorbells.store(1, Ordering::Relaxed);
        process.doorbells.add(&doorbells);
        process.progress.poller.wake();
        DoorbellWatch(self.0.clone(), doorbells)
    }

    /// Calls `copy` with the address of the bytes, while their region cannot be deregistered. With
    /// no `pd`, a region of any will do.
    fn with<T>(
        &self,
        (pd, access): (Option<PdId>, Access),
        (key, va, len): (Key, u64, usize),
        mut copy: impl FnMut(OwnMemory<'_>, u64) -> Option<T>,
    ) -> Option<T> {
        let (process, mut backoff) = (&self.0.process, Backoff::default());
        let mut attempt = || {
            let region = process.segment.region(key)?;
            let address =
                region.translate(pd.unwrap_or(region.pd), access, va, len.try_into().ok()?);
            // The checkers know of the buffers of requests, and a queue is none.
            copy(OwnMemory { requests: &None, ..process.memory() }, address.ok()?)
        };
        for _ in 0..TRIES {
            match process.with_access(&mut attempt) {
                Some(outcome) => return outcome,
                None => backoff.pause(),
            }
        }
        None
    }

    fn read_in(&self, pd: Option<PdId>, key: Key, va: u64, to: &mut [u8]) -> Option<()> {
        let to = as_atomic(to);
        // SAFETY: the region has the range.
        let load = |memory: OwnMemory<'_>, at| unsafe { memory.load(to, key, at) }.ok();
        self.with((pd, Access::empty()), (key, va, to.len()), load)?;
        memory::mark_payload_initialised(to);
        Some(())
    }

    pub fn read(&self, key: Key, va: u64, to: &mut [u8]) -> Option<()> {
        self.read_in(None, key, va, to)
    }

    /// The last byte becomes visible last.
    pub fn write(&self, key: Key, va: u64, from: &mut [u8]) -> Option<()> {
        let from = as_atomic(from);
        // SAFETY: the region has the range, and may be written.
        let store = |memory: OwnMemory<'_>, at| unsafe { memory.store(key, at, from, true) }.ok();
        self.with((None, Access::LOCAL_WRITE), (key, va, from.len()), store)
    }

    /// Returns what the word held.
    pub fn compare_swap(&self, key: Key, va: u64, expected: u64, new: u64) -> Option<u64> {
        // SAFETY: the region has the word, and may be written. Its alignment is checked below.
        let swap = |at| unsafe { memory::compare_swap(at, expected, new) };
        self.with((None, Access::LOCAL_WRITE), (key, va, 8), |memory, at| {
            at.is_multiple_of(8).then(|| memory.modify(key, at, swap).ok())?
        })
    }
}

impl Drop for DoorbellWatch {
    fn drop(&mut self) {
        if self.0.process.is_ours() {
            self.0.process.doorbells.remove(&self.1);
        }
    }
}

/// A QP's send queue.
pub struct DirectSender {
    access: DirectAccess,
    slot: Entry<QpSlot>,
    /// Tells the QP from a later one in its slot.
    events: EventSource<EventKind>,
}

impl DirectSender {
    pub(super) fn new(context: &Shared, index: u32, events: &EventSource<EventKind>) -> Self {
        let (slot, events) = (context.runtime.qps.0.entry(index), events.clone());
        Self { access: DirectAccess::new(context), slot, events }
    }

    fn with_pair<T>(&self, action: impl FnOnce(&mut QueuePair) -> T) -> Option<T> {
        self.slot.with(|qp| qp.context.setup.events.is(&self.events).then(|| action(qp)))?
    }

    /// Lets `fill` add requests from a ring of so many `blocks`, and then sends them.
    pub fn batch<T>(&self, blocks: u32, fill: impl FnOnce(&mut DirectBatch<'_>) -> T) -> Option<T> {
        self.with_pair(|qp| {
            // The ring is what limits such requests, so the sizes that the verbs granted do not.
            let setup = &mut qp.context.setup;
            let (max_send_wr, max_send_sge, max_inline_data) = (u32::MAX, u32::MAX, u32::MAX);
            setup.cap = QpCap { max_send_wr, max_send_sge, max_inline_data, ..setup.cap };
            (setup.requested, setup.ring_blocks) = (setup.cap, Some(blocks));
            // Each WQE says whether it wants a completion.
            setup.signal_all = false;
            let outcome = fill(&mut DirectBatch { access: &self.access, qp, has_pushed: false });
            sending::transmit(&self.access.0, qp, false);
            outcome
        })
    }
}

/// It holds the QP's lock.
pub struct DirectBatch<'a> {
    access: &'a DirectAccess,
    qp: &'a mut QueuePair,
    has_pushed: bool,
}

impl DirectBatch<'_> {
    /// Whether the QP's state lets it take WQEs, if only to flush them.
    pub fn is_running(&self) -> bool {
        !matches!(self.qp.context.attr.state, QpState::Reset | QpState::Init | QpState::Rtr)
    }

    /// How many requests have not completed.
    pub fn outstanding(&self) -> usize {
        self.qp.context.queue.len()
    }

    /// Resolves an address for the QP's port.
    pub fn resolve(&self, address: &AddressVector) -> Result<Address, Error> {
        let qp = &self.qp.context;
        let address = AddressVector { port_num: qp.attr.port_num, ..*address };
        Address::resolve(&self.access.0.process, qp.setup.adapter, &address)
    }

    /// Fills `to` from a buffer that the QP may send from.
    pub fn read(&self, from: Sge, to: &mut [u8]) -> Option<()> {
        self.access.read_in(Some(self.qp.context.setup.identity.pd), from.lkey, from.addr, to)
    }

    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<(), Error> {
        let (transport, follows) = (self.qp.context.transport(), self.has_pushed);
        posting::post(&self.access.0, self.qp, transport, request, follows)?;
        self.has_pushed = true;
        Ok(())
    }

    fn is_drained(&mut self) -> bool {
        sending::transmit(&self.access.0, self.qp, false);
        self.qp.context.queue.is_empty()
    }

    /// Ends a WQE that asks for nothing. False if earlier requests must complete first.
    pub fn skip(&mut self, wr_id: u64, is_signalled: bool) -> bool {
        let is_drained = self.is_drained();
        if is_drained {
            direct::skip(&self.access.0.process, &self.qp.context, wr_id, is_signalled);
        }
        is_drained
    }

    /// The same for a WQE that cannot be executed, which fails the QP.
    pub fn reject(&mut self, wr_id: u64, why: impl ToString) -> bool {
        let is_drained = self.is_drained();
        if is_drained {
            direct::reject(&self.access.0, self.qp, wr_id, why.to_string());
        }
        is_drained
    }
}

/// A QP's receive queue, or an SRQ.
pub struct DirectReceiver {
    access: DirectAccess,
    adapter: Adapter,
    queue: Arc<OwnedQueue>,
    /// With its index.
    qp: Option<(u32, Identity, DirectSender)>,
}

impl DirectReceiver {
    pub(super) fn new(
        context: &Shared,
        queue: &Arc<OwnedQueue>,
        qp: Option<(u32, Identity, DirectSender)>,
    ) -> Self {
        Self {
            access: DirectAccess::new(context),
            adapter: context.adapter,
            queue: queue.clone(),
            qp,
        }
    }

    pub fn id(&self) -> ReceiveQueueId {
        self.queue.extent().0
    }

    fn state(&self) -> Option<QpState> {
        let qps = &self.access.0.process.segment.qps;
        self.qp.as_ref().map(|&(index, ..)| qps[index as usize].progress().state)
    }

    /// It waits for no lock but the queue's own, so a responder may call it.
    pub fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let (process, qp) = (&self.access.0.process, self.qp.as_ref().map(|qp| qp.1));
        let queue = self.queue.shared()?;
        if self.state() == Some(QpState::Reset) {
            return Err(Error::WrongState(QpState::Reset));
        } else if queue.len() >= queue.depth().into() {
            return Err(Error::ReceiveQueueFull(queue.depth()));
        }
        let qpn = qp.map(|qp| qp.qpn);
        let post = |sges: &[Sge]| self.queue.post_tracked(&process.requests, qpn, wr_id, sges);
        match process.rules_for_receives() {
            Some(rules) => {
                let scope = self.adapter.scope();
                let subject = qpn.map_or(scope, |qpn| scope.on_qp(qpn)).subject;
                faults::post_receive(
                    &rules,
                    qp.map(|qp| qp.transport),
                    subject,
                    (wr_id, sges),
                    post,
                )?
            }
            None => post(sges)?,
        }
        if let Some(qp) = qp.filter(|_| process.settings.strict) {
            process.cqs.audit(qp.receive_cq, |audit| audit.receive_posted(&process.log, qp.qpn));
        }
        Ok(())
    }

    /// Flushes what has been posted, if the QP is in the error state. The caller holds no lock.
    pub fn flush(&self) {
        if let (Some(QpState::Error), Some((.., qp))) = (self.state(), &self.qp) {
            qp.with_pair(|qp| state::follow_record(&self.access.0, qp));
        }
    }
}

/// A CQ. Unlike the other handles, this must be dropped before its object is.
pub struct DirectCompleter(DirectAccess, u32);

impl DirectCompleter {
    pub(super) fn new(context: &Shared, index: u32, ring: Arc<dyn CqRing>) -> Self {
        context.process().cqs.attach_ring(index, ring);
        Self(DirectAccess::new(context), index)
    }

    /// Asks for one event: at once if `is_due`, which is called while no completion can be added.
    pub fn arm(&self, solicited_only: bool, is_due: impl FnOnce() -> bool) {
        let process = &self.0.0.process;
        {
            let state = &mut *process.cqs.queues.at(self.1).state.lock();
            state.armed =
                state.armed.max(if solicited_only { Armed::Solicited } else { Armed::Any });
            if is_due() {
                state.raise_event();
            }
        }
        process.scheduled(|scheduler, outlet, _| scheduler.flush_cq(self.1, outlet));
    }
}
