//! The checks on single calls and requests.

use softverbs_os::mapping::page_size;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::ids::{Lid, Qpn};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState};
use softverbs_proto::work::{Opcode, Payload, SendFlags, Sge};

use super::overlaps::RemoteBytes;
use super::report::report;
use crate::log::Log;

/// A request that a QP has taken.
pub struct PostedSend<'a> {
    pub qpn: Qpn,
    pub attr: &'a QpAttr,
    /// The sizes that the program asked for, which may be less than were granted.
    pub requested: QpCap,
    /// Its place among all requests of its QP.
    pub number: u32,
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub payload: Payload<'a>,
    pub dest_qpn: Qpn,
    /// Its QP keeps no order among its requests or their completions.
    pub is_unordered: bool,
    /// `None` if it names no memory at its target.
    pub remote: Option<RemoteBytes>,
}

impl PostedSend<'_> {
    #[cold]
    pub fn check(&self, log: &Log) {
        let Self { qpn, wr_id, opcode, .. } = *self;
        let what = || format!("{opcode} (wr_id {wr_id}) on QP {qpn}");
        if matches!(self.attr.state, QpState::Reset | QpState::Init | QpState::Rtr) {
            let why = format!(
                "the QP is in {}, and most providers refuse that, mlx5's too since rdma-core 40; move \
                 it to RTS first",
                self.attr.state
            );
            report(log, what(), why);
        }
        let QpCap { max_inline_data, max_send_sge, .. } = self.requested;
        match self.payload {
            Payload::Inline(pieces) => {
                let len: usize = pieces.iter().map(|piece| piece.len()).sum();
                if len > max_inline_data as usize {
                    let why = format!(
                        "it has {len} bytes of inline data, but the QP asked for max_inline_data \
                         {max_inline_data}, and not every adapter grants more; ask for what is used"
                    );
                    report(log, what(), why);
                }
            }
            Payload::Registered(sges) => {
                check_sges(log, sges, ("max_send_sge", max_send_sge), what)
            }
        }
        if opcode.returns_data() && self.attr.max_rd_atomic == 0 && !self.is_unordered {
            let why = "the QP's max_rd_atomic (rdma_cm's initiator_depth) is 0, with which some \
                       adapters never send a read or an atomic; make it at least 1";
            report(log, what(), why.into());
        }
    }
}

/// A QP that asked for these sizes, or else an SRQ, has taken a receive.
#[cold]
pub fn posted_receive(log: &Log, qp: Option<(Qpn, QpCap)>, wr_id: u64, sges: &[Sge]) {
    let Some((qpn, requested)) = qp else {
        let what = || format!("a receive (wr_id {wr_id}) on an SRQ");
        return check_sges(log, sges, ("max_sge", u32::MAX), what);
    };
    let what = || format!("a receive (wr_id {wr_id}) on QP {qpn}");
    check_sges(log, sges, ("max_recv_sge", requested.max_recv_sge), what);
}

/// A QP in the RESET state has taken a receive.
#[cold]
pub fn posted_in_reset(log: &Log, qpn: Qpn, wr_id: u64) {
    let why = "the QP is in RESET, and most providers refuse that, mlx5's too since rdma-core 40; move it \
               to INIT first";
    report(log, format!("a receive (wr_id {wr_id}) on QP {qpn}"), why.into());
}

fn check_sges(log: &Log, sges: &[Sge], (field, most): (&str, u32), what: impl Fn() -> String) {
    if sges.iter().any(|sge| sge.length == 0) {
        let why = "it has a zero-length SGE, which some adapters take for 2 GiB; leave that out, \
                   with num_sge 0 for an empty message";
        report(log, what(), why.into());
    } else if sges.len() > most as usize {
        let why = format!(
            "num_sge is {}, but the QP asked for {field} {most}, and not every adapter grants \
             more; ask for what is used",
            sges.len()
        );
        report(log, what(), why);
    }
}

/// A QP has taken the part of `attr` that `mask` names.
#[cold]
pub fn modified(log: &Log, adapter: Adapter, qpn: Qpn, attr: &QpAttr, mask: AttrMask) {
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
            report(log, what(), why);
        }
    }
    if mask.contains(AttrMask::AV) {
        addressed(log, adapter, &attr.address, what());
    }
}

#[cold]
pub fn addressed(log: &Log, adapter: Adapter, address: &AddressVector, what: String) {
    // That of a DC target has no destination at all.
    let has_gid = address.grh.is_some_and(|grh| grh.dgid != Default::default());
    if adapter.link == LinkLayer::InfiniBand && address.dlid == Lid(0) && has_gid {
        let why = "the address has a GID but dlid 0, and InfiniBand switches forward by LID; set \
                   dlid too, or run a program for RoCE with --link ethernet";
        report(log, what, why.into());
    }
}

/// The memory at `address` has been registered, for requests to name from `iova` on.
#[cold]
pub fn registered(log: &Log, address: u64, iova: u64) {
    if !(address ^ iova).is_multiple_of(page_size() as u64) {
        let why = format!(
            "the iova {iova:#x} and the address {address:#x} lie at different offsets of their \
             pages, which Linux refuses; align them alike"
        );
        report(log, "ibv_reg_mr_iova".into(), why);
    }
}
