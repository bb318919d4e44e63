//! Starts to keep track of queues: those that we see created, and those that a vendor library has made.

use std::sync::Arc;

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_proto::qp::{QpCap, Transport};
use softverbs_sys::*;

use super::builder;
use crate::explain::unseen;
use crate::objects::{
    CONTEXTS, CQS, Cq, Kind, QPS, Qp, QpSetup, ReceiveQueue, Registry, SRQS, Srq, query,
};
use crate::original::originals;

/// Keeps two threads that meet one object from each making a record of it.
pub fn alone<T>(action: impl FnOnce() -> T) -> T {
    static ADOPTING: ProcessLocal<Lock<()>> = ProcessLocal::new();
    let _adopting = ADOPTING.get_or_init(Lock::default).lock();
    action()
}

fn add_once<T: Kind>(registry: &Registry<T>, new: T) -> Arc<T> {
    alone(|| registry.get(new.handle().address).unwrap_or_else(|| registry.add(Arc::new(new))))
}

/// Each of these functions gives `None` for null, and for an object of a context that is not ours.
///
/// # Safety
/// The object is alive.
pub unsafe fn cq(cq: *mut ibv_cq) -> Option<Arc<Cq>> {
    CQS.get(cq as usize).or_else(|| {
        // SAFETY: the caller's promise.
        let cq = unsafe { cq.as_mut() }?;
        let (context, entries) = (CONTEXTS.get(cq.context as usize)?, cq.cqe.cast_unsigned());
        let mut new = Cq::new(context, cq, entries);
        // The program may poll it in ways that we do not see.
        (new.is_plain, new.audit) = (false, Lock::default());
        Some(add_once(&CQS, new))
    })
}

/// # Safety
/// As for [`cq`].
pub unsafe fn new_srq(srq: *mut ibv_srq, attr: ibv_srq_attr) -> Option<Srq> {
    // SAFETY: the caller's promise, and a PD outlives its SRQs.
    let (context, pd) =
        unsafe { (CONTEXTS.get(srq.as_ref()?.context as usize)?, (*srq).pd.as_ref()) };
    let queue = ReceiveQueue::new(
        context.ops().post_srq_recv,
        context.device.pd_id(pd),
        attr.max_wr,
        attr.max_sge,
    );
    Some(Srq::new(context, srq, queue))
}

/// # Safety
/// As for [`cq`].
pub unsafe fn srq(srq: *mut ibv_srq) -> Option<Arc<Srq>> {
    // SAFETY: the caller's promise.
    let new = || unsafe { new_srq(srq, srq.as_ref().and_then(|_| query::srq(srq as usize))?) };
    SRQS.get(srq as usize).or_else(|| Some(add_once(&SRQS, new()?)))
}

/// What a call that has made a QP tells of it.
#[derive(Clone, Copy)]
pub struct Made {
    pub transport: Option<Transport>,
    pub requested: QpCap,
    pub granted: QpCap,
    /// What the program is told that it has got.
    pub told: QpCap,
    pub signals_all: bool,
    /// Its `send_ops_flags`, if only libibverbs' own calls can build its requests, so that we see them all.
    pub operations: Option<u64>,
}

/// # Safety
/// As for [`cq`].
pub unsafe fn new_qp(qp: *mut ibv_qp, made: Made) -> Option<Qp> {
    // SAFETY: the caller's promise, and a QP's queues outlive it.
    unsafe {
        let ibv_qp { context, send_cq, recv_cq, srq: its_srq, qp_type, .. } = *qp.as_ref()?;
        let context = CONTEXTS.get(context as usize).filter(|_| qp_type != IBV_QPT_XRC_RECV)?;
        // An XRC initiator has only a send queue, and its other fields may hold anything.
        let receives = qp_type != Transport::XrcSend.qp_type();
        let setup = QpSetup {
            transport: made.transport,
            requested: made.requested,
            cap: made.told,
            signals_all: made.signals_all,
            send_cq: cq(send_cq),
            receive_cq: receives.then(|| cq(recv_cq)).flatten(),
            srq: receives.then(|| srq(its_srq)).flatten(),
        };
        let mut new = Qp::new(context, &mut *qp, setup, made.granted);
        match (originals::ibv_qp_to_qp_ex.call(&[qp as usize]).unwrap_or(0), made.operations) {
            (0, _) => {}
            (extended, Some(operations)) => {
                new.extended = builder::take_over(extended as _, operations)
            }
            (_, None) => unseen::queues(new.device(), "builds requests on a vendor's own QP"),
        }
        Some(new)
    }
}

/// # Safety
/// As for [`cq`].
pub unsafe fn qp(qp: *mut ibv_qp) -> Option<Arc<Qp>> {
    QPS.get(qp as usize).or_else(|| {
        // SAFETY: the caller's promise.
        let (context, qp_type) =
            unsafe { qp.as_ref() }.map(|qp| (qp.context as usize, qp.qp_type))?;
        CONTEXTS.get(context).filter(|_| qp_type != IBV_QPT_XRC_RECV)?;
        // SAFETY: as above.
        let (_, init) = unsafe { query::qp(qp as usize) }.unwrap_or_default();
        let (transport, granted) = (Transport::from_qp_type(qp_type), init.cap.into());
        // What it asked for is not known, so nothing is held against that.
        let requested = QpCap {
            max_send_sge: u32::MAX,
            max_recv_sge: u32::MAX,
            max_inline_data: u32::MAX,
            ..granted
        };
        let made = Made {
            transport,
            requested,
            granted,
            told: granted,
            signals_all: init.sq_sig_all != 0,
            operations: None,
        };
        // SAFETY: as above.
        Some(add_once(&QPS, unsafe { new_qp(qp, made) }?))
    })
}
