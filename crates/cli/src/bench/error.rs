//! Why a measurement fails.

use std::io;
use std::time::Duration;

use softverbs_proto::work::Status;

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error(transparent)]
    Device(#[from] softverbs_device::Error),
    #[error("cannot reach the other process: {0}")]
    Peer(#[from] io::Error),
    #[error("the other process ended early")]
    PeerEnded,
    #[error("a request completed with {0:?}")]
    Failed(Status),
    #[error("nothing completed for {0:?}")]
    Stalled(Duration),
    #[error("the data did not arrive as it was sent")]
    Corrupt,
}

pub(super) type Result<T = ()> = std::result::Result<T, BenchError>;
