//! Gives the packet responder the executor that shared memory uses.

use std::convert::Infallible;
use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::as_atomic;
use softverbs_os::thread::Backoff;
use softverbs_proto::ids::{Key, Psn};
use softverbs_proto::region::Region;
use softverbs_proto::responder::{Damage, Refusal, Request, Resources, Responder, admit};
use softverbs_shm::qp::{Progress, QpRecord};
use softverbs_shm::segment::Segment;
use softverbs_wire::packet::Headers;
use softverbs_wire::transport::ResponderHost;

use super::outbox::Outbox;
use crate::carrier::executor::{Executor, break_qp};
use crate::carrier::role::Owner;
use crate::node::Node;
use crate::seam::wire as seam;

/// How often a request waits for a lock that a process of this host holds: a millisecond or so.
const TRIES: usize = 230;

/// The caller holds one of the wire's buffers, which deregistration waits for.
pub(super) fn execute(node: &Node, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
    let executor = Executor { node, segment: &node.segment, role: Owner(node) };
    let mut backoff = Backoff::default();
    for _ in 0..TRIES {
        match executor.execute(request, payload) {
            Ok(verdict) => return verdict.map_err(|(refusal, _)| refusal),
            Err(_) => backoff.pause(),
        }
    }
    // This has no answer, so the packet counts as lost.
    Err(Refusal::NotReady)
}

/// Makes the record agree with the packet responder, which keeps the sequence.
pub fn expect(record: &QpRecord, expected_psn: Psn) {
    record.update(|old| {
        (old.expected_psn != expected_psn).then_some(Progress { expected_psn, ..old })
    });
}

pub struct Target<'a, 'b> {
    pub node: &'a Node,
    pub record: &'a QpRecord,
    pub outbox: &'a mut Outbox<'b>,
}

impl ResponderHost for Target<'_, '_> {
    fn execute(&mut self, request: &Request, payload: &mut [u8]) -> Result<(), Refusal> {
        expect(self.record, request.psn);
        execute(self.node, request, as_atomic(payload))
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        expect(self.record, request.psn);
        let fill = |payload: &mut [u8]| execute(self.node, request, as_atomic(payload));
        self.outbox.push(headers, request.len as usize, fill)
    }

    fn allows(&mut self, request: &Request) -> bool {
        self.record.snapshot().is_some_and(|qp| {
            let qp = Responder { expected_psn: request.psn, ..qp.responder };
            admit(request, &qp, &mut Regions(&self.node.segment)).is_ok()
        })
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        seam::misframed(self.node, request, refusal);
        if let Damage::Qp(event) = refusal.damage(request) {
            break_qp(&self.node.segment, request.dest_qpn, Some(event));
        }
    }

    fn send(&mut self, headers: &Headers) {
        let Ok(()) = self.outbox.push(headers, 0, |_| Ok::<_, Infallible>(()));
    }
}

/// All that a read needs.
struct Regions<'a>(&'a Segment);

impl Resources for Regions<'_> {
    fn region(&self, key: Key) -> Option<Region> {
        self.0.region(key)
    }

    fn receive(&mut self) -> Option<u64> {
        None
    }
}
