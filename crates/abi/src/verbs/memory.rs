//! Protection domains and memory regions.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr;

pub use ibv_reg_mr_iova2 as ibv_reg_mr_iova;
use rustix::io::Errno;
use softverbs_device::{self as device, Advice, Allocation, Handle, MrChange};
use softverbs_observe::calls::Subject;
use softverbs_proto::region::Access;

use super::context::Context;
use crate::arguments::array;
use crate::errno::{Call, Error, INVALID, Result, UNSUPPORTED, invalid, or_null};
use crate::object::{Object, OutlivesContext, link};
use crate::sys::*;

pub type Pd = Object<ibv_pd, Handle<device::Pd>>;
pub type Mr = Object<ibv_mr, Handle<device::Mr>>;

impl Pd {
    pub fn new(context: &Context, pd: Handle<device::Pd>) -> *mut Self {
        Self::create_in(context, ibv_pd { context: context.as_c(), handle: pd.number() }, pd)
    }
}

impl Mr {
    pub fn new(pd: &Pd, mr: Handle<device::Mr>, addr: *mut c_void, length: usize) -> *mut Self {
        let (context, key) = (pd.public().context, mr.key().0);
        let c = ibv_mr { context, pd: pd.as_c(), addr, length, handle: key, lkey: key, rkey: key };
        Self::create_in(pd, c, mr)
    }
}

pub extern "C" fn ibv_alloc_pd(context: Option<&Context>) -> *mut Pd {
    Call("ibv_alloc_pd").on(context).or_null(|| {
        let context = context.ok_or(INVALID)?;
        Ok(Pd::new(context, Handle::new(device::Pd::new(context)?)))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Pd::destroy(Call("ibv_dealloc_pd").on(pd.as_ref()), pd, |pd| {
            Ok(pd.check_unused().map(|()| pd.withdraw())?)
        })
    }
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
    Call("ibv_reg_mr").on(pd).or_null(|| {
        let (pd, access) = (pd.ok_or(INVALID)?, Access::from_bits_retain(access));
        // SAFETY: the caller's promise.
        let mr = unsafe { device::Mr::new(pd, addr as u64, length as u64, iova, access) };
        let range = Subject::Memory { address: addr as u64, len: length as u64 };
        let mr = mr.map_err(|error| Error::from(error).about(range))?;
        Ok(Mr::new(pd, Handle::new(mr), addr, length))
    })
}

pub extern "C" fn ibv_reg_dmabuf_mr(
    pd: Option<&Pd>,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: u32,
) -> *mut Mr {
    Call("ibv_reg_dmabuf_mr").on(pd).or_null(|| {
        let (pd, access) = (pd.ok_or(INVALID)?, Access::from_bits_retain(access));
        // SAFETY: it is used only during this call, and the kernel refuses one that is not open.
        let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
        let mr = match device::register_dmabuf(pd, fd, (offset, length as u64), iova, access) {
            // Middleware passes -1 to learn whether the adapter has the call, so that is no mistake.
            Err(device::Error::System(Errno::BADF)) => return Err(Errno::BADF.into()),
            outcome => Handle::new(outcome?),
        };
        Ok(Mr::new(pd, mr, ptr::without_provenance_mut(offset as usize), length))
    })
}

pub extern "C" fn alloc_null_mr(pd: Option<&Pd>) -> *mut Mr {
    Call("ibv_alloc_null_mr").on(pd).or_null(|| {
        let pd = pd.ok_or(INVALID)?;
        let mr = Handle::new(device::Mr::null(pd)?);
        let (owner, context, pd, lkey) = (pd, pd.public().context, pd.as_c(), mr.key().0);
        let c =
            ibv_mr { context, pd, length: usize::MAX, handle: lkey, lkey, ..Default::default() };
        Ok(Mr::create_in(owner, c, mr))
    })
}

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
/// As for [`ibv_reg_mr_iova2`], and a buffer that `attr` names is valid.
pub unsafe extern "C" fn ibv_reg_mr_ex(
    pd: Option<&Pd>,
    attr: Option<&ibv_mr_init_attr>,
) -> *mut Mr {
    const BUF: u64 = IBV_REG_MR_MASK_BUF as u64;
    const WITH_IOVA: u32 = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA;
    const DMABUF: u32 = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET | IBV_REG_MR_MASK_IOVA;
    or_null(|| {
        let attr = attr.ok_or(INVALID)?;
        if attr.comp_mask == DMABUF.into() {
            let ibv_mr_init_attr { fd_offset, length, iova, fd, access, .. } = *attr;
            return Ok(ibv_reg_dmabuf_mr(pd, fd_offset, length, iova, fd, access as u32));
        }
        let iova = match u32::try_from(attr.comp_mask & !BUF) {
            Ok(IBV_REG_MR_MASK_ADDR) => attr.addr as u64,
            Ok(WITH_IOVA) => attr.iova,
            Ok(0 | IBV_REG_MR_MASK_IOVA) => return Err(INVALID),
            _ => return Err(UNSUPPORTED),
        };
        let (addr, length, access) = (attr.addr, attr.length, attr.access as u32);
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match attr.comp_mask & BUF {
                0 => ibv_reg_mr_iova2(pd, addr, length, iova, access),
                _ => register_buffer(pd, Buf::from_c(attr.buf), addr, length, iova, access),
            }
        })
    })
}

/// The part of `ibv_rereg_mr` that libibverbs checks before it asks the adapter.
fn change_of(
    flags: u32,
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> Result<MrChange<'_>> {
    let has = |flag| flags & flag != 0;
    if has(!IBV_REREG_MR_FLAGS_SUPPORTED)
        || has(IBV_REREG_MR_CHANGE_TRANSLATION) && (addr.is_null() || length == 0)
        || has(IBV_REREG_MR_CHANGE_PD) && pd.is_none()
        || !has(IBV_REREG_MR_CHANGE_ACCESS) && access != 0
    {
        return Err(invalid("the flags do not agree with the range, the PD and the access given"));
    }
    Ok(MrChange {
        pd: pd.filter(|_| has(IBV_REREG_MR_CHANGE_PD)).map(|pd| &***pd),
        range: has(IBV_REREG_MR_CHANGE_TRANSLATION).then_some((addr as u64, length as u64)),
        access: has(IBV_REREG_MR_CHANGE_ACCESS).then_some(Access::from_bits_retain(access)),
    })
}

/// Returns zero or an `ibv_rereg_mr_err_code`, and sets `errno`.
///
/// # Safety
/// As for [`ibv_reg_mr_iova2`].
pub unsafe extern "C" fn ibv_rereg_mr(
    mr: Option<&Mr>,
    flags: u32,
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> u32 {
    let mut code = IBV_REREG_MR_ERR_INPUT;
    let errno = Call("ibv_rereg_mr").on(mr).or_errno(|| {
        let (mr, change) = (mr.ok_or(INVALID)?, change_of(flags, pd, addr, length, access)?);
        code = IBV_REREG_MR_ERR_CMD;
        pd.filter(|_| change.pd.is_some()).map(Pd::usable).transpose()?;
        // SAFETY: the caller's promise. The fields are ours to write during the call.
        let c = unsafe { mr.reregister(&change).map(|()| &mut *mr.as_c()) }?;
        if change.pd.is_some() {
            c.pd = link(pd);
        }
        if change.range.is_some() {
            (c.addr, c.length) = (addr, length);
        }
        Ok(())
    });
    if errno == 0 { 0 } else { code }
}

/// # Safety
/// `parts` is null or has `count` elements.
pub unsafe extern "C" fn advise_mr(
    pd: Option<&Pd>,
    advice: u32,
    flags: u32,
    parts: *const ibv_sge,
    count: u32,
) -> c_int {
    Call("ibv_advise_mr").on(pd).or_errno(|| {
        let pd = pd.filter(|_| flags & !IBV_ADVISE_MR_FLAG_FLUSH == 0).ok_or(INVALID)?;
        let advice = Advice::from_raw(advice).ok_or(UNSUPPORTED)?;
        // SAFETY: the caller's promise. An `Sge` is laid out as an `ibv_sge` is.
        Ok(softverbs_device::advise(pd, advice, flags != 0, unsafe {
            array(parts.cast(), count)
        }?)?)
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    let release = |mr: &Mr| {
        mr.check_unused()?;
        mr.withdraw();
        mr.deregister();
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { Mr::destroy(Call("ibv_dereg_mr").on(mr.as_ref()), mr, release) }
}

/// An `ibv_buf` has no public fields.
pub type Buf = Object<(), Allocation>;

/// The memory is the program's until it calls `ibv_free_buf`.
impl OutlivesContext for Allocation {
    fn context_closed(&self) {
        self.leave_domain();
    }
}

pub(super) fn register_buffer(
    pd: Option<&Pd>,
    buf: Option<&Buf>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    Call("ibv_reg_buf_mr").on(pd).or_null(|| {
        let ((pd, buf), access) = (pd.zip(buf).ok_or(INVALID)?, Access::from_bits_retain(access));
        let mr = buf.usable()?.register(pd, addr as u64, length as u64, iova, access)?;
        Ok(Mr::new(pd, Handle::new(mr), addr, length))
    })
}
