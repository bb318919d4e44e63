//! Work requests.

use std::ffi::{c_int, c_void};

use super::*;

c_types! {
    struct ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct ibv_data_buf {
        addr: *mut c_void,
        length: usize,
    }

    struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }

    struct ibv_mw_bind_info {
        mr: *mut ibv_mr,
        addr: u64,
        length: u64,
        mw_access_flags: u32,
    }

    struct ibv_mw_bind {
        wr_id: u64,
        send_flags: u32,
        bind_info: ibv_mw_bind_info,
    }

    struct ibv_send_wr_rdma in ibv_send_wr.wr.rdma {
        remote_addr: u64,
        rkey: u32,
    }

    struct ibv_send_wr_atomic in ibv_send_wr.wr.atomic {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    struct ibv_send_wr_ud in ibv_send_wr.wr.ud {
        ah: *mut ibv_ah,
        remote_qpn: u32,
        remote_qkey: u32,
    }

    union ibv_send_wr_wr in ibv_send_wr.wr {
        rdma: ibv_send_wr_rdma,
        atomic: ibv_send_wr_atomic,
        ud: ibv_send_wr_ud,
    }

    struct ibv_send_wr_xrc in ibv_send_wr.qp_type.xrc {
        remote_srqn: u32,
    }

    union ibv_send_wr_qp_type in ibv_send_wr.qp_type {
        xrc: ibv_send_wr_xrc,
    }

    struct ibv_send_wr_bind_mw in ibv_send_wr.bind_mw {
        mw: *mut ibv_mw,
        rkey: u32,
        bind_info: ibv_mw_bind_info,
    }

    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        /// Big-endian.
        imm_data: u32,
        wr: ibv_send_wr_wr,
        qp_type: ibv_send_wr_qp_type,
        /// The largest member of an anonymous union.
        bind_mw: ibv_send_wr_bind_mw,
    }

    struct ibv_ops_wr_add in ibv_ops_wr.tm.add {
        recv_wr_id: u64,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        tag: u64,
        mask: u64,
    }

    struct ibv_ops_wr_tm in ibv_ops_wr.tm {
        unexpected_cnt: u32,
        handle: u32,
        add: ibv_ops_wr_add,
    }

    struct ibv_ops_wr {
        wr_id: u64,
        next: *mut ibv_ops_wr,
        opcode: u32,
        flags: u32,
        tm: ibv_ops_wr_tm,
    }

    struct ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        wr_atomic_cmp_swp: Slot,
        wr_atomic_fetch_add: Slot,
        wr_bind_mw: Slot,
        wr_local_inv: Slot,
        wr_rdma_read: Slot,
        wr_rdma_write: Slot,
        wr_rdma_write_imm: Slot,
        wr_send: Slot,
        wr_send_imm: Slot,
        wr_send_inv: Slot,
        wr_send_tso: Slot,
        wr_set_ud_addr: Slot,
        wr_set_xrc_srqn: Slot,
        wr_set_inline_data: Slot,
        wr_set_inline_data_list: Slot,
        wr_set_sge: Slot,
        wr_set_sge_list: Slot,
        wr_start: Slot,
        wr_complete: Slot,
        wr_abort: Slot,
        wr_atomic_write: Slot,
        wr_flush: Slot,
    }
}
