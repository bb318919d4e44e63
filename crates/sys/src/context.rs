//! Device contexts and their tables of operations.

#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};

use libc::pthread_mutex_t;

use super::*;

c_types! {
    struct ibv_context_ops {
        _compat_query_device: Slot,
        _compat_query_port: Slot,
        _compat_alloc_pd: Slot,
        _compat_dealloc_pd: Slot,
        _compat_reg_mr: Slot,
        _compat_rereg_mr: Slot,
        _compat_dereg_mr: Slot,
        alloc_mw: Slot,
        bind_mw: Slot,
        dealloc_mw: Slot,
        _compat_create_cq: Slot,
        poll_cq: Slot,
        req_notify_cq: Slot,
        _compat_cq_event: Slot,
        _compat_resize_cq: Slot,
        _compat_destroy_cq: Slot,
        _compat_create_srq: Slot,
        _compat_modify_srq: Slot,
        _compat_query_srq: Slot,
        _compat_destroy_srq: Slot,
        post_srq_recv: Slot,
        _compat_create_qp: Slot,
        _compat_query_qp: Slot,
        _compat_modify_qp: Slot,
        _compat_destroy_qp: Slot,
        post_send: Slot,
        post_recv: Slot,
        _compat_create_ah: Slot,
        _compat_destroy_ah: Slot,
        _compat_attach_mcast: Slot,
        _compat_detach_mcast: Slot,
        _compat_async_event: Slot,
    }

    struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    /// Lies before the `ibv_context` that programs hold, and grows downward with each release.
    struct verbs_context {
        free_buf: Slot,
        alloc_buf: Slot,
        dm_export_dmabuf_fd: Slot,
        reg_mr_ex: Slot,
        dealloc_dmah: Slot,
        alloc_dmah: Slot,
        query_port: Slot,
        advise_mr: Slot,
        alloc_null_mr: Slot,
        read_counters: Slot,
        attach_counters_point_flow: Slot,
        create_counters: Slot,
        destroy_counters: Slot,
        reg_dm_mr: Slot,
        alloc_dm: Slot,
        free_dm: Slot,
        modify_flow_action_esp: Slot,
        destroy_flow_action: Slot,
        create_flow_action_esp: Slot,
        modify_qp_rate_limit: Slot,
        alloc_parent_domain: Slot,
        dealloc_td: Slot,
        alloc_td: Slot,
        modify_cq: Slot,
        post_srq_ops: Slot,
        destroy_rwq_ind_table: Slot,
        create_rwq_ind_table: Slot,
        destroy_wq: Slot,
        modify_wq: Slot,
        create_wq: Slot,
        query_rt_values: Slot,
        create_cq_ex: Slot,
        r#priv: *mut c_void,
        query_device_ex: Slot,
        ibv_destroy_flow: Slot,
        ABI_placeholder2: Slot,
        ibv_create_flow: Slot,
        ABI_placeholder1: Slot,
        open_qp: Slot,
        create_qp_ex: Slot,
        get_srq_num: Slot,
        create_srq_ex: Slot,
        open_xrcd: Slot,
        close_xrcd: Slot,
        _ABI_placeholder3: u64,
        sz: usize,
        context: ibv_context,
    }
}
