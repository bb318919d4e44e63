//! Destinations as text.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};

use softverbs_ibmad::{DrPath, PortId};

use crate::c;

/// Enough for a LID, a GID and the longest directed route.
const TEXT_BYTES: usize = 384;

pub extern "C" fn portid2str(id: Option<&PortId>) -> *mut c_char {
    thread_local!(static TEXT: UnsafeCell<[c_char; TEXT_BYTES]> = const { UnsafeCell::new([0; _]) });
    let text = id.map(PortId::to_string).unwrap_or_default();
    // SAFETY: the buffer is this thread's, and lasts as long as it does.
    TEXT.with(|buffer| unsafe { c::put(buffer.get().cast(), TEXT_BYTES, text) })
}

pub extern "C" fn portid2portnum(id: Option<&PortId>) -> c_int {
    id.and_then(PortId::port_number).map_or(-1, c_int::from)
}

pub unsafe extern "C" fn str2drpath(
    path: Option<&mut DrPath>,
    text: *const c_char,
    slid: c_int,
    dlid: c_int,
) -> c_int {
    let Some(path) = path else { return -1 };
    // SAFETY: the text is null or a string.
    path.parse(&unsafe { c::text(text) }, slid as u16, dlid as u16);
    path.hops
}

pub unsafe extern "C" fn drpath2str(
    path: Option<&DrPath>,
    to: *mut c_char,
    size: usize,
) -> *mut c_char {
    // SAFETY: the buffer has `size` bytes.
    unsafe { c::put(to, size, path.map(DrPath::to_string).unwrap_or_default()) }
}
