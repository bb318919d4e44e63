//! Thread domains, and parent domains with their allocators.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use rustix::io::Errno;
use softverbs_device::{self as device, Handle};
use softverbs_os::loan::{Lender, Purpose};

use super::context::Context;
use super::memory::Pd;
use crate::errno::{Call, INVALID};
use crate::object::Object;
use crate::sys::*;

type Td = Object<ibv_td, device::Td>;

pub extern "C" fn alloc_td(context: Option<&Context>, attr: Option<&ibv_td_init_attr>) -> *mut Td {
    Call("ibv_alloc_td").on(context).or_null(|| {
        let (context, _) = context.zip(attr.filter(|attr| attr.comp_mask == 0)).ok_or(INVALID)?;
        Ok(Td::create_in(context, ibv_td { context: context.as_c() }, device::Td::new(context)?))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn dealloc_td(td: *mut Td) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Td::destroy(Call("ibv_dealloc_td").on(td.as_ref()), td, |td| Ok(td.check_unused()?)) }
}

/// A parent domain's callbacks. A purpose is their type of resource, under `RDMA_DRIVER_UNKNOWN`.
struct Allocator {
    alloc: Alloc,
    free: Free,
    pd: AtomicPtr<ibv_pd>,
    /// The address in `pd_context`.
    context: usize,
}

// SAFETY: the manual page asks that of the callbacks.
unsafe impl Lender for Allocator {
    fn lend(&self, layout: Layout, purpose: Purpose) -> Result<Option<NonNull<u8>>, Errno> {
        const USE_DEFAULT: usize = usize::MAX;
        let (pd, context) = (self.pd.load(Ordering::Relaxed), self.context as _);
        // SAFETY: the program gave us the function for this, and the domain outlives its objects.
        let start =
            unsafe { (self.alloc)(pd, context, layout.size(), layout.align(), purpose as u64) };
        Ok(Some(NonNull::new(start).ok_or(Errno::NOMEM)?).filter(|_| start.addr() != USE_DEFAULT))
    }

    unsafe fn take_back(&self, start: NonNull<u8>, purpose: Purpose) {
        let (pd, context) = (self.pd.load(Ordering::Relaxed), self.context as _);
        // SAFETY: as in `lend`, and the caller's promise.
        unsafe {
            // rdma-core frees nothing when a context is closed, so the allocator may be gone by now.
            if Pd::from_c(pd).is_some() {
                (self.free)(pd, context, start.as_ptr(), purpose as u64);
            }
        }
    }
}

/// # Safety
/// The domains in `attr` are null or valid, and its callbacks do as their manual page says.
pub unsafe extern "C" fn alloc_parent_domain(
    context: Option<&Context>,
    attr: Option<&ibv_parent_domain_init_attr>,
) -> *mut Pd {
    // The last only permits something that there is no need for.
    const KNOWN: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
        | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
        | IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC;
    Call("ibv_alloc_parent_domain").on(context).or_null(|| {
        let (context, attr) =
            context.zip(attr.filter(|attr| attr.comp_mask & !KNOWN == 0)).ok_or(INVALID)?;
        let has = |flag| attr.comp_mask & flag != 0;
        let allocator = if has(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
            let (alloc, free) = attr.alloc.zip(attr.free).ok_or(INVALID)?;
            let context =
                if has(IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) { attr.pd_context as _ } else { 0 };
            Some(Arc::new(Allocator { alloc, free, pd: AtomicPtr::new(ptr::null_mut()), context }))
        } else {
            None
        };
        // SAFETY: the caller's promise.
        let (base, td) =
            unsafe { (Pd::argument(attr.pd)?.ok_or(INVALID)?, Td::argument(attr.td)?) };
        let lender = allocator.clone().map(|allocator| allocator as _);
        let parent = device::Pd::parent(context, base, td.map(|td| &**td), lender)?;
        let pd = Pd::new(context, Handle::new(parent));
        allocator.inspect(|allocator| allocator.pd.store(pd.cast(), Ordering::Relaxed));
        Ok(pd)
    })
}
