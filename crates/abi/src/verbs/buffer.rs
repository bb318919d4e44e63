//! Buffers that the adapter allocates.

use std::ffi::c_void;
use std::ptr;

use softverbs_device::Allocation;

use super::memory::{Buf, Mr, Pd, register_buffer};
use crate::arguments::Out;
use crate::errno::{Call, INVALID};

pub extern "C" fn ibv_alloc_buf(pd: Option<&Pd>, size: usize, buf: Out<*mut Buf>) -> *mut c_void {
    Call("ibv_alloc_buf").on(pd).or_null(|| {
        let (pd, buf) = pd.zip(buf).ok_or(INVALID)?;
        let allocation = Allocation::new(pd, size)?;
        let start = ptr::with_exposed_provenance_mut(allocation.address() as usize);
        buf.write(Buf::create_outliving(pd, (), allocation));
        Ok(start)
    })
}

/// # Safety
/// As for [`Object::free`].
pub unsafe extern "C" fn ibv_free_buf(buf: *mut Buf) {
    // SAFETY: the caller's promise.
    unsafe { Buf::free(buf) }
}

pub extern "C" fn ibv_reg_buf_mr(
    pd: Option<&Pd>,
    buf: Option<&Buf>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut Mr {
    register_buffer(pd, buf, addr, length, addr as u64, access)
}
