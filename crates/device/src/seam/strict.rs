//! `--strict`: finds what works here, but not on all hardware.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{Shareable, read_bytes};
use softverbs_os::memory;
use softverbs_os::run::{self, STRICT_TOPIC};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::ids::{Lid, Psn, Qpn};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap};
use softverbs_proto::work::{SendFlags, Sge, Status};
use softverbs_shm::qp::Identity;

use super::voice::Finding;
use crate::node::Node;
use crate::node::completions::{Credit, Entries};
use crate::qp::Core;
use crate::{Payload, SendRequest};

fn object(node: &Node, what: String, why: String) {
    let finding = Finding { topic: "strict", what: format!("strict: {what}"), why };
    if finding.record(Some(node)) {
        finding.say();
        let _ = run::report(&node.settings, STRICT_TOPIC, &finding.to_string());
    }
}

/// The QP has taken `request`.
#[cold]
pub fn posted_send(node: &Node, qp: &Core, request: &SendRequest<'_>) {
    if !node.settings.strict {
        return;
    }
    let (identity, wr_id) = (&qp.setup.identity, request.wr_id);
    let what = || format!("{} (wr_id {wr_id}) on QP {}", request.opcode, identity.qpn);
    let QpCap { max_inline_data, max_send_sge, .. } = qp.setup.requested;
    let mut buffers = None;
    match request.payload {
        Payload::Inline(pieces) => {
            let len: usize = pieces.iter().map(|piece| piece.len()).sum();
            if len > max_inline_data as usize {
                let why = format!(
                    "it has {len} bytes of inline data, but the QP asked for max_inline_data \
                     {max_inline_data}, and not every adapter grants more; ask for what is used"
                );
                object(node, what(), why);
            }
        }
        Payload::Registered(sges) => {
            check_sges(node, sges, ("max_send_sge", max_send_sge), what);
            if !request.opcode.returns_data() {
                buffers = Buffers::note(node, identity.qpn, sges);
            }
        }
    }
    if request.opcode.returns_data() && qp.attr().max_rd_atomic == 0 {
        let why = "the QP's max_rd_atomic (rdma_cm's initiator_depth) is 0, with which some \
                   adapters never send a read or an atomic; make it at least 1";
        object(node, what(), why.into());
    }
    let signalled = qp.setup.signal_all || request.flags.contains(SendFlags::SIGNALED);
    let number = qp.posted().wrapping_sub(1);
    with_audit(node, qp.setup.send_cq, |audit| {
        audit.change(identity.qpn, |account| {
            account.send(Sent { number, wr_id, signalled, buffers })
        });
    });
}

/// A QP, or else an SRQ, has taken a receive.
#[cold]
pub fn posted_receive(node: &Node, qp: Option<(&Identity, QpCap)>, wr_id: u64, sges: &[Sge]) {
    if !node.settings.strict {
        return;
    }
    let Some((identity, requested)) = qp else {
        let what = || format!("a receive (wr_id {wr_id}) on an SRQ");
        return check_sges(node, sges, ("max_sge", u32::MAX), what);
    };
    let what = || format!("a receive (wr_id {wr_id}) on QP {}", identity.qpn);
    check_sges(node, sges, ("max_recv_sge", requested.max_recv_sge), what);
    with_audit(node, identity.receive_cq, |audit| {
        audit.change(identity.qpn, |account| account.receives += 1);
    });
}

fn check_sges(node: &Node, sges: &[Sge], (field, most): (&str, u32), what: impl Fn() -> String) {
    if sges.iter().any(|sge| sge.length == 0) {
        let why = "it has a zero-length SGE, which some adapters take for 2 GiB; leave that out, \
                   with num_sge 0 for an empty message";
        object(node, what(), why.into());
    } else if sges.len() > most as usize {
        let why = format!(
            "num_sge is {}, but the QP asked for {field} {most}, and not every adapter grants \
             more; ask for what is used",
            sges.len()
        );
        object(node, what(), why);
    }
}

/// A QP has taken the part of `attr` that `mask` names.
#[cold]
pub fn modified(node: &Node, adapter: Adapter, qpn: Qpn, attr: &QpAttr, mask: AttrMask) {
    let what = || format!("ibv_modify_qp on QP {qpn}");
    let narrow = [
        (AttrMask::RETRY_CNT, "retry_cnt", attr.retry_cnt, 7),
        (AttrMask::RNR_RETRY, "rnr_retry", attr.rnr_retry, 7),
        (AttrMask::MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer, 31),
    ];
    for (flag, field, value, most) in narrow {
        if mask.contains(flag) && value > most {
            let why = format!(
                "{field} is {value}, which adapters cut to its low bits or refuse; the most is {most}"
            );
            object(node, what(), why);
        }
    }
    if mask.contains(AttrMask::AV) {
        addressed(node, adapter, &attr.address, what());
    }
}

#[cold]
pub fn addressed(node: &Node, adapter: Adapter, address: &AddressVector, what: String) {
    if adapter.link == LinkLayer::InfiniBand && address.dlid == Lid(0) && address.grh.is_some() {
        let why = "the address has a GID but dlid 0, and InfiniBand switches forward by LID; set \
                   dlid too, or run a program for RoCE with --link ethernet";
        object(node, what, why.into());
    }
}

fn with_audit(node: &Node, cq: u32, action: impl FnOnce(&mut Audit)) {
    if let Some(audit) = &mut node.cqs.at(cq).state.lock().audit {
        action(audit);
        audit.check_room(node, audit.owed);
    }
}

/// The work that a CQ has yet to deliver the completions of.
pub struct Audit {
    cq: u32,
    /// The entries that the program asked for.
    pub requested: u32,
    accounts: HashMap<Qpn, Account>,
    /// The sum of what the accounts owe.
    owed: usize,
}

#[derive(Default)]
struct Account {
    sends: VecDeque<Sent>,
    signalled: usize,
    /// Below zero if the QP uses an SRQ, or a completion is polled before its post has returned.
    receives: isize,
}

struct Sent {
    /// Its place among all requests of its QP.
    number: u32,
    wr_id: u64,
    signalled: bool,
    buffers: Option<Buffers>,
}

impl Account {
    fn owed(&self) -> usize {
        self.signalled + self.receives.max(0) as usize
    }

    fn send(&mut self, sent: Sent) {
        // A batch that was taken back has left its numbers behind.
        while let Some(stale) = self.sends.pop_back_if(|it| !precedes(it.number, sent.number)) {
            self.signalled -= usize::from(stale.signalled);
        }
        self.signalled += usize::from(sent.signalled);
        self.sends.push_back(sent);
    }

    fn retire(&mut self, upto: u32, mut each: impl FnMut(Sent)) {
        while let Some(sent) = self.sends.pop_front_if(|it| precedes(it.number, upto)) {
            self.signalled -= usize::from(sent.signalled);
            each(sent);
        }
    }
}

fn precedes(earlier: u32, later: u32) -> bool {
    later.wrapping_sub(earlier).cast_signed() > 0
}

impl Audit {
    pub fn new(node: &Node, cq: u32, requested: u32) -> Option<Box<Self>> {
        let audit = || Self { cq, requested, accounts: HashMap::new(), owed: 0 };
        node.settings.strict.then(|| Box::new(audit()))
    }

    fn change(&mut self, qpn: Qpn, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(qpn).or_default();
        self.owed -= account.owed();
        change(account);
        self.owed += account.owed();
    }

    /// The QP's work will never complete.
    pub fn forget(&mut self, qpn: Qpn) {
        self.owed -= self.accounts.remove(&qpn).map_or(0, |account| account.owed());
    }

    /// The program is about to poll the first `count` of the CQ's `entries`.
    #[cold]
    pub fn polled(&mut self, node: &Node, entries: &Entries, count: usize) {
        self.check_room(node, entries.len());
        for (completion, credit) in entries.iter().take(count) {
            self.change(completion.qpn, |account| match *credit {
                Credit::Sends { upto, .. } => account.retire(upto, |sent| {
                    if completion.status == Status::Success {
                        sent.check_unchanged(node, completion.qpn);
                    }
                }),
                Credit::Receive { .. } => account.receives -= 1,
                _ => {}
            });
        }
    }

    fn check_room(&self, node: &Node, needed: usize) {
        if needed > self.requested as usize {
            let why = format!(
                "it was created with cqe {}, but {needed} receives and signalled sends are \
                 outstanding, and would overrun it if they completed together; make it larger",
                self.requested
            );
            object(node, format!("CQ {} is too small", self.cq), why);
        }
    }
}

/// What a request's buffers held when it was posted.
struct Buffers {
    sges: Box<[Sge]>,
    checksum: u32,
    arrivals: (Psn, u64),
}

impl Buffers {
    fn note(node: &Node, qpn: Qpn, sges: &[Sge]) -> Option<Self> {
        let (identity, arrivals) = arrivals(node, qpn)?;
        Some(Self { sges: sges.into(), checksum: checksum(node, &identity, sges)?, arrivals })
    }
}

impl Sent {
    fn check_unchanged(&self, node: &Node, qpn: Qpn) {
        let Some((then, (identity, now))) = self.buffers.as_ref().zip(arrivals(node, qpn)) else {
            return;
        };
        // A reply shows as surely as a completion that the adapter is done with the buffer.
        if now == then.arrivals
            && checksum(node, &identity, &then.sges).is_some_and(|sum| sum != then.checksum)
        {
            let what = format!("a request (wr_id {}) on QP {qpn}", self.wr_id);
            let why = format!(
                "its send buffer at {:#x} was changed before its completion was polled, and an \
                 adapter may read it until then; wait for the completion, or send it inline",
                then.sges.first().map_or(0, |sge| sge.addr)
            );
            object(node, what, why);
        }
    }
}

/// A QP, and something that changes whenever a request arrives at it.
fn arrivals(node: &Node, qpn: Qpn) -> Option<(Identity, (Psn, u64))> {
    let qp = node.segment.qp(qpn)?.1.snapshot()?;
    let queue = node.segment.receive_queue(qp.identity.receive_queue);
    let consumed = queue.map_or(0, |queue| queue.posts().saturating_sub(queue.len()));
    Some((qp.identity, (qp.progress.expected_psn, consumed)))
}

/// `None` if the memory is not registered, or not there.
fn checksum(node: &Node, qp: &Identity, sges: &[Sge]) -> Option<u32> {
    const STEP: usize = 1024;
    let (shared, mut bytes) = (<[AtomicU8; STEP]>::zeroed(), [0; STEP]);
    let mut hasher = crc32fast::Hasher::new();
    for sge in sges.iter().filter(|sge| sge.length > 0) {
        let region = node.segment.region(sge.lkey)?;
        for offset in (0..sge.length as usize).step_by(STEP) {
            let len = STEP.min(sge.length as usize - offset);
            let address = sge.addr.wrapping_add(offset as u64);
            let address = region.translate(qp.pd, Default::default(), address, len as u32).ok()?;
            // SAFETY: the range is registered. Should that end meanwhile, the load is guarded.
            unsafe { memory::load(&shared[..len], address) }.ok()?;
            read_bytes(&mut bytes, &shared[..len]);
            hasher.update(&bytes[..len]);
        }
    }
    Some(hasher.finalize())
}
