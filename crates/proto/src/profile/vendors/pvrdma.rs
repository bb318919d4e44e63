//! VMware's paravirtual RDMA adapter.
//!
//! Sources: rdma-core's `providers/vmw_pvrdma`, and Linux's `drivers/infiniband/hw/vmw_pvrdma`. The
//! hypervisor sets the limits, and no output of it was found, so they are guesses.

use super::base::*;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const PVRDMA: Profile = Profile {
    name: "pvrdma",
    model: "VMware paravirtual RDMA",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("vmw_pvrdma"),
        kernel_driver: "vmw_pvrdma",
        pci_vendor: 0x15ad,
        pci_device: 0x0820,
        vendor_id: 0x15ad,
        vendor_part_id: 0x0820,
        firmware: "3.0.000", // Guess.
        ..SOFT.identity
    },
    port: Port {
        ethernet_gids: 6, // Guess.
        gids: gids::V2_ONLY,
        ..ETHERNET
    },
    features: all_of(&[
        Features::RC,
        Features::UD,
        Features::SRQ,
        Features::ATOMICS,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_qp: 32_768,    // Guess.
        max_qp_wr: 1024,   // Guess.
        max_recv_wr: 1024, // Guess.
        max_recv_sge: 16,  // Guess.
        max_sge: 16,       // Guess.
        max_sge_rd: 16,    // Guess.
        max_inline_data: 0,
        max_cq: 4096,             // Guess.
        max_cqe: 262_144,         // Guess.
        max_mr: 262_144,          // Guess.
        max_pd: 4096,             // Guess.
        max_qp_rd_atom: 16,       // Guess.
        max_qp_init_rd_atom: 128, // Guess.
        max_srq: 4096,            // Guess.
        max_srq_wr: 1024,         // Guess.
        max_srq_sge: 16,          // Guess.
        num_comp_vectors: 1,
        ..BASIC
    }),
    rounding: Rounding { srq: Round::PowerOfTwo, lowers_inline_data: true, ..POWERS_OF_TWO },
    posting: SOFT.posting,
    errors: USUAL_ERRORS,
};
