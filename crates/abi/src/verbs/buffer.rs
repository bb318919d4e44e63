//! Buffers that the adapter allocates.

use std::ffi::c_void;
use std::ptr;

use softverbs_device::{Allocation, Handle};
use softverbs_proto::region::Access;

use super::memory::{Mr, Pd};
use crate::errno::{Call, INVALID};
use crate::object::{Object, Out, Survivor};

/// An `ibv_buf` has no public fields.
pub type Buf = Object<(), Allocation>;

/// The memory is the program's until it calls `ibv_free_buf`.
impl Survivor for Allocation {
    fn context_closed(&self) {
        self.leave_domain();
    }
}

pub extern "C" fn ibv_alloc_buf(pd: Option<&Pd>, size: usize, buf: Out<*mut Buf>) -> *mut c_void {
    Call("ibv_alloc_buf").on(pd).or_null(|| {
        let (pd, buf) = pd.zip(buf).ok_or(INVALID)?;
        let allocation = Allocation::new(pd, size)?;
        let start = ptr::with_exposed_provenance_mut(allocation.address() as usize);
        buf.write(Buf::create_survivor(pd, (), allocation));
        Ok(start)
    })
}

/// # Safety
/// As for [`Object::free`].
pub unsafe extern "C" fn ibv_free_buf(buf: *mut Buf) {
    // SAFETY: the caller's promise.
    unsafe { Buf::free(buf) }
}

pub(super) fn register(
    pd: Option<&Pd>,
    buf: Option<&Buf>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    Call("ibv_reg_buf_mr").on(pd).or_null(|| {
        let ((pd, buf), access) = (pd.zip(buf).ok_or(INVALID)?, Access::from_bits_retain(access));
        let mr = buf.register(pd, addr as u64, length as u64, iova, access)?;
        Ok(Mr::new(pd, Handle::new(mr), addr, length))
    })
}

pub extern "C" fn ibv_reg_buf_mr(
    pd: Option<&Pd>,
    buf: Option<&Buf>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut Mr {
    register(pd, buf, addr, length, addr as u64, access)
}
