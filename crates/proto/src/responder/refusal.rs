//! Why a responder turns a request down, and what follows from that at both ends (IBA 9.9.3).

use super::request::Request;
use crate::event::EventKind;
use crate::qp::Transport;
use crate::region::KeyFault;
use crate::retry::RetryReason;
use crate::work::Status;

/// Why a request is not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSuchQp,
    NotReady,
    InError,
    WrongTransport,
    WrongSource,
    WrongQkey,
    WrongPkey,
    OutOfSequence,
    WrongLength,
    WrongMtu,
    /// The QP's access flags do not allow the operation.
    Forbidden,
    Misaligned,
    RemoteKey(KeyFault),
    NoReceive,
    ReceiveTooSmall,
    ReceiveKey(KeyFault),
    /// The key to invalidate is not of a type 2 window that the QP has bound.
    InvalidateKey(KeyFault),
    /// No SRQ of the XRC target's domain has the number.
    NoSuchSrq,
    /// A read or an atomic came while `max_dest_rd_atomic` others were being answered.
    TooManyReads,
    /// The DC target has another access key.
    WrongDcKey,
    /// On SRD, the target of a read or a write has no address handle for its sender.
    UnknownPeer,
}

/// What a reliable requester learns from a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Retry(RetryReason),
    Nak(Status),
}

/// What a refusal does to the responder's QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    None,
    /// The receive completes with this status, and a QP that has one peer enters the error state.
    Receive(Status),
    /// The QP enters the error state. No request is to blame, so this event tells its owner.
    Qp(EventKind),
}

impl Refusal {
    /// `rnr_timer` is the responder's.
    pub fn answer(self, rnr_timer: u8) -> Answer {
        use Refusal::*;
        match self {
            NoSuchQp | InError | NotReady | WrongTransport | WrongSource | WrongQkey
            | WrongPkey | OutOfSequence => Answer::Retry(RetryReason::Timeout),
            NoReceive => Answer::Retry(RetryReason::RnrNak { timer: rnr_timer }),
            WrongLength | WrongMtu | Forbidden | Misaligned | ReceiveTooSmall | NoSuchSrq
            | TooManyReads => Answer::Nak(Status::RemoteInvalidRequest),
            RemoteKey(_) | InvalidateKey(_) | WrongDcKey => Answer::Nak(Status::RemoteAccessError),
            ReceiveKey(_) | UnknownPeer => Answer::Nak(Status::RemoteOperationError),
        }
    }

    /// The same on any transport. An EFA adapter also answers where others stay silent.
    pub fn answer_on(self, transport: Transport, rnr_timer: u8) -> Answer {
        match self.answer(rnr_timer) {
            answer if transport != Transport::Srd => answer,
            Answer::Retry(RetryReason::Timeout) => Answer::Nak(Status::RemoteInvalidRdRequest),
            _ if matches!(self, Self::ReceiveKey(_)) => Answer::Nak(Status::BadResponse),
            answer => answer,
        }
    }

    pub fn damage(self, request: &Request) -> Damage {
        match (self, self.answer(0)) {
            (Self::ReceiveTooSmall, _) => Damage::Receive(Status::LocalLengthError),
            (Self::ReceiveKey(_), _) => Damage::Receive(Status::LocalProtectionError),
            (Self::InvalidateKey(_), _) => Damage::Receive(Status::BindError),
            // Unreliable services drop the message and carry on.
            _ if !request.transport.is_reliable() => Damage::None,
            (Self::RemoteKey(_), _) if request.is_one_write_with_imm() => {
                Damage::Receive(Status::LocalAccessError)
            }
            (_, Answer::Retry(_)) => Damage::None,
            // One sender must not end the service of the others.
            _ if request.transport.is_connectionless() => Damage::None,
            (Self::RemoteKey(_), _) => Damage::Qp(EventKind::QpAccessError),
            (_, Answer::Nak(_)) => Damage::Qp(EventKind::QpRequestError),
        }
    }

    /// A number that is never zero, for shared memory.
    pub fn code(self) -> u8 {
        match self {
            Self::RemoteKey(fault) => 0x20 | fault as u8,
            Self::ReceiveKey(fault) => 0x40 | fault as u8,
            Self::InvalidateKey(fault) => 0x60 | fault as u8,
            plain => {
                Self::PLAIN.iter().position(|&known| known == plain).map_or(1, |at| at as u8 + 1)
            }
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        let fault = KeyFault::from_raw((code & 0x1f).into());
        match code & !0x1f {
            0x20 => fault.map(Self::RemoteKey),
            0x40 => fault.map(Self::ReceiveKey),
            0x60 => fault.map(Self::InvalidateKey),
            _ => Self::PLAIN.get(usize::from(code.checked_sub(1)?)).copied(),
        }
    }

    const PLAIN: [Self; 18] = [
        Self::NoSuchQp,
        Self::NotReady,
        Self::InError,
        Self::WrongTransport,
        Self::WrongSource,
        Self::WrongQkey,
        Self::WrongPkey,
        Self::OutOfSequence,
        Self::WrongLength,
        Self::WrongMtu,
        Self::Forbidden,
        Self::Misaligned,
        Self::NoReceive,
        Self::ReceiveTooSmall,
        Self::NoSuchSrq,
        Self::TooManyReads,
        Self::WrongDcKey,
        Self::UnknownPeer,
    ];
}
