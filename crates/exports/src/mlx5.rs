//! libmlx5, as of rdma-core 65.

use crate::library::Refusal::{Errno, MinusOne, Null, Silent};
use crate::library::{Library, node, refused, superseded, works};

pub const LIBRARY: Library = Library {
    soname: "libmlx5.so.1",
    nodes: &[
        node(
            "MLX5_1.0",
            &[works("mlx5::device", "mlx5dv_query_device"), superseded(Errno, "mlx5dv_init_obj")],
        ),
        node("MLX5_1.1", &[works("mlx5::create", "mlx5dv_create_cq")]),
        node(
            "MLX5_1.2",
            &[
                works("mlx5::init_obj", "mlx5dv_init_obj"),
                refused(Errno, "mlx5dv_set_context_attr"),
            ],
        ),
        node(
            "MLX5_1.3",
            &[works("mlx5::create", "mlx5dv_create_qp"), refused(Null, "mlx5dv_create_wq")],
        ),
        node("MLX5_1.4", &[refused(Errno, "mlx5dv_get_clock_info")]),
        node("MLX5_1.5", &[refused(Null, "mlx5dv_create_flow_action_esp")]),
        node(
            "MLX5_1.6",
            &[
                refused(Null, "mlx5dv_create_flow_matcher mlx5dv_create_flow"),
                refused(Errno, "mlx5dv_destroy_flow_matcher"),
            ],
        ),
        node(
            "MLX5_1.7",
            &[
                works(
                    "mlx5::devx",
                    "mlx5dv_devx_alloc_uar mlx5dv_devx_free_uar mlx5dv_devx_general_cmd
                     mlx5dv_devx_obj_create mlx5dv_devx_obj_destroy mlx5dv_devx_obj_modify
                     mlx5dv_devx_obj_query mlx5dv_devx_query_eqn mlx5dv_devx_umem_dereg
                     mlx5dv_devx_umem_reg",
                ),
                works("mlx5::device", "mlx5dv_open_device"),
                refused(
                    Null,
                    "mlx5dv_create_flow_action_modify_header
                     mlx5dv_create_flow_action_packet_reformat",
                ),
            ],
        ),
        node(
            "MLX5_1.8",
            &[
                works("mlx5::devx", "mlx5dv_devx_qp_modify mlx5dv_devx_qp_query"),
                works("mlx5::device", "mlx5dv_is_supported"),
                refused(
                    Errno,
                    "mlx5dv_devx_cq_modify mlx5dv_devx_cq_query mlx5dv_devx_ind_tbl_modify
                     mlx5dv_devx_ind_tbl_query mlx5dv_devx_srq_modify mlx5dv_devx_srq_query
                     mlx5dv_devx_wq_modify mlx5dv_devx_wq_query",
                ),
            ],
        ),
        node(
            "MLX5_1.9",
            &[
                refused(Null, "mlx5dv_devx_create_cmd_comp"),
                refused(Silent, "mlx5dv_devx_destroy_cmd_comp"),
                refused(Errno, "mlx5dv_devx_get_async_cmd_comp mlx5dv_devx_obj_query_async"),
            ],
        ),
        node(
            "MLX5_1.10",
            &[
                works("mlx5::wr", "mlx5dv_qp_ex_from_ibv_qp_ex"),
                refused(
                    Null,
                    "mlx5dv_alloc_dm mlx5dv_create_mkey mlx5dv_dr_action_create_dest_table
                     mlx5dv_dr_action_create_dest_ibv_qp mlx5dv_dr_action_create_dest_vport
                     mlx5dv_dr_action_create_flow_counter mlx5dv_dr_action_create_drop
                     mlx5dv_dr_action_create_modify_header
                     mlx5dv_dr_action_create_packet_reformat mlx5dv_dr_action_create_tag
                     mlx5dv_dr_domain_create mlx5dv_dr_matcher_create mlx5dv_dr_rule_create
                     mlx5dv_dr_table_create",
                ),
                refused(
                    Errno,
                    "mlx5dv_destroy_mkey mlx5dv_dr_action_destroy mlx5dv_dr_domain_destroy
                     mlx5dv_dr_domain_sync mlx5dv_dr_matcher_destroy mlx5dv_dr_rule_destroy
                     mlx5dv_dr_table_destroy",
                ),
            ],
        ),
        node(
            "MLX5_1.11",
            &[
                works(
                    "mlx5::events",
                    "mlx5dv_devx_create_event_channel mlx5dv_devx_destroy_event_channel
                     mlx5dv_devx_get_event mlx5dv_devx_subscribe_devx_event",
                ),
                refused(Errno, "mlx5dv_devx_subscribe_devx_event_fd"),
            ],
        ),
        node(
            "MLX5_1.12",
            &[
                refused(Null, "mlx5dv_alloc_var mlx5dv_dr_action_create_flow_meter"),
                refused(
                    Errno,
                    "mlx5dv_dr_action_modify_flow_meter mlx5dv_dump_dr_domain
                     mlx5dv_dump_dr_matcher mlx5dv_dump_dr_rule mlx5dv_dump_dr_table",
                ),
                refused(Silent, "mlx5dv_free_var"),
            ],
        ),
        node("MLX5_1.13", &[refused(Null, "mlx5dv_pp_alloc"), refused(Silent, "mlx5dv_pp_free")]),
        node(
            "MLX5_1.14",
            &[
                refused(Null, "mlx5dv_dr_action_create_default_miss"),
                refused(Silent, "mlx5dv_dr_domain_set_reclaim_device_memory"),
                refused(Errno, "mlx5dv_modify_qp_lag_port mlx5dv_query_qp_lag_port"),
            ],
        ),
        node("MLX5_1.15", &[refused(Null, "mlx5dv_dr_action_create_dest_devx_tir")]),
        node(
            "MLX5_1.16",
            &[refused(
                Null,
                "mlx5dv_dr_action_create_dest_array mlx5dv_dr_action_create_flow_sampler",
            )],
        ),
        node(
            "MLX5_1.17",
            &[
                refused(
                    Null,
                    "mlx5dv_dr_action_create_aso mlx5dv_dr_action_create_pop_vlan
                     mlx5dv_dr_action_create_push_vlan mlx5dv_sched_leaf_create
                     mlx5dv_sched_node_create",
                ),
                refused(
                    Errno,
                    "mlx5dv_dr_action_modify_aso mlx5dv_modify_qp_sched_elem
                     mlx5dv_modify_qp_udp_sport mlx5dv_sched_leaf_destroy
                     mlx5dv_sched_leaf_modify mlx5dv_sched_node_destroy mlx5dv_sched_node_modify",
                ),
            ],
        ),
        node(
            "MLX5_1.18",
            &[refused(Errno, "mlx5dv_reserved_qpn_alloc mlx5dv_reserved_qpn_dealloc")],
        ),
        node(
            "MLX5_1.19",
            &[
                works("mlx5::devx", "mlx5dv_devx_umem_reg_ex"),
                refused(Null, "mlx5dv_dm_map_op_addr"),
                refused(Errno, "_mlx5dv_query_port"),
            ],
        ),
        node(
            "MLX5_1.20",
            &[
                refused(Silent, "mlx5dv_dr_domain_allow_duplicate_rules"),
                refused(Errno, "mlx5dv_map_ah_to_qp _mlx5dv_mkey_check"),
                refused(MinusOne, "mlx5dv_qp_cancel_posted_send_wrs"),
            ],
        ),
        node(
            "MLX5_1.21",
            &[
                refused(
                    Errno,
                    "mlx5dv_crypto_login mlx5dv_crypto_login_query_state mlx5dv_crypto_logout
                     mlx5dv_dci_stream_id_reset mlx5dv_dek_destroy mlx5dv_dek_query
                     mlx5dv_dr_matcher_set_layout mlx5dv_vfio_process_events",
                ),
                refused(
                    Null,
                    "mlx5dv_dek_create mlx5dv_dr_action_create_dest_ib_port
                     mlx5dv_get_vfio_device_list",
                ),
                refused(MinusOne, "mlx5dv_vfio_get_events_fd"),
            ],
        ),
        node(
            "MLX5_1.22",
            &[refused(Errno, "mlx5dv_dr_aso_other_domain_link mlx5dv_dr_aso_other_domain_unlink")],
        ),
        node(
            "MLX5_1.23",
            &[
                refused(Null, "mlx5dv_devx_alloc_msi_vector mlx5dv_devx_create_eq"),
                refused(Errno, "mlx5dv_devx_destroy_eq mlx5dv_devx_free_msi_vector"),
            ],
        ),
        node(
            "MLX5_1.24",
            &[
                refused(
                    Null,
                    "mlx5dv_create_steering_anchor mlx5dv_crypto_login_create
                     mlx5dv_dr_action_create_dest_root_table",
                ),
                refused(
                    Errno,
                    "mlx5dv_crypto_login_destroy mlx5dv_crypto_login_query
                     mlx5dv_destroy_steering_anchor",
                ),
            ],
        ),
        node(
            "MLX5_1.25",
            &[
                refused(Errno, "mlx5dv_get_data_direct_sysfs_path"),
                refused(Null, "mlx5dv_reg_dmabuf_mr"),
            ],
        ),
        node("MLX5_1.25.1", &[refused(Null, "__mlx5dv_create_flow")]),
        node("MLX5_1.26", &[refused(MinusOne, "mlx5dv_devx_uar_export_dmabuf_fd")]),
        node(
            "MLX5_1.27",
            &[
                refused(
                    Silent,
                    "_mlx5dv_get_export_sizes mlx5dv_devx_obj_unimport mlx5dv_devx_umem_unimport
                     mlx5dv_var_unimport",
                ),
                refused(Errno, "mlx5dv_devx_obj_export mlx5dv_devx_umem_export mlx5dv_var_export"),
                refused(Null, "mlx5dv_devx_obj_import mlx5dv_devx_umem_import mlx5dv_var_import"),
            ],
        ),
    ],
    private_nodes: &[],
    private: &[],
};
