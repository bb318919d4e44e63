//! The Elastic Fabric Adapter of Amazon EC2, in its second generation.
//!
//! Sources: rdma-core's `providers/efa`, Linux's `drivers/infiniband/hw/efa`, and the device's
//! attributes as UCX records them in `contrib/ibmock/config.c`.

use super::base::*;
use crate::address::Mtu;
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;
use crate::work::Status;

pub const EFA: Profile = Profile {
    name: "efa",
    model: "AWS Elastic Fabric Adapter",
    driver: Driver::Efa,
    identity: Identity {
        device: Name::Numbered("efa_"),
        kernel_driver: "efa",
        pci_vendor: 0x1d0f,
        pci_device: 0xefa1,
        vendor_id: 0x1d0f,
        vendor_part_id: 0xefa1,
        hardware_version: 0xefa1,
        firmware: "0.0.0.0",
        // Both are "unspecified".
        node_type: 7,
        transport_type: 4,
        ..SOFT.identity
    },
    port: Port { ethernet_mtu: Mtu::B4096, ethernet_gids: 1, gids: gids::V2_ONLY, ..ETHERNET },
    features: all_of(&[
        Features::UD,
        Features::SRD,
        Features::DMABUF,
        Features::PARENT_DOMAINS,
        Features::EXTENDED_QP,
        Features::EXTENDED_CQ,
    ]),
    limits: capped(Limits {
        max_mr_size: 96 << 30,
        page_size_cap: 0xffff_f000,
        max_msg_sz: 8928,
        max_qp: 256,
        max_qp_wr: 4096,
        max_recv_wr: 32_768,
        max_recv_sge: 3,
        max_sge: 2,
        max_sge_rd: 1,
        max_inline_data: 32,
        max_cq: 512,
        max_cqe: 32_768,
        max_mr: 262_144,
        max_pd: 256,
        max_ah: 1024,
        max_qp_rd_atom: 0,
        max_qp_init_rd_atom: 0,
        num_comp_vectors: 32, // Guess.
        ..BASIC
    }),
    rounding: POWERS_OF_TWO,
    posting: SOFT.posting,
    errors: Errors {
        // The status in the device's completion.
        vendor: &[
            (Status::Flushed, 1),
            (Status::LocalOperationError, 3),
            (Status::LocalProtectionError, 5),
            (Status::LocalLengthError, 6),
            (Status::RemoteAccessError, 7),
            (Status::RemoteAborted, 8),
            (Status::RemoteInvalidRdRequest, 9),
            (Status::RnrRetryExceeded, 10),
            (Status::RemoteInvalidRequest, 11),
            (Status::BadResponse, 12),
            (Status::ResponseTimeout, 13),
            (Status::RemoteOperationError, 14),
        ],
        ..USUAL_ERRORS
    },
};
