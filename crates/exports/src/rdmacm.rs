//! librdmacm, as of rdma-core 65.

use crate::Refusal::{MinusOne, Null, Silent};
use crate::{Group, Library, node, refused, works};

pub const LIBRARY: Library = Library {
    soname: "librdmacm.so.1",
    nodes: &[
        node("RDMACM_1.0", V1_0),
        node("RDMACM_1.1", &[refused(MinusOne, "rdma_join_multicast_ex")]),
        node("RDMACM_1.2", &[refused(MinusOne, "rdma_establish rdma_init_qp_attr")]),
        node(
            "RDMACM_1.3",
            &[refused(MinusOne, "rdma_get_remote_ece rdma_reject_ece rdma_set_local_ece")],
        ),
        node(
            "RDMACM_1.4",
            &[refused(MinusOne, "rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event")],
        ),
        node("RDMACM_1.5", &[refused(MinusOne, "repoll_create repoll_ctl repoll_wait")]),
    ],
    private_nodes: &[],
    private: &[],
};

const V1_0: &[Group] = &[
    works("cm::names", "rdma_event_str"),
    works("rsocket::poll", "rpoll"),
    refused(Null, "rdma_create_event_channel rdma_get_devices"),
    refused(
        MinusOne,
        "rdma_accept rdma_ack_cm_event rdma_bind_addr rdma_connect rdma_create_ep rdma_create_id
         rdma_create_qp rdma_create_qp_ex rdma_create_srq rdma_create_srq_ex rdma_destroy_id
         rdma_disconnect rdma_get_cm_event rdma_get_request rdma_getaddrinfo rdma_join_multicast
         rdma_leave_multicast rdma_listen rdma_migrate_id rdma_notify rdma_reject
         rdma_resolve_addr rdma_resolve_route rdma_set_option",
    ),
    refused(
        Silent,
        "rdma_destroy_ep rdma_destroy_event_channel rdma_destroy_qp rdma_destroy_srq
         rdma_free_devices rdma_freeaddrinfo rdma_get_dst_port rdma_get_src_port",
    ),
    refused(
        MinusOne,
        "raccept rbind rclose rconnect rfcntl rgetpeername rgetsockname rgetsockopt riomap
         riounmap riowrite rlisten rread rreadv rrecv rrecvfrom rrecvmsg rselect rsend
         rsendmsg rsendto rsetsockopt rshutdown rsocket rwrite rwritev",
    ),
];
