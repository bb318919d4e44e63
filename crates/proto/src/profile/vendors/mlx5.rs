//! NVIDIA ConnectX-6. ConnectX-4 to ConnectX-8 and BlueField have the same driver.
//!
//! Sources: rdma-core's `providers/mlx5`, and the output of `ibv_devinfo -v` in UCX's issues 8229
//! (identity), 8139 (limits) and 10430 (the port on Ethernet).
//!
//! The provider took a request in any state up to rdma-core 39. Later ones refuse a send before RTS,
//! and a receive in RESET. Programs rely on either, so this profile is between the two: a new QP takes
//! requests on its way up, and one that has been moved back to RESET refuses them there.

use super::base::*;
use crate::address::LinkLayer;
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const MLX5: Profile = Profile {
    name: "mlx5",
    model: "NVIDIA ConnectX-6",
    driver: Driver::Mlx5,
    identity: Identity {
        device: Name::Numbered("mlx5_"),
        kernel_driver: "mlx5_core",
        pci_vendor: 0x15b3,
        pci_device: 0x101b,
        vendor_id: 0x02c9,
        vendor_part_id: 4123,
        firmware: "20.29.1016",
        board_id: "MT_0000000223", // Guess.
        hca_type: "MT4123",
        ..SOFT.identity
    },
    port: Port {
        links: &[LinkLayer::InfiniBand, LinkLayer::Ethernet],
        speed: HDR,
        infiniband_gids: 8, // Guess.
        ethernet_gids: 255, // Guess.
        pkeys: 128,
        ..ETHERNET
    },
    features: all_of(&[
        Features::RC,
        Features::UC,
        Features::UD,
        Features::XRC,
        Features::DC,
        Features::RAW_PACKET,
        Features::PACING,
        Features::SRQ,
        Features::TAG_MATCHING,
        Features::MULTICAST,
        Features::BLOCK_OWN_MULTICAST,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::WINDOWS_1,
        Features::WINDOWS_2,
        Features::ON_DEMAND,
        Features::DMABUF,
        Features::NULL_REGION,
        Features::REREGISTRATION,
        Features::PARENT_DOMAINS,
        Features::EXTENDED_QP,
        Features::EXTENDED_CQ,
        Features::CQ_RESIZE,
        Features::CQ_MODERATION,
        Features::TIMESTAMPS,
        Features::DEVICE_MEMORY,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_msg_sz: 1 << 30,
        max_qp: 262_144,
        max_qp_wr: 32_768,
        max_recv_wr: 32_768,
        max_recv_sge: 32,
        max_sge: 30,
        max_sge_rd: 30,
        // For a QP that only sends. A plain RC QP has 828; see `basic_blocks`.
        max_inline_data: 1004,
        max_cq: 1 << 24,
        max_cqe: 4_194_303,
        max_mr: 1 << 24,
        max_mw: 1 << 24,
        max_pd: 1 << 24,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 16,
        max_res_rd_atom: 4_194_304,
        max_srq: 1 << 23,
        max_srq_wr: 32_767,
        max_srq_sge: 31,
        max_mcast_grp: 1 << 21,
        max_mcast_qp_attach: 240,
        max_num_tags: 127, // Guess.
        max_dm_size: 131_072,
        num_comp_vectors: 63,
        ..BASIC
    }),
    rounding: Rounding {
        cq: Round::PowerOfTwoLessOne,
        srq: Round::PowerOfTwoLessOne,
        receive_sge: Round::PowerOfTwo,
        // What a request with one SGE leaves of its last basic block.
        min_inline_data: 60,
        ..POWERS_OF_TWO
    },
    posting: Posting { checks_after_reset: true, ..UNCHECKED },
    errors: Errors {
        too_many_send_sges: ENOMEM,
        too_much_inline: ENOMEM,
        vendor: MELLANOX_SYNDROMES,
        ..USUAL_ERRORS
    },
};
