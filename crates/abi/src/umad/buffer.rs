//! The header that precedes a MAD in a program's buffer, which need not be aligned.

use std::ffi::c_int;
use std::io::Write;

use softverbs_os::cancellation;

use super::or_negative;
use crate::errno::INVALID;
use crate::sys::*;

#[repr(C, packed)]
pub struct Buffer {
    pub header: ib_user_mad,
}

pub extern "C" fn umad_size() -> usize {
    size_of::<Buffer>()
}

pub extern "C" fn umad_get_mad(buffer: *mut Buffer) -> *mut u8 {
    buffer.wrapping_add(1).cast()
}

pub extern "C" fn umad_get_mad_addr(buffer: *mut u8) -> *mut u8 {
    buffer.wrapping_add(std::mem::offset_of!(ib_user_mad, addr))
}

pub extern "C" fn umad_status(buffer: Option<&Buffer>) -> c_int {
    or_negative(|| Ok(buffer.ok_or(INVALID)?.header.status as c_int))
}

pub extern "C" fn umad_get_pkey(buffer: Option<&Buffer>) -> c_int {
    or_negative(|| Ok(buffer.ok_or(INVALID)?.header.addr.pkey_index.into()))
}

fn readdress(
    buffer: Option<&mut Buffer>,
    change: impl FnOnce(ib_mad_addr) -> ib_mad_addr,
) -> c_int {
    or_negative(|| {
        let buffer = buffer.ok_or(INVALID)?;
        buffer.header.addr = change(buffer.header.addr);
        Ok(0)
    })
}

pub extern "C" fn umad_set_pkey(buffer: Option<&mut Buffer>, index: c_int) -> c_int {
    readdress(buffer, |old| ib_mad_addr { pkey_index: index as u16, ..old })
}

pub extern "C" fn umad_set_addr_net(
    buffer: Option<&mut Buffer>,
    lid: u16,
    qpn: u32,
    sl: c_int,
    qkey: u32,
) -> c_int {
    readdress(buffer, |old| ib_mad_addr { qpn, qkey, lid, sl: sl as u8, ..old })
}

pub extern "C" fn umad_set_addr(
    buffer: Option<&mut Buffer>,
    lid: c_int,
    qpn: c_int,
    sl: c_int,
    qkey: c_int,
) -> c_int {
    umad_set_addr_net(buffer, (lid as u16).to_be(), (qpn as u32).to_be(), sl, (qkey as u32).to_be())
}

/// # Safety
/// `global` is null or points to an address, which may be the buffer's own.
pub unsafe extern "C" fn umad_set_grh(buffer: *mut Buffer, global: *const ib_mad_addr) -> c_int {
    // SAFETY: the caller's promise.
    let global = (!global.is_null()).then(|| unsafe { global.read_unaligned() });
    // SAFETY: as for any buffer, and `global` has been read.
    readdress(unsafe { buffer.as_mut() }, |old| match global {
        Some(ib_mad_addr { gid, hop_limit, traffic_class, flow_label, .. }) => {
            let flow_label = flow_label.to_be();
            ib_mad_addr { grh_present: 1, gid, hop_limit, traffic_class, flow_label, ..old }
        }
        None => ib_mad_addr { grh_present: 0, ..old },
    })
}

/// To standard error, in the form that scripts know from rdma-core.
fn warn(function: &str, text: &str) {
    let line = format!("ibwarn: [{}] {function}: {text}\n", std::process::id());
    let _ = cancellation::postponed(|| std::io::stderr().write_all(line.as_bytes()));
}

pub extern "C" fn umad_addr_dump(address: Option<&ib_mad_addr>) {
    let Some(&address) = address else { return };
    let ib_mad_addr { qpn, qkey, lid, sl, grh_present, gid_index, hop_limit, .. } = address;
    let ib_mad_addr { traffic_class, gid, flow_label, pkey_index, .. } = address;
    let (qpn, qkey, lid) = (u32::from_be(qpn) as i32, u32::from_be(qkey), u16::from_be(lid));
    let text = format!(
        "qpn {qpn} qkey {qkey:#x} lid {lid} sl {sl}\ngrh_present {grh_present} gid_index {gid_index} \
         hop_limit {hop_limit} traffic_class {traffic_class} flow_label {flow_label:#x} \
         pkey_index {pkey_index:#x}\nGid {:#034x}",
        u128::from_be_bytes(gid)
    );
    warn("umad_addr_dump", &text);
}

pub extern "C" fn umad_dump(buffer: Option<&Buffer>) {
    if let Some(ib_user_mad { agent_id, status, timeout_ms, addr, .. }) = buffer.map(|it| it.header)
    {
        let (agent, timeout) = (agent_id as i32, timeout_ms as i32);
        warn("umad_dump", &format!("agent id {agent} status {status:x} timeout {timeout}"));
        umad_addr_dump(Some(&addr));
    }
}
