//! The Microsoft Azure Network Adapter.
//!
//! Sources: rdma-core's `providers/mana`, and Linux's `drivers/infiniband/hw/mana`. The firmware sets
//! the limits, and no output of it was found, so they are guesses. Its raw packet QPs are left out,
//! since only DPDK's driver can post to them.

use super::base::*;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;
use crate::work::Status;

pub const MANA: Profile = Profile {
    name: "mana",
    model: "Microsoft Azure Network Adapter",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("mana_"),
        kernel_driver: "mana",
        pci_vendor: 0x1414,
        pci_device: 0x00ba,
        vendor_id: 0x1414,
        vendor_part_id: 0x00ba,
        firmware: "0.0.0", // Guess.
        ..SOFT.identity
    },
    port: Port { speed: HDR, ethernet_gids: 16, gids: gids::V2_ONLY, ..ETHERNET },
    features: all_of(&[
        Features::RC,
        Features::DMABUF,
        Features::PARENT_DOMAINS,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_qp: 16_384,      // Guess.
        max_qp_wr: 16_384,   // Guess.
        max_recv_wr: 16_384, // Guess.
        max_recv_sge: 15,    // Guess.
        max_sge: 30,         // Guess.
        max_sge_rd: 15,      // Guess.
        max_inline_data: 0,
        max_cq: 16_384,           // Guess.
        max_cqe: 16_384,          // Guess.
        max_mr: 262_144,          // Guess.
        max_pd: 16_384,           // Guess.
        max_qp_rd_atom: 16,       // Guess.
        max_qp_init_rd_atom: 16,  // Guess.
        max_res_rd_atom: 262_144, // Guess.
        ..BASIC
    }),
    rounding: Rounding { lowers_inline_data: true, ..EXACT },
    posting: SOFT.posting,
    errors: Errors {
        vendor: &[
            (Status::LocalLengthError, 0x102),
            (Status::RemoteInvalidRequest, 0x003),
            (Status::RemoteAccessError, 0x162),
            (Status::RemoteOperationError, 0x163),
            (Status::RnrRetryExceeded, 0x164),
            (Status::RetryExceeded, 0x1c6),
            (Status::LocalProtectionError, 0x207),
            (Status::LocalOperationError, 0x215),
            (Status::Flushed, 0xfff),
        ],
        ..USUAL_ERRORS
    },
};
