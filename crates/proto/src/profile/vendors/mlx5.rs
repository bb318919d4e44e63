//! NVIDIA ConnectX-6.

use crate::address::Mtu;
use crate::profile::features::Features;
use crate::profile::model::*;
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
        firmware: "20.31.1014",
        board_id: "MT_0000000223",
        hca_type: "MT4123",
        ..SOFT.identity
    },
    port: Port {
        ethernet_mtu: Mtu::B1024,
        speed: 64,
        ethernet_gids: 255,
        roce: Roce::Both,
        pkeys: 128,
        ..SOFT.port
    },
    features: Features::all()
        .difference(Features::SRD.union(Features::SRQ_RESIZE).union(Features::FLUSH))
        .difference(Features::COUNTERS),
    limits: Limits {
        max_msg_sz: 1 << 30,
        max_sge: 30,
        max_sge_rd: 30,
        max_inline_data: 828,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 16,
        max_srq_wr: 32767,
        max_srq_sge: 31,
        ..SOFT.limits
    },
    rounding: Rounding {
        send_queue: Round::PowerOfTwo,
        receive_queue: Round::PowerOfTwo,
        srq: Round::PowerOfTwoLessOne,
        receive_sge: Round::PowerOfTwo,
        ..SOFT.rounding
    },
    posting: Posting {
        checks_send_state: false,
        checks_receive_state: false,
        checks_transport: false,
    },
    errors: SOFT.errors,
};
