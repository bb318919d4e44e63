//! `rdma_getaddrinfo` in the background, with an event at its end.

use std::ffi::{c_char, c_int};

use rustix::io::Errno;
use softverbs_cm::EventKind;
use softverbs_proto::address::LinkLayer;

use super::addrinfo::{Lookup, Query};
use super::event::perform;
use super::id::Id;
use crate::arguments::Out;
use crate::errno::{Call, Error, INVALID};
use crate::sys::cm::{RAI_DNS, RAI_SA, rdma_addrinfo};

/// # Safety
/// The strings, and the addresses in `hints`, are null or valid.
pub unsafe extern "C" fn rdma_resolve_addrinfo(
    id: Option<&Id>,
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
) -> c_int {
    Call("rdma_resolve_addrinfo").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let query = unsafe { Query::new(node, service, hints) }?;
        let is_on_ib = id.manager.adapter().is_some_and(|it| it.link == LinkLayer::InfiniBand);
        if query.has_flag(RAI_SA)
            && (query.has_flag(RAI_DNS)
                || !(is_on_ib && query.node.is_none() && query.service.is_some()))
        {
            let cause =
                "RAI_SA takes a service, no node, no RAI_DNS, and an id on an InfiniBand port";
            return Err(Error::mistake(Errno::INVAL, cause));
        }
        if matches!(std::mem::replace(&mut *id.lookup.lock(), Lookup::Running), Lookup::Running) {
            return Err(Errno::BUSY.into());
        }
        // The thread may outlive the id, whose event then goes nowhere.
        let (manager, lookup) = (id.manager.clone(), id.lookup.clone());
        let look_up = move || {
            let (outcome, kind, status) = match query.answer() {
                Ok(info) => (Lookup::Found(info.into()), EventKind::AddrinfoResolved, 0),
                Err(_) => (Lookup::Idle, EventKind::AddrinfoError, -libc::ENODATA),
            };
            *lookup.lock() = outcome;
            let _ = manager.raise(kind, status, 0);
        };
        perform(id, |_| {
            softverbs_os::thread::spawn("softverbs-names", look_up).map(drop).map_err(|_| {
                *id.lookup.lock() = Lookup::Idle;
                Errno::AGAIN.into()
            })
        })
    })
}

pub extern "C" fn rdma_query_addrinfo(id: Option<&Id>, result: Out<*mut rdma_addrinfo>) -> c_int {
    Call("rdma_query_addrinfo").on(id).or_status(|| {
        let (id, result) = id.zip(result).ok_or(INVALID)?;
        let Lookup::Found(info) = &*id.lookup.lock() else { return Err(Errno::NOENT.into()) };
        result.write(info.to_c()?);
        Ok(())
    })
}
