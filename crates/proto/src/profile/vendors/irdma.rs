//! Intel Ethernet E810, in its RoCE v2 mode. softverbs has no iWARP.
//!
//! Sources: rdma-core's `providers/irdma`, Linux's `drivers/infiniband/hw/irdma`, and the output of
//! `ibv_devinfo -v` in issue 192 of deepseek-ai/3FS. The limits are those of that machine; Linux
//! 6.12's own driver has 13 SGEs and 4,063 requests instead.
//!
//! The hardware rounds a queue up to a power of two less some spare entries.

use super::base::*;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;
use crate::work::Status;

pub const IRDMA: Profile = Profile {
    name: "irdma",
    model: "Intel Ethernet E810",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("irdma"),
        kernel_driver: "ice",
        pci_vendor: 0x8086,
        pci_device: 0x1592,
        vendor_id: 0x8086,
        vendor_part_id: 0x1592,
        hardware_version: 2,
        firmware: "1.74",
        ..SOFT.identity
    },
    port: Port { ethernet_gids: 32, gids: gids::V2_ONLY, ..ETHERNET },
    features: all_of(&[
        Features::RC,
        Features::UD,
        Features::MULTICAST,
        Features::INVALIDATION,
        Features::WINDOWS_1,
        Features::WINDOWS_2,
        Features::DMABUF,
        Features::REREGISTRATION,
        Features::EXTENDED_CQ,
        Features::CQ_RESIZE,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_mr_size: 1 << 45,
        page_size_cap: 0x4020_1000,
        max_msg_sz: 0x7fff_ffff,
        max_qp: 4092,
        max_qp_wr: 8127,
        max_recv_wr: 8127,
        max_recv_sge: 6,
        max_sge: 6,
        max_sge_rd: 6,
        max_inline_data: 101,
        max_cq: 8189,
        max_cqe: 1_048_574,
        max_mr: 4_194_301,
        max_mw: 4_194_301, // Guess.
        max_pd: 262_141,
        max_ah: 131_072,
        max_qp_rd_atom: 8,
        max_qp_init_rd_atom: 8,
        max_mcast_grp: 4096,
        max_mcast_qp_attach: 8,
        ..BASIC
    }),
    rounding: EXACT,
    posting: ANY_STATE,
    errors: Errors {
        // The major code of a flushed queue, and the cause as the minor one.
        vendor: &[
            (Status::Flushed, 0x1_0001),
            (Status::LocalProtectionError, 0x1_0002),
            (Status::RemoteAccessError, 0x1_0003),
            (Status::LocalOperationError, 0x1_0004),
            (Status::RemoteOperationError, 0x1_0005),
            (Status::LocalLengthError, 0x1_0006),
            (Status::RetryExceeded, 0x1_0008),
            (Status::BindError, 0x1_0009),
            (Status::RemoteInvalidRequest, 0x1_000a),
            (Status::RnrRetryExceeded, 0x1_000b),
        ],
        ..USUAL_ERRORS
    },
};
