//! Opening a port, its agents and its settings.

use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{ptr, slice};

use softverbs_ibmad::{Error, Result, Transport};

use crate::c;
use crate::umad::{AdapterName, DEFAULT_TIMEOUT_MS, DEFAULT_TRIES, MethodMask, Port, setting};

/// The port of `madrpc_init`, which is never closed.
pub static DEFAULT: AtomicPtr<Port> = AtomicPtr::new(ptr::null_mut());

/// A null port stands for the default one.
pub fn or_default(port: Option<&Port>) -> Result<&Port> {
    // SAFETY: `madrpc_init` released a complete port into it, and leaked that.
    let port = port.or_else(|| unsafe { DEFAULT.load(Acquire).as_ref() });
    port.ok_or(Error::Invalid("no port is open"))
}

/// `struct ibmad_ports_pair`: the ports for subnet management and for general services. An adapter
/// of ours serves both on one port, so both items point to the same.
#[repr(C)]
pub struct Pair([Item; 2]);

#[derive(Clone, Copy)]
#[repr(C)]
struct Item {
    port: *mut Port,
    adapter: AdapterName,
}

pub unsafe extern "C" fn mad_rpc_open_port(
    adapter: *const c_char,
    number: c_int,
    classes: *const c_int,
    count: c_int,
) -> Option<Box<Port>> {
    // SAFETY: the name is null or a string, and there are `count` classes.
    c::attempt("mad_rpc_open_port", || unsafe {
        let classes = match usize::try_from(count) {
            Ok(0) => &[],
            Ok(count @ ..256) if !classes.is_null() => slice::from_raw_parts(classes, count),
            _ => return Err(Error::Invalid("bad list of classes")),
        };
        Port::open(adapter, number, classes)
    })
}

pub extern "C" fn mad_rpc_close_port(_: Option<Box<Port>>) {}

pub unsafe extern "C" fn mad_rpc_open_port2(
    adapter: *const c_char,
    number: c_int,
    classes: *const c_int,
    count: c_int,
    _must_have_smi: u32,
) -> Option<Box<Pair>> {
    // SAFETY: as for `mad_rpc_open_port`. libibumad's names end with a terminator.
    unsafe {
        let (adapter, number) = c::attempt("mad_rpc_open_port2", || Port::find(adapter, number))?;
        let port = Box::into_raw(mad_rpc_open_port(adapter.as_ptr(), number, classes, count)?);
        Some(Box::new(Pair([Item { port, adapter }; 2])))
    }
}

pub unsafe extern "C" fn mad_rpc_close_port2(pair: Option<Box<Pair>>) {
    if let Some(pair) = pair {
        // SAFETY: `mad_rpc_open_port2` made it from a box.
        drop(unsafe { Box::from_raw(pair.0[0].port) });
    }
}

pub extern "C" fn mad_rpc_portid(port: Option<&Port>) -> c_int {
    or_default(port).map_or(-1, |port| port.id)
}

pub extern "C" fn mad_rpc_class_agent(port: Option<&Port>, class: c_int) -> c_int {
    or_default(port).ok().zip(class.try_into().ok()).map_or(-1, |(port, class)| port.agent(class))
}

pub extern "C" fn mad_register_client_via(class: c_int, rmpp: u8, port: Option<&Port>) -> c_int {
    c::attempt("mad_register_client_via", || or_default(port)?.register(class, rmpp, None))
        .map_or(-1, |_| 0)
}

pub extern "C" fn mad_register_server_via(
    class: c_int,
    rmpp: u8,
    methods: Option<&MethodMask>,
    oui: u32,
    port: Option<&Port>,
) -> c_int {
    let server = Some((methods.copied().unwrap_or([-1; 2]), oui));
    c::attempt("mad_register_server_via", || or_default(port)?.register(class, rmpp, server))
        .unwrap_or(-1)
}

pub extern "C" fn mad_rpc_set_retries(port: Option<&Port>, tries: c_int) {
    port.inspect(|port| port.tries.store(tries, Relaxed));
}

pub extern "C" fn mad_rpc_set_timeout(port: Option<&Port>, timeout_ms: c_int) {
    port.inspect(|port| port.timeout_ms.store(timeout_ms, Relaxed));
}

pub extern "C" fn mad_get_retries(port: Option<&Port>) -> c_int {
    setting(0, port.map(|port| &port.tries), &DEFAULT_TRIES)
}

pub extern "C" fn mad_get_timeout(port: Option<&Port>, wanted: c_int) -> c_int {
    setting(wanted, port.map(|port| &port.timeout_ms), &DEFAULT_TIMEOUT_MS)
}

pub extern "C" fn madrpc_set_retries(tries: c_int) -> c_int {
    if tries > 0 {
        DEFAULT_TRIES.store(tries, Relaxed);
    }
    DEFAULT_TRIES.load(Relaxed)
}

pub extern "C" fn madrpc_set_timeout(timeout_ms: c_int) -> c_int {
    DEFAULT_TIMEOUT_MS.store(timeout_ms, Relaxed);
    0
}

pub extern "C" fn madrpc_show_errors(show: c_int) {
    c::SHOW_ERRORS.store(show != 0, Relaxed);
}

pub extern "C" fn smp_mkey_set(port: Option<&Port>, key: u64) {
    port.inspect(|port| port.m_key.store(key, Relaxed));
}

pub extern "C" fn smp_mkey_get(port: Option<&Port>) -> u64 {
    port.map_or(0, Port::m_key)
}
