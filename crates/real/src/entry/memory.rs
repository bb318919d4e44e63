//! Memory regions and windows.

use std::sync::Arc;

use softverbs_observe::{Error, Object, strict};
use softverbs_os::Errno;
use softverbs_proto::ids::Key;
use softverbs_proto::region::{Access, Region, RegionKind};
use softverbs_sys::*;

use super::call::{Call, On, word, wrapped};
use crate::aside::aside;
use crate::explain;
use crate::objects::{CONTEXTS, Device, QPS, Registration};

/// What a registration asks for.
#[derive(Clone, Copy)]
struct Asked {
    /// `None` unless it is memory of the process.
    address: Option<u64>,
    len: u64,
    iova: u64,
    access: Access,
}

impl Asked {
    fn new(address: Option<usize>, len: usize, iova: usize, access: usize) -> Self {
        let access = Access::from_bits_retain(access as u32);
        Self { address: address.map(|it| it as u64), len: len as u64, iova: iova as u64, access }
    }
}

/// # Safety
/// `object` is null, or starts with a pointer to its context.
unsafe fn device_of(object: usize) -> Option<&'static Device> {
    // SAFETY: the caller's promise.
    unsafe { On::Object.context(object) }
        .map(|context| context.device)
        .filter(|it| it.process.is_ours())
}

fn add(mr: &ibv_mr, Asked { address, len, iova, access }: Asked) -> Option<()> {
    let device = CONTEXTS.get(mr.context as usize)?.device;
    let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
    // Memory elsewhere gets addresses that no process has, and no other region.
    let address = address.unwrap_or(1 << 63 | u64::from(mr.lkey) << 31);
    // SAFETY: a PD outlives its regions.
    let pd = device.pd_id(unsafe { mr.pd.as_ref() });
    let region = Region { kind: RegionKind::Memory, pd, access, iova, address, len };
    let keys = [mr.lkey, if mr.rkey == 0 { mr.lkey } else { mr.rkey }].map(Key);
    device.regions.add(Arc::new(Registration::new(
        device.process,
        keys,
        region,
        mr.context as usize,
    )));
    Some(())
}

/// # Safety
/// `call` returns a region.
unsafe fn register(call: Call, asked: Asked) -> usize {
    let Asked { address, len, iova, access } = asked;
    let result =
        call.explained("", |errno| explain::calls::register(errno, (address?, len), iova, access));
    // SAFETY: the caller's promise.
    word(result.inspect(|&mr| _ = aside(|| add(unsafe { &*(mr as *const ibv_mr) }, asked))))
}

pub unsafe extern "C" fn ibv_reg_mr(pd: usize, address: usize, len: usize, access: usize) -> usize {
    let call = wrapped!(ibv_reg_mr on Object -> Pointer, [pd, address, len, access]);
    // SAFETY: it returns a region.
    unsafe { register(call, Asked::new(Some(address), len, address, access)) }
}

macro_rules! with_iova {
    ($($name:ident),+) => {$(
        pub unsafe extern "C" fn $name(pd: usize, address: usize, len: usize, iova: usize, access: usize) -> usize {
            let call = wrapped!($name on Object -> Pointer, [pd, address, len, iova, access]);
            // SAFETY: it returns a region, and `pd` is the program's argument.
            let (mr, device) = unsafe { (register(call.named("ibv_reg_mr"), Asked::new(Some(address), len, iova, access)), device_of(pd)) };
            if let Some(device) = device.filter(|device| mr != 0 && device.requests.is_some()) {
                aside(|| strict::registered(&device.process.log, address as u64, iova as u64));
            }
            mr
        }
    )+};
}
with_iova!(ibv_reg_mr_iova, ibv_reg_mr_iova2);

pub unsafe extern "C" fn ibv_reg_mr_ex(pd: usize, attr: *mut ibv_mr_init_attr) -> usize {
    let call =
        wrapped!(ibv_reg_mr_ex on Object -> Pointer, [pd, attr as usize]).named("ibv_reg_mr");
    // SAFETY: the program's argument, of which every release has these fields. The call returns a region.
    unsafe {
        let has = |flag: u32| (*attr).comp_mask & u64::from(flag) != 0;
        let address = has(IBV_REG_MR_MASK_ADDR).then(|| (*attr).addr as usize);
        let iova =
            if has(IBV_REG_MR_MASK_IOVA) { (*attr).iova as usize } else { address.unwrap_or(0) };
        register(call, Asked::new(address, (*attr).length, iova, (*attr).access as usize))
    }
}

pub unsafe extern "C" fn ibv_reg_buf_mr(
    pd: usize,
    buffer: usize,
    address: usize,
    len: usize,
    access: usize,
) -> usize {
    let call = wrapped!(ibv_reg_buf_mr on Object -> Pointer, [pd, buffer, address, len, access]);
    // SAFETY: it returns a region.
    unsafe { register(call, Asked::new(Some(address), len, address, access)) }
}

pub unsafe extern "C" fn ibv_reg_dmabuf_mr(
    pd: usize,
    offset: usize,
    len: usize,
    iova: usize,
    fd: usize,
    access: usize,
) -> usize {
    let call =
        wrapped!(ibv_reg_dmabuf_mr on Object -> Pointer, [pd, offset, len, iova, fd, access]);
    // SAFETY: it returns a region.
    unsafe { register(call, Asked::new(None, len, iova, access)) }
}

pub unsafe extern "C" fn reg_dm_mr(
    pd: usize,
    dm: usize,
    offset: usize,
    len: usize,
    access: usize,
) -> usize {
    let call =
        wrapped!(ibv_reg_dm_mr at reg_dm_mr on Object -> Pointer, [pd, dm, offset, len, access]);
    // SAFETY: it returns a region.
    unsafe { register(call, Asked::new(None, len, 0, access)) }
}

/// For a call that makes a key whose range we do not learn.
///
/// # Safety
/// `pd` is the program's argument.
unsafe fn unseen(call: Call, pd: usize) -> usize {
    // SAFETY: the caller's promise.
    let device = unsafe { device_of(pd) };
    word(call.make().inspect(|_| device.iter().for_each(|it| it.regions.note_unseen_key())))
}

pub unsafe extern "C" fn alloc_null_mr(pd: usize) -> usize {
    let call = wrapped!(ibv_alloc_null_mr at alloc_null_mr on Object -> Pointer, [pd]);
    // SAFETY: the program's argument.
    unsafe { unseen(call, pd) }
}

pub unsafe extern "C" fn alloc_mw(pd: usize, kind: usize) -> usize {
    let call = wrapped!(ibv_alloc_mw at context.ops.alloc_mw on Object -> Pointer, [pd, kind]);
    // SAFETY: the program's argument.
    unsafe { unseen(call, pd) }
}

pub unsafe extern "C" fn ibv_import_mr(pd: usize, handle: usize) -> usize {
    let call = wrapped!(ibv_import_mr on Object -> Pointer, [pd, handle]);
    // SAFETY: the program's argument.
    unsafe { unseen(call, pd) }
}

/// Makes a call that ends the region's registration if it succeeds. Gives what that was, too.
///
/// # Safety
/// `mr` is the program's argument.
unsafe fn withdraw(call: Call, mr: *mut ibv_mr) -> (Result<usize, usize>, Option<Region>) {
    // SAFETY: the caller's promise.
    let (device, key) = unsafe { (device_of(mr as usize), Key((*mr).lkey)) };
    if let Some((device, requests)) =
        device.and_then(|device| Some((device, device.requests.as_ref()?)))
    {
        aside(|| {
            let busy = QPS
                .all()
                .into_iter()
                .filter(|qp| std::ptr::eq(qp.device(), device) && qp.outstanding_sends().len() > 0);
            busy.for_each(|qp| qp.note_stop_if_failed());
            // Nothing here tells whether an unsignalled request has ended.
            requests.deregistering(key, |_| true);
        });
    }
    // Another thread may get its key as soon as the adapter has let go of it.
    let old = device.and_then(|device| device.regions.remove(key));
    let result =
        call.explained("", |errno| (errno == Errno::BUSY).then(|| Error::InUse(Object::Mr).into()));
    let region = old.as_ref().map(|old| old.region);
    aside(|| {
        device.zip(old).filter(|_| result.is_err()).map(|(device, old)| device.regions.add(old))
    });
    (result, region)
}

pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> usize {
    let call = wrapped!(ibv_dereg_mr on Object -> Number, [mr as usize]);
    // SAFETY: the program's argument.
    word(unsafe { withdraw(call, mr) }.0)
}

pub unsafe extern "C" fn ibv_rereg_mr(
    mr: *mut ibv_mr,
    flags: u32,
    pd: usize,
    address: usize,
    len: usize,
    access: usize,
) -> usize {
    let call = wrapped!(ibv_rereg_mr on Object -> MinusOne, [mr as usize, flags as usize, pd, address, len, access]);
    // SAFETY: the program's argument.
    let (result, old) = unsafe { withdraw(call, mr) };
    if let Some(old) = old.filter(|_| result.is_ok()) {
        let access = if flags & IBV_REREG_MR_CHANGE_ACCESS == 0 {
            old.access.bits() as usize
        } else {
            access
        };
        let asked = match flags & IBV_REREG_MR_CHANGE_TRANSLATION {
            0 => {
                Asked::new(Some(old.address as usize), old.len as usize, old.iova as usize, access)
            }
            _ => Asked::new(Some(address), len, address, access),
        };
        // SAFETY: as above.
        aside(|| add(unsafe { &*mr }, asked));
    }
    word(result)
}
