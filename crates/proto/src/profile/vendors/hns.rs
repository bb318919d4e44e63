//! The RoCE engine of HiSilicon's Kunpeng 920 (HIP08), which gives programs no UD and no XRC.
//!
//! Sources: rdma-core's `providers/hns`, and Linux's `drivers/infiniband/hw/hns`. The firmware now
//! sets the limits; these are the constants that earlier releases of the driver had for them.

use super::base::*;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const HNS: Profile = Profile {
    name: "hns",
    model: "HiSilicon Kunpeng 920",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("hns_"),
        kernel_driver: "hns3",
        pci_vendor: 0x19e5,
        pci_device: 0xa222,
        vendor_id: 0x19e5,
        vendor_part_id: 0xa222,
        hardware_version: 0x100,
        firmware: "1.8.15", // Guess.
        ..SOFT.identity
    },
    port: Port { width: ONE_LANE, ethernet_gids: 32, ..ETHERNET },
    features: all_of(&[
        Features::RC,
        Features::SRQ,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::REREGISTRATION,
        Features::PARENT_DOMAINS,
        Features::EXTENDED_QP,
        Features::EXTENDED_CQ,
        Features::CQ_MODERATION,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        page_size_cap: 0xfff_f000,
        max_qp: 1 << 20, // Guess.
        max_qp_wr: 32_768,
        max_recv_wr: 32_768,
        max_recv_sge: 64,
        max_sge: 64,
        max_sge_rd: 64,
        max_inline_data: 32,
        max_cq: 1 << 20,
        max_cqe: 1 << 22,
        max_mr: 1 << 20, // Guess.
        max_pd: 1 << 24,
        max_qp_rd_atom: 128,
        max_qp_init_rd_atom: 128,
        max_srq: 1 << 20,
        max_srq_wr: 32_768,
        max_srq_sge: 64,
        num_comp_vectors: 63,
        ..BASIC
    }),
    rounding: Rounding {
        srq: Round::PowerOfTwo,
        min_cqe: 64,
        min_wr: 64,
        lowers_inline_data: true,
        ..POWERS_OF_TWO
    },
    posting: SOFT.posting,
    errors: USUAL_ERRORS,
};
