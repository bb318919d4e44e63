//! The transport headers (IBA 9.2 and 9.3; annexes A14 and A19).

use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::numbered;
use softverbs_proto::responder::Answer;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::Status;

use crate::layout::layouts;

pub const BTH_LEN: usize = 12;

layouts! {
    /// The base transport header, less the opcode and the pad count, which follow from the rest.
    pub struct Bth {
        solicited: bool = (1, 0, 1),
        migrated: bool = (1, 1, 1),
        pkey: u16 = (2, 0, 16),
        /// Set by a switch on the way, as is `becn`.
        fecn: bool = (4, 0, 1),
        becn: bool = (4, 1, 1),
        dest_qpn: Qpn = (5, 0, 24),
        ack_request: bool = (8, 0, 1),
        /// Reserved, and so ignored by other responders. In a read or an atomic, ours say how many
        /// earlier ones an adapter would still be answering.
        reads_ahead: u8 = (8, 1, 7),
        psn: Psn = (9, 0, 24),
    }

    /// Datagram extended transport header.
    pub struct Deth {
        qkey: u32 = (0, 0, 32),
        src_qpn: Qpn = (5, 0, 24),
    }

    /// RDMA extended transport header.
    pub struct Reth {
        va: u64 = (0, 0, 64),
        rkey: u32 = (8, 0, 32),
        len: u32 = (12, 0, 32),
    }

    pub struct AtomicEth {
        va: u64 = (0, 0, 64),
        rkey: u32 = (8, 0, 32),
        swap_or_add: u64 = (12, 0, 64),
        compare: u64 = (20, 0, 64),
    }

    /// Acknowledge extended transport header.
    pub struct Aeth {
        syndrome: u8 = (0, 0, 8),
        /// How many messages the responder has completed, in 24 bits.
        msn: u32 = (1, 0, 24),
    }

    pub struct XrcEth {
        srq: u32 = (1, 0, 24),
    }

    /// In each request of DC and SRD: all that a responder needs in order to open the connection.
    pub struct InitiatorEth {
        /// The initiator's attributes, which tell how long it goes on trying.
        timeout: u8 = (0, 0, 5),
        retry_cnt: u8 = (0, 5, 3),
        src_qpn: Qpn = (1, 0, 24),
        /// The code of the path MTU.
        mtu: u8 = (4, 0, 8),
        /// The first PSN that has had no response.
        oldest: Psn = (5, 0, 24),
        /// The DC key, or the Q_Key.
        key: u64 = (8, 0, 64),
    }

    /// Flush extended transport header.
    pub struct Feth {
        selectivity: u8 = (3, 2, 2),
        placement: u8 = (3, 4, 4),
    }
}

numbered! {
    /// IBA table 44.
    pub enum Nak {
        Sequence = 0,
        InvalidRequest = 1,
        RemoteAccess = 2,
        RemoteOperation = 3,
        /// Only SRD has these two. The second is a code that the table reserves.
        InvalidRdRequest = 4,
        BadReceive = 31,
    }
}

/// What an AETH says (IBA 9.7.5.1.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    /// With the responder's timer code.
    ReceiverNotReady(u8),
    Nak(Nak),
}

impl Syndrome {
    /// `None` if the responder stays silent.
    pub fn of(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Retry(RetryReason::RnrNak { timer }) => Some(Self::ReceiverNotReady(timer)),
            Answer::Retry(_) => None,
            Answer::Nak(Status::RemoteInvalidRequest) => Some(Self::Nak(Nak::InvalidRequest)),
            Answer::Nak(Status::RemoteAccessError) => Some(Self::Nak(Nak::RemoteAccess)),
            Answer::Nak(Status::RemoteInvalidRdRequest) => Some(Self::Nak(Nak::InvalidRdRequest)),
            Answer::Nak(Status::BadResponse) => Some(Self::Nak(Nak::BadReceive)),
            Answer::Nak(_) => Some(Self::Nak(Nak::RemoteOperation)),
        }
    }
}

impl Aeth {
    pub const fn new(syndrome: Syndrome, msn: u32) -> Self {
        let syndrome = match syndrome {
            Syndrome::Ack => 0x1f, // The credit count that says "no credits are kept".
            Syndrome::ReceiverNotReady(timer) => 0x20 | timer & 0x1f,
            Syndrome::Nak(nak) => 0x60 | nak as u8,
        };
        Self { syndrome, msn: msn & 0xff_ffff }
    }

    /// `None` for a reserved value.
    pub fn meaning(self) -> Option<Syndrome> {
        let code = self.syndrome & 0x1f;
        match self.syndrome >> 5 {
            0 => Some(Syndrome::Ack),
            1 => Some(Syndrome::ReceiverNotReady(code)),
            3 => Nak::from_raw(code.into()).map(Syndrome::Nak),
            _ => None,
        }
    }
}
