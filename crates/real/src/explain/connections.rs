//! Events of librdmacm that end a connection attempt.

use std::net::SocketAddr;

use softverbs_observe::calls::connection::{self, Refused};
use softverbs_sys::cm::*;

/// The reasons in a reject message (IBA 12.6.7.2). On iWARP, the status is an error number instead.
const INVALID_SERVICE_ID: i32 = 8;
const CONSUMER: i32 = 28;

pub fn event(kind: u32, status: i32, peer: SocketAddr) {
    let refused = match (kind, status) {
        (RDMA_CM_EVENT_REJECTED, INVALID_SERVICE_ID) => Refused::NoListener,
        (RDMA_CM_EVENT_REJECTED, _) if status == -libc::ECONNREFUSED => Refused::NoListener,
        (RDMA_CM_EVENT_REJECTED, CONSUMER) => Refused::ByPeer,
        (RDMA_CM_EVENT_UNREACHABLE, _) if status == -libc::ETIMEDOUT => Refused::NoAnswer,
        (RDMA_CM_EVENT_ADDR_ERROR, _) => Refused::NoAdapter,
        _ => return,
    };
    connection::failed(peer, refused);
}
