//! The context, PD and XRC domain that all ids on an adapter share. They are never freed, since the
//! program may have them, but new ones take their place when the adapter is back from a failure.

use std::ffi::c_int;
use std::ptr::null_mut;

use rustix::io::Errno;
use softverbs_os::cancellation;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter as Port;

use super::made;
use crate::arguments::{Out, allocate, store};
use crate::errno::{Call, Result};
use crate::sys::*;
use crate::verbs::context::Context;
use crate::verbs::device::{Device, ibv_free_device_list, ibv_get_device_list};
use crate::verbs::memory::ibv_alloc_pd;
use crate::verbs::open::ibv_open_device;
use crate::verbs::xrc::open_xrcd;

struct Adapter {
    device: *mut Device,
    /// Null until it is needed, as are the domains.
    context: *mut Context,
    pd: *mut ibv_pd,
    xrcd: *mut ibv_xrcd,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for Adapter {}

impl Adapter {
    fn context(&mut self) -> Result<*mut Context> {
        // SAFETY: neither devices nor these contexts are ever freed.
        let (device, old) = unsafe { (self.device.as_ref(), self.context.as_ref()) };
        if old.is_none_or(|old| old.has_failed()) {
            match made(ibv_open_device(device)) {
                Ok(new) => (self.context, self.pd, self.xrcd) = (new, null_mut(), null_mut()),
                Err(error) if old.is_none() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(self.context)
    }
}

fn with<T>(call: impl FnOnce(&mut [Adapter]) -> Result<T>) -> Result<T> {
    cancellation::postponed(|| with_lock(call))
}

fn with_lock<T>(call: impl FnOnce(&mut [Adapter]) -> Result<T>) -> Result<T> {
    static ADAPTERS: ProcessLocal<Lock<Vec<Adapter>>> = ProcessLocal::new();
    let mut adapters = ADAPTERS.get_or_init(Lock::default).lock();
    if adapters.is_empty() {
        let list = made(ibv_get_device_list(None))?;
        // SAFETY: a null pointer ends the list.
        let devices = (0..).map(|at| unsafe { *list.add(at) }).take_while(|it| !it.is_null());
        let (context, pd, xrcd) = Default::default();
        adapters.extend(devices.map(|device| Adapter { device, context, pd, xrcd }));
        // SAFETY: we are done with it.
        unsafe { ibv_free_device_list(list) };
    }
    call(&mut adapters)
}

/// The entry of the device that has this port.
fn find(adapters: &mut [Adapter], port: Port) -> Result<&mut Adapter> {
    // SAFETY: devices are never freed.
    let index = |adapter: &Adapter| unsafe { &*adapter.device }.device.adapter().index;
    Ok(adapters.iter_mut().find(|it| index(it) == port.device_index()).ok_or(Errno::NODEV)?)
}

pub(super) fn open(port: Port) -> Result<(*mut ibv_context, *mut ibv_pd)> {
    with(|adapters| {
        let adapter = find(adapters, port)?;
        let context = adapter.context()?;
        if adapter.pd.is_null() {
            // SAFETY: it stays open.
            adapter.pd = made(ibv_alloc_pd(unsafe { context.as_ref() }))?.cast();
        }
        Ok((context.cast(), adapter.pd))
    })
}

pub(super) fn xrc_domain(context: &Context) -> Result<*mut ibv_xrcd> {
    with(|adapters| {
        let adapter = find(adapters, context.adapter())?;
        if adapter.xrcd.is_null() {
            let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
            let init = ibv_xrcd_init_attr { comp_mask, fd: -1, oflags: libc::O_CREAT };
            adapter.xrcd = made(open_xrcd(Some(context), Some(&init)))?.cast();
        }
        Ok(adapter.xrcd)
    })
}

pub extern "C" fn rdma_get_devices(mut count: Out<c_int>) -> *mut *mut Context {
    // The count is optional.
    let _ = store(count.as_deref_mut(), 0);
    Call("rdma_get_devices").or_null(|| {
        let mut list: Vec<_> = with(|all| all.iter_mut().map(Adapter::context).collect())?;
        let _ = store(count, list.len() as c_int);
        list.push(null_mut());
        allocate(&list)
    })
}

/// # Safety
/// `list` is null, or came from `rdma_get_devices` and is not used again.
pub unsafe extern "C" fn rdma_free_devices(list: *mut *mut Context) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(list.cast()) }
}
