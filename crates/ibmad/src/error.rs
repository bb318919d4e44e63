//! Why a call failed.

use std::io;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(&'static str),
    /// With libibumad's error number.
    #[error("{} failed: {}", .0, io::Error::from_raw_os_error(*.1))]
    Transport(&'static str, i32),
    #[error("no answer to {tries} tries of {timeout_ms} ms")]
    Timeout { tries: i32, timeout_ms: i32 },
    #[error("MAD completed with error status {0:#x}")]
    Status(u32),
    #[error("the answer has RMPP version {0}")]
    RmppVersion(u32),
    #[error("no subnet manager has configured the port")]
    NoManager,
}
