//! Why a call is refused, and the one place where that becomes an `errno`.

use softverbs_management::SiteError;
use softverbs_os::Errno;
use softverbs_os::fabric::{JoinError, PortError};
use softverbs_os::settings::SettingsError;
use softverbs_os::udp::NotUsable;
use softverbs_proto::profile::{Errors, Features};
use softverbs_proto::qp::{OverLimit, QpState, Transport};
use softverbs_proto::region::RegisterError;
use softverbs_proto::route::AddressError;
use softverbs_proto::transition::ModifyError;
use softverbs_proto::work::Opcode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error(transparent)]
    Site(#[from] SiteError),
    #[error(transparent)]
    Interface(#[from] NotUsable),
    #[error(transparent)]
    Port(#[from] PortError),
    #[error(transparent)]
    System(#[from] Errno),
    #[error("the object belongs to the process that forked this one; open the device again")]
    Inherited,

    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Modify(#[from] ModifyError),
    #[error(transparent)]
    Register(#[from] RegisterError),
    #[error("{0}")]
    Invalid(&'static str),
    /// As `Invalid`, where hardware gives another number.
    #[error("{1}")]
    Mistake(Errno, &'static str),
    #[error("a fault rule makes it fail: {0}")]
    Injected(Errno),
    #[error("the adapter does not offer {0}")]
    Unsupported(&'static str),
    #[error("the adapter does not offer {}", .0.words())]
    Lacks(Features),
    #[error(
        "it would lock {wanted} bytes beside the {locked} that are locked, above the {setting} limit \
         of {limit}"
    )]
    LockedMemory { wanted: u64, locked: u64, limit: u64, setting: &'static str },
    #[error("the limit of {1} {0} is reached")]
    Exhausted(&'static str, u32),
    #[error(
        "the limit of {limit} {what} is reached, and other processes of this host hold {others}"
    )]
    ExhaustedOnHost { what: &'static str, limit: u32, others: u64 },
    #[error("the {0} is still in use")]
    InUse(Object),

    #[error("the QP is in the {0} state")]
    WrongState(QpState),
    #[error("a QP of type {1} cannot do {0}")]
    WrongTransport(Opcode, Transport),
    #[error("the adapter cannot do {0}")]
    UnknownOpcode(Opcode),
    #[error("the request does not fit in a send queue entry: {0}")]
    RequestTooLarge(OverLimit),
    #[error("the send queue is full, at max_send_wr {0}")]
    SendQueueFull(u32),
    #[error("the send queue is full of unsignalled requests, at max_send_wr {0}")]
    NothingSignalled(u32),
    #[error("the receive queue is full, at {0} requests")]
    ReceiveQueueFull(u32),
}

/// What cannot be destroyed while something else uses it.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Object {
    #[error("protection domain")]
    Pd,
    #[error("thread domain")]
    Td,
    #[error("XRC domain")]
    Xrcd,
    #[error("memory region")]
    Mr,
    #[error("device memory")]
    Dm,
    #[error("completion channel")]
    Channel,
    #[error("completion queue")]
    Cq,
    #[error("completion counter")]
    Counter,
    #[error("shared receive queue")]
    Srq,
    #[error("QP")]
    Qp,
    #[error("work queue")]
    Wq,
    #[error("indirection table")]
    IndirectionTable,
}

impl Error {
    /// A positive error number.
    pub fn errno(&self) -> i32 {
        let errno = match self {
            Self::Join(error) => error.errno(),
            Self::Interface(_) => Errno::ADDRNOTAVAIL,
            Self::Port(error) => error.errno(),
            Self::Site(error) => error.errno(),
            Self::System(errno) | Self::Mistake(errno, _) | Self::Injected(errno) => *errno,
            Self::Inherited => Errno::IO,
            Self::Address(AddressError::EmptyGid(..))
            | Self::Modify(ModifyError::Address(AddressError::EmptyGid(..))) => Errno::NODATA,
            Self::Settings(_)
            | Self::OverLimit(_)
            | Self::Address(_)
            | Self::Modify(_)
            | Self::Register(_)
            | Self::Invalid(_)
            | Self::WrongState(_)
            | Self::UnknownOpcode(_)
            | Self::WrongTransport(..) => Errno::INVAL,
            Self::Unsupported(_) | Self::Lacks(_) => Errno::OPNOTSUPP,
            Self::Exhausted(..)
            | Self::ExhaustedOnHost { .. }
            | Self::LockedMemory { .. }
            | Self::RequestTooLarge(_)
            | Self::SendQueueFull(_)
            | Self::NothingSignalled(_)
            | Self::ReceiveQueueFull(_) => Errno::NOMEM,
            Self::InUse(_) => Errno::BUSY,
        };
        errno.raw_os_error()
    }

    /// What posting returns for this on an adapter with these errors, if adapters differ in that.
    pub(crate) fn number_among(&self, errors: &Errors) -> Option<i32> {
        Some(match self {
            Self::SendQueueFull(_) | Self::NothingSignalled(_) | Self::ReceiveQueueFull(_) => {
                errors.queue_full
            }
            Self::RequestTooLarge(OverLimit { what: "num_sge", .. }) => errors.too_many_send_sges,
            Self::RequestTooLarge(_) => errors.too_much_inline,
            Self::OverLimit(OverLimit { what: "num_sge", .. }) => errors.too_many_receive_sges,
            Self::WrongTransport(..) | Self::UnknownOpcode(_) => errors.bad_opcode,
            _ => return None,
        })
    }

    /// Whether another model of adapter might have allowed it.
    pub(crate) fn depends_on_model(&self) -> bool {
        match self {
            Self::OverLimit(OverLimit { what, .. }) => *what != "num_sge",
            Self::Modify(error) => matches!(error, ModifyError::OverLimit(_)),
            Self::Lacks(_)
            | Self::Exhausted(..)
            | Self::ExhaustedOnHost { .. }
            | Self::UnknownOpcode(_) => true,
            _ => false,
        }
    }
}
