//! An id's addresses, route and options.

use std::ffi::{c_int, c_void};
use std::mem;

use libc::sockaddr;
use rustix::io::Errno;
use softverbs_cm::{Address, IdOption};
use softverbs_proto::address::Mtu;

use super::address;
use super::event::perform;
use super::id::Id;
use crate::errno::{Call, Error, INVALID, Result};
use crate::sys::cm::*;

pub(super) fn bind(id: &Id, local: Address) -> Result {
    id.manager.bind(local)?;
    id.publish()
}

pub(super) fn resolve(id: &Id, local: Option<Address>, peer: Address) -> Result {
    // Shown first, since another thread may have the event before the call has returned.
    let show = |peer| id.update(|c| mem::replace(&mut c.route.addr.dst_storage, peer));
    let before = show(address::encode(Some(peer)).0);
    perform(id, |manager| manager.resolve_address(local, peer).inspect_err(|_| _ = show(before)))
}

/// # Safety
/// `paths` is null, or has `len` bytes.
pub(super) unsafe fn read_path(paths: *const c_void, len: usize) -> Result<(Mtu, u8)> {
    const USABLE: u32 = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
    if paths.is_null() || !len.is_multiple_of(size_of::<ibv_path_data>()) {
        return Err(INVALID);
    }
    let path = (0..len / size_of::<ibv_path_data>())
        // SAFETY: the caller's promise.
        .map(|at| unsafe { paths.cast::<ibv_path_data>().add(at).read_unaligned() })
        .find(|data| data.flags == USABLE)
        .ok_or(Error::mistake(Errno::INVAL, "no path is primary, for GMPs and bidirectional"))?
        .path;
    // Omni-Path's larger ones are taken too, and lowered to the port's.
    let mtu = Mtu::from_raw(u32::from(path.mtu) & 0x3f).ok_or(INVALID)?;
    Ok((mtu, u16::from_be(path.qosclass_sl) as u8 & 0xf))
}

/// # Safety
/// `local` is null, or as long as its family says.
pub unsafe extern "C" fn rdma_bind_addr(id: Option<&Id>, local: *const sockaddr) -> c_int {
    // SAFETY: the caller's promise.
    Call("rdma_bind_addr")
        .on(id)
        .or_status(|| bind(id.ok_or(INVALID)?, unsafe { address::read(local) }?))
}

pub extern "C" fn rdma_listen(id: Option<&Id>, backlog: c_int) -> c_int {
    Call("rdma_listen").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        id.manager.listen(backlog.try_into().unwrap_or(0))?;
        id.publish()
    })
}

/// The answer is known at once, so the timeout plays no part.
///
/// # Safety
/// The addresses are null, or as long as their families say.
pub unsafe extern "C" fn rdma_resolve_addr(
    id: Option<&Id>,
    local: *const sockaddr,
    peer: *const sockaddr,
    _timeout_ms: c_int,
) -> c_int {
    Call("rdma_resolve_addr").on(id).or_status(|| {
        // SAFETY: the caller's promise.
        let read = |address| unsafe { address::read(address) };
        let local = (!local.is_null()).then(|| read(local)).transpose()?;
        resolve(id.ok_or(INVALID)?, local, read(peer)?)
    })
}

pub extern "C" fn rdma_resolve_route(id: Option<&Id>, timeout_ms: c_int) -> c_int {
    Call("rdma_resolve_route").on(id).or_status(|| match timeout_ms {
        0 => Err(Error::mistake(
            Errno::INVAL,
            "timeout_ms is 0; give the time to wait, such as 2000",
        )),
        _ => perform(id.ok_or(INVALID)?, |id| id.resolve_route()),
    })
}

/// # Safety
/// `value` is null, or has `len` bytes.
pub unsafe extern "C" fn rdma_set_option(
    id: Option<&Id>,
    level: u32,
    name: u32,
    value: *const c_void,
    len: usize,
) -> c_int {
    /// # Safety
    /// As for the function around it.
    unsafe fn read<T>(value: *const c_void, len: usize) -> Result<T> {
        if value.is_null() || len != size_of::<T>() {
            return Err(Error::mistake(
                Errno::INVAL,
                "optlen is not the size of the option's type",
            ));
        }
        // SAFETY: the caller's promise; `T` is an integer.
        Ok(unsafe { value.cast::<T>().read_unaligned() })
    }
    Call("rdma_set_option").on(id).or_status(|| {
        let id = &id.ok_or(INVALID)?.manager;
        if value.is_null() && len > 0 {
            return Err(Error::mistake(Errno::FAULT, "optval is null"));
        }
        // SAFETY: the caller's promise.
        let (byte, flag, path) = unsafe {
            let flag = || read::<c_int>(value, len).map(|flag| flag != 0);
            (|| read::<u8>(value, len), flag, || read_path(value, len))
        };
        Ok(match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => id.set_option(IdOption::Tos(byte()?)),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => {
                id.set_option(IdOption::ReuseAddress(flag()?))
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => id.set_option(IdOption::AfOnly(flag()?)),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => {
                id.set_option(IdOption::AckTimeout(byte()?))
            }
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) => {
                path().map(|(mtu, sl)| id.set_route(mtu, sl))?
            }
            _ => Err(Errno::NOSYS.into()),
        }?)
    })
}

/// Big-endian, and zero if there is no address.
fn port(id: Option<&Id>, pick: fn(&rdma_addr) -> &libc::sockaddr_storage) -> u16 {
    // SAFETY: the storage is as long as any address.
    let read = |id: &Id| unsafe {
        address::read(std::ptr::from_ref(pick(&id.public().route.addr)).cast())
    };
    id.and_then(|id| read(id).ok()).map_or(0, |address| address.port().to_be())
}

pub extern "C" fn rdma_get_src_port(id: Option<&Id>) -> u16 {
    port(id, |addr| &addr.src_storage)
}

pub extern "C" fn rdma_get_dst_port(id: Option<&Id>) -> u16 {
    port(id, |addr| &addr.dst_storage)
}
