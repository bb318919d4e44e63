//! The types of libmlx5.

use std::ffi::{c_int, c_void};

use super::*;

c_types! {
    struct mlx5dv_context_attr {
        flags: u32,
        comp_mask: u64,
        fds: *mut c_void,
    }

    struct mlx5dv_context {
        version: u8,
        flags: u64,
        comp_mask: u64,
        cqe_comp_caps: [u32; 2],
        sw_parsing_caps: [u32; 2],
        striding_rq_caps: [u32; 5],
        tunnel_offloads_caps: u32,
        max_dynamic_bfregs: u32,
        max_clock_info_update_nsec: u64,
        flow_action_flags: u32,
        dc_odp_caps: u32,
        hca_core_clock: *mut c_void,
        num_lag_ports: u8,
        sig_caps: [u64; 2],
        dci_streams_caps: [u8; 2],
        max_wr_memcpy_length: usize,
        crypto_caps: [u32; 3],
        max_dc_rd_atom: u64,
        max_dc_init_rd_atom: u64,
        reg_c0: [u32; 2],
        ooo_recv_wrs_caps: [u32; 5],
    }

    struct mlx5dv_cq_init_attr {
        comp_mask: u64,
        cqe_comp_res_format: u8,
        flags: u32,
        cqe_size: u16,
    }

    struct mlx5dv_dc_init_attr {
        dc_type: u32,
        dct_access_key: u64,
    }

    struct mlx5dv_qp_init_attr {
        comp_mask: u64,
        create_flags: u32,
        dc_init_attr: mlx5dv_dc_init_attr,
        send_ops_flags: u64,
    }

    struct mlx5dv_qp_ex {
        comp_mask: u64,
        wr_set_dc_addr: Slot,
        wr_mr_interleaved: Slot,
        wr_mr_list: Slot,
        wr_mkey_configure: Slot,
        wr_set_mkey_access_flags: Slot,
        wr_set_mkey_layout_list: Slot,
        wr_set_mkey_layout_interleaved: Slot,
        wr_set_mkey_sig_block: Slot,
        wr_raw_wqe: Slot,
        wr_set_dc_addr_stream: Slot,
        wr_memcpy: Slot,
        wr_set_mkey_crypto: Slot,
    }

    struct mlx5dv_qp_queue in mlx5dv_qp.sq {
        buf: usize,
        wqe_cnt: u32,
        stride: u32,
    }

    struct mlx5dv_qp_bf in mlx5dv_qp.bf {
        reg: usize,
        size: u32,
    }

    struct mlx5dv_qp {
        dbrec: usize,
        sq: mlx5dv_qp_queue,
        rq: mlx5dv_qp_queue,
        bf: mlx5dv_qp_bf,
        comp_mask: u64,
        uar_mmap_offset: i64,
        tirn: u32,
        tisn: u32,
        rqn: u32,
        sqn: u32,
        tir_icm_addr: u64,
    }

    struct mlx5dv_cq {
        buf: usize,
        dbrec: usize,
        cqe_cnt: u32,
        cqe_size: u32,
        cq_uar: usize,
        cqn: u32,
        comp_mask: u64,
    }

    struct mlx5dv_srq {
        buf: usize,
        dbrec: usize,
        stride: u32,
        head: u32,
        tail: u32,
        comp_mask: u64,
        srqn: u32,
    }

    struct mlx5dv_dm {
        buf: usize,
        length: u64,
        comp_mask: u64,
        remote_va: u64,
    }

    struct mlx5dv_ah {
        av: *const u8,
        comp_mask: u64,
    }

    struct mlx5dv_pd {
        pdn: u32,
        comp_mask: u64,
    }

    struct mlx5dv_obj_pair in mlx5dv_obj.qp {
        r#in: *mut c_void,
        out: *mut c_void,
    }

    struct mlx5dv_obj {
        qp: mlx5dv_obj_pair,
        cq: mlx5dv_obj_pair,
        srq: mlx5dv_obj_pair,
        rwq: mlx5dv_obj_pair,
        dm: mlx5dv_obj_pair,
        ah: mlx5dv_obj_pair,
        pd: mlx5dv_obj_pair,
        devx: mlx5dv_obj_pair,
    }

    struct mlx5dv_devx_umem {
        umem_id: u32,
    }

    struct mlx5dv_devx_umem_in {
        addr: *mut c_void,
        size: usize,
        access: u32,
        pgsz_bitmap: u64,
        comp_mask: u64,
        dmabuf_fd: c_int,
    }

    struct mlx5dv_devx_uar {
        reg_addr: usize,
        base_addr: usize,
        page_id: u32,
        mmap_off: i64,
        comp_mask: u64,
    }

    struct mlx5dv_devx_event_channel {
        fd: c_int,
    }
}

/// The header leaves it incomplete.
pub struct mlx5dv_devx_obj;

c_constants! {
    MLX5DV_CONTEXT_FLAGS_DEVX = 1,
    MLX5DV_CONTEXT_FLAGS_CQE_V1 = 1,
    MLX5DV_CONTEXT_MASK_DC_ODP_CAPS = 1 << 7,
    MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS = 1 << 9,
    MLX5DV_CONTEXT_MASK_DCI_STREAMS = 1 << 11,
    MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM = 1 << 14,
    MLX5DV_CQ_INIT_ATTR_MASK_FLAGS = 1 << 1,
    MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE = 1 << 2,
    MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS = 1,
    MLX5DV_QP_INIT_ATTR_MASK_DC = 1 << 1,
    MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS = 1 << 2,
    MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE = 1 << 3,
    MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE = 1 << 4,
    MLX5DV_DCTYPE_DCT = 1,
    MLX5DV_DCTYPE_DCI = 2,
    MLX5DV_OBJ_QP = 1,
    MLX5DV_OBJ_CQ = 1 << 1,
    MLX5DV_OBJ_SRQ = 1 << 2,
    MLX5DV_OBJ_DM = 1 << 4,
    MLX5DV_OBJ_AH = 1 << 5,
    MLX5DV_OBJ_PD = 1 << 6,
    MLX5DV_SRQ_MASK_SRQN = 1,
    MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA = 1,
}
