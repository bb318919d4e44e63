//! libibverbs, as of rdma-core 65.

use crate::library::Refusal::{Errno, MinusOne, Null, Silent};
use crate::library::{Group, Library, node, refused, superseded, variable, works};

pub const LIBRARY: Library = Library {
    soname: "libibverbs.so.1",
    nodes: &[
        node("IBVERBS_1.0", V1_0),
        node("IBVERBS_1.1", V1_1),
        node("IBVERBS_1.5", &[works("verbs::query", "ibv_get_pkey_index")]),
        node("IBVERBS_1.6", &[works("verbs::wr", "ibv_qp_to_qp_ex")]),
        node("IBVERBS_1.7", &[works("verbs::memory", "ibv_reg_mr_iova")]),
        node("IBVERBS_1.8", &[works("verbs::memory", "ibv_reg_mr_iova2")]),
        node("IBVERBS_1.9", &[works("verbs::device", "ibv_get_device_index")]),
        node(
            "IBVERBS_1.10",
            &[
                works("verbs::import", "ibv_import_device ibv_import_mr ibv_import_pd"),
                works("verbs::import", "ibv_unimport_mr ibv_unimport_pd"),
                works("verbs::qp_options", "ibv_query_ece ibv_set_ece"),
            ],
        ),
        node("IBVERBS_1.11", &[works("verbs::query", "_ibv_query_gid_ex _ibv_query_gid_table")]),
        node("IBVERBS_1.12", &[works("verbs::memory", "ibv_reg_dmabuf_mr")]),
        node(
            "IBVERBS_1.13",
            &[
                works("verbs::fork", "ibv_is_fork_initialized"),
                works("verbs::import", "ibv_import_dm ibv_unimport_dm"),
            ],
        ),
        node("IBVERBS_1.14", &[works("verbs::qp_options", "ibv_query_qp_data_in_order")]),
        node(
            "IBVERBS_1.15",
            &[
                works("verbs::memory", "ibv_reg_mr_ex"),
                refused(Null, "ibv_alloc_dmah"),
                refused(Errno, "ibv_dealloc_dmah"),
            ],
        ),
        node(
            "IBVERBS_1.16",
            &[
                refused(MinusOne, "ibv_dm_export_dmabuf_fd"),
                works("verbs::query", "ibv_query_port_speed"),
            ],
        ),
        node(
            "IBVERBS_1.17",
            &[works("verbs::buffer", "ibv_alloc_buf ibv_free_buf ibv_reg_buf_mr")],
        ),
        node("IBVERBS_1.18", V1_18),
    ],
    private_nodes: &[
        "IBVERBS_PRIVATE_25",
        "IBVERBS_PRIVATE_34",
        "IBVERBS_PRIVATE_57",
        "IBVERBS_PRIVATE_59",
        "IBVERBS_PRIVATE_64",
        "IBVERBS_PRIVATE_65",
    ],
    private: PRIVATE,
};

const V1_0: &[Group] = &[
    works("verbs::channel", "ibv_create_comp_channel ibv_destroy_comp_channel"),
    works(
        "verbs::marshal",
        "ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern ibv_copy_qp_attr_from_kern",
    ),
    works("verbs::rate", "ibv_rate_to_mult mult_to_ibv_rate"),
    works("verbs::sysfs", "ibv_get_sysfs_path ibv_read_sysfs_file"),
    // These took the structures of libibverbs 1.0, which were replaced in 2007.
    superseded(
        Null,
        "ibv_alloc_pd ibv_create_ah ibv_create_cq ibv_create_qp ibv_create_srq
         ibv_get_device_list ibv_get_device_name ibv_open_device ibv_reg_mr",
    ),
    superseded(
        Errno,
        "ibv_attach_mcast ibv_dealloc_pd ibv_dereg_mr ibv_destroy_ah ibv_destroy_cq ibv_destroy_qp
         ibv_destroy_srq ibv_detach_mcast ibv_modify_qp ibv_modify_srq ibv_query_device
         ibv_query_port ibv_query_qp ibv_query_srq ibv_resize_cq",
    ),
    superseded(
        MinusOne,
        "ibv_close_device ibv_get_async_event ibv_get_cq_event ibv_query_gid ibv_query_pkey",
    ),
    superseded(
        Silent,
        "ibv_ack_async_event ibv_ack_cq_events ibv_free_device_list ibv_get_device_guid",
    ),
];

const V1_1: &[Group] = &[
    works("verbs::ah", "ibv_create_ah ibv_create_ah_from_wc ibv_destroy_ah ibv_init_ah_from_wc"),
    works("verbs::channel", "ibv_get_cq_event"),
    works("verbs::open", "ibv_close_device ibv_open_device"),
    works("verbs::create_cq", "ibv_create_cq"),
    works("verbs::cq", "ibv_ack_cq_events ibv_destroy_cq ibv_resize_cq"),
    works(
        "verbs::device",
        "ibv_free_device_list ibv_get_device_guid ibv_get_device_list ibv_get_device_name",
    ),
    works("verbs::event", "ibv_ack_async_event ibv_get_async_event"),
    works("verbs::fork", "ibv_dofork_range ibv_dontfork_range ibv_fork_init"),
    works("verbs::marshal", "ibv_copy_ah_attr_from_kern"),
    works("verbs::memory", "ibv_alloc_pd ibv_dealloc_pd ibv_dereg_mr ibv_reg_mr ibv_rereg_mr"),
    works(
        "verbs::names",
        "ibv_event_type_str ibv_node_type_str ibv_port_state_str ibv_wc_status_str",
    ),
    works("verbs::create_qp", "ibv_create_qp"),
    works("verbs::qp", "ibv_destroy_qp ibv_modify_qp ibv_query_qp"),
    works("verbs::query", "ibv_query_device ibv_query_gid ibv_query_pkey ibv_query_port"),
    works("verbs::rate", "ibv_rate_to_mbps mbps_to_ibv_rate"),
    works("verbs::srq", "ibv_create_srq ibv_destroy_srq ibv_modify_srq ibv_query_srq"),
    works("verbs::multicast", "ibv_attach_mcast ibv_detach_mcast"),
    refused(MinusOne, "ibv_resolve_eth_l2_from_gid"),
    superseded(Silent, "ibv_register_driver"),
];

const V1_18: &[Group] = &[
    works(
        "verbs::counter",
        "_ibv_query_comp_cntr_caps ibv_create_comp_cntr ibv_destroy_comp_cntr ibv_inc_comp_cntr
         ibv_inc_err_comp_cntr ibv_qp_attach_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr
         ibv_set_comp_cntr ibv_set_err_comp_cntr",
    ),
    refused(MinusOne, "ibv_export_buf_dmabuf_fd"),
];

/// What libmlx5, libefa and the other vendor libraries import. They bind all of it when they load,
/// but find no device of theirs, so they only ever register themselves and log.
const PRIVATE: &[Group] = &[
    works("verbs::names", "ibv_wr_opcode_str"),
    works("verbs::query", "ibv_query_gid_type"),
    variable(1, "verbs_allow_disassociate_destroy"),
    refused(
        Silent,
        "verbs_register_driver_25 verbs_register_driver_34 verbs_register_driver_57
         verbs_register_driver_59 verbs_register_driver_64 verbs_register_driver_65
         __ioctl_final_num_attrs __verbs_log ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free
         verbs_init_cq verbs_set_ops verbs_uninit_context",
    ),
    refused(
        Null,
        "_verbs_init_and_alloc_context ibv_dmabuf_heap_alloc ibv_dmabuf_heap_cc_shared_init
         verbs_open_device",
    ),
    refused(MinusOne, "ibv_cmd_export_dmabuf_fd ibv_cmd_poll_cq ibv_read_ibdev_sysfs_file"),
    refused(
        Errno,
        "execute_ioctl ibv_cmd_advise_mr ibv_cmd_alloc_dm ibv_cmd_alloc_dmah ibv_cmd_alloc_mw
         ibv_cmd_alloc_pd ibv_cmd_attach_mcast ibv_cmd_close_xrcd ibv_cmd_create_ah
         ibv_cmd_create_comp_cntr ibv_cmd_create_counters ibv_cmd_create_cq ibv_cmd_create_cq_ex
         ibv_cmd_create_cq_ex2 ibv_cmd_create_flow ibv_cmd_create_flow_action_esp
         ibv_cmd_create_qp ibv_cmd_create_qp_ex ibv_cmd_create_qp_ex2 ibv_cmd_create_rwq_ind_table
         ibv_cmd_create_srq ibv_cmd_create_srq_ex ibv_cmd_create_wq ibv_cmd_dealloc_mw
         ibv_cmd_dealloc_pd ibv_cmd_dereg_mr ibv_cmd_destroy_ah ibv_cmd_destroy_comp_cntr
         ibv_cmd_destroy_counters ibv_cmd_destroy_cq ibv_cmd_destroy_flow
         ibv_cmd_destroy_flow_action ibv_cmd_destroy_qp ibv_cmd_destroy_rwq_ind_table
         ibv_cmd_destroy_srq ibv_cmd_destroy_wq ibv_cmd_detach_mcast ibv_cmd_free_dm
         ibv_cmd_free_dmah ibv_cmd_get_context ibv_cmd_inc_comp_cntr ibv_cmd_inc_err_comp_cntr
         ibv_cmd_modify_cq ibv_cmd_modify_flow_action_esp ibv_cmd_modify_qp ibv_cmd_modify_qp_ex
         ibv_cmd_modify_srq ibv_cmd_modify_wq ibv_cmd_open_qp ibv_cmd_open_xrcd ibv_cmd_post_recv
         ibv_cmd_post_send ibv_cmd_post_srq_recv ibv_cmd_qp_attach_comp_cntr
         ibv_cmd_query_comp_cntr_caps ibv_cmd_query_context ibv_cmd_query_device
         ibv_cmd_query_device_any ibv_cmd_query_mr ibv_cmd_query_port ibv_cmd_query_port_speed
         ibv_cmd_query_qp ibv_cmd_query_srq ibv_cmd_read_comp_cntr ibv_cmd_read_counters
         ibv_cmd_read_err_comp_cntr ibv_cmd_reg_dm_mr ibv_cmd_reg_dmabuf_mr ibv_cmd_reg_mr
         ibv_cmd_reg_mr_ex ibv_cmd_req_notify_cq ibv_cmd_rereg_mr ibv_cmd_resize_cq
         ibv_cmd_set_comp_cntr ibv_cmd_set_err_comp_cntr",
    ),
];
