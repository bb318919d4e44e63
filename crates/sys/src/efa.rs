//! The types of `efadv.h`.

use super::Slot;

c_types! {
    struct efadv_device_attr {
        comp_mask: u64,
        max_sq_wr: u32,
        max_rq_wr: u32,
        max_sq_sge: u16,
        max_rq_sge: u16,
        inline_buf_size: u16,
        inline_buf_size_ex: u16,
        device_caps: u32,
        max_rdma_size: u32,
    }

    struct efadv_ah_attr {
        comp_mask: u64,
        ahn: u16,
        reserved: [u8; 6],
    }

    struct efadv_mr_attr {
        comp_mask: u64,
        ic_id_validity: u16,
        recv_ic_id: u16,
        rdma_read_ic_id: u16,
        rdma_recv_ic_id: u16,
    }

    struct efadv_sq_depth_attr {
        comp_mask: u64,
        flags: u32,
        max_send_sge: u32,
        max_rdma_sge: u32,
        max_inline_data: u32,
    }

    struct efadv_rq_depth_attr {
        comp_mask: u64,
        max_recv_sge: u32,
    }

    struct efadv_qp {
        comp_mask: u64,
        wr_set_processing_hints: Slot,
    }

    struct efadv_cq {
        comp_mask: u64,
        wc_read_sgid: Slot,
        wc_is_unsolicited: Slot,
    }
}

// Older headers end the next two early, and have reserved bytes where later fields are.

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct efadv_qp_init_attr {
    pub comp_mask: u64,
    pub driver_qp_type: u32,
    pub flags: u16,
    pub sl: u8,
    pub reserved: u8,
    pub wr_flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct efadv_cq_init_attr {
    pub comp_mask: u64,
    pub wc_flags: u64,
    pub flags: u64,
    pub ext_mem_dmabuf: [u64; 4],
}

pub const EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1;
pub const EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 1 << 1;
pub const EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: u32 = 1 << 2;
pub const EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 1 << 3;
pub const EFADV_QP_DRIVER_TYPE_SRD: u32 = 0;
pub const EFADV_WR_EX_WITH_PROCESSING_HINTS: u64 = 1;
pub const EFADV_WC_EX_WITH_SGID: u64 = 1;
