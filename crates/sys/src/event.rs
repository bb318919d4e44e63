//! Asynchronous events.

use std::ffi::{c_int, c_void};

use super::*;

c_types! {
    union ibv_async_event_element in ibv_async_event.element {
        cq: *mut ibv_cq,
        qp: *mut ibv_qp,
        srq: *mut ibv_srq,
        wq: *mut c_void,
        port_num: c_int,
    }

    struct ibv_async_event {
        element: ibv_async_event_element,
        event_type: u32,
    }
}
