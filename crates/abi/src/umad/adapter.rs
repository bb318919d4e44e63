//! What libibumad tells about an adapter and its port.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::OwnedFd;
use std::ptr;

use softverbs_management::Host;
use softverbs_observe::faults::is_ruled_down;
use softverbs_os::Errno;
use softverbs_os::redirect::NODES;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::profile::Driver;

use super::{choose, host, not_found_errno, or_negative, ports_of};
use crate::arguments::{Out, c_string, store};
use crate::errno::{INVALID, Result};
use crate::sys::*;

fn describe_port(host: &Host, adapter: Adapter) -> umad_port {
    let port = host.port(adapter);
    let (attr, gid) = (port.attr(), u128::from_be_bytes(port.gid(0).unwrap_or_default().0));
    let is_down = Settings::from_env().is_ok_and(|settings| is_ruled_down(&settings, adapter));
    let attr = if is_down { attr.unplugged() } else { attr };
    let pkeys: Box<[u16]> = port.pkeys().map(|key| key.0).collect();
    umad_port {
        ca_name: c_string(&adapter.name()),
        portnum: adapter.port_num().into(),
        base_lid: attr.lid.0.into(),
        lmc: attr.lmc.into(),
        sm_lid: attr.sm_lid.0.into(),
        sm_sl: attr.sm_sl.into(),
        state: attr.state.into(),
        phys_state: attr.phys_state.into(),
        rate: (attr.bits_per_second() / 1_000_000_000).max(1) as u32,
        capmask: attr.capabilities.to_be(),
        gid_prefix: ((gid >> 64) as u64).to_be(),
        port_guid: (gid as u64).to_be(),
        pkeys_size: pkeys.len() as u32,
        pkeys: Box::into_raw(pkeys).cast(),
        link_layer: c_string(&adapter.link_name()),
    }
}

/// # Safety
/// `name` is null or a C string.
pub unsafe extern "C" fn umad_get_port(
    name: *const c_char,
    port: c_int,
    out: Out<umad_port>,
) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let ((host, adapter), out) =
            (unsafe { choose(name, port, not_found_errno(port, Errno::IO)) }?, out.ok_or(INVALID)?);
        out.write(describe_port(host, adapter));
        Ok(0)
    })
}

/// # Safety
/// `port` was filled in by `umad_get_port`.
pub unsafe extern "C" fn umad_release_port(port: Option<&mut umad_port>) -> c_int {
    or_negative(|| {
        let port = port.ok_or(Errno::NODEV)?;
        let (pkeys, count) =
            (std::mem::take(&mut port.pkeys), std::mem::take(&mut port.pkeys_size));
        if !pkeys.is_null() {
            // SAFETY: `describe_port` boxed so many.
            drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(pkeys, count as usize)) });
        }
        Ok(0)
    })
}

/// # Safety
/// `name` is null or a C string.
pub unsafe extern "C" fn umad_get_ca(name: *const c_char, out: Out<umad_ca>) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let ((host, adapter), out) =
            (unsafe { choose(name, 0, Errno::NOENT) }?, out.ok_or(INVALID)?);
        let (attr, mut ports) = (adapter.attr(), [ptr::null_mut(); _]);
        for (place, port) in ports[1..].iter_mut().zip(ports_of(host, adapter)) {
            *place = Box::into_raw(Box::new(describe_port(host, port)));
        }
        let identity = &adapter.profile.identity;
        let ca = umad_ca {
            ca_name: c_string(&adapter.name()),
            node_type: identity.node_type.into(),
            numports: ports.iter().filter(|port| !port.is_null()).count() as c_int,
            fw_ver: c_string(identity.firmware),
            ca_type: c_string(if adapter.profile.driver == Driver::Soft {
                "softverbs"
            } else {
                identity.hca_type
            }),
            hw_ver: c_string(&format!("{:x}", identity.hardware_version)),
            node_guid: attr.guid.to_be(),
            system_guid: attr.system_guid.to_be(),
            ports,
        };
        store(Some(out), ca).map(|()| 0)
    })
}

/// # Safety
/// `ca` was filled in by `umad_get_ca`.
pub unsafe extern "C" fn umad_release_ca(ca: Option<&mut umad_ca>) -> c_int {
    or_negative(|| {
        let ports = ca.ok_or(Errno::NODEV)?.ports.iter_mut().map(std::mem::take);
        for port in ports.filter(|port| !port.is_null()) {
            // SAFETY: `umad_get_ca` filled it in and boxed it.
            unsafe { umad_release_port(Some(&mut Box::from_raw(port))) };
        }
        Ok(0)
    })
}

/// # Safety
/// `name` is null or a C string, and `guids` is null or has room for `max`.
pub unsafe extern "C" fn umad_get_ca_portguids(
    name: *const c_char,
    guids: *mut u64,
    max: c_int,
) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let (host, adapter) = unsafe { choose(name, 0, Errno::PERM) }?;
        // By port number, and only a switch has a port 0.
        let own = ports_of(host, adapter).map(|port| port.guid().to_be());
        let all: Vec<_> = [0].into_iter().chain(own).collect();
        if guids.is_null() {
            return Ok(0);
        } else if max < all.len() as c_int {
            return Err(Errno::NOMEM.into());
        }
        // SAFETY: the caller's promise, and there is room.
        unsafe { guids.copy_from(all.as_ptr(), all.len()) };
        Ok(all.len() as c_int)
    })
}

/// # Safety
/// `name` is null or a C string, and `path` is null or has room for `max` bytes.
pub unsafe extern "C" fn umad_get_issm_path(
    name: *const c_char,
    port: c_int,
    path: *mut u8,
    max: c_int,
) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let (_, adapter) = unsafe { choose(name, port, not_found_errno(port, Errno::INVAL)) }?;
        let mut text = format!("{NODES}/{}", adapter.issm_name()).into_bytes();
        if path.is_null() {
            return Err(INVALID);
        } else if max > 0 {
            text.truncate(max as usize - 1);
            text.push(0);
            // SAFETY: the caller's promise, and there is room.
            unsafe { path.copy_from(text.as_ptr(), text.len()) };
        }
        Ok(0)
    })
}

/// What opening `path` gives, if that is an adapter's `issm` device.
pub fn open_issm(path: &CStr, wait: bool) -> Result<Option<OwnedFd>> {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    if !name.starts_with(b"issm") {
        return Ok(None);
    }
    let host = host()?;
    let adapter = host.adapters.iter().find(|adapter| adapter.issm_name().as_bytes() == name);
    let (site, adapter) = host.site.as_ref().zip(adapter).ok_or(Errno::NXIO)?;
    Ok(Some(site.claim_manager(adapter.port.id, wait)?))
}
