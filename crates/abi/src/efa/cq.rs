//! CQs that tell the GID of a sender for which the program has no address handle.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use rustix::io::Errno;
use softverbs_proto::efa::UNKNOWN_SENDER;

use super::arguments::{profile_of, read};
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, UNSUPPORTED, or_null};
use crate::sys::efa::*;
use crate::sys::*;
use crate::verbs::context::Context;
use crate::verbs::cq::Cq;
use crate::verbs::create_cq::create_ex;

/// What the program has as an `efadv_cq`. The CQ owns it.
#[repr(C)]
struct EfaCq {
    c: efadv_cq,
    cq: *const Cq,
}

/// # Safety
/// The objects in `init` are null or valid, and `attr` is null or holds `len` bytes.
pub unsafe extern "C" fn efadv_create_cq(
    context: Option<&Context>,
    init: Option<&ibv_cq_init_attr_ex>,
    attr: *const efadv_cq_init_attr,
    len: u32,
) -> *mut Cq {
    Call("efadv_create_cq").on(context).or_null(|| {
        profile_of(context)?;
        // SAFETY: the caller's promise.
        let attr = unsafe { read(attr, len, offset_of!(efadv_cq_init_attr, flags))? };
        if attr.comp_mask != 0 {
            return Err(INVALID);
        } else if attr.wc_flags & !EFADV_WC_EX_WITH_SGID != 0 || attr.flags != 0 {
            return Err(UNSUPPORTED);
        }
        // SAFETY: the caller's promise.
        unsafe { create_ex(context, init) }
    })
}

pub extern "C" fn efadv_cq_from_ibv_cq_ex(cq: Option<&Cq>) -> *mut efadv_cq {
    or_null(|| {
        let cq = cq.ok_or(INVALID)?.usable()?;
        let c = efadv_cq {
            comp_mask: 0,
            wc_read_sgid: read_sgid as Slot,
            wc_is_unsolicited: is_unsolicited as Slot,
        };
        let own = cq.vendor.get_or_init(|| Box::new(EfaCq { c, cq })).downcast_ref::<EfaCq>();
        Ok(ptr::from_ref(own.ok_or(UNSUPPORTED)?).cast_mut().cast())
    })
}

/// Returns zero or a negative error number.
extern "C" fn read_sgid(own: &EfaCq, gid: Out<[u8; 16]>) -> c_int {
    // SAFETY: the CQ outlives what it owns.
    let cq = unsafe { &*own.cq };
    let completion = cq.current.get();
    if completion.slid != UNKNOWN_SENDER {
        return -Errno::NOENT.raw_os_error();
    }
    store(gid, cq.queue.efa_sender(completion.source).0)
        .map_or_else(|error| -error.report(), |()| 0)
}

/// No QP can be made whose writes with immediate data take no receive.
extern "C" fn is_unsolicited(_: &EfaCq) -> bool {
    false
}
