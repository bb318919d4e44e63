//! The requests of each management class. Each returns its buffer, or null.

use std::ffi::{c_int, c_uint};

use softverbs_ibmad::calls::{
    self, BASEBOARD_DATA, BaseboardCall, PERFORMANCE_DATA, Request, SA_DATA, SMP_DATA, SaCall,
    VendorCall,
};
use softverbs_ibmad::{Error, PortId, Result};

use super::port::or_default;
use crate::c::{self, NULL, Outcome};
use crate::umad::Port;

/// Gives the caller the answer's status, if it wants that.
fn note(status: Option<&mut c_int>, outcome: Result) -> Result {
    if let Some(status) = status {
        *status = if let Err(Error::Status(code)) = outcome { code as c_int } else { 0 };
    }
    outcome
}

unsafe fn smp(
    function: &str,
    data: *mut u8,
    to: Option<&mut PortId>,
    request: Request,
    status: Option<&mut c_int>,
    port: Option<&Port>,
) -> *mut u8 {
    let done = c::attempt_at(function, to, |to| {
        // SAFETY: the buffer holds an SMP's data.
        let data = unsafe { c::bytes_mut(data, SMP_DATA.len()) }?;
        note(status, calls::subnet(or_default(port)?, to, request, data))
    });
    done.then_pointer(data)
}

/// Defines the three forms of an SMP's call: with a status, without, and on the default port.
macro_rules! smp_calls {
    ($request:path: $with_status:ident, $via:ident, $plain:ident) => {
        pub unsafe extern "C" fn $with_status(
            data: *mut u8,
            to: Option<&mut PortId>,
            attribute: c_uint,
            modifier: c_uint,
            timeout_ms: c_uint,
            status: Option<&mut c_int>,
            port: Option<&Port>,
        ) -> *mut u8 {
            let request = $request(attribute, modifier, timeout_ms);
            // SAFETY: the buffer is passed on as it came.
            unsafe { smp(stringify!($plain), data, to, request, status, port) }
        }

        pub unsafe extern "C" fn $via(
            data: *mut u8,
            to: Option<&mut PortId>,
            attribute: c_uint,
            modifier: c_uint,
            timeout_ms: c_uint,
            port: Option<&Port>,
        ) -> *mut u8 {
            // SAFETY: the buffer is passed on as it came.
            unsafe { $with_status(data, to, attribute, modifier, timeout_ms, None, port) }
        }

        pub unsafe extern "C" fn $plain(
            data: *mut u8,
            to: Option<&mut PortId>,
            attribute: c_uint,
            modifier: c_uint,
            timeout_ms: c_uint,
        ) -> *mut u8 {
            // SAFETY: the buffer is passed on as it came.
            unsafe { $via(data, to, attribute, modifier, timeout_ms, None) }
        }
    };
}

smp_calls!(Request::get: smp_query_status_via, smp_query_via, smp_query);
smp_calls!(Request::set: smp_set_status_via, smp_set_via, smp_set);

pub unsafe extern "C" fn pma_query_via(
    data: *mut u8,
    to: Option<&mut PortId>,
    number: c_int,
    timeout_ms: c_uint,
    attribute: c_uint,
    port: Option<&Port>,
) -> *mut u8 {
    let request = Request::get(attribute, 0, timeout_ms);
    let done = c::attempt_at("pma_query_via", to, |to| {
        // SAFETY: the buffer holds the class's data.
        let data = unsafe { c::bytes_mut(data, PERFORMANCE_DATA.len()) }?;
        calls::performance(or_default(port)?, to, request, number as u8, data)
    });
    done.then_pointer(data)
}

pub unsafe extern "C" fn performance_reset_via(
    data: *mut u8,
    to: Option<&mut PortId>,
    number: c_int,
    mask: c_uint,
    timeout_ms: c_uint,
    attribute: c_uint,
    port: Option<&Port>,
) -> *mut u8 {
    let request = Request::set(attribute, 0, timeout_ms);
    let done = c::attempt_at("performance_reset_via", to, |to| {
        // SAFETY: the buffer holds the class's data.
        let data = unsafe { c::bytes_mut(data, PERFORMANCE_DATA.len()) }?;
        calls::select_counters(attribute, mask, data);
        calls::performance(or_default(port)?, to, request, number as u8, data)
    });
    done.then_pointer(data)
}

unsafe fn congestion(
    (payload, answer): (*const u8, *mut u8),
    to: Option<&mut PortId>,
    request: Request,
    status: Option<&mut c_int>,
    port: Option<&Port>,
    key: u64,
) -> *mut u8 {
    let size = request.congestion_data().len();
    let done = c::attempt_at("congestion control", to, |to| {
        // SAFETY: each buffer is null or holds the attribute. The copy allows them to be one.
        let (payload, answer) = unsafe {
            (c::bytes(payload, size).ok().map(<[u8]>::to_vec), c::bytes_mut(answer, size))
        };
        let (port, answer) = (or_default(port)?, answer.unwrap_or_default());
        note(status, calls::congestion(port, to, request, key, payload.as_deref(), answer))
    });
    done.then_pointer(answer)
}

pub unsafe extern "C" fn cc_query_status_via(
    answer: *mut u8,
    to: Option<&mut PortId>,
    attribute: c_uint,
    modifier: c_uint,
    timeout_ms: c_uint,
    status: Option<&mut c_int>,
    port: Option<&Port>,
    key: u64,
) -> *mut u8 {
    let request = Request::get(attribute, modifier, timeout_ms);
    // SAFETY: the buffer is passed on as it came.
    unsafe { congestion((answer, answer), to, request, status, port, key) }
}

pub unsafe extern "C" fn cc_config_status_via(
    payload: *const u8,
    answer: *mut u8,
    to: Option<&mut PortId>,
    attribute: c_uint,
    modifier: c_uint,
    timeout_ms: c_uint,
    status: Option<&mut c_int>,
    port: Option<&Port>,
    key: u64,
) -> *mut u8 {
    let request = Request::set(attribute, modifier, timeout_ms);
    // SAFETY: the buffers are passed on as they came.
    unsafe { congestion((payload, answer), to, request, status, port, key) }
}

pub unsafe extern "C" fn sa_rpc_call(
    port: Option<&Port>,
    data: *mut u8,
    to: Option<&mut PortId>,
    call: Option<&mut SaCall>,
    timeout_ms: c_uint,
) -> *mut u8 {
    let done = c::attempt_at("sa_rpc_call", to, |to| {
        // SAFETY: the buffer is null or holds the class's data.
        let data = unsafe { c::bytes_mut(data, SA_DATA.len()) }.unwrap_or_default();
        calls::administration(or_default(port)?, to, call.ok_or(NULL)?, timeout_ms, data)
    });
    done.then_pointer(data)
}

pub unsafe extern "C" fn ib_vendor_call_via(
    data: *mut u8,
    to: Option<&mut PortId>,
    call: Option<&VendorCall>,
    port: Option<&Port>,
) -> *mut u8 {
    let done = c::attempt_at("ib_vendor_call_via", to, |to| {
        let call = call.ok_or(NULL)?;
        // SAFETY: the buffer is null or holds the class's data.
        let data = unsafe { c::bytes_mut(data, call.data()?.len()) }.unwrap_or_default();
        calls::vendor(or_default(port)?, to, call, data)
    });
    done.then_pointer(data)
}

pub unsafe extern "C" fn bm_call_via(
    data: *mut u8,
    to: Option<&mut PortId>,
    call: Option<&BaseboardCall>,
    port: Option<&Port>,
) -> *mut u8 {
    let done = c::attempt_at("bm_call_via", to, |to| {
        // SAFETY: the buffer holds the class's data.
        let data = unsafe { c::bytes_mut(data, BASEBOARD_DATA.len()) }?;
        calls::baseboard(or_default(port)?, to, call.ok_or(NULL)?, data)
    });
    done.then_pointer(data)
}
