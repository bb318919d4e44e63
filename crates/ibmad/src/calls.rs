//! The requests of each management class.
//!
//! A call's `data` is sent as the attribute, and replaced by the answer's.

use std::ops::Range;

use crate::field::Field;
use crate::field::performance::{ERROR_COUNTERS, EXTENDED_ERROR_COUNTERS, SELECT};
use crate::packet::{MAD_BYTES, Mad, Rmpp, Rpc, method};
use crate::{Error, PortId, Result, Transport, class, rpc};

pub const SMP_DATA: Range<usize> = 64..128;
pub const PERFORMANCE_DATA: Range<usize> = 64..MAD_BYTES;
pub const SA_DATA: Range<usize> = 56..MAD_BYTES;
pub const BASEBOARD_DATA: Range<usize> = 64..MAD_BYTES;

/// The attributes of subnet management that the libraries themselves ask for.
pub mod attribute {
    pub const NODE_DESCRIPTION: u32 = 0x10;
    pub const NODE_INFO: u32 = 0x11;
    pub const SWITCH_INFO: u32 = 0x12;
    pub const PORT_INFO: u32 = 0x15;
    pub const MLNX_EXT_PORT_INFO: u32 = 0xff90;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub method: u32,
    pub attribute: u32,
    pub modifier: u32,
    /// Zero for the port's.
    pub timeout_ms: u32,
}

/// `ib_sa_call_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SaCall {
    pub attribute: u32,
    pub modifier: u32,
    pub component_mask: u64,
    pub method: u32,
    pub tid: u64,
    pub record_size: u32,
    pub rmpp: Rmpp,
}

/// `ib_vendor_call_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct VendorCall {
    pub method: u32,
    pub class: u32,
    pub attribute: u32,
    pub modifier: u32,
    pub oui: u32,
    pub timeout_ms: u32,
    pub rmpp: Rmpp,
}

/// `ib_bm_call_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BaseboardCall {
    pub method: u32,
    pub attribute: u32,
    pub modifier: u32,
    pub timeout_ms: u32,
    pub b_key: u64,
}

impl Request {
    pub fn get(attribute: u32, modifier: u32, timeout_ms: u32) -> Self {
        Self { method: method::GET, attribute, modifier, timeout_ms }
    }

    pub fn set(attribute: u32, modifier: u32, timeout_ms: u32) -> Self {
        Self { method: method::SET, ..Self::get(attribute, modifier, timeout_ms) }
    }

    pub fn rpc(self, class: u8, data: Range<usize>) -> Rpc {
        let headers = Rpc::new(class, self.method, self.attribute, self.modifier, data);
        Rpc { timeout_ms: self.timeout_ms as i32, ..headers }
    }

    /// Where congestion control puts this attribute: the log needs more room than the others.
    pub fn congestion_data(self) -> Range<usize> {
        const LOG: u32 = 0x13;
        if self.attribute == LOG { 32..MAD_BYTES } else { 64..MAD_BYTES }
    }
}

impl VendorCall {
    pub fn data(&self) -> Result<Range<usize>> {
        match u8::try_from(self.class) {
            Ok(class) if class::VENDOR.contains(&class) => Ok(24..MAD_BYTES),
            Ok(class) if class::VENDOR_2.contains(&class) => Ok(40..MAD_BYTES),
            _ => Err(Error::Invalid("not a vendor's class")),
        }
    }
}

/// Copies as much of an answer's attribute as `data` holds.
pub fn take(rpc: &Rpc, answer: &Mad, data: &mut [u8]) -> Result {
    data.iter_mut().zip(&answer[rpc.data()?]).for_each(|(to, from)| *to = *from);
    Ok(())
}

fn need_lid(to: &mut PortId) -> Result {
    if to.lid <= 0 {
        return Err(Error::Invalid("this class cannot use a directed route"));
    }
    to.default_to_gsi();
    Ok(())
}

/// Only performance management remembers the QP that a redirection named.
fn aim_at_gsi(to: &mut PortId) -> Result {
    to.qp = 1;
    need_lid(to)
}

pub fn subnet(port: &impl Transport, to: &mut PortId, request: Request, data: &mut [u8]) -> Result {
    let mut rpc = Rpc { key: port.m_key(), ..request.rpc(to.smp_class(), SMP_DATA) };
    (to.sl, to.qp) = (0, 0);
    let answer = rpc::call(port, &mut rpc, to, Some(data))?;
    take(&rpc, &answer, data)
}

/// Reads or resets counters of the port numbered `number`.
pub fn performance(
    port: &impl Transport,
    to: &mut PortId,
    request: Request,
    number: u8,
    data: &mut [u8],
) -> Result {
    need_lid(to)?;
    const { SELECT.field("PortSelect") }.set(data, number);
    let mut rpc = request.rpc(class::PERFORMANCE, PERFORMANCE_DATA);
    let answer = rpc::call(port, &mut rpc, to, Some(data))?;
    take(&rpc, &answer, data)
}

/// Makes `data` the attribute that resets the counters in `mask`; zero means all.
pub fn select_counters(attribute: u32, mask: u32, data: &mut [u8]) {
    const EXTENDED: u32 = 0x1d;
    const SECOND: Field = ERROR_COUNTERS.field("CounterSelect2");
    const EXTENDED_SECOND: Field = EXTENDED_ERROR_COUNTERS.field("CounterSelect2");
    let mask = if mask == 0 { u32::MAX } else { mask };
    data.fill(0);
    const { SELECT.field("CounterSelect") }.set(data, mask);
    if attribute == EXTENDED { EXTENDED_SECOND } else { SECOND }.set(data, mask >> 16);
}

/// Sends `payload`, if any, and returns the answer in `data`.
pub fn congestion(
    port: &impl Transport,
    to: &mut PortId,
    request: Request,
    key: u64,
    payload: Option<&[u8]>,
    data: &mut [u8],
) -> Result {
    aim_at_gsi(to)?;
    let mut rpc = Rpc { key, ..request.rpc(class::CONGESTION, request.congestion_data()) };
    let answer = rpc::call(port, &mut rpc, to, payload)?;
    take(&rpc, &answer, data)
}

pub fn administration(
    port: &impl Transport,
    to: &mut PortId,
    call: &mut SaCall,
    timeout_ms: u32,
    data: &mut [u8],
) -> Result {
    aim_at_gsi(to)?;
    let SaCall { attribute, modifier, component_mask, method, tid, .. } = *call;
    let request = Request { method, attribute, modifier, timeout_ms };
    let mut rpc = Rpc { component_mask, tid, ..request.rpc(class::ADMINISTRATION, SA_DATA) };
    let answer = rpc::call_rmpp(port, &mut rpc, to, None, Some(data));
    call.record_size = rpc.record_size;
    take(&rpc, &answer?, data)
}

pub fn vendor(
    port: &impl Transport,
    to: &mut PortId,
    call: &VendorCall,
    data: &mut [u8],
) -> Result {
    let VendorCall { method, class, attribute, modifier, oui, timeout_ms, .. } = *call;
    let request = Request { method, attribute, modifier, timeout_ms };
    let mut rpc = Rpc { oui, ..request.rpc(class as u8, call.data()?) };
    aim_at_gsi(to)?;
    if !method::is_answered(method) {
        return rpc::send(port, &mut rpc, to, None, Some(data));
    }
    let answer = rpc::call_rmpp(port, &mut rpc, to, None, Some(data))?;
    take(&rpc, &answer, data)
}

pub fn baseboard(
    port: &impl Transport,
    to: &mut PortId,
    call: &BaseboardCall,
    data: &mut [u8],
) -> Result {
    aim_at_gsi(to)?;
    let BaseboardCall { method, attribute, modifier, timeout_ms, b_key } = *call;
    let request = Request { method, attribute, modifier, timeout_ms };
    let mut rpc = Rpc { key: b_key, ..request.rpc(class::BASEBOARD, BASEBOARD_DATA) };
    if !method::is_answered(method) {
        return rpc::send(port, &mut rpc, to, None, Some(data));
    }
    let answer = rpc::call(port, &mut rpc, to, Some(data))?;
    take(&rpc, &answer, data)
}
