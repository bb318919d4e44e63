//! Fork protection. No page is pinned, so a child's copy-on-write cannot misdirect a transfer and
//! there is nothing to protect.

use std::ffi::{c_int, c_void};

use crate::errno::Call;
use crate::sys::IBV_FORK_UNNEEDED;

pub extern "C" fn ibv_fork_init() -> c_int {
    Call("ibv_fork_init").or_errno(|| Ok(()))
}

pub extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

pub extern "C" fn ibv_dontfork_range(_base: *mut c_void, _size: usize) -> c_int {
    0
}

pub extern "C" fn ibv_dofork_range(_base: *mut c_void, _size: usize) -> c_int {
    0
}
