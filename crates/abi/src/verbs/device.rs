//! The list of devices.

use std::ffi::{c_char, c_int};
use std::ptr;

use rustix::io::Errno;
use softverbs_device as device;
use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_os::fork::ProcessLocal;
use softverbs_os::redirect::{ADAPTER_CLASS, VERBS_CLASS};

use crate::arguments::{Out, c_string, store};
use crate::errno::{Call, INVALID, or_null};
use crate::object::Object;
use crate::sys::*;

pub type Device = Object<ibv_device, Hidden>;

#[repr(C)]
pub struct Hidden {
    /// Vendor libraries look for their driver's address here, to see whether the device is theirs.
    no_driver: [usize; 16],
    pub device: device::Device,
}

/// Devices are never freed: a context keeps its device after the list is gone, and programs
/// compare devices by address.
struct Devices(Vec<*mut Device>);

// SAFETY: nothing changes a device once it is made.
unsafe impl Sync for Devices {}
// SAFETY: as above.
unsafe impl Send for Devices {}

static DEVICES: ProcessLocal<Result<Devices, Errno>> = ProcessLocal::new();

fn describe(device: device::Device) -> *mut Device {
    let adapter = device.adapter();
    let (name, dev_name) = (adapter.name(), adapter.verbs_name());
    let c = ibv_device {
        node_type: adapter.profile.identity.node_type.into(),
        transport_type: adapter.profile.identity.transport_type.into(),
        name: c_string(&name),
        dev_name: c_string(&dev_name),
        dev_path: c_string(&format!("{VERBS_CLASS}/{dev_name}")),
        ibdev_path: c_string(&format!("{ADAPTER_CLASS}/{name}")),
        ..Default::default()
    };
    Device::create(c, Hidden { no_driver: [0; _], device })
}

pub extern "C" fn ibv_get_device_list(mut count: Out<c_int>) -> *mut *mut Device {
    // The count is optional.
    let _ = store(count.as_deref_mut(), 0);
    Call("ibv_get_device_list").or_null(|| {
        let discover = || match device::Device::list() {
            Ok(devices) => Ok(Devices(devices.into_iter().map(describe).collect())),
            Err(error) => Err(Errno::from_raw_os_error(error.errno())),
        };
        let Devices(devices) = DEVICES.get_or_init(discover).as_ref().map_err(|&error| error)?;
        // SAFETY: a plain allocation; from libc, so that freeing it needs no length.
        let list: *mut *mut Device =
            unsafe { libc::calloc(devices.len() + 1, size_of::<usize>()) }.cast();
        if list.is_null() {
            return Err(Errno::NOMEM.into());
        }
        // SAFETY: there is room for them all, and for the null pointer that ends the list.
        unsafe { list.copy_from_nonoverlapping(devices.as_ptr(), devices.len()) };
        let _ = store(count, devices.len() as c_int);
        Ok(list)
    })
}

/// # Safety
/// `list` is null, or came from `ibv_get_device_list` and is not used again.
pub unsafe extern "C" fn ibv_free_device_list(list: *mut *mut Device) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(list.cast()) }
}

pub extern "C" fn ibv_get_device_name(device: Option<&ibv_device>) -> *const c_char {
    or_null(|| Ok(ptr::from_ref(&device.ok_or(INVALID)?.name).cast::<c_char>().cast_mut()))
}

pub extern "C" fn ibv_get_device_guid(device: Option<&Device>) -> u64 {
    device.map_or(0, |device| device.device.adapter().attr().guid.to_be())
}

/// The index that `NETLINK_RDMA` has. Where that is not ours, -1 keeps programs from asking.
pub extern "C" fn ibv_get_device_index(device: Option<&Device>) -> c_int {
    let device = device.filter(|_| softverbs_os::redirect::is_on());
    device.map_or(-1, |device| device.device.adapter().index.into())
}

impl Scoped for Hidden {
    fn scope(&self) -> CallScope {
        self.device.scope()
    }
}
