//! Mellanox InfiniHost III Lx, of 2005.
//!
//! Sources: rdma-core's `providers/mthca`, and the output of `ibv_devinfo -v` in the thread "Old SDR
//! IB HBA" of the linux-rdma list, May 2012. That has 0 for `max_sge_rd` and `max_ah`, which the
//! driver left unset.

use super::base::*;
use crate::address::{LinkLayer, Mtu};
use crate::profile::features::Features;
use crate::profile::model::errno::*;
use crate::profile::model::*;
use crate::profile::name::Name;
use crate::profile::soft::SOFT;

pub const MTHCA: Profile = Profile {
    name: "mthca",
    model: "Mellanox InfiniHost III Lx",
    driver: Driver::Other,
    identity: Identity {
        device: Name::Numbered("mthca"),
        kernel_driver: "ib_mthca",
        pci_vendor: 0x15b3,
        pci_device: 0x6274,
        vendor_id: 0x02c9,
        vendor_part_id: 25204,
        hardware_version: 0xa0,
        firmware: "1.0.800",
        board_id: "MT_03B0120001",
        hca_type: "MT25204",
        ..SOFT.identity
    },
    port: Port {
        links: &[LinkLayer::InfiniBand],
        max_mtu: Mtu::B2048,
        ethernet_mtu: Mtu::B2048,
        speed: SDR,
        infiniband_gids: 32,
        pkeys: 64,
        ..SOFT.port
    },
    features: all_of(&[
        Features::RC,
        Features::UC,
        Features::UD,
        Features::SRQ,
        Features::MULTICAST,
        Features::ATOMICS,
        Features::CQ_RESIZE,
        Features::CONNECTION_MANAGER,
    ]),
    limits: capped(Limits {
        page_size_cap: 0xffff_f000,
        max_qp: 64_512,
        max_qp_wr: 16_384,
        max_recv_wr: 16_384,
        max_recv_sge: 27,
        max_sge: 27,
        max_sge_rd: 27,       // Guess.
        max_inline_data: 444, // Guess.
        max_cq: 65_408,
        max_cqe: 131_071,
        max_mr: 131_056,
        max_pd: 32_764,
        max_qp_rd_atom: 4,
        max_qp_init_rd_atom: 128,
        max_res_rd_atom: 258_048,
        max_srq: 960,
        max_srq_wr: 16_384,
        max_srq_sge: 27,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 56,
        num_comp_vectors: 1,
        ..BASIC
    }),
    rounding: Rounding {
        cq: Round::PowerOfTwoLessOne,
        srq: Round::PowerOfTwoLessOne,
        ..POWERS_OF_TWO
    },
    posting: UNCHECKED,
    errors: Errors {
        queue_full: MINUS_ONE,
        too_many_send_sges: MINUS_ONE,
        too_many_receive_sges: MINUS_ONE,
        too_much_inline: MINUS_ONE,
        bad_opcode: MINUS_ONE,
        vendor: MELLANOX_SYNDROMES, // Guess.
    },
};
