//! What is particular to Amazon's Elastic Fabric Adapter.

use crate::work::{Opcode, Payload, SendFlags};

/// The longest send on an SRD QP. It is one packet.
pub const MAX_SEND: u32 = 8928;
/// The longest RDMA read or write.
pub const MAX_RDMA: u32 = 1 << 30;

pub const fn longest_message(opcode: Opcode) -> u32 {
    if opcode.is_send() { MAX_SEND } else { MAX_RDMA }
}

/// Why the adapter refuses to post a request that others would take.
pub fn check_request(
    opcode: Opcode,
    flags: SendFlags,
    is_signalled: bool,
    payload: Payload<'_>,
) -> Result<(), &'static str> {
    Err(match payload {
        _ if !is_signalled => "EFA completes every request; set IBV_SEND_SIGNALED or sq_sig_all",
        _ if flags.intersects(SendFlags::FENCE | SendFlags::SOLICITED) => {
            "EFA takes neither IBV_SEND_FENCE nor IBV_SEND_SOLICITED"
        }
        _ if opcode.is_send() => return Ok(()),
        Payload::Inline(_) => "on EFA only a send can be inline",
        Payload::Registered([_, _, ..]) => "on EFA a read or a write has one SGE",
        Payload::Registered(_) => return Ok(()),
    })
}
