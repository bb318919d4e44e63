//! MADs of any class: building, sending, receiving and answering them.

use std::ffi::{c_int, c_void};
use std::ptr;

use softverbs_ibmad::packet::{MAD_BYTES, Mad, Rmpp, Rpc, class};
use softverbs_ibmad::{DrPath, PortId, Result, Transport, calls, rpc};

use super::port::or_default;
use crate::c::{self, NULL, Outcome};
use crate::umad::{self, BUFFER_BYTES, Buffer, Port};

/// Runs `body` on the caller's headers and a copy of its data, which may lie in the MAD itself.
unsafe fn with_rpc<T>(
    theirs: *mut Rpc,
    data: *const u8,
    body: impl FnOnce(&mut Rpc, Option<&[u8]>) -> Result<T>,
) -> Result<T> {
    // SAFETY: the structure is of the version that it says, and the data of the size that it says.
    unsafe {
        let mut rpc = *theirs.as_ref().ok_or(NULL)?;
        let m_key = rpc.key;
        if rpc.is_version_1() && rpc.class() == class::CONGESTION {
            rpc.key = theirs.add(1).cast::<u64>().read();
        }
        if rpc.tid == 0 {
            rpc.tid = umad::new_tid();
        }
        let data =
            if data.is_null() { None } else { Some(c::bytes(data, rpc.data()?.len())?.to_vec()) };
        let outcome = body(&mut rpc, data.as_deref());
        if rpc.is_version_1() {
            let timed_out = matches!(outcome, Err(softverbs_ibmad::Error::Timeout { .. }));
            rpc.error = if timed_out { libc::ETIMEDOUT } else { 0 };
        }
        *theirs = Rpc { key: m_key, ..rpc };
        outcome
    }
}

/// Copies an answer's attribute to the caller, if that wants it.
unsafe fn deliver(rpc: &Rpc, answer: &Mad, to: *mut u8) -> Result {
    // SAFETY: the buffer has the size that the caller's headers say.
    unsafe { c::bytes_mut(to, rpc.data()?.len()) }.map_or(Ok(()), |to| calls::take(rpc, answer, to))
}

pub extern "C" fn mad_trid() -> u64 {
    umad::new_tid()
}

pub unsafe extern "C" fn mad_encode(
    mad: *mut Mad,
    rpc: *mut Rpc,
    path: Option<&DrPath>,
    data: *const u8,
) -> *mut Mad {
    // SAFETY: the buffer holds a MAD, and the rest is passed on as it came.
    let encoded = c::attempt("mad_encode", || unsafe {
        with_rpc(rpc, data, |rpc, data| rpc.encode(mad.as_mut().ok_or(NULL)?, path, data))
    });
    encoded.then_pointer(mad.wrapping_add(1))
}

pub unsafe extern "C" fn mad_build_pkt(
    umad: *mut c_void,
    rpc: *mut Rpc,
    to: Option<&PortId>,
    rmpp: Option<&Rmpp>,
    data: *const u8,
) -> c_int {
    // SAFETY: the buffer holds a header and a MAD, and the rest is passed on as it came.
    let built = c::attempt("mad_build_pkt", || unsafe {
        with_rpc(rpc, data, |rpc, data| {
            let (mut buffer, to) = (Buffer::at(umad)?, to.ok_or(NULL)?);
            buffer.set_address(&to.address(rpc.class()));
            rpc.build(buffer.mad(), to, rmpp, data)
        })
    });
    built.map_or(-1, |()| MAD_BYTES as c_int)
}

pub unsafe extern "C" fn mad_rpc(
    port: Option<&Port>,
    rpc: *mut Rpc,
    to: Option<&mut PortId>,
    payload: *const u8,
    answer: *mut u8,
) -> *mut u8 {
    // SAFETY: the arguments are passed on as they came.
    let done = c::attempt_at("mad_rpc", to, |to| unsafe {
        with_rpc(rpc, payload, |rpc, payload| {
            let mad = rpc::call(or_default(port)?, rpc, to, payload)?;
            deliver(rpc, &mad, answer)
        })
    });
    done.then_pointer(answer)
}

pub unsafe extern "C" fn mad_rpc_rmpp(
    port: Option<&Port>,
    rpc: *mut Rpc,
    to: Option<&mut PortId>,
    rmpp: Option<&mut Rmpp>,
    data: *mut u8,
) -> *mut u8 {
    // SAFETY: the arguments are passed on as they came.
    let done = c::attempt_at("mad_rpc_rmpp", to, |to| unsafe {
        with_rpc(rpc, data, |rpc, payload| {
            let mad = rpc::call_rmpp(or_default(port)?, rpc, to, rmpp, payload)?;
            deliver(rpc, &mad, data)
        })
    });
    done.then_pointer(data)
}

pub unsafe extern "C" fn mad_send_via(
    rpc: *mut Rpc,
    to: Option<&mut PortId>,
    rmpp: Option<&Rmpp>,
    data: *const u8,
    port: Option<&Port>,
) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    let sent = c::attempt_at("mad_send_via", to, |to| unsafe {
        with_rpc(rpc, data, |rpc, data| rpc::send(or_default(port)?, rpc, to, rmpp, data))
    });
    sent.or_minus_one()
}

pub unsafe extern "C" fn mad_receive_via(
    umad: *mut c_void,
    timeout_ms: c_int,
    port: Option<&Port>,
) -> *mut c_void {
    let buffer = if umad.is_null() { mad_alloc() } else { umad };
    let received = or_default(port).and_then(|port| {
        // SAFETY: the buffer is the caller's or a new one, with room for a header and a MAD.
        port.receive_into(&mut unsafe { Buffer::at(buffer) }?, port.timeout_ms(timeout_ms))
    });
    // Servers wait in a loop, so that a timeout is nothing to warn of.
    let Err(error) = received else { return buffer };
    if umad.is_null() {
        // SAFETY: it was allocated above.
        unsafe { mad_free(buffer) };
    }
    c::set_errno(c::errno_of(error));
    ptr::null_mut()
}

pub unsafe extern "C" fn mad_respond_via(
    umad: *mut c_void,
    to: Option<&mut PortId>,
    status: u32,
    port: Option<&Port>,
) -> c_int {
    let sent = c::attempt("mad_respond_via", || {
        // SAFETY: the buffer holds the request as it was received.
        let mut buffer = unsafe { Buffer::at(umad) }?;
        let mut sender = buffer.address().into();
        rpc::respond(or_default(port)?, buffer.mad(), to.unwrap_or(&mut sender), status)
    });
    sent.or_minus_one()
}

/// Programs may also give the result to `free` or `umad_free`.
pub extern "C" fn mad_alloc() -> *mut c_void {
    // SAFETY: it has no requirements.
    unsafe { libc::calloc(1, BUFFER_BYTES) }
}

pub unsafe extern "C" fn mad_free(umad: *mut c_void) {
    // SAFETY: it is null or came from `mad_alloc`.
    unsafe { libc::free(umad) }
}
