//! The checks on sizes that are the same on every adapter.

use softverbs_proto::profile::Limits;
use softverbs_proto::qp::within;

use crate::Error;

pub const RECEIVES_FROM_SRQ: Error = Error::Invalid("the QP takes its receives from an SRQ");

pub fn check_cq_size(entries: u32, limits: &Limits) -> Result<u32, Error> {
    match within("cqe", entries.into(), limits.max_cqe)? {
        0 => Err(Error::Invalid("a CQ needs at least one entry")),
        entries => Ok(entries),
    }
}

/// Whether a send request with `count` SGEs, and this much `inline` data, fits an entry of its queue.
#[inline(always)]
pub fn check_request_size(
    count: u64,
    max_sge: u32,
    inline: Option<u64>,
    max_inline: u32,
) -> Result<(), Error> {
    if let Some(len) = inline {
        within("the inline data", len, max_inline).map_err(Error::RequestTooLarge)?;
    }
    within("num_sge", count, max_sge).map(drop).map_err(Error::RequestTooLarge)
}
