//! Finds the QP that a request names, and locks it for the responder.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_engine::responder;
use softverbs_observe::explain::{self, PeerView, RefusedRequest};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Refusal, Request, Responder};
use softverbs_shm::lock::Held;
use softverbs_shm::qp::{Identity, QpRecord, Snapshot};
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
                return dc::execute(held, None, request, payload);
            }
            held.execute(request, payload)
        })
    }

    /// The same for a DC initiator on another host, which `initiator` stands for.
    pub fn execute_for(
        &'a self,
        initiator: &'a QpRecord,
        request: &Request,
        payload: &[AtomicU8],
    ) -> Verdict {
        self.with_qp(request, payload, |held| dc::execute(held, Some(initiator), request, payload))
    }

    /// `None` if there is no such QP, or another executor has it.
    #[inline(always)]
    pub fn lock_qp(&'a self, qpn: Qpn) -> Option<LockedQp<'a, A>> {
        self.hold(qpn).ok().map(|(held, _lock)| LockedQp { held, qpn, _lock })
    }

    /// Fetches part of a read that [`Self::execute`] has accepted.
    pub fn read(&'a self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        let read = |mut held: HeldQp<'a, A>| {
            let qp = reading(&held, request);
            let outcome = responder::read(&mut held, &qp, request, payload);
            outcome
                .map_or_else(|cause| held.conclude(request, cause, payload), |()| Verdict::Executed)
        };
        match request.transport {
            Transport::XrcSend => self.with_target(request, read),
            _ => self.with_qp(request, payload, read),
        }
    }

    /// Whether [`Self::read`] would work. Asking changes nothing.
    pub fn allows_read(&'a self, request: &Request) -> bool {
        let held = match request.transport {
            Transport::XrcSend => self.find_target(request),
            _ => self.0.segment.qp(request.dest_qpn).and_then(|(index, record)| {
                let qp = record.snapshot()?;
                let home = Some(Home { index, record, life: qp.progress.life });
                Some(HeldQp::new(&self.0, record, qp, home))
            }),
        };
        held.is_some_and(|mut held| {
            let qp = reading(&held, request);
            responder::read(&mut held, &qp, request, &[]).is_ok()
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

    #[inline(never)]
    fn execute_xrc(&'a self, request: Request, payload: &[AtomicU8]) -> Verdict {
        self.with_target(&request, |held| held.execute(&request, payload))
    }

    /// Locks the SRQ that an XRC request names.
    #[inline(always)]
    fn with_target(
        &'a self,
        request: &Request,
        action: impl FnOnce(HeldQp<'a, A>) -> Verdict,
    ) -> Verdict {
        let Execution { process, segment, .. } = self.0;
        let held = segment.qp(request.srqn).map(|(_, srq)| srq.lock.try_lock(process.member));
        if matches!(held, Some(None)) {
            return Verdict::Busy;
        }
        self.find_target(request).map_or(NO_SUCH_QP, action)
    }

    /// The connection is the target QP's, but the domain and the queues are the SRQ's.
    #[inline(always)]
    fn find_target(&'a self, request: &Request) -> Option<HeldQp<'a, A>> {
        let Execution { process, segment, .. } = self.0;
        let record = process.xrc.target(request.dest_qpn)?.record;
        let (srq, mut qp) = (segment.qp(request.srqn), record.snapshot()?);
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
        let exists = home.is_some() || process.xrc.target_exists(request.dest_qpn);
        exists.then(|| HeldQp::new(&self.0, record, qp, home))
    }
}

/// An RC QP that stays locked from one request to the next.
pub struct LockedQp<'a, A> {
    held: HeldQp<'a, A>,
    qpn: Qpn,
    _lock: Held<'a>,
}

impl<A: Access> LockedQp<'_, A> {
    /// Executes an RC request if nothing stands in its way, and returns whether it did. Otherwise
    /// the caller goes on to [`Executor::execute`], which repeats the checks and acts on their
    /// outcome. Without that second half, the request and the QP can stay in registers.
    #[inline(always)]
    pub fn try_execute(&mut self, request: &Request, payload: &[AtomicU8]) -> bool {
        let (qp, held) = (self.held.qp.responder, &mut self.held);
        let is_executed = request.dest_qpn == self.qpn
            && !(held.qp.identity.matches_tags && request.opcode.is_send())
            && responder::execute(held, &qp, request, payload).is_ok();
        if is_executed {
            (held.qp.responder.expected_psn, held.receive) = (request.next_psn(), None);
            held.qp.progress.established = true;
        }
        is_executed
    }
}

/// The QP as a read sees it. Any initiator is a DC target's peer.
fn reading<A>(held: &HeldQp<'_, A>, request: &Request) -> Responder {
    let qp = held.qp.responder;
    Responder { peer: if qp.transport == Transport::Dct { request.src_qpn } else { qp.peer }, ..qp }
}
