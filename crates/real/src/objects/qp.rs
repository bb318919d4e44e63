//! A queue pair.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Instant;

use softverbs_chaos::PostSchedule;
use softverbs_fault::Subject;
use softverbs_observe::faults::SendRules;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::{PdId, Psn, Qpn};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_sys::convert::qp_attr_from_c;
use softverbs_sys::*;

use super::context::Context;
use super::cq::Cq;
use super::device::Device;
use super::handle::Handle;
use super::query;
use super::receives::{ReceiveQueue, Srq};
use crate::history::{History, Record};
use crate::process::NEVER;

/// The addresses between which librdmacm connects a QP.
#[derive(Clone, Copy)]
pub struct Sockets {
    pub own: SocketAddr,
    pub peer: SocketAddr,
}

/// A request that a rule has chosen to fail, until the adapter's completion for it has been polled.
#[derive(Clone, Copy)]
pub struct Injected {
    pub wr_id: u64,
    /// What the program gets for the QP's next failed completion.
    pub next: ibv_wc,
}

/// What happens to a QP outside its data path.
#[derive(Default)]
pub struct Notes {
    /// The `sq_psn` and the `rq_psn` that it started with.
    pub first_psns: [Psn; 2],
    pub sockets: Option<Sockets>,
    /// Its attributes, once it can send, until it is modified again.
    pub attr: Option<QpAttr>,
    /// The cause of its failure, from a peer that has found it first.
    pub cause: Option<String>,
    pub has_failed: bool,
    pub injected: Option<Injected>,
    /// The number of its oldest send request that `--strict` has not seen end.
    pub oldest: u32,
    /// The fault rules that can match its send requests, with their epoch.
    pub rules: Option<(u64, Arc<SendRules>)>,
    /// How many of its requests are held, and when the latest is due.
    pub held: usize,
    pub last_due: Option<Instant>,
}

/// What a QP was created with.
pub struct QpSetup {
    pub transport: Option<Transport>,
    /// What the program asked for, and what it was told that it got.
    pub requested: QpCap,
    pub cap: QpCap,
    pub signals_all: bool,
    pub send_cq: Option<Arc<Cq>>,
    pub receive_cq: Option<Arc<Cq>>,
    pub srq: Option<Arc<Srq>>,
}

/// The fields that a post reads come first, to share cache lines.
#[repr(C)]
pub struct Qp {
    pub post_send: Slot,
    /// The epoch of the fault rules in which `ibv_post_send` needs no closer look, or [`NEVER`].
    pub posts_freely_in: AtomicU64,
    pub sends: History,
    /// The same for `ibv_wr_*`. The provider lets one thread at a time use this and the next two.
    pub builds_freely_in: AtomicU64,
    /// The record of the request that is being built, or null while we keep requests back.
    pub building: AtomicPtr<Record>,
    /// That of all the requests that the provider has got since `ibv_wr_start`.
    pub batch_weight: AtomicU64,
    /// The provider's functions, if it is an `ibv_qp_ex`.
    pub extended: ibv_qp_ex,
    pub receives: ReceiveQueue,
    pub context: Arc<Context>,
    pub handle: Handle,
    pub qpn: Qpn,
    pub pd: PdId,
    pub setup: QpSetup,
    pub schedule: PostSchedule,
    pub notes: Lock<Notes>,
}

// SAFETY: its pointers are only called, and providers take calls from any thread.
unsafe impl Send for Qp {}
// SAFETY: as above.
unsafe impl Sync for Qp {}

impl Qp {
    /// `granted` is what the provider has really given it.
    pub fn new(context: Arc<Context>, qp: &mut ibv_qp, setup: QpSetup, granted: QpCap) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let device = context.device;
        // SAFETY: a PD outlives its QPs.
        let pd = device.pd_id(unsafe { qp.pd.as_ref() });
        let depth = if setup.srq.is_some() { 0 } else { granted.max_recv_wr };
        let receives = ReceiveQueue::new(context.ops().post_recv, pd, depth, granted.max_recv_sge);
        device.counters.start();
        Self {
            post_send: context.ops().post_send,
            posts_freely_in: NEVER.into(),
            sends: History::new(granted.max_send_wr, granted.max_send_sge, setup.signals_all),
            builds_freely_in: NEVER.into(),
            building: AtomicPtr::default(),
            batch_weight: AtomicU64::new(0),
            extended: ibv_qp_ex::default(),
            receives: ReceiveQueue { max_sge: setup.cap.max_recv_sge, ..receives },
            qpn: Qpn::new(qp.qp_num),
            pd,
            setup,
            schedule: PostSchedule::new(device.process.plan(), COUNT.fetch_add(1, Relaxed)),
            notes: Lock::default(),
            handle: Handle::new(qp),
            context,
        }
    }

    pub fn device(&self) -> &'static Device {
        self.context.device
    }

    /// What a fault rule is matched against.
    pub fn subject(&self) -> Subject {
        Subject { qpn: Some(self.qpn), ..self.device().subject() }
    }

    /// A vendor's own kind of QP counts as reliable.
    pub fn transport(&self) -> Transport {
        self.setup.transport.unwrap_or(Transport::Dci)
    }

    /// `None` once it is destroyed.
    pub fn tally(&self) -> Option<&[AtomicU32; 2]> {
        self.device().tallies.get(self.qpn.get())
    }

    /// How many of its sends and of its receives have been polled.
    pub fn polled(&self) -> [u32; 2] {
        self.tally().map_or([0; 2], |it| it.each_ref().map(|it| it.load(Relaxed)))
    }

    pub fn outstanding_sends(&self) -> impl ExactSizeIterator<Item = u32> + Clone + use<> {
        self.sends.outstanding(self.polled()[0])
    }

    /// Its own, or its SRQ's.
    pub fn receive_queue(&self) -> &ReceiveQueue {
        self.setup.srq.as_ref().map_or(&self.receives, |srq| &srq.queue)
    }

    /// As the adapter has them now. `None` if it does not tell.
    pub fn attr(&self) -> Option<QpAttr> {
        // SAFETY: the handle keeps the QP alive.
        let ((c, _), last_seen) = self
            .handle
            .with(|qp| unsafe { query::qp(qp).zip(Some((*(qp as *const ibv_qp)).state)) })?;
        // An attribute that has never been set may have no valid value.
        let valid = AttrMask::all().iter().filter(|&flag| qp_attr_from_c(&c, flag).is_ok());
        let mut attr = qp_attr_from_c(&c, valid.collect()).ok()?;
        // Some iWARP drivers report no state.
        if self.device().is_iwarp && attr.state == QpState::Reset {
            attr.state = match (QpState::from_raw(last_seen)?, &*self.notes.lock()) {
                (QpState::Error, _) | (_, Notes { has_failed: true, .. }) => QpState::Error,
                (_, Notes { sockets: Some(_), .. }) => QpState::Rts,
                (state, _) => state,
            };
        }
        Some(attr)
    }

    /// The same, but without asking the adapter again while the QP can send.
    pub fn known_attr(&self) -> Option<QpAttr> {
        let known = self.notes.lock().attr;
        known.or_else(|| {
            let attr = self.attr();
            self.notes.lock().attr = attr.filter(|attr| attr.state == QpState::Rts);
            attr
        })
    }

    /// Tells `--strict` that the adapter is done with all of its requests.
    pub fn note_stop(&self) {
        self.device().requests.iter().for_each(|it| it.stopped(self.qpn, self.receive_queue().id));
        for cq in [&self.setup.send_cq, &self.setup.receive_cq].into_iter().flatten() {
            cq.audit(|audit| audit.forget(self.qpn));
        }
    }

    /// The same, if it has entered the error state with no sign to us, as on a disconnection.
    pub fn note_stop_if_failed(&self) {
        if self.attr().is_some_and(|attr| attr.state == QpState::Error) {
            self.note_stop();
        }
    }

    /// Its send queue is empty, and starts again.
    pub fn clear_sends(&self) {
        self.sends.clear();
        self.tally().inspect(|[sends, _]| sends.store(0, Relaxed));
        let notes = &mut *self.notes.lock();
        (notes.oldest, notes.injected, notes.cause, notes.has_failed) = (0, None, None, false);
    }

    /// The same for both of its queues.
    pub fn clear(&self) {
        self.clear_sends();
        self.receives.history.clear();
        self.receives.injected.lock().clear();
        let polled = self.tally().map_or(0, |[_, it]| it.swap(0, Relaxed));
        self.setup.srq.iter().for_each(|srq| srq.add_polled(polled));
    }
}
