//! Alibaba Cloud's Elastic RDMA adapter, in its RoCE v2 mode. softverbs has no iWARP.
//!
//! Sources: rdma-core's `providers/erdma`, and Linux's `drivers/infiniband/hw/erdma`. The guesses
//! are figures that the firmware sets.

use super::base::*;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;
use crate::work::Status;

pub const ERDMA: Profile = Profile {
    name: "erdma",
    model: "Alibaba Cloud Elastic RDMA",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("erdma_"),
        kernel_driver: "erdma",
        pci_vendor: 0x1ded,
        pci_device: 0x107f,
        vendor_id: 0x1ded,
        vendor_part_id: 0x107f,
        firmware: "0.2.0",
        ..SOFT.identity
    },
    port: Port {
        ethernet_gids: 16, // Guess.
        gids: gids::V2_ONLY,
        ..ETHERNET
    },
    features: all_of(&[
        Features::RC,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_mr_size: 1 << 36, // Guess.
        page_size_cap: 0x7fff_f000,
        max_qp: 131_071, // Guess.
        max_qp_wr: 8192,
        max_recv_wr: 32_768, // Guess.
        max_recv_sge: 1,
        max_sge: 6,
        max_sge_rd: 1,
        max_inline_data: 96,
        max_cq: 262_143,  // Guess.
        max_cqe: 1 << 20, // Guess.
        max_mr: 262_144,  // Guess.
        max_pd: 131_072,
        max_qp_rd_atom: 128,
        max_qp_init_rd_atom: 128,
        max_res_rd_atom: 1 << 24, // Guess.
        num_comp_vectors: 31,     // Guess.
        ..BASIC
    }),
    rounding: Rounding { min_cqe: 64, ..POWERS_OF_TWO },
    posting: ANY_STATE,
    errors: Errors {
        queue_full: -ENOMEM,
        too_many_send_sges: -EINVAL,
        too_many_receive_sges: -EINVAL,
        too_much_inline: -EINVAL,
        bad_opcode: -EINVAL,
        vendor: &[(Status::LocalOperationError, 0x20), (Status::LocalProtectionError, 0x30)],
    },
};
