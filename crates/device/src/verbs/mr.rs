//! Memory regions.

use std::sync::Arc;

use softverbs_observe::scoped_by;
use softverbs_observe::strict;
use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::mapping::page_size;
use softverbs_os::memory;
use softverbs_os::pinned::Pin;
use softverbs_os::sync::Lock;
use softverbs_proto::efa;
use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::profile::Features;
use softverbs_proto::region::{Access, Region, RegionKind, RegisterError};
use softverbs_proto::work::precedes;
use softverbs_shm::keys::{KeyEntry, index_of};

use super::pd::Pd;
use super::shared::Shared;
use crate::carrier::quiesce;
use crate::process::Process;
use crate::process::quotas::{Resource, Share};
use crate::runtime;

/// Once it has been dropped, nothing touches the memory through it.
pub struct Mr {
    context: Arc<Shared>,
    key: Key,
    /// `None` once it is deregistered.
    registration: Lock<Option<Registration>>,
}

struct Registration {
    pd: Pd,
    region: Region,
    backing: Option<Backing>,
    /// Absent if the region is on demand, or of memory that the adapter allocated.
    pin: Option<Pin>,
    locked: Share,
    _share: Share,
}

/// Keeps memory that the adapter allocated for as long as it is registered.
pub(super) type Backing = Arc<dyn Send + Sync>;

/// What [`Mr::reregister`] changes.
#[derive(Clone, Copy, Default)]
pub struct MrChange<'a> {
    pub pd: Option<&'a Pd>,
    /// The address and the length.
    pub range: Option<(u64, u64)>,
    pub access: Option<Access>,
}

fn deregistered() -> Error {
    Error::Invalid("the region has been deregistered")
}

/// Makes sure that the adapter can use the memory as `region` says.
fn prepare(pd: &Pd, region: &Region) -> Result<(), Error> {
    let Region { access, address, len, .. } = *region;
    if pd.context().adapter.is_efa() && !efa::ACCESS.contains(access) {
        return Err(Error::Mistake(
            Errno::OPNOTSUPP,
            "a region on EFA takes no access flags but local write, remote read and remote write",
        ));
    }
    if access.intersects(Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT) {
        pd.context().require(Features::FLUSH)?;
    }
    if access.contains(Access::FLUSH_PERSISTENT) {
        return Err(Error::Unsupported("flushing to persistent memory"));
    }
    if access.contains(Access::ON_DEMAND) {
        pd.context().require(Features::ON_DEMAND)?;
        return super::paging::prepare(region);
    }
    if len > pd.profile().limits.max_mr_size {
        return Err(Error::Invalid("the length is above the adapter's max_mr_size"));
    }
    memory::fault_in(address, len, access.contains(Access::LOCAL_WRITE))?;
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC | Access::MW_BIND) {
        // A peer may write it at any time, and this process never learns where.
        memory::mark_initialised(address, len);
    }
    Ok(())
}

/// Counts the pages that it pins against the limit on locked memory.
fn lock(pd: &Pd, region: &Region) -> Result<Share, Error> {
    pd.lock_memory(region.address, if region.is_pinned() { region.len } else { 0 })
}

/// Makes the region keep the pages that it has now. No other pin may have its key.
fn pin(process: &Process, key: Key, region: &Region) -> Result<Option<Pin>, Error> {
    let (map, orders) = (&process.segment.keys[index_of(key)].pages, &process.segment.orders);
    // SAFETY: a region drops its pin before it gives up its key, and it keeps the segment alive.
    let pin = || unsafe { Pin::new(region.address, region.len, map, orders) };
    Ok(region.is_pinned().then(pin).transpose()?)
}

/// Linux counts pages, and an empty range in the midst of one has that.
fn host_region(
    pd: PdId,
    address: u64,
    len: u64,
    iova: u64,
    access: Access,
) -> Result<Region, RegisterError> {
    if len == 0
        && (access.contains(Access::ON_DEMAND) || address.is_multiple_of(page_size() as u64))
    {
        return Err(RegisterError::Empty);
    }
    Region::new(pd, address, len, iova, access)
}

impl Mr {
    /// Registers `len` bytes at `address`, which requests then name from `iova` on.
    ///
    /// # Safety
    /// Until the region is dropped, the adapter may read those addresses at any time, and write
    /// them if `access` has `LOCAL_WRITE`.
    pub unsafe fn new(
        pd: &Pd,
        address: u64,
        len: u64,
        iova: u64,
        access: Access,
    ) -> Result<Self, Error> {
        let mr = Self::publish(pd, host_region(pd.id(), address, len, iova, access)?, None)?;
        if mr.context.process().settings.strict {
            strict::registered(&mr.context.process().log, address, iova);
        }
        Ok(mr)
    }

    /// A region for local buffers that read as zeros and forget what is written, at any address.
    pub fn null(pd: &Pd) -> Result<Self, Error> {
        pd.context().require(Features::NULL_REGION)?;
        Self::publish(pd, pd.process()?.null.region(pd.id())?, None)
    }

    /// A region is in use while a window is bound to it.
    pub fn check_unused(&self) -> Result<(), Error> {
        let process = self.context.process();
        if process.is_ours() && process.windows.any_bound_to(self.key) {
            Err(Error::InUse(Object::Mr))
        } else {
            Ok(())
        }
    }

    /// `region` lies in `backing`, or else the program has lent it.
    pub(super) fn publish(
        pd: &Pd,
        region: Region,
        backing: Option<Backing>,
    ) -> Result<Self, Error> {
        let (process, is_lent) = (pd.process()?, backing.is_none());
        let _share = pd.take(Resource::Mr)?;
        let locked = if is_lent { lock(pd, &region)? } else { Share::default() };
        if region.kind == RegionKind::Memory {
            prepare(pd, &region)?;
        }
        let key = process.numbers.take_key()?;
        let pin = if is_lent { pin(process, key, &region) } else { Ok(None) };
        let pin = pin.inspect_err(|_| process.numbers.give_back_key(key))?;
        let registration = Registration { pd: pd.clone(), region, backing, pin, locked, _share };
        let mr = Self {
            context: pd.context().clone(),
            key,
            registration: Lock::new(Some(registration)),
        };
        mr.entry().publish(key, &region);
        Ok(mr)
    }

    /// Both the L_Key and the R_Key.
    pub fn key(&self) -> Key {
        self.key
    }

    pub(super) fn context(&self) -> &Arc<Shared> {
        &self.context
    }

    fn entry(&self) -> &KeyEntry {
        &self.context.process().segment.keys[index_of(self.key)]
    }

    /// What is registered now.
    pub fn region(&self) -> Result<Region, Error> {
        self.context.process().check_ours()?;
        self.registration.lock().as_ref().map(|it| it.region).ok_or_else(deregistered)
    }

    /// Changes the region and keeps its key. After a failure it is as it was.
    ///
    /// # Safety
    /// As for [`Self::new`], for the range and the access that result.
    pub unsafe fn reregister(&self, change: &MrChange<'_>) -> Result<(), Error> {
        self.context.process().check_ours()?;
        self.context.require(Features::REREGISTRATION)?;
        let mut registration = self.registration.lock();
        let Registration { pd, region, backing, pin: old_pin, locked, .. } =
            registration.as_mut().ok_or_else(deregistered)?;
        if backing.is_some() || region.kind != RegionKind::Memory {
            return Err(Error::Unsupported("re-registration of memory that it allocated"));
        }
        self.check_unused()?;
        let new_pd = change.pd.unwrap_or(pd).clone();
        self.context.check_owns(new_pd.context())?;
        let (address, len, iova) = match change.range {
            Some((address, len)) => (address, len, address),
            None => (region.address, region.len, region.iova),
        };
        let access = change.access.unwrap_or(region.access);
        let new = host_region(new_pd.id(), address, len, iova, access)?;
        // As on hardware, it keeps its pages unless it has to look them up again.
        let keeps_pages = change.range.is_none()
            && region.is_pinned()
            && new.is_pinned()
            && !(new.access - region.access)
                .intersects(Access::LOCAL_WRITE | Access::FLUSH_PERSISTENT);
        if !keeps_pages {
            // Linux pins the new pages before it lets go of the old.
            let newly_locked = lock(pd, &new)?;
            prepare(pd, &new)?;
            *locked = newly_locked;
        }
        self.withdraw();
        if !keeps_pages {
            // Dropping the old pin frees the memory that the new one needs. So this can fail only if
            // the region was on demand, and then nothing has been lost.
            *old_pin = None;
            *old_pin = pin(self.context.process(), self.key, &new)
                .inspect_err(|_| self.entry().publish(self.key, region))?;
        }
        self.entry().publish(self.key, &new);
        (*pd, *region) = (new_pd, new);
        Ok(())
    }

    /// Does what dropping does, for a region that others still hold.
    pub fn deregister(&self) {
        let process = self.context.process();
        if !process.is_ours() {
            // Only so that the PD can be freed.
            drop(self.registration.try_lock().and_then(|mut held| held.take()));
            return;
        }
        let registration = self.registration.lock().take();
        if let Some(registration) = registration {
            self.check_requests();
            self.withdraw();
            drop(registration);
            process.numbers.give_back_key(self.key);
        }
    }

    /// Under `--strict`, reports a request that still needs the region.
    fn check_requests(&self) {
        let (runtime, process) = (&self.context.runtime, self.context.process());
        let has_ended = |(qpn, number)| {
            runtime::catch_up(runtime);
            let completed = |(index, _)| runtime.qps.with(index, |qp| qp.context.queue.completed());
            process.segment.qp(qpn).and_then(completed).is_none_or(|count| precedes(number, count))
        };
        process.requests.iter().for_each(|requests| requests.deregistering(self.key, has_ended));
    }

    /// Returns once nothing uses the key.
    fn withdraw(&self) {
        runtime::catch_up(&self.context.runtime);
        self.entry().withdraw();
        self.context.process().windows.unbind_from(self.key);
        quiesce::wait_for_copies(&self.context.runtime.endpoint);
        self.context.process().scheduled(|it, outlet, _| it.flush_stores(self.key, outlet));
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.deregister();
    }
}

scoped_by!(Mr, context);
