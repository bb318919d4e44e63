//! Mellanox ConnectX-3, which has RoCE v1 only.
//!
//! Sources: rdma-core's `providers/mlx4`, Linux's `drivers/infiniband/hw/mlx4`, and the output of
//! `ibv_devinfo -v` in issue 5 of claudebarthels/infinity.
//!
//! The hardware rounds a send queue up to a power of two less some spare entries, and reports a
//! `max_mw` of 0 although it has windows.

use super::base::*;
use crate::address::LinkLayer;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const MLX4: Profile = Profile {
    name: "mlx4",
    model: "Mellanox ConnectX-3",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("mlx4_"),
        kernel_driver: "mlx4_core",
        pci_vendor: 0x15b3,
        pci_device: 0x1003,
        vendor_id: 0x02c9,
        vendor_part_id: 4099,
        firmware: "2.33.5100",
        board_id: "MT_1080120023",
        hca_type: "MT4099",
        ..SOFT.identity
    },
    port: Port {
        links: &[LinkLayer::InfiniBand, LinkLayer::Ethernet],
        speed: FDR,
        infiniband_gids: 128, // Guess.
        ethernet_gids: 128,   // Guess.
        gids: gids::V1_ONLY,
        pkeys: 128,
        ..ETHERNET
    },
    features: all_of(&[
        Features::RC,
        Features::UC,
        Features::UD,
        Features::XRC,
        Features::RAW_PACKET,
        Features::SRQ,
        Features::MULTICAST,
        Features::BLOCK_OWN_MULTICAST,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::WINDOWS_1,
        Features::WINDOWS_2,
        Features::REREGISTRATION,
        Features::EXTENDED_CQ,
        Features::CQ_RESIZE,
        Features::CQ_MODERATION,
        Features::TIMESTAMPS,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        page_size_cap: 0xffff_fe00,
        max_msg_sz: 1 << 30, // Guess.
        max_qp: 131_000,
        max_qp_wr: 16_351,
        max_recv_wr: 16_384,
        max_recv_sge: 32,
        max_sge: 32,
        max_sge_rd: 30,
        max_inline_data: 912, // Guess.
        max_cq: 65_408,
        max_cqe: 4_194_303,
        max_mr: 524_032,
        max_mw: 524_032, // Guess.
        max_pd: 32_764,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 128,
        max_res_rd_atom: 2_096_000,
        max_srq: 65_472,
        max_srq_wr: 16_383,
        max_srq_sge: 31,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 248,
        ..BASIC
    }),
    rounding: Rounding {
        cq: Round::PowerOfTwoLessOne,
        receive_queue: Round::PowerOfTwo,
        srq: Round::PowerOfTwoLessOne,
        receive_sge: Round::PowerOfTwo,
        min_inline_data: 28,
        ..EXACT
    },
    posting: UNCHECKED,
    errors: Errors {
        too_many_send_sges: ENOMEM,
        too_many_receive_sges: ENOMEM,
        too_much_inline: ENOMEM,
        vendor: MELLANOX_SYNDROMES,
        ..USUAL_ERRORS
    },
};
