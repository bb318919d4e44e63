//! Marvell FastLinQ QL41000, in its RoCE mode. It gives programs no UD.
//!
//! Sources: rdma-core's `providers/qedr`, Linux's `drivers/infiniband/hw/qedr` and
//! `drivers/net/ethernet/qlogic/qed`, and the output of `ibv_devinfo -v` in UCX's issue 5148.

use super::base::*;
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const QEDR: Profile = Profile {
    name: "qedr",
    model: "Marvell FastLinQ QL41000",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("qedr"),
        kernel_driver: "qede",
        pci_vendor: 0x1077,
        pci_device: 0x8070,
        vendor_id: 0x1077,
        vendor_part_id: 0x8070,
        firmware: "8.37.7.0",
        ..SOFT.identity
    },
    port: Port { width: ONE_LANE, ethernet_gids: 128, ..ETHERNET },
    features: all_of(&[
        Features::RC,
        Features::XRC,
        Features::SRQ,
        Features::ATOMICS,
        Features::INVALIDATION,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        max_mr_size: 1 << 40,
        page_size_cap: 0xffff_f000,
        max_qp: 8568,
        max_qp_wr: 32_767,
        max_recv_wr: 32_767,
        max_recv_sge: 4,
        max_sge: 4,
        max_sge_rd: 4,
        max_inline_data: 256,
        max_cq: 17_136,
        max_cqe: 8_388_480,
        max_mr: 131_070,
        max_pd: 65_536,
        max_ah: 8568,
        max_qp_rd_atom: 32,
        max_qp_init_rd_atom: 32,
        max_srq: 8192, // Guess.
        max_srq_wr: 32_767,
        max_srq_sge: 4,
        num_comp_vectors: 8, // Guess.
        ..BASIC
    }),
    rounding: Rounding { min_inline_data: 256, ..EXACT },
    posting: SOFT.posting,
    errors: Errors {
        queue_full: -ENOMEM,
        too_many_send_sges: -EINVAL,
        too_many_receive_sges: -ENOMEM,
        too_much_inline: -EINVAL,
        bad_opcode: -EINVAL,
        vendor: &[],
    },
};
