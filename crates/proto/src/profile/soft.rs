//! The default adapter, which has all that the engine can do apart from vendors' own interfaces.

use super::features::Features;
use super::model::errno::{EINVAL, ENOMEM};
use super::model::{Driver, Errors, Identity, Limits, Port, Posting, Profile, Round, Rounding};
use super::name::Name;
use crate::address::{Architecture, LinkLayer, Mtu};
use crate::attributes::VENDOR_ID;
use crate::gids;
use crate::limits::*;

pub const SOFT: Profile = Profile {
    name: "soft",
    model: "softverbs' own adapter",
    driver: Driver::Soft,
    identity: Identity {
        device: Name::Numbered("soft"),
        kernel_driver: "",
        pci_vendor: 0,
        pci_device: 0,
        vendor_id: VENDOR_ID,
        vendor_part_id: 1,
        hardware_version: 0,
        firmware: env!("CARGO_PKG_VERSION"),
        board_id: "",
        hca_type: "",
        node_type: 1,
        transport_type: 0,
    },
    port: Port {
        number: 1,
        count: 1,
        links: &[LinkLayer::InfiniBand, LinkLayer::Ethernet],
        architecture: Architecture::InfiniBand,
        is_up: true,
        max_mtu: Mtu::MAX,
        ethernet_mtu: Mtu::MAX,
        // Four lanes of EDR.
        width: 2,
        speed: 32,
        infiniband_gids: 8,
        ethernet_gids: 8,
        gids: gids::FORGIVING,
        pkeys: 1,
    },
    features: Features::all().difference(
        Features::DC.union(Features::SRD).union(Features::RAW_PACKET).union(Features::DMABUF),
    ),
    limits: Limits {
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        max_msg_sz: MAX_MESSAGE,
        max_qp: MAX_QP,
        max_qp_wr: MAX_WR,
        max_recv_wr: MAX_WR,
        max_recv_sge: MAX_SGE,
        max_sge: MAX_SGE,
        max_sge_rd: MAX_SGE,
        max_inline_data: MAX_INLINE,
        max_cq: MAX_CQ,
        max_cqe: MAX_CQE,
        max_mr: MAX_MR,
        max_mw: MAX_MR,
        max_pd: MAX_PD,
        max_ah: MAX_AH,
        max_qp_rd_atom: MAX_RD_ATOMIC as u32,
        max_qp_init_rd_atom: MAX_RD_ATOMIC as u32,
        max_res_rd_atom: MAX_RD_ATOMIC as u32 * MAX_QP,
        max_srq: MAX_SRQ,
        max_srq_wr: MAX_WR,
        max_srq_sge: MAX_SGE,
        max_mcast_grp: MAX_MULTICAST_ATTACHMENTS,
        max_mcast_qp_attach: MAX_MULTICAST_ATTACHMENTS,
        max_num_tags: MAX_TAGS,
        max_dm_size: MAX_DEVICE_MEMORY,
        // All vectors are the same here, but programs pick one by thread or by processor.
        num_comp_vectors: 64,
    },
    rounding: Rounding {
        // Adapters round up, and programs come to depend on the slack.
        cq: Round::PowerOfTwoLessOne,
        send_queue: Round::Exact,
        receive_queue: Round::Exact,
        srq: Round::Exact,
        receive_sge: Round::Exact,
        min_cqe: 1,
        min_wr: 0,
        min_inline_data: MIN_INLINE,
        lowers_inline_data: false,
    },
    posting: Posting { checks_state: true, checks_after_reset: true, checks_transport: true },
    errors: Errors {
        queue_full: ENOMEM,
        too_many_send_sges: ENOMEM,
        too_many_receive_sges: EINVAL,
        too_much_inline: ENOMEM,
        bad_opcode: EINVAL,
        vendor: &[],
    },
};
