//! libibumad's lists of adapters.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::ptr;

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;

use super::{choose, devices, host, or_negative};
use crate::arguments::{Out, c_string, store};
use crate::errno::{INVALID, Result, or_errno, or_minus_one, or_null};
use crate::sys::*;

/// Describes up to `max` adapters, and says how many that were.
///
/// # Safety
/// `array` is null or has room for `max` elements.
unsafe fn fill<T>(array: *mut T, max: usize, describe: impl Fn(Adapter) -> T) -> Result<c_int> {
    if array.is_null() {
        return Err(INVALID);
    }
    let adapters = devices(host()?).take(max);
    for (at, adapter) in adapters.clone().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { array.add(at).write(describe(adapter)) };
    }
    Ok(adapters.count() as c_int)
}

/// # Safety
/// `names` is null or has room for `max`.
pub unsafe extern "C" fn umad_get_cas_names(names: *mut CaName, max: c_int) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { fill(names, max.max(0) as usize, |it| c_string(&it.name())) })
}

/// Each adapter has both interfaces, and so is a pair by itself.
fn pair(adapter: Adapter) -> umad_ca_pair {
    let (name, port) = (c_string(&adapter.name()), adapter.port_num().into());
    umad_ca_pair {
        smi_name: name,
        smi_preferred_port: port,
        gsi_name: name,
        gsi_preferred_port: port,
    }
}

/// # Safety
/// `pairs` is null or has room for `max`.
pub unsafe extern "C" fn umad_get_smi_gsi_pairs(pairs: *mut umad_ca_pair, max: usize) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { fill(pairs, max, pair) })
}

/// # Safety
/// `name` is null or a C string.
pub unsafe extern "C" fn umad_get_smi_gsi_pair_by_ca_name(
    name: *const c_char,
    port: u8,
    out: Out<umad_ca_pair>,
    _needs_smi: c_uint,
) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let (_, adapter) = unsafe { choose(name, port.into(), Errno::NODEV) }?;
        store(out, pair(adapter)).map(|()| 0)
    })
}

fn chain(nodes: impl DoubleEndedIterator<Item = *mut umad_device_node>) -> *mut umad_device_node {
    nodes.rfold(ptr::null_mut(), |next, node| {
        // SAFETY: our callers pass only nodes that they may change.
        unsafe { (*node).next = next };
        node
    })
}

/// # Safety
/// `head` is null or starts a list.
unsafe fn unchain(head: *mut umad_device_node) -> Vec<*mut umad_device_node> {
    let present = |node: *mut umad_device_node| Some(node).filter(|node| !node.is_null());
    // SAFETY: the caller's promise.
    std::iter::successors(present(head), |&node| present(unsafe { (*node).next })).collect()
}

pub extern "C" fn umad_get_ca_device_list() -> *mut umad_device_node {
    let node = |adapter: Adapter| {
        let ca_name = CString::new(adapter.name()).unwrap_or_default().into_raw();
        Box::into_raw(Box::new(umad_device_node { next: ptr::null_mut(), ca_name }))
    };
    or_null(|| Ok(chain(devices(host()?).map(node))))
}

/// # Safety
/// `head` is null, or came from `umad_get_ca_device_list` and is not used again.
pub unsafe extern "C" fn umad_free_ca_device_list(head: *mut umad_device_node) {
    // SAFETY: the caller's promise; we made each node and its name.
    unsafe {
        for node in unchain(head) {
            drop(CString::from_raw(Box::from_raw(node).ca_name.cast_mut()));
        }
    }
}

/// # Safety
/// `head` points to a list whose names are C strings.
pub unsafe extern "C" fn umad_sort_ca_device_list(
    head: Option<&mut *mut umad_device_node>,
    size: usize,
) -> c_int {
    or_errno(|| {
        let head = head.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let mut nodes = unsafe { unchain(*head) };
        // Zero leaves the counting to us.
        if size > 1 && size != nodes.len() {
            return Err(INVALID);
        }
        // SAFETY: as above.
        nodes.sort_by_key(|&node| unsafe { CStr::from_ptr((*node).ca_name) });
        *head = chain(nodes.into_iter());
        Ok(())
    })
}
