//! Broadcom NetXtreme-E BCM57508.
//!
//! Sources: rdma-core's `providers/bnxt_re`, and Linux's `drivers/infiniband/hw/bnxt_re`. The
//! firmware sets the numbers of objects; these are the most that the driver asks it for.

use super::base::*;
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;
use crate::work::Status;

pub const BNXT_RE: Profile = Profile {
    name: "bnxt_re",
    model: "Broadcom NetXtreme-E BCM57508",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("bnxt_re"),
        kernel_driver: "bnxt_en",
        pci_vendor: 0x14e4,
        pci_device: 0x1750,
        vendor_id: 0x14e4,
        vendor_part_id: 0x1750,
        firmware: "216.0.220.0", // Guess.
        ..SOFT.identity
    },
    port: Port { ethernet_gids: 256, ..ETHERNET },
    features: all_of(&[
        Features::RC,
        Features::UD,
        Features::SRQ,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::DMABUF,
        Features::EXTENDED_QP,
        Features::CQ_RESIZE,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_mr_size: 1 << 39,
        page_size_cap: 0x7fff_f000,
        max_msg_sz: 1 << 30,
        max_qp: 65_536,
        max_qp_wr: 65_534,   // Guess.
        max_recv_wr: 65_534, // Guess.
        max_recv_sge: 6,
        max_sge: 6,
        max_sge_rd: 6,
        max_inline_data: 96,
        max_cq: 65_536,
        max_cqe: 0xf_ffff,
        max_mr: 262_144,
        max_pd: 65_536,
        max_ah: 65_536, // Guess.
        max_qp_rd_atom: 126,
        max_qp_init_rd_atom: 126,
        max_srq: 65_535,
        max_srq_wr: 65_534, // Guess.
        max_srq_sge: 6,
        num_comp_vectors: 8, // Guess.
        ..BASIC
    }),
    rounding: EXACT,
    posting: ANY_STATE,
    errors: Errors {
        queue_full: ENOMEM,
        too_many_send_sges: ENOMEM,
        too_many_receive_sges: ENOMEM,
        too_much_inline: ENOMEM,
        bad_opcode: -EINVAL,
        // The status in a requester's completion. The hardware numbers a responder's otherwise.
        vendor: &[
            (Status::LocalLengthError, 2),
            (Status::LocalOperationError, 3),
            (Status::LocalProtectionError, 4),
            (Status::RemoteInvalidRequest, 6),
            (Status::RemoteAccessError, 7),
            (Status::RemoteOperationError, 8),
            (Status::RnrRetryExceeded, 9),
            (Status::RetryExceeded, 10),
            (Status::Flushed, 11),
        ],
    },
};
