//! librdmacm, as of rdma-core 65.

use crate::library::{Group, Library, node, works};

pub const LIBRARY: Library = Library {
    soname: "librdmacm.so.1",
    nodes: &[
        node("RDMACM_1.0", V1_0),
        node("RDMACM_1.1", &[works("cm::multicast", "rdma_join_multicast_ex")]),
        node("RDMACM_1.2", &[works("cm::connect", "rdma_establish rdma_init_qp_attr")]),
        node("RDMACM_1.3", V1_3),
        node("RDMACM_1.4", V1_4),
        node("RDMACM_1.5", &[works("rsocket::poll", "repoll_create repoll_ctl repoll_wait")]),
    ],
    private_nodes: &[],
    private: &[],
};

const V1_3: &[Group] =
    &[works("cm::connect", "rdma_get_remote_ece rdma_reject_ece rdma_set_local_ece")];

const V1_4: &[Group] = &[
    works("cm::lookup", "rdma_query_addrinfo rdma_resolve_addrinfo"),
    works("cm::event", "rdma_write_cm_event"),
];

const V1_0: &[Group] = &[
    works("cm::adapters", "rdma_free_devices rdma_get_devices"),
    works("cm::addrinfo", "rdma_freeaddrinfo rdma_getaddrinfo"),
    works("cm::connect", "rdma_accept rdma_connect rdma_disconnect rdma_notify rdma_reject"),
    works("cm::endpoint", "rdma_create_ep rdma_destroy_ep rdma_get_request"),
    works("cm::channel", "rdma_create_event_channel rdma_destroy_event_channel"),
    works("cm::event", "rdma_ack_cm_event rdma_get_cm_event"),
    works("cm::id", "rdma_create_id rdma_destroy_id rdma_migrate_id"),
    works("cm::multicast", "rdma_join_multicast rdma_leave_multicast"),
    works(
        "cm::queues",
        "rdma_create_qp rdma_create_qp_ex rdma_create_srq rdma_create_srq_ex rdma_destroy_qp
         rdma_destroy_srq",
    ),
    works(
        "cm::resolve",
        "rdma_bind_addr rdma_get_dst_port rdma_get_src_port rdma_listen rdma_resolve_addr
         rdma_resolve_route rdma_set_option",
    ),
    works("cm::names", "rdma_event_str"),
    works("rsocket::options", "rgetsockopt rsetsockopt"),
    works("rsocket::poll", "rpoll rselect"),
    works(
        "rsocket::socket",
        "raccept rbind rclose rconnect rfcntl rgetpeername rgetsockname rlisten rshutdown rsocket",
    ),
    works(
        "rsocket::transfer",
        "riomap riounmap riowrite rread rreadv rrecv rrecvfrom rrecvmsg rsend rsendmsg rsendto
         rwrite rwritev",
    ),
];
