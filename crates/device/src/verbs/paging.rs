//! On-demand paging: regions whose memory need only be there when a request reaches it.
//!
//! The adapter copies by address, so it sees each new mapping at once, and the kernel serves its
//! page faults. Where there is no memory, the request fails as for any unmapped region.

use softverbs_observe::Error;
use softverbs_os::{Errno, memory};
use softverbs_proto::region::{Access, KeyFault, Region};
use softverbs_proto::work::Sge;

use super::pd::Pd;

softverbs_proto::numbered! {
    pub enum Advice {
        Prefetch = 0,
        PrefetchForWriting = 1,
        /// Only for pages that the process has already, which the adapter can use as they are.
        PrefetchWithoutFaults = 2,
    }
}

/// Takes the place of bringing the memory in.
pub(super) fn prepare(region: &Region) -> Result<(), Error> {
    let is_implicit = region.len == u64::MAX;
    if is_implicit && (region.iova != 0 || region.access.contains(Access::HUGETLB)) {
        return Err(Error::Invalid("an implicit on-demand region takes no IOVA and no huge pages"));
    }
    memory::catch_faults();
    Ok(())
}

fn bad_advice(fault: KeyFault) -> Error {
    match fault {
        KeyFault::OutOfRange => Error::Mistake(Errno::FAULT, "the range exceeds its region"),
        KeyFault::MissingRight => {
            Error::Mistake(Errno::PERM, "the region lacks IBV_ACCESS_LOCAL_WRITE")
        }
        _ => Error::Mistake(Errno::PERM, "the lkey is not that of a region in this PD"),
    }
}

/// Brings parts of on-demand regions into memory. Only a caller that `waits` hears of pages
/// that are not there, as on adapters that fetch in the background for the others.
pub fn advise(pd: &Pd, advice: Advice, waits: bool, parts: &[Sge]) -> Result<(), Error> {
    let (process, writes) = (pd.process()?, advice == Advice::PrefetchForWriting);
    if parts.is_empty() {
        return Err(Error::Invalid("the advice names no memory"));
    }
    for part in parts {
        let region = (process.segment.region(part.lkey))
            .ok_or(Error::Mistake(Errno::NOENT, "the lkey names no memory region"))?;
        if !region.access.contains(Access::ON_DEMAND) {
            return Err(Error::Invalid("the region lacks IBV_ACCESS_ON_DEMAND"));
        }
        let needs = if writes { Access::LOCAL_WRITE } else { Access::empty() };
        let address =
            region.translate(pd.id(), needs, part.addr, part.length).map_err(bad_advice)?;
        if advice != Advice::PrefetchWithoutFaults && part.length > 0 {
            let fetched = memory::fault_in(address, part.length.into(), writes);
            fetched.or_else(|errno| if waits { Err(errno) } else { Ok(()) })?;
        }
    }
    Ok(())
}
