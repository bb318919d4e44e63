//! `--strict`: finds what works here, but not on all hardware.

mod audit;
mod buffers;
pub mod orphans;

use softverbs_os::mapping::page_size;
use softverbs_os::run::{self, STRICT_TOPIC};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::ids::{Lid, Qpn};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap};
use softverbs_proto::work::{SendFlags, Sge};
use softverbs_shm::qp::Identity;

use super::voice::Finding;
use crate::node::Node;
use crate::qp::Core;
use crate::{Context, Payload, SendRequest};
pub use audit::Audit;
use audit::Sent;
use buffers::Buffers;

fn object(node: &Node, what: String, why: String) {
    let finding = Finding { topic: "strict", what: format!("strict: {what}"), why };
    if finding.record(Some(node)) {
        finding.say();
        let _ = run::report(&node.settings, STRICT_TOPIC, &finding.to_string());
    }
}

impl Context {
    /// For what the connection manager finds. It does nothing without `--strict`.
    #[cold]
    pub fn report_if_strict(&self, what: String, why: &str) {
        if self.shared.node.settings.strict {
            object(&self.shared.node, what, why.into());
        }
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
                let target = request.datagram.map_or(qp.attr().dest_qpn, |datagram| datagram.qpn);
                buffers = Buffers::note(node, identity.qpn, target, sges);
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
    let sent = Sent { number, wr_id, signalled, buffers };
    audit::note_send(node, qp.setup.send_cq, identity.qpn, sent);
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
    audit::note_receive(node, identity.receive_cq, identity.qpn);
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

/// The memory at `address` has been registered, for requests to name from `iova` on.
#[cold]
pub fn registered(node: &Node, address: u64, iova: u64) {
    if !(address ^ iova).is_multiple_of(page_size() as u64) {
        let why = format!(
            "the iova {iova:#x} and the address {address:#x} lie at different offsets of their \
             pages, which Linux refuses; align them alike"
        );
        object(node, "ibv_reg_mr_iova".into(), why);
    }
}
