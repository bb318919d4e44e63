//! libefa, as of rdma-core 65.

use crate::library::Refusal::{Errno, Null};
use crate::library::{Library, node, refused, works};

pub const LIBRARY: Library = Library {
    soname: "libefa.so.1",
    nodes: &[
        node("EFA_1.0", &[works("efa::qp", "efadv_create_driver_qp")]),
        node(
            "EFA_1.1",
            &[
                works("efa::qp", "efadv_create_qp_ex"),
                works("efa::query", "efadv_query_ah efadv_query_device"),
            ],
        ),
        node("EFA_1.2", &[works("efa::cq", "efadv_cq_from_ibv_cq_ex efadv_create_cq")]),
        node("EFA_1.3", &[works("efa::query", "efadv_query_mr")]),
        node("EFA_1.4", &[refused(Errno, "efadv_query_cq efadv_query_qp_wqs")]),
        node("EFA_1.5", &[works("efa::query", "efadv_get_max_rq_depth efadv_get_max_sq_depth")]),
        node("EFA_1.6", &[works("efa::qp", "efadv_qp_from_ibv_qp_ex")]),
        node("EFA_1.7", &[refused(Null, "efadv_create_comp_cntr")]),
    ],
    private_nodes: &[],
    private: &[],
};
