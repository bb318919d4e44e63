//! What a process remembers for later explanations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use softverbs_os::fabric::{Fabric, MemberId};
use softverbs_os::socket::Connection;
use softverbs_os::sync::Lock;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_shm::segment::Segment;
use softverbs_wire::mad::GSI_QKEY;

use super::failures::FailureCauses;
use crate::journal::ProcessName;
use crate::log::{HANG, Log};

/// How many peers are remembered after their end.
const MOST_EXITED: usize = 256;
/// The topic of all error completions, so that a process with both ends explains a cause once.
pub const COMPLETION: &str = "completion";

/// The process at the other end of a request, on this host.
#[derive(Clone, Copy)]
pub struct PeerView<'a> {
    /// `None` until it has introduced itself.
    pub segment: Option<&'a Segment>,
    pub socket: Option<&'a Connection>,
    pub is_gone: bool,
    /// A request has been executed, in either direction.
    pub had_traffic: bool,
    /// It has executed nothing for so long that unreliable requests no longer wait for it.
    pub is_stalled: bool,
}

impl PeerView<'_> {
    pub(super) fn name(&self) -> Option<ProcessName> {
        let by_socket = || self.socket?.pid().map(ProcessName::unnamed);
        self.segment.map(ProcessName::owner_of).or_else(by_socket)
    }
}

#[derive(Clone)]
pub(super) struct ExitedPeer {
    member: MemberId,
    pub name: Option<ProcessName>,
    pub had_traffic: bool,
}

pub struct Explainer {
    pub(super) log: Arc<Log>,
    fabric: Arc<Fabric>,
    member: MemberId,
    pub causes: FailureCauses,
    exited: Lock<VecDeque<ExitedPeer>>,
    /// The address of the latest address handle that leads nowhere.
    pub(super) unreachable: Lock<Option<AddressVector>>,
    /// Dropped messages, by the code of their refusal.
    drops: [AtomicU32; 256],
    /// A QP that has gone and is still being sent to, with the first time and the latest.
    late_sends: Lock<Option<(Qpn, Instant, Instant)>>,
}

impl Explainer {
    pub fn new(log: &Arc<Log>, fabric: &Arc<Fabric>, member: MemberId) -> Self {
        Self {
            log: log.clone(),
            fabric: fabric.clone(),
            member,
            causes: FailureCauses::default(),
            exited: Lock::default(),
            unreachable: Lock::default(),
            drops: [const { AtomicU32::new(0) }; _],
            late_sends: Lock::default(),
        }
    }

    pub fn note_exit(&self, member: MemberId, peer: PeerView<'_>) {
        let exited = &mut *self.exited.lock();
        exited.truncate(MOST_EXITED - 1);
        exited.push_front(ExitedPeer { member, name: peer.name(), had_traffic: peer.had_traffic });
    }

    #[cold]
    pub fn note_unreachable(&self, address: &AddressVector) {
        *self.unreachable.lock() = Some(*address);
    }

    /// The owner of `qpn`, if that has ended.
    pub(super) fn exited_owner(&self, qpn: Qpn) -> Option<ExitedPeer> {
        let member =
            self.fabric.owner(self.fabric.block_of(qpn)).filter(|&it| it != self.member)?;
        let known = self.exited.lock().iter().find(|it| it.member == member).cloned();
        known.or_else(|| {
            let name = Some(ProcessName::unnamed(self.fabric.pid_of_the_late(member)?));
            Some(ExitedPeer { member, name, had_traffic: false })
        })
    }

    /// Keeps a flood of drops from costing an explanation each.
    pub(super) fn is_worth_a_look(&self, code: u8) -> bool {
        const FLOOD: u32 = 256;
        let earlier = self.drops[usize::from(code)].fetch_add(1, Ordering::Relaxed);
        earlier < FLOOD || earlier.is_multiple_of(FLOOD)
    }

    /// A few messages to a QP that has gone are part of any teardown. True once they go on.
    pub(super) fn is_still_sent_to(&self, gone: Qpn) -> bool {
        let (late_sends, now) = (&mut *self.late_sends.lock(), Instant::now());
        let first = match *late_sends {
            Some((qpn, first, latest)) if qpn == gone && now - latest < HANG => first,
            _ => now,
        };
        *late_sends = Some((gone, first, now));
        now - first >= HANG
    }
}

/// The connection manager repeats its own datagrams, and reports in its own way.
pub(super) fn is_management(request: &Request) -> bool {
    request.transport == Transport::Ud && request.key == GSI_QKEY
}
