//! The Ethernet frame that a raw packet QP is sending.

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_os::mapping::as_atomic;
use softverbs_proto::ethernet::frame::{Headers, MIN_LEN};
use softverbs_proto::work::SendFlags;

use super::buffers;
use super::context::QpContext;
use crate::process::Process;
use crate::process::progress::TICK;

/// Puts the frame in `bytes` as it leaves the port: padded, and with the checksums that were asked
/// for. Steering needs it before any link is chosen, so this copy cannot be saved.
pub fn read(
    process: &Process,
    qp: &QpContext,
    fragment: &Fragment,
    bytes: &mut Vec<u8>,
) -> Result<Headers, NotSent> {
    let wqe = qp.wqe(fragment);
    bytes.resize(fragment.len as usize, 0);
    let gather = || buffers::gather(process, qp, wqe, fragment, as_atomic(bytes));
    process.with_access(gather).ok_or(NotSent::Delayed(TICK))?.map_err(NotSent::Failed)?;
    bytes.resize(bytes.len().max(MIN_LEN), 0);
    let headers = Headers::parse(bytes);
    if wqe.flags.contains(SendFlags::IP_CSUM) {
        headers.fill_checksums(bytes);
    }
    Ok(headers)
}
