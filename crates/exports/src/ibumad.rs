//! libibumad, as of rdma-core 65.

use crate::library::{Group, Library, node, works};

pub const LIBRARY: Library = Library {
    soname: "libibumad.so.3",
    nodes: &[
        node("IBUMAD_1.0", V1_0),
        node(
            "IBUMAD_1.1",
            &[works("umad::list", "umad_free_ca_device_list umad_get_ca_device_list")],
        ),
        node("IBUMAD_1.2", &[works("umad::list", "umad_sort_ca_device_list")]),
        node("IBUMAD_1.3", &[works("umad::port", "umad_open_smi_port")]),
        node(
            "IBUMAD_1.4",
            &[works("umad::list", "umad_get_smi_gsi_pair_by_ca_name umad_get_smi_gsi_pairs")],
        ),
    ],
    private_nodes: &[],
    private: &[],
};

const V1_0: &[Group] = &[
    works("umad", "umad_debug umad_done umad_init"),
    works(
        "umad::adapter",
        "umad_get_ca umad_get_ca_portguids umad_get_issm_path umad_get_port umad_release_ca
         umad_release_port",
    ),
    works("umad::list", "umad_get_cas_names"),
    works(
        "umad::port",
        "umad_close_port umad_get_fd umad_open_port umad_poll umad_recv umad_register
         umad_register2 umad_register_oui umad_send umad_unregister",
    ),
    works(
        "umad::buffer",
        "umad_addr_dump umad_dump umad_get_mad umad_get_mad_addr umad_get_pkey umad_set_addr
         umad_set_addr_net umad_set_grh umad_set_pkey umad_size umad_status",
    ),
    works(
        "umad::names",
        "umad_attribute_str umad_class_str umad_common_mad_status_str umad_method_str
         umad_sa_mad_status_str",
    ),
];
