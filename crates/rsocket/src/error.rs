//! Why a call fails, and the one place where that becomes an `errno`.

use softverbs_observe::calls::Failure;
use softverbs_os::Errno;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    System(#[from] Errno),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the descriptor is not an rsocket")]
    NotASocket,
    #[error("the socket is closed")]
    Closed,
    #[error("this kind of socket has no such operation")]
    Unsupported,
    #[error("the address is not of the socket's family")]
    WrongFamily,

    #[error("the call would have to wait")]
    WouldBlock,
    #[error("the connection has been begun")]
    InProgress,
    #[error("an earlier connection is still being made")]
    AlreadyConnecting,
    #[error("the socket is connected")]
    AlreadyConnected,
    #[error("the socket is not connected")]
    NotConnected,
    #[error("the datagram has no destination")]
    NoDestination,
    #[error("the datagram does not fit in a packet")]
    TooLong,
    #[error("the connection has as many mappings as RDMA_IOMAPSIZE allows")]
    TooManyMappings,

    #[error("no adapter has that address")]
    Unreachable,
    #[error("no rsocket listens at that address")]
    Refused,
    #[error("the peer did not answer")]
    TimedOut,
    #[error("the connection ended before the peer closed it")]
    Reset,
    #[error("nothing more can be sent")]
    BrokenPipe,
}

impl Error {
    pub fn errno(self) -> Errno {
        match self {
            Self::System(errno) => errno,
            Self::Invalid(_) => Errno::INVAL,
            Self::NotASocket | Self::Closed => Errno::BADF,
            Self::Unsupported => Errno::OPNOTSUPP,
            Self::WrongFamily => Errno::AFNOSUPPORT,
            Self::WouldBlock => Errno::AGAIN,
            Self::InProgress => Errno::INPROGRESS,
            Self::AlreadyConnecting => Errno::ALREADY,
            Self::AlreadyConnected => Errno::ISCONN,
            Self::NotConnected => Errno::NOTCONN,
            Self::NoDestination => Errno::DESTADDRREQ,
            Self::TooLong => Errno::MSGSIZE,
            Self::TooManyMappings => Errno::NOMEM,
            Self::Unreachable => Errno::HOSTUNREACH,
            Self::Refused => Errno::CONNREFUSED,
            Self::TimedOut => Errno::TIMEDOUT,
            Self::Reset => Errno::CONNRESET,
            Self::BrokenPipe => Errno::PIPE,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::plain(error.errno())
    }
}

impl From<softverbs_device::Error> for Error {
    fn from(error: softverbs_device::Error) -> Self {
        Self::System(Errno::from_raw_os_error(error.errno()))
    }
}

impl From<softverbs_cm::Error> for Error {
    fn from(error: softverbs_cm::Error) -> Self {
        Self::System(Errno::from_raw_os_error(error.errno()))
    }
}
