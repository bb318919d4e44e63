//! Regions of memory that a program names by a descriptor.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_os::Errno;
use softverbs_os::mapping::page_size;
use softverbs_os::memory::Import;
use softverbs_proto::profile::Features;
use softverbs_proto::region::{Access, Region, RegisterError};

use super::mr::Mr;
use super::pd::Pd;

const RIGHTS: Access = Access::LOCAL_WRITE.union(Access::REMOTE).union(Access::RELAXED_ORDERING);

/// Registers `len` bytes from `offset` of the descriptor's memory, which requests name from `iova` on.
/// `fd` is `None` if it is negative. The checks come in the order of Linux's.
pub fn register_dmabuf(
    pd: &Pd,
    fd: Option<BorrowedFd<'_>>,
    (offset, len): (u64, u64),
    iova: u64,
    access: Access,
) -> Result<Mr, Error> {
    pd.process()?;
    pd.context().require(Features::DMABUF)?;
    let page = page_size() as u64;
    if offset % page != iova % page {
        return Err(Error::Invalid("the offset and the iova must be equally far into their pages"));
    } else if !RIGHTS.contains(access) {
        return Err(Error::Invalid(
            "a dma-buf region takes only local write, the remote rights and relaxed ordering",
        ));
    }
    let region = Region::new(pd.id(), offset, len, iova, access)?;
    let fd = fd.ok_or(Errno::BADF)?;
    let size = Import::size_of(fd).or(Err(Error::Mistake(Errno::BADF, "fd is not open")))?;
    if offset + len > size {
        return Err(Error::Invalid("the range ends after the descriptor's memory, if it has any"));
    } else if len == 0 && offset.is_multiple_of(page) {
        return Err(RegisterError::Empty.into());
    }
    let import = Import::new(fd, offset, len, access.contains(Access::LOCAL_WRITE));
    let import = import.map_err(|errno| match errno {
        Errno::NOMEM | Errno::AGAIN => errno.into(),
        Errno::ACCESS | Errno::PERM => {
            Error::Mistake(Errno::ACCESS, "the descriptor's mode or seals forbid that access")
        }
        _ => Error::Invalid("fd is no dma-buf, and nothing else that can be mapped"),
    })?;
    Mr::publish(pd, Region { address: import.address, ..region }, Some(Arc::new(import)))
}
