//! The queries about the adapter and its ports. A capability is set only for what works.

use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::PortAttr;

use crate::command::MODIFIER;
use crate::field::{Field, field, nested_mut};
use crate::wqe::{MAX_SEGMENTS, SEGMENT};

const GENERAL: u32 = 0;
const ATOMIC: u32 = 3;

/// The most basic blocks of a send queue, and WQEs of a receive queue, as a power of two.
pub const LOG_MAX_QUEUE: u32 = 15;

/// What differs among adapters.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub vhca_id: u16,
    pub link: LinkLayer,
    pub ports: u8,
    pub max_qp: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_srq: u32,
    pub max_mr: u32,
    pub max_pd: u32,
    pub max_rd_atomic: u32,
    pub has_dc: bool,
}

impl Capabilities {
    /// `output` is zero.
    pub fn answer(&self, input: &[u8], output: &mut [u8]) {
        let page = nested_mut(output, 0x80);
        // The low bit asks for the current values and not the highest, which are the same.
        match MODIFIER.get(input) >> 1 {
            GENERAL => self.general(page),
            ATOMIC => self.atomic(page),
            _ => {}
        }
    }

    fn general(&self, page: &mut [u8]) {
        let log = |count: u32| count.max(1).ilog2();
        let (reads, is_ethernet) = (log(self.max_rd_atomic), self.link == LinkLayer::Ethernet);
        let wqe_len = (MAX_SEGMENTS * SEGMENT) as u32;
        for (bit, width, value) in [
            (0x30, 16, self.vhca_id.into()),
            (0x80, 8, LOG_MAX_QUEUE), // log_max_srq_sz
            (0x88, 8, LOG_MAX_QUEUE), // log_max_qp_sz
            (0x9b, 5, log(self.max_qp)),
            (0xab, 5, log(self.max_srq)),
            (0xc8, 8, log(self.max_cqe + 1)),
            (0xdb, 5, log(self.max_cq)),
            (0xea, 6, log(self.max_mr)),
            (0x100, 8, 1),                  // max_indirection
            (0x108, 1, 1),                  // fixed_buffer_size, which stands for KSM keys
            (0x11a, 6, 16),                 // log_max_klm_list_size
            (0x12a, 6, reads),              // log_max_ra_req_dc
            (0x13a, 6, reads),              // log_max_ra_res_dc
            (0x14a, 6, reads),              // log_max_ra_req_qp
            (0x15a, 6, reads),              // log_max_ra_res_qp
            (0x1b6, 2, is_ethernet.into()), // port_type
            (0x1b8, 8, self.ports.into()),
            (0x1c3, 5, 30),                    // log_max_msg
            (0x1fc, 4, 1),                     // cqe_version: CQEs have the user index
            (0x200, 1, (!is_ethernet).into()), // compact_address_vector
            (0x215, 1, 1),                     // sctr_data_cqe
            (0x21a, 1, self.has_dc.into()),
            (0x21d, 1, is_ethernet.into()), // roce
            (0x21e, 1, 1),                  // atomic
            (0x220, 1, 1),                  // cq_oi
            (0x23d, 3, 7),                  // ud, uc and rc
            (0x258, 8, 12),                 // log_pg_sz
            (0x260, 1, 1),                  // bf
            (0x26b, 5, 9),                  // log_bf_reg_size
            (0x290, 16, wqe_len),           // max_wqe_sz_sq
            (0x2b0, 16, 512),               // max_wqe_sz_rq
            (0x2d0, 16, wqe_len),           // max_wqe_sz_sq_dc
            (0x32b, 5, log(self.max_pd)),
            (0x383, 5, log(self.max_srq)), // log_max_rmp
            (0x3db, 5, LOG_MAX_QUEUE),     // log_max_wq_sz
            (0x4c0, 32, 1000),             // device_frequency_mhz: timestamps count nanoseconds
            (0x4e0, 32, 1_000_000),        // device_frequency_khz
        ] {
            field(bit, width).set(page, value);
        }
    }

    /// Compare-and-swap and fetch-and-add of 8 bytes, in the host's byte order. None is masked.
    fn atomic(&self, page: &mut [u8]) {
        for (bit, width, value) in [
            (0x40, 2, 1),  // atomic_req_8B_endianness_mode
            (0x46, 1, 1),  // supported_atomic_req_8B_endianness_mode_1
            (0x90, 16, 3), // atomic_operations
            (0xb0, 16, 8), // atomic_size_qp
            (0xd0, 16, 8 * u32::from(self.has_dc)),
        ] {
            field(bit, width).set(page, value);
        }
    }
}

/// In the input of QUERY_HCA_VPORT_CONTEXT. Zero stands for the first.
pub const VPORT_PORT: Field = field(0x4c, 4);

/// Writes the output of that command, which is zero.
pub fn describe_port(output: &mut [u8], port: &PortAttr) {
    for (bit, width, value) in [
        (0x103, 1, port.grh_required.into()),
        (0x110, 4, port.phys_state.into()),
        (0x118, 4, port.state.into()),
        (0x11c, 4, port.state.into()),
        (0x200, 32, port.capabilities),
        (0x240, 32, port.capabilities_2.into()),
        (0x300, 16, port.lid.0.into()),
        (0x318, 3, port.lmc.into()),
        (0x31b, 5, port.subnet_timeout.into()),
        (0x320, 16, port.sm_lid.0.into()),
        (0x330, 4, port.sm_sl.into()),
    ] {
        field(bit, width).set(nested_mut(output, 0x80), value);
    }
}
