//! The fields that matter to a profile. All others are passed over, and so are the GUIDs and LIDs:
//! those belong to the fabric.

use crate::values::Form::{self, Coded, Number, Word};

const MTU: Form = Coded(
    "256, 512, 1024, 2048 or 4096",
    &[("256", 1), ("512", 2), ("1024", 3), ("2048", 4), ("4096", 5)],
);

pub const IWARP: u64 = 1;
pub const ACTIVE: u64 = 4;
pub const INFINIBAND: u64 = 1;
pub const ETHERNET: u64 = 2;

pub const OF_DEVICE: &[(&str, Form)] = &[
    (
        "transport",
        Coded(
            "InfiniBand, iWARP, usNIC or unspecified",
            // Alibaba's release of the tool has a name of its own for the first.
            &[
                ("InfiniBand", 0),
                ("eRDMA", 0),
                ("iWARP", IWARP),
                ("usNIC", 2),
                ("usNIC", 3),
                ("unspecified", 4),
            ],
        ),
    ),
    ("fw_ver", Word),
    ("vendor_id", Number),
    ("vendor_part_id", Number),
    ("hw_ver", Number),
    ("board_id", Word),
    ("phys_port_cnt", Number),
    ("max_mr_size", Number),
    ("page_size_cap", Number),
    ("max_qp", Number),
    ("max_qp_wr", Number),
    ("device_cap_flags", Number),
    ("max_sge", Number),
    ("max_sge_rd", Number),
    ("max_cq", Number),
    ("max_cqe", Number),
    ("max_mr", Number),
    ("max_pd", Number),
    ("max_qp_rd_atom", Number),
    ("max_res_rd_atom", Number),
    ("max_qp_init_rd_atom", Number),
    (
        "atomic_cap",
        Coded(
            "ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB",
            // The last is MLNX_OFED's.
            &[
                ("ATOMIC_NONE", 0),
                ("ATOMIC_HCA", 1),
                ("ATOMIC_GLOB", 2),
                ("ATOMIC_HCA_REPLY_BE", 64),
            ],
        ),
    ),
    ("max_mw", Number),
    ("max_mcast_grp", Number),
    ("max_mcast_qp_attach", Number),
    ("max_ah", Number),
    ("max_srq", Number),
    ("max_srq_wr", Number),
    ("max_srq_sge", Number),
    ("max_comp_cntr", Number),
    ("hca_core_clock", Number),
    ("max_tso", Number),
    ("qp_rate_limit_max", Number),
    ("max_num_tags", Number),
    ("max_cq_count", Number),
    ("max_dm_size", Number),
    ("num_comp_vectors", Number),
];

pub const OF_PORT: &[(&str, Form)] = &[
    (
        "state",
        Coded(
            "PORT_DOWN, PORT_INIT, PORT_ARMED or PORT_ACTIVE",
            &[("PORT_DOWN", 1), ("PORT_INIT", 2), ("PORT_ARMED", 3), ("PORT_ACTIVE", ACTIVE)],
        ),
    ),
    ("max_mtu", MTU),
    ("active_mtu", MTU),
    (
        "link_layer",
        Coded(
            "InfiniBand, Ethernet or Unspecified",
            &[
                ("Unspecified", 0),
                ("Unknown", 0),
                ("InfiniBand", INFINIBAND),
                ("IB", INFINIBAND),
                ("Ethernet", ETHERNET),
            ],
        ),
    ),
    ("max_msg_sz", Number),
    ("pkey_tbl_len", Number),
    ("gid_tbl_len", Number),
    (
        "active_width",
        Coded("1X, 2X, 4X, 8X or 12X", &[("1X", 1), ("4X", 2), ("8X", 4), ("12X", 8), ("2X", 16)]),
    ),
    (
        "active_speed",
        Coded(
            "a lane's speed, such as 25.0 Gbps",
            &[
                ("2.5", 1),
                ("5.0", 2),
                ("10.0", 4),
                ("10.0", 8),
                ("14.0", 16),
                ("25.0", 32),
                ("50.0", 64),
                ("100.0", 128),
                ("200.0", 256),
            ],
        ),
    ),
];

pub fn find(table: &[(&'static str, Form)], key: &str) -> Option<(&'static str, Form)> {
    table.iter().copied().find(|entry| entry.0.eq_ignore_ascii_case(key))
}
