//! libibnetdisc, as of rdma-core 65.

use crate::library::{Group, Library, node, works};

pub const LIBRARY: Library = Library {
    soname: "libibnetdisc.so.5",
    nodes: &[node("IBNETDISC_1.0", V1_0), node("IBNETDISC_1.1", V1_1)],
    private_nodes: &[],
    private: &[],
};

const V1_0: &[Group] = &[
    works(
        "netdisc::chassis",
        "ibnd_get_chassis_guid ibnd_get_chassis_slot_str ibnd_get_chassis_type ibnd_is_xsigo_guid
         ibnd_is_xsigo_hca ibnd_is_xsigo_tca",
    ),
    works(
        "netdisc::fabric",
        "ibnd_cache_fabric ibnd_destroy_fabric ibnd_discover_fabric ibnd_load_fabric",
    ),
    works(
        "netdisc::search",
        "ibnd_find_node_dr ibnd_find_node_guid ibnd_find_port_dr ibnd_find_port_guid
         ibnd_find_port_lid ibnd_iter_nodes ibnd_iter_nodes_type ibnd_iter_ports",
    ),
];

const V1_1: &[Group] = &[works(
    "netdisc::speed",
    "ibnd_dump_agg_linkspeedext ibnd_dump_agg_linkspeedext_bits ibnd_dump_agg_linkspeedexten
         ibnd_dump_agg_linkspeedextsup ibnd_get_agg_linkspeedext ibnd_get_agg_linkspeedext_field
         ibnd_get_agg_linkspeedexten ibnd_get_agg_linkspeedextsup",
)];
