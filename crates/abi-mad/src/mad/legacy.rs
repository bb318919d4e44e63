//! The deprecated functions, which all use the one port that `madrpc_init` opens.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Release;

use softverbs_ibmad::calls::{SaCall, VendorCall};
use softverbs_ibmad::packet::{Rmpp, Rpc};
use softverbs_ibmad::{Gid, PortId};

use super::{calls, port, resolve, rpc};
use crate::umad::{MethodMask, SAVE_TO};

/// If this fails, so does every call that needs the port.
pub unsafe extern "C" fn madrpc_init(
    adapter: *const c_char,
    number: c_int,
    classes: *const c_int,
    count: c_int,
) {
    // SAFETY: the arguments are passed on as they came.
    if let Some(port) = unsafe { port::mad_rpc_open_port(adapter, number, classes, count) } {
        // Pairs with `or_default`.
        port::DEFAULT.store(Box::into_raw(port), Release);
    }
}

pub extern "C" fn madrpc_save_mad(to: *mut u8, length: c_int) {
    if let Ok(mut slot) = SAVE_TO.lock() {
        *slot = (!to.is_null()).then(|| (to.expose_provenance(), length.try_into().unwrap_or(0)));
    }
}

type Id<'a> = Option<&'a mut PortId>;

macro_rules! on_the_default_port {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty = $call:expr;)*) => {$(
        #[allow(unused_unsafe, reason = "only some of the functions take buffers")]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            // SAFETY: the arguments are passed on as they came.
            unsafe { $call }
        }
    )*};
}

on_the_default_port! {
    madrpc_portid() -> c_int = port::mad_rpc_portid(None);
    mad_class_agent(class: c_int) -> c_int = port::mad_rpc_class_agent(None, class);
    mad_register_client(class: c_int, rmpp: u8) -> c_int =
        port::mad_register_client_via(class, rmpp, None);
    mad_register_server(class: c_int, rmpp: u8, methods: Option<&MethodMask>, oui: u32) -> c_int =
        port::mad_register_server_via(class, rmpp, methods, oui, None);
    madrpc(rpc: *mut Rpc, to: Id, payload: *const u8, answer: *mut u8) -> *mut u8 =
        rpc::mad_rpc(None, rpc, to, payload, answer);
    madrpc_rmpp(rpc: *mut Rpc, to: Id, rmpp: Option<&mut Rmpp>, data: *mut u8) -> *mut u8 =
        rpc::mad_rpc_rmpp(None, rpc, to, rmpp, data);
    mad_send(rpc: *mut Rpc, to: Id, rmpp: Option<&Rmpp>, data: *const u8) -> c_int =
        rpc::mad_send_via(rpc, to, rmpp, data, None);
    mad_receive(umad: *mut c_void, timeout_ms: c_int) -> *mut c_void =
        rpc::mad_receive_via(umad, timeout_ms, None);
    mad_respond(umad: *mut c_void, to: Id, status: u32) -> c_int =
        rpc::mad_respond_via(umad, to, status, None);
    sa_call(data: *mut u8, to: Id, call: Option<&mut SaCall>, timeout_ms: c_uint) -> *mut u8 =
        calls::sa_rpc_call(None, data, to, call, timeout_ms);
    ib_vendor_call(data: *mut u8, to: Id, call: Option<&VendorCall>) -> *mut u8 =
        calls::ib_vendor_call_via(data, to, call, None);
    ib_path_query(from: *const Gid, to: *const Gid, sa: Id, record: *mut u8) -> c_int =
        resolve::ib_path_query_via(None, from, to, sa, record);
    ib_resolve_smlid(id: Id, timeout_ms: c_int) -> c_int =
        resolve::ib_resolve_smlid_via(id, timeout_ms, None);
    ib_resolve_self(id: Id, number: Option<&mut c_int>, gid: Option<&mut Gid>) -> c_int =
        resolve::ib_resolve_self_via(id, number, gid, None);
    ib_resolve_portid_str(id: Id, text: *const c_char, kind: c_uint, sa: Id) -> c_int =
        resolve::ib_resolve_portid_str_via(id, text, kind, sa, None);
}
