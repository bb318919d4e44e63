//! Memory windows.

use std::ffi::c_int;

use softverbs_device::{self as device, Payload, SendRequest};
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::window::{Binding, WindowType};
use softverbs_proto::work::{Opcode, SendFlags};

use super::memory::{Mr, Pd};
use super::qp::Qp;
use crate::errno::{Call, INVALID, Result, invalid};
use crate::object::Object;
use crate::sys::*;

pub type Mw = Object<ibv_mw, device::Mw>;

pub extern "C" fn alloc_mw(pd: Option<&Pd>, r#type: u32) -> *mut Mw {
    Call("ibv_alloc_mw").on(pd).or_null(|| {
        let (pd, kind) = pd.zip(WindowType::from_raw(r#type)).ok_or(INVALID)?;
        let mw = device::Mw::new(pd, kind)?;
        let (context, rkey) = (pd.public().context, mw.first_key().0);
        Ok(Mw::create_in(pd, ibv_mw { context, pd: pd.as_c(), rkey, handle: rkey, r#type }, mw))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn dealloc_mw(mw: *mut Mw) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Mw::destroy(Call("ibv_dealloc_mw").on(mw.as_ref()), mw, |_| Ok(())) }
}

/// # Safety
/// The region in `info` is null or valid.
unsafe fn binding(mw: &Mw, key: Key, info: &ibv_mw_bind_info) -> Result<Binding> {
    // SAFETY: the caller's promise.
    let region = unsafe { Mr::argument(info.mr) }?.map(|mr| -> &device::Mr { mr });
    let access = Access::from_bits_retain(info.mw_access_flags);
    Ok(mw.binding(key, region, info.addr, info.length, access)?)
}

/// That of a work request, which is how a window of type 2 is bound.
///
/// # Safety
/// The window and the region are null or valid.
#[cold]
pub unsafe fn posted_binding(request: &ibv_send_wr_bind_mw) -> Result<Binding> {
    // SAFETY: the caller's promise.
    let mw = unsafe { Mw::argument(request.mw) }?.ok_or(INVALID)?;
    if mw.kind() != WindowType::Two {
        return Err(invalid("a window of type 1 is bound by ibv_bind_mw"));
    }
    // SAFETY: the caller's promise.
    unsafe { binding(mw, Key(request.rkey), &request.bind_info) }
}

/// The window has its new key at once, so that the next request can send that to the peer.
///
/// # Safety
/// The region in `bind` is null or valid.
pub unsafe extern "C" fn bind_mw(
    qp: Option<&Qp>,
    mw: Option<&Mw>,
    bind: Option<&ibv_mw_bind>,
) -> c_int {
    Call("ibv_bind_mw").on(qp).or_errno(|| {
        let ((qp, mw), bind) = qp.zip(mw).zip(bind).ok_or(INVALID)?;
        if mw.usable()?.kind() != WindowType::One {
            return Err(invalid("a window of type 2 is bound by posting IBV_WR_BIND_MW"));
        }
        // SAFETY: the caller's promise.
        let binding = unsafe { binding(mw, Key(mw.public().rkey).next(), &bind.bind_info) }?;
        qp.pair.post_send(&SendRequest {
            wr_id: bind.wr_id,
            flags: SendFlags::from_bits_truncate(bind.send_flags as u8),
            binding: Some(&binding),
            ..SendRequest::new(Opcode::BindWindow, Payload::Registered(&[]))
        })?;
        // SAFETY: the field is ours to write; the program reads it after the call.
        unsafe { (*mw.as_c()).rkey = binding.key.0 };
        Ok(())
    })
}
