//! Finding ports. The timeouts that these take go unused: the port's own applies.

use std::ffi::{c_char, c_int, c_uint};

use softverbs_ibmad::resolve::{self, NODE_RECORD_BYTES, PATH_RECORD_BYTES};
use softverbs_ibmad::{Gid, PortId, Result};

use super::port::or_default;
use crate::c::{self, NULL, Outcome};
use crate::umad::Port;

fn on(function: &str, port: Option<&Port>, body: impl FnOnce(&Port) -> Result) -> c_int {
    c::attempt(function, || body(or_default(port)?)).or_minus_one()
}

pub extern "C" fn ib_resolve_smlid_via(
    id: Option<&mut PortId>,
    _: c_int,
    port: Option<&Port>,
) -> c_int {
    on("ib_resolve_smlid_via", port, |port| {
        let id = id.ok_or(NULL)?;
        *id = PortId::default();
        resolve::manager(port).map(|manager| *id = manager)
    })
}

pub extern "C" fn ib_resolve_self_via(
    id: Option<&mut PortId>,
    number: Option<&mut c_int>,
    gid: Option<&mut Gid>,
    port: Option<&Port>,
) -> c_int {
    on("ib_resolve_self_via", port, |port| {
        let local = resolve::local(port)?;
        id.into_iter().for_each(|id| (id.lid, id.sl) = (local.lid.into(), local.sl));
        number.into_iter().for_each(|number| *number = local.number.into());
        gid.into_iter().for_each(|gid| *gid = local.gid);
        Ok(())
    })
}

pub extern "C" fn ib_resolve_guid_via(
    id: Option<&mut PortId>,
    guid: Option<&u64>,
    sa: Option<&mut PortId>,
    _: c_int,
    port: Option<&Port>,
) -> c_int {
    on("ib_resolve_guid_via", port, |port| {
        resolve::by_guid(port, id.ok_or(NULL)?, guid.copied(), sa)
    })
}

/// `gid` is often the one inside `id`.
pub unsafe extern "C" fn ib_resolve_gid_via(
    id: *mut PortId,
    gid: *const Gid,
    sa: Option<&mut PortId>,
    _: c_int,
    port: Option<&Port>,
) -> c_int {
    // SAFETY: each is null or valid, and the GID is copied before `id` is borrowed.
    let (gid, id) = unsafe { (gid.as_ref().copied(), id.as_mut()) };
    on("ib_resolve_gid_via", port, |port| {
        resolve::by_gid(port, id.ok_or(NULL)?, &gid.ok_or(NULL)?, sa)
    })
}

pub unsafe extern "C" fn ib_resolve_portid_str_via(
    id: Option<&mut PortId>,
    text: *const c_char,
    kind: c_uint,
    sa: Option<&mut PortId>,
    port: Option<&Port>,
) -> c_int {
    // SAFETY: the text is null or a string.
    let text = unsafe { c::text(text) };
    on("ib_resolve_portid_str_via", port, |port| {
        let id = id.ok_or(NULL)?;
        *id = PortId::default();
        resolve::by_text(port, &text, kind, sa).map(|found| *id = found)
    })
}

pub unsafe extern "C" fn ib_path_query_via(
    port: Option<&Port>,
    from: *const Gid,
    to: *const Gid,
    sa: Option<&mut PortId>,
    record: *mut u8,
) -> c_int {
    let lid = c::attempt_at("ib_path_query_via", sa, |sa| {
        // SAFETY: each is null or valid, and the GIDs are copied before the record is borrowed.
        let (from, to, record) = unsafe {
            let (from, to) = (*from.as_ref().ok_or(NULL)?, *to.as_ref().ok_or(NULL)?);
            (from, to, c::bytes_mut(record, PATH_RECORD_BYTES)?)
        };
        resolve::path(or_default(port)?, sa, &from, &to, record)
    });
    lid.map_or(-1, c_int::from)
}

pub unsafe extern "C" fn ib_node_query_via(
    port: Option<&Port>,
    guid: u64,
    sa: Option<&mut PortId>,
    record: *mut u8,
) -> c_int {
    let found = c::attempt_at("ib_node_query_via", sa, |sa| {
        // SAFETY: the buffer holds a NodeRecord.
        resolve::node(or_default(port)?, sa, guid, unsafe {
            c::bytes_mut(record, NODE_RECORD_BYTES)
        }?)
    });
    found.or_minus_one()
}
