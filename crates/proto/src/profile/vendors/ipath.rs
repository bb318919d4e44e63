//! QLogic TrueScale QLE7340, whose verbs run in the kernel.
//!
//! Sources: rdma-core's `providers/ipathverbs`, and Linux's `drivers/infiniband/hw/qib` and
//! `drivers/infiniband/sw/rdmavt`. The limits are the defaults of the module's parameters.

use super::base::*;
use crate::address::LinkLayer;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const IPATH: Profile = Profile {
    name: "ipath",
    model: "QLogic TrueScale QLE7340",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("qib"),
        kernel_driver: "ib_qib",
        pci_vendor: 0x1077,
        pci_device: 0x7322,
        vendor_id: 0x1175,
        vendor_part_id: 0x7322,
        hardware_version: 2,
        firmware: "0.0.0",              // Guess.
        board_id: "InfiniPath_QLE7340", // Guess.
        hca_type: "InfiniPath_QLE7340",
        ..SOFT.identity
    },
    port: Port {
        links: &[LinkLayer::InfiniBand],
        speed: QDR,
        infiniband_gids: 5,
        pkeys: 4, // Guess.
        ..SOFT.port
    },
    features: all_of(&[
        Features::RC,
        Features::UC,
        Features::UD,
        Features::SRQ,
        Features::SRQ_RESIZE,
        Features::MULTICAST,
        Features::ATOMICS,
        Features::CQ_RESIZE,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        page_size_cap: 0x1000,
        max_qp: 16_384,
        max_qp_wr: 16_383,
        max_recv_wr: 16_383,
        max_recv_sge: 96,
        max_sge: 96,
        max_sge_rd: 96,
        max_inline_data: 0,
        max_cq: 131_071,
        max_cqe: 196_607,
        max_mr: 65_536, // Guess.
        max_pd: 65_535,
        max_ah: 65_535,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 255,
        max_srq: 1024,
        max_srq_wr: 131_071,
        max_srq_sge: 128,
        max_mcast_grp: 16_384,
        max_mcast_qp_attach: 16,
        num_comp_vectors: 1,
        ..BASIC
    }),
    rounding: Rounding { lowers_inline_data: true, ..EXACT },
    posting: SOFT.posting,
    errors: USUAL_ERRORS,
};
