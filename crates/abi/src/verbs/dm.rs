//! Device memory.

use std::ffi::c_int;
use std::ptr;

use softverbs_device::{self as device, Handle};
use softverbs_proto::region::Access;

use super::context::Context;
use super::memory::{Mr, Pd};
use crate::arguments::{array, array_mut};
use crate::errno::{Call, INVALID};
use crate::object::Object;
use crate::sys::*;

pub type Dm = Object<ibv_dm, Handle<device::Dm>>;

impl Dm {
    pub fn new(context: &Context, dm: Handle<device::Dm>) -> *mut Self {
        let c = ibv_dm {
            context: context.as_c(),
            memcpy_to_dm: memcpy_to_dm as Slot,
            memcpy_from_dm: memcpy_from_dm as Slot,
            comp_mask: IBV_DM_MASK_HANDLE,
            handle: dm.number(),
        };
        Self::create_in(context, c, dm)
    }
}

pub extern "C" fn alloc_dm(context: Option<&Context>, attr: Option<&ibv_alloc_dm_attr>) -> *mut Dm {
    Call("ibv_alloc_dm").on(context).or_null(|| {
        let (context, attr) = context.zip(attr.filter(|it| it.comp_mask == 0)).ok_or(INVALID)?;
        let dm = device::Dm::new(context, attr.length as u64, attr.log_align_req)?;
        Ok(Dm::new(context, Handle::new(dm)))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn free_dm(dm: *mut Dm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Dm::destroy(Call("ibv_free_dm").on(dm.as_ref()), dm, |dm| {
            Ok(dm.check_unused().map(|()| dm.withdraw())?)
        })
    }
}

/// # Safety
/// `from` is null or has `length` bytes.
unsafe extern "C" fn memcpy_to_dm(dm: &Dm, offset: u64, from: *const u8, length: usize) -> c_int {
    // SAFETY: the caller's promise.
    let copy = |()| Ok(dm.write(offset, unsafe { array(from, length) }?)?);
    dm.check_open()
        .and_then(copy)
        .map_or_else(|error| Call("ibv_memcpy_to_dm").refuse(error), |()| 0)
}

/// # Safety
/// `to` is null or has room for `length` bytes.
unsafe extern "C" fn memcpy_from_dm(to: *mut u8, dm: &Dm, offset: u64, length: usize) -> c_int {
    // SAFETY: the caller's promise.
    let copy = |()| Ok(dm.read(offset, unsafe { array_mut(to, length) }?)?);
    dm.check_open()
        .and_then(copy)
        .map_or_else(|error| Call("ibv_memcpy_from_dm").refuse(error), |()| 0)
}

pub extern "C" fn reg_dm_mr(
    pd: Option<&Pd>,
    dm: Option<&Dm>,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut Mr {
    Call("ibv_reg_dm_mr").on(pd).or_null(|| {
        let (pd, dm) = pd.zip(dm).ok_or(INVALID)?;
        let mr = dm.usable()?.register(pd, offset, length, Access::from_bits_retain(access))?;
        Ok(Mr::new(pd, Handle::new(mr), ptr::null_mut(), length))
    })
}
