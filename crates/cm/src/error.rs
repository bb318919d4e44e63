//! Why a call is refused.

use softverbs_observe::calls::Failure;
use softverbs_os::Errno;
use softverbs_wire::cm::WrongState;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Device(#[from] softverbs_device::Error),
    #[error(transparent)]
    System(#[from] Errno),
    #[error("the state of the id does not allow that")]
    WrongState,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{1}")]
    Address(Errno, String),
    #[error("{CHANNEL_DESTROYED}")]
    ChannelDestroyed,
}

const CHANNEL_DESTROYED: &str =
    "the id's event channel has been destroyed, which ended the id; destroy ids first";
pub(crate) const TOO_LONG: Error = Error::Invalid("the private data does not fit in the message");

impl From<WrongState> for Error {
    fn from(_: WrongState) -> Self {
        Self::WrongState
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Device(error) => error.into(),
            Error::System(errno) => errno.into(),
            Error::WrongState => Self::out_of_order(Errno::INVAL),
            Error::Address(errno, cause) => Self::described(errno, cause),
            Error::ChannelDestroyed => Self::mistake(Errno::BADF, CHANNEL_DESTROYED),
            Error::Invalid(cause) => Self::mistake(Errno::INVAL, cause),
        }
    }
}

impl Error {
    /// A positive error number.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Device(error) => error.errno(),
            Self::System(errno) | Self::Address(errno, _) => errno.raw_os_error(),
            Self::ChannelDestroyed => Errno::BADF.raw_os_error(),
            Self::WrongState | Self::Invalid(_) => Errno::INVAL.raw_os_error(),
        }
    }
}
