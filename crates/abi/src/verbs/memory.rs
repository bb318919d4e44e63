//! Protection domains and memory regions.

use std::ffi::{c_int, c_void};

use softverbs_device as device;
use softverbs_proto::region::Access;

use super::context::Context;
use crate::errno::{Call, INVALID, UNSUPPORTED, or_null};
use crate::object::Object;
use crate::sys::*;

pub type Pd = Object<ibv_pd, device::Pd>;
pub type Mr = Object<ibv_mr, device::Mr>;

pub extern "C" fn ibv_alloc_pd(context: Option<&Context>) -> *mut Pd {
    Call("ibv_alloc_pd").or_null(|| {
        let context = context.ok_or(INVALID)?;
        let pd = device::Pd::new(context)?;
        Ok(Pd::create(ibv_pd { context: context.as_c(), handle: pd.id().0 }, pd))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Pd::destroy(Call("ibv_dealloc_pd"), pd, |pd| Ok(pd.check_unused()?)) }
}

/// # Safety
/// The program lets the adapter use the range, as `access` says, until it deregisters it.
pub unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    Call("ibv_reg_mr").or_null(|| {
        let (pd, access) = (pd.ok_or(INVALID)?, Access::from_bits_retain(access));
        // SAFETY: the caller's promise.
        let mr = unsafe { device::Mr::new(pd, addr as u64, length as u64, iova, access) }?;
        let (context, key) = (pd.public().context, mr.key().0);
        let c = ibv_mr { context, pd: pd.as_c(), addr, length, handle: key, lkey: key, rkey: key };
        Ok(Mr::create(c, mr))
    })
}

pub extern "C" fn alloc_null_mr(pd: Option<&Pd>) -> *mut Mr {
    Call("ibv_alloc_null_mr").or_null(|| {
        let pd = pd.ok_or(INVALID)?;
        let mr = device::Mr::null(pd)?;
        let (context, pd, lkey) = (pd.public().context, pd.as_c(), mr.key().0);
        let c =
            ibv_mr { context, pd, length: usize::MAX, handle: lkey, lkey, ..Default::default() };
        Ok(Mr::create(c, mr))
    })
}

pub use ibv_reg_mr_iova2 as ibv_reg_mr_iova;

/// # Safety
/// As for [`ibv_reg_mr_iova2`].
pub unsafe extern "C" fn ibv_reg_mr(
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut Mr {
    // SAFETY: the caller's promise.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr as u64, access) }
}

/// # Safety
/// As for [`ibv_reg_mr_iova2`].
pub unsafe extern "C" fn ibv_reg_mr_ex(
    pd: Option<&Pd>,
    attr: Option<&ibv_mr_init_attr>,
) -> *mut Mr {
    const WITH_IOVA: u32 = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA;
    or_null(|| {
        let attr = attr.ok_or(INVALID)?;
        let iova = match u32::try_from(attr.comp_mask) {
            Ok(IBV_REG_MR_MASK_ADDR) => attr.addr as u64,
            Ok(WITH_IOVA) => attr.iova,
            Ok(0 | IBV_REG_MR_MASK_IOVA) => return Err(INVALID),
            _ => return Err(UNSUPPORTED),
        };
        // SAFETY: the caller's promise.
        Ok(unsafe { ibv_reg_mr_iova2(pd, attr.addr, attr.length, iova, attr.access as u32) })
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Mr::destroy(Call("ibv_dereg_mr"), mr, |mr| Ok(mr.check_unused()?)) }
}
