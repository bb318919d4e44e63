//! A send request, as a caller posts it.

use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::window::Binding;
use softverbs_proto::work::{Opcode, Payload, Placement, SendFlags};

use super::address::Address;

/// Where a datagram goes, or a request of a DC initiator or an SRD QP.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub ah: &'a Address,
    pub qpn: Qpn,
    /// With the high bit set, the QP's own is sent instead.
    pub qkey: u32,
}

/// Fields that the opcode or the transport has no use for are ignored.
#[derive(Clone, Copy)]
pub struct SendRequest<'a> {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub payload: Payload<'a>,
    /// The immediate data; or the key to invalidate; or the bytes to flush, zero for the region.
    pub imm: u32,
    pub remote_addr: u64,
    pub rkey: Key,
    pub compare_add: u64,
    pub swap: u64,
    pub datagram: Option<Datagram<'a>>,
    /// On XRC, the SRQ that the request is for.
    pub srqn: Qpn,
    /// On DC, the target's access key.
    pub dc_key: u64,
    pub placement: Placement,
    pub binding: Option<&'a Binding>,
}

impl<'a> SendRequest<'a> {
    /// A signalled request, with zero in every other field.
    #[inline]
    pub fn new(opcode: Opcode, payload: Payload<'a>) -> Self {
        Self {
            wr_id: 0,
            opcode,
            flags: SendFlags::SIGNALED,
            payload,
            imm: 0,
            remote_addr: 0,
            rkey: Key(0),
            compare_add: 0,
            swap: 0,
            datagram: None,
            srqn: Qpn::new(0),
            dc_key: 0,
            placement: Placement::empty(),
            binding: None,
        }
    }
}
