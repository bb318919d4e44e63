//! What is particular to Amazon's Elastic Fabric Adapter.

use crate::ids::Lid;
use crate::profile::Limits;
use crate::region::Access;
use crate::work::{Completion, CompletionOpcode, Opcode, Payload, SendFlags};

/// The longest send, on SRD and on UD. It is one packet.
pub const MAX_SEND: u32 = 8928;
/// The longest RDMA read or write.
pub const MAX_RDMA: u32 = 1 << 30;

/// How many numbers there are for address handles: one for each adapter, or on a network each host.
pub const PEERS: usize = 2048;

/// QP numbers have this many bits.
pub const QPN_BITS: u32 = 16;
/// The rights that a region can have.
pub const ACCESS: Access = Access::LOCAL_WRITE
    .union(Access::REMOTE_READ)
    .union(Access::REMOTE_WRITE)
    .union(Access::OPTIONAL);
/// In a completion's `slid`: the receiver has no address handle for the sender.
pub const UNKNOWN_SENDER: Lid = Lid(0xffff);

/// Each SGE of a receive takes an entry of its queue.
pub fn deepest_receive_queue(limits: &Limits, sges: u32) -> u32 {
    limits.max_recv_wr / sges.max(1)
}

/// Makes a completion what the adapter would report. A request's `slid` is the id of its sender's
/// port, which is also the number of the address handles for that port.
pub fn adapt(completion: &mut Completion, has_address_handle: impl FnOnce(u16) -> bool) {
    match completion.opcode {
        CompletionOpcode::Read => completion.opcode = CompletionOpcode::Send,
        CompletionOpcode::Receive | CompletionOpcode::ReceiveWriteWithImm => {
            (completion.source, completion.sl) = (completion.slid.0, 0);
            if !has_address_handle(completion.source) {
                completion.slid = UNKNOWN_SENDER;
            }
        }
        _ => {}
    }
}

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
