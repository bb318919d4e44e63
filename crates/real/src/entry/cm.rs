//! The calls of librdmacm that tell us whom a QP is connected to, or that a connection has failed.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use softverbs_observe::calls;
use softverbs_sys::cm::*;

use super::call::{word, wrapped};
use crate::aside::{aside, errno, set_errno};
use crate::careful::held;
use crate::explain;
use crate::objects::{Device, QPS, Sockets};
use crate::original::originals;

/// `None` unless it is an IP address.
fn socket_address(storage: &libc::sockaddr_storage) -> Option<SocketAddr> {
    let storage = std::ptr::from_ref(storage);
    // SAFETY: the storage has room for either type, and any bytes are valid in both.
    let (v4, v6) =
        unsafe { (*storage.cast::<libc::sockaddr_in>(), *storage.cast::<libc::sockaddr_in6>()) };
    match v4.sin_family.into() {
        libc::AF_INET => Some(
            (Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr)), u16::from_be(v4.sin_port)).into(),
        ),
        libc::AF_INET6 => Some(
            (Ipv6Addr::from(v6.sin6_addr.s6_addr).to_canonical(), u16::from_be(v6.sin6_port))
                .into(),
        ),
        _ => None,
    }
}

/// Notes between which addresses the QP is connected, and gives the peer's.
///
/// # Safety
/// The arguments are the program's.
unsafe fn connecting(
    id: *const rdma_cm_id,
    parameters: *const rdma_conn_param,
) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    let (id, device) =
        unsafe { (id.as_ref()?, super::call::On::Object.context(id as usize)?.device) };
    let by_number = |device: &Device| {
        // SAFETY: the caller's promise.
        QPS.numbered(device, softverbs_proto::ids::Qpn::new(unsafe { parameters.as_ref() }?.qp_num))
    };
    let qp = QPS.get(id.qp as usize).or_else(|| by_number(device))?;
    let (own, peer) =
        (socket_address(&id.route.addr.src_storage)?, socket_address(&id.route.addr.dst_storage)?);
    let notes = &mut *qp.notes.lock();
    (notes.sockets, notes.attr) = (Some(Sockets { own, peer }), None);
    Some(peer)
}

macro_rules! connectors {
    ($($name:ident),+) => {$(
        pub unsafe extern "C" fn $name(id: *const rdma_cm_id, parameters: *const rdma_conn_param) -> usize {
            // SAFETY: the program's arguments.
            let peer = aside(|| unsafe { connecting(id, parameters) });
            let result = wrapped!($name on Object -> MinusOne, [id as usize, parameters as usize]).make();
            // Soft-iWARP connects during the call.
            if let Some(peer) = peer.filter(|_| result.is_err() && errno() == libc::ECONNREFUSED) {
                aside(|| explain::connections::event(RDMA_CM_EVENT_REJECTED, -libc::ECONNREFUSED, peer));
            }
            word(result)
        }
    )+};
}
connectors!(rdma_connect, rdma_accept);

/// On iWARP the kernel ends the connection, with no call that changes the QP.
pub unsafe extern "C" fn rdma_disconnect(id: usize) -> usize {
    aside(held::release_all);
    word(wrapped!(rdma_disconnect on Object -> MinusOne, [id]).make())
}

pub unsafe extern "C" fn rdma_get_cm_event(
    channel: usize,
    event: *mut *const rdma_cm_event,
) -> c_int {
    if let Err(failure) = aside(|| calls::check_wait("rdma_get_cm_event", Default::default())) {
        set_errno(failure.errno().raw_os_error());
        return -1;
    }
    // SAFETY: the program's arguments. An event's id is not destroyed until the event is acknowledged.
    unsafe {
        let code = originals::rdma_get_cm_event
            .call(&[channel, event as usize])
            .map_or(-1, |it| it as c_int);
        if let Some(&rdma_cm_event { id, event, status, .. }) =
            (code == 0).then(|| (*event).as_ref()).flatten()
            && let Some(peer) =
                id.as_ref().and_then(|id| socket_address(&id.route.addr.dst_storage))
        {
            aside(|| explain::connections::event(event, status, peer));
        }
        code
    }
}
