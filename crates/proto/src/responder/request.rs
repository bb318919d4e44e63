//! A request as the responder sees it.

use crate::address::Mtu;
use crate::grh::GRH_LEN;
use crate::ids::{Lid, Pkey, Psn, Qpn};
use crate::qp::Transport;
use crate::region::Access;
use crate::route::Route;
use crate::work::{Completion, CompletionFlags, CompletionOpcode, Opcode, Placement, Status};

/// A run of consecutive packets of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub transport: Transport,
    pub opcode: Opcode,
    pub solicited: bool,
    /// The message is a datagram whose first 40 bytes are its network header.
    pub has_grh: bool,
    pub mtu: Mtu,
    pub sl: u8,
    pub slid: Lid,
    pub route: Route,
    pub pkey: Pkey,
    pub src_qpn: Qpn,
    pub dest_qpn: Qpn,
    /// On XRC, the SRQ that takes the message, and whose domain its key is of.
    pub srqn: Qpn,
    pub psn: Psn,
    /// Where this run starts in the message, and its length.
    pub offset: u32,
    pub len: u32,
    /// The length of the message.
    pub total: u32,
    /// The R_Key, or a datagram's Q_Key. For a frame, 1 if its checksums are right.
    pub key: u32,
    /// On SRD, the Q_Key, which a read or a write has beside its R_Key.
    pub qkey: u32,
    /// The remote address of the message's first byte.
    pub va: u64,
    /// The immediate data; or the key to invalidate; or the bytes to flush, zero for the region;
    /// or, for a read or an atomic, how many [others are being answered](crate::read_depth);
    /// or the tag of a frame's flow.
    pub imm: u32,
    /// Empty unless it is a flush.
    pub placement: Placement,
}

impl Request {
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.total.checked_sub(self.offset) == Some(self.len)
    }

    /// The rights that the responder's QP and region must both grant.
    #[inline(always)]
    pub fn remote_access(&self) -> Access {
        self.opcode.remote_access() | self.placement.access()
    }

    /// The number that tells which process the request is for.
    #[inline(always)]
    pub fn addressee(&self) -> Qpn {
        if self.transport == Transport::XrcSend { self.srqn } else { self.dest_qpn }
    }

    /// Then the packet that has the key also takes the receive, and its errors go there (9.9.3.1.3).
    #[inline(always)]
    pub(super) fn is_one_write_with_imm(&self) -> bool {
        self.opcode == Opcode::WriteWithImm
            && self.total <= self.mtu.bytes()
            && self.transport != Transport::Srd
    }

    #[inline(always)]
    pub fn next_psn(&self) -> Psn {
        self.psn.after(self.mtu.packets(self.len))
    }

    /// Bytes of the receive buffer that stay unused before the message.
    #[inline(always)]
    pub fn headroom(&self) -> u32 {
        if self.transport == Transport::Ud && !self.has_grh { GRH_LEN as u32 } else { 0 }
    }

    /// The completion of the receive that this message consumes, less its `wr_id`.
    #[inline(always)]
    pub fn completion(&self, status: Status) -> Completion {
        let mut flags = CompletionFlags::empty();
        flags.set(CompletionFlags::GRH, self.has_grh);
        flags.set(CompletionFlags::WITH_IMM, self.opcode.has_immediate());
        flags.set(CompletionFlags::WITH_INV, self.opcode == Opcode::SendWithInvalidate);
        let is_checked = self.transport == Transport::RawPacket && self.key != 0;
        flags.set(CompletionFlags::IP_CSUM_OK, is_checked);
        Completion {
            wr_id: 0,
            status,
            opcode: match self.opcode {
                Opcode::WriteWithImm => CompletionOpcode::ReceiveWriteWithImm,
                _ => CompletionOpcode::Receive,
            },
            flags,
            sl: self.sl,
            byte_len: self.total.wrapping_add(self.headroom()),
            imm: self.imm,
            qpn: self.dest_qpn,
            src_qpn: self.src_qpn,
            slid: self.slid,
            ..Completion::default()
        }
    }
}
