//! How a request ends.

use std::fmt;

use softverbs_proto::work;

use crate::Buffer;

/// Tells a request from the others of its queue pair. Explanations call it the `wr_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub(crate) u64);

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A request that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What posting it returned.
    pub request: RequestId,
    /// What it did.
    pub operation: Operation,
    /// Its buffer. Only atomics have none.
    pub buffer: Option<Buffer>,
    /// For a receive, the value that the peer sent beside the data, if any.
    pub immediate: Option<u32>,
    /// For an atomic, what the word held before.
    pub previous: Option<u64>,
}

/// What a request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// The peer has received the message.
    Send,
    /// A message is in the buffer.
    Receive,
    /// A write with an immediate value has used up a receive. The data is in the region that it
    /// named, and the buffer's length is zero.
    ReceiveWrite,
    /// The data is in the peer's region.
    Write,
    /// The data is in the buffer.
    Read,
    /// The sum is in the peer's word.
    FetchAdd,
    /// The peer's word was compared, and replaced if it was as expected.
    CompareSwap,
}

/// Why a request has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// `IBV_WC_LOC_LEN_ERR`: the message was longer than the receive's buffer.
    LocalLength,
    /// `IBV_WC_LOC_PROT_ERR`: the adapter could not use the buffer.
    LocalProtection,
    /// `IBV_WC_WR_FLUSH_ERR`: the queue pair broke before the request's turn.
    Flushed,
    /// `IBV_WC_REM_INV_REQ_ERR`: the peer's receive was too short, or an atomic was misaligned.
    RemoteInvalidRequest,
    /// `IBV_WC_REM_ACCESS_ERR`: the key, the range or the rights do not fit a region of the peer.
    RemoteAccess,
    /// `IBV_WC_REM_OP_ERR`: the peer could not carry it out.
    RemoteOperation,
    /// `IBV_WC_RETRY_EXC_ERR`: the peer does not answer.
    RetryExceeded,
    /// `IBV_WC_RNR_RETRY_EXC_ERR`: the peer posted no receive in time.
    RnrRetryExceeded,
    /// `IBV_WC_LOC_QP_OP_ERR`: the adapter found the queue pair or the request inconsistent.
    LocalOperation,
    /// `IBV_WC_LOC_ACCESS_ERR`: a peer's write with an immediate value broke a region's rights.
    LocalAccess,
    /// `IBV_WC_MW_BIND_ERR`: a memory window could not be bound.
    WindowBind,
    /// `IBV_WC_BAD_RESP_ERR`: the peer's answer did not fit the request.
    BadResponse,
    /// `IBV_WC_REM_ABORT_ERR`: the peer gave the request up.
    RemoteAborted,
    /// `IBV_WC_RESP_TIMEOUT_ERR`: the answer took too long.
    ResponseTimeout,
    /// `IBV_WC_FATAL_ERR`: the adapter has failed.
    Fatal,
    /// `IBV_WC_GENERAL_ERR`: none of the others.
    General,
}

impl Status {
    /// `None` for success.
    pub(crate) fn of(status: work::Status) -> Option<Self> {
        Some(match status {
            work::Status::Success => return None,
            work::Status::LocalLengthError => Self::LocalLength,
            work::Status::LocalProtectionError => Self::LocalProtection,
            work::Status::Flushed => Self::Flushed,
            work::Status::RemoteInvalidRequest => Self::RemoteInvalidRequest,
            work::Status::RemoteAccessError => Self::RemoteAccess,
            work::Status::RemoteOperationError => Self::RemoteOperation,
            work::Status::RetryExceeded => Self::RetryExceeded,
            work::Status::RnrRetryExceeded => Self::RnrRetryExceeded,
            work::Status::LocalOperationError => Self::LocalOperation,
            work::Status::LocalAccessError => Self::LocalAccess,
            work::Status::BindError => Self::WindowBind,
            work::Status::BadResponse => Self::BadResponse,
            work::Status::RemoteAborted => Self::RemoteAborted,
            work::Status::ResponseTimeout => Self::ResponseTimeout,
            work::Status::Fatal => Self::Fatal,
            // No queue pair here matches tags, or is of type SRD.
            work::Status::GeneralError
            | work::Status::RemoteInvalidRdRequest
            | work::Status::TagMatchingError
            | work::Status::RendezvousIncomplete => Self::General,
        })
    }
}
