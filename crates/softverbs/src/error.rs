//! The one error type.

use std::fmt;

use softverbs_device::Context;
use softverbs_observe::calls::CallScope;
use softverbs_os::Errno;

use crate::{Buffer, RequestId, Status};

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that was refused, or a request that failed.
///
/// It displays as an explanation of the cause. That wording may change; [`Self::kind`] does not.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    explanation: String,
    errno: Option<i32>,
    request: Option<RequestId>,
    buffer: Option<Buffer>,
}

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong, or the call came too early or too late.
    InvalidInput,
    /// The queue has no room until a completion has been taken.
    QueueFull,
    /// Nothing completed in the time given. The requests are still in flight.
    TimedOut,
    /// The device or the system refused the call: see [`Error::raw_os_error`].
    Refused,
    /// A request completed with this status, and its queue pair is broken for good.
    Failed(Status),
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The error number, for [`ErrorKind::Refused`].
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.errno
    }

    /// The request, for [`ErrorKind::Failed`].
    pub fn request(&self) -> Option<RequestId> {
        self.0.request
    }

    /// The buffer of the request that was refused or has failed, if it had one.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.0.buffer
    }

    pub(crate) fn new(kind: ErrorKind, explanation: impl fmt::Display) -> Self {
        let explanation = explanation.to_string();
        Self(Box::new(Details { kind, explanation, errno: None, request: None, buffer: None }))
    }

    pub(crate) fn invalid(explanation: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, explanation)
    }

    pub(crate) fn refused(errno: Errno, explanation: impl fmt::Display) -> Self {
        let mut error = Self::new(ErrorKind::Refused, explanation);
        error.0.errno = Some(errno.raw_os_error());
        error
    }

    pub(crate) fn about(mut self, request: RequestId) -> Self {
        self.0.request = Some(request);
        self
    }

    pub(crate) fn returning(mut self, buffer: Option<Buffer>) -> Self {
        self.0.buffer = buffer;
        self
    }
}

/// Converts the errors of the inner crates. A `From` would make their types public.
pub(crate) trait Attempt<T> {
    fn trying_to(self, action: &str) -> Result<T>;
}

impl<T, E: Into<softverbs_device::Error>> Attempt<T> for Result<T, E> {
    fn trying_to(self, action: &str) -> Result<T> {
        use softverbs_device::Error as Cause;
        self.map_err(|cause| {
            let cause = cause.into();
            let explanation = format!("cannot {action}: {cause}");
            match cause {
                Cause::SendQueueFull(_) | Cause::ReceiveQueueFull(_) => {
                    Error::new(ErrorKind::QueueFull, explanation + "; take a completion first")
                }
                Cause::OverLimit(_) | Cause::Register(_) | Cause::Settings(_) => {
                    Error::invalid(explanation)
                }
                _ => Error::refused(Errno::from_raw_os_error(cause.errno()), explanation),
            }
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.explanation)
    }
}

/// This is what `unwrap` and a failed test show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// Lets fault rules refuse a step, which they know by the name of its C function.
pub(crate) fn admit(context: &Context, call: &'static str, scope: CallScope) -> Result<()> {
    context.check_call(call, scope).map_err(|errno| {
        Error::refused(errno, format_args!("a fault rule makes {call} fail: {errno}"))
    })
}
