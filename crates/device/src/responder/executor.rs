//! Finds the QP that a request names, and locks it for the responder.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_engine::responder;
use softverbs_observe::explain::{self, PeerView, RefusedRequest};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_shm::lock::Held;
use softverbs_shm::qp::{Identity, Snapshot};
use softverbs_shm::segment::Segment;

use super::access::Access;
use super::held_qp::{Execution, HeldQp, Home, Verdict};
use super::{dc, tagged};
use crate::process::Process;

const NO_SUCH_QP: Verdict = Verdict::Refused(Refusal::NoSuchQp, 0);

/// Its maker holds a lock that deregistration waits for.
pub struct Executor<'a, A>(Execution<'a, A>);

impl<'a, A: Access> Executor<'a, A> {
    /// `segment` is the target's. `peer` describes the other process of the two, for explanations.
    #[inline(always)]
    pub fn new(
        process: &'a Process,
        segment: &'a Segment,
        access: A,
        peer: &'a dyn Fn() -> Option<PeerView<'a>>,
    ) -> Self {
        Self(Execution { process, segment, access, peer })
    }

    /// `payload` has the request's data, or takes what a read or an atomic returns.
    #[inline(always)]
    pub fn execute(&'a self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        if request.transport == Transport::XrcSend {
            return self.execute_xrc(*request, payload);
        }
        self.with_qp(request, payload, |held| {
            if held.qp.identity.matches_tags && request.opcode.is_send() {
                return tagged::execute(held, request, payload);
            } else if request.transport == Transport::Dci {
                return dc::execute(held, request, payload);
            }
            held.execute(request, payload)
        })
    }

    /// Executes an RC request if nothing stands in its way, and returns whether it did. Otherwise
    /// the caller goes on to [`Self::execute`], which repeats the checks and acts on their outcome.
    /// Without that second half, the request and the QP can stay in registers.
    #[inline(always)]
    pub fn try_execute(&'a self, request: &Request, payload: &[AtomicU8]) -> bool {
        let Ok((mut held, _lock)) = self.hold(request.dest_qpn) else { return false };
        let qp = held.qp.responder;
        !(held.qp.identity.matches_tags && request.opcode.is_send())
            && responder::execute(&mut held, &qp, request, payload).is_ok()
    }

    /// Fetches part of a read that [`Self::execute`] has accepted.
    pub fn read(&'a self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        self.with_qp(request, payload, |mut held| {
            let qp = held.qp.responder;
            let outcome = responder::read(&mut held, &qp, request, payload);
            outcome
                .map_or_else(|cause| held.conclude(request, cause, payload), |()| Verdict::Executed)
        })
    }

    /// Whether [`Self::read`] would work. Asking changes nothing.
    pub fn allows_read(&'a self, request: &Request) -> bool {
        let Some((_, record)) = self.0.segment.qp(request.dest_qpn) else { return false };
        record.snapshot().is_some_and(|qp| {
            let home = Some(Home { index: 0, record, life: qp.progress.life });
            let held = &mut HeldQp::new(&self.0, record, qp, home);
            responder::read(held, &qp.responder, request, &[]).is_ok()
        })
    }

    #[inline(always)]
    fn hold(&'a self, qpn: Qpn) -> Result<(HeldQp<'a, A>, Held<'a>), Verdict> {
        let (index, record) = self.0.segment.qp(qpn).ok_or(NO_SUCH_QP)?;
        let lock = record.lock.try_lock(self.0.process.member).ok_or(Verdict::Busy)?;
        let qp = record.snapshot().ok_or(NO_SUCH_QP)?;
        let home = Some(Home { index, record, life: qp.progress.life });
        Ok((HeldQp::new(&self.0, record, qp, home), lock))
    }

    #[inline(always)]
    fn with_qp(
        &'a self,
        request: &Request,
        payload: &[AtomicU8],
        action: impl FnOnce(HeldQp<'a, A>) -> Verdict,
    ) -> Verdict {
        match self.hold(request.dest_qpn) {
            Ok((held, _lock)) => action(held),
            Err(Verdict::Busy) => Verdict::Busy,
            Err(_) => self.explain_missing_qp(request, payload),
        }
    }

    #[cold]
    fn explain_missing_qp(&self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        let Execution { process, segment, peer, .. } = self.0;
        let refused = RefusedRequest { request, segment, qp: None, receive: None };
        explain::responder::refused(
            &process.explainer,
            peer(),
            &refused,
            Refusal::NoSuchQp,
            payload,
        );
        NO_SUCH_QP
    }

    /// The connection is the target QP's, but the domain and the queues are the SRQ's.
    #[inline(never)]
    fn execute_xrc(&'a self, request: Request, payload: &[AtomicU8]) -> Verdict {
        let Execution { process, segment, .. } = self.0;
        let Some(record) = process.xrc.target(request.dest_qpn).map(|it| it.record) else {
            return NO_SUCH_QP;
        };
        let srq = segment.qp(request.srqn);
        let held = srq.map(|(_, srq)| srq.lock.try_lock(process.member));
        if matches!(held, Some(None)) {
            return Verdict::Busy;
        }
        let Some(mut qp) = record.snapshot() else { return NO_SUCH_QP };
        let domain = record.domain.load(Ordering::Relaxed);
        let home = srq.and_then(|(index, record)| {
            let Snapshot { identity, progress, .. } = record.snapshot()?;
            let is_in = |state| (identity.transport, progress.state) == (Transport::XrcRecv, state);
            qp.identity = Identity { qpn: request.dest_qpn, ..identity };
            qp.responder.pd = identity.pd;
            // The adapter has failed under the SRQ, and so nothing answers.
            if is_in(QpState::Error) {
                qp.responder.state = QpState::Error;
            }
            let is_open = is_in(QpState::Rtr) && record.domain.load(Ordering::Relaxed) == domain;
            is_open.then_some(Home { index, record, life: progress.life })
        });
        if home.is_none() && !process.xrc.target_exists(request.dest_qpn) {
            return NO_SUCH_QP;
        }
        HeldQp::new(&self.0, record, qp, home).execute(&request, payload)
    }
}
