//! Device memory: a small store that the program reaches by copying, and requests by offset.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_observe::scoped_by;
use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::mapping::{Mapping, read_bytes, write_bytes};
use softverbs_proto::profile::Features;
use softverbs_proto::qp::within;
use softverbs_proto::region::{Access, Region};

use super::context::Context;
use super::mr::Mr;
use super::pd::Pd;
use super::shared::Shared;
use crate::process::quotas::{Resource, Share};

/// The store is handed out in units of this many bytes.
const UNIT: u32 = 64;
/// Every allocation starts a page.
const MAX_LOG_ALIGNMENT: u32 = 12;

/// It needs nothing that processes share, so a forked child can allocate and copy too.
pub struct Dm(Arc<Inner>);

struct Inner {
    context: Arc<Shared>,
    number: u32,
    memory: Mapping,
    len: u32,
    _share: Share,
}

impl Dm {
    pub fn new(context: &Context, len: u64, log_alignment: u32) -> Result<Self, Error> {
        let context = context.shared.clone();
        context.require(Features::DEVICE_MEMORY)?;
        let size = context.adapter.profile.limits.max_dm_size;
        within("log_align_req", log_alignment.into(), MAX_LOG_ALIGNMENT)?;
        let len = within("the length of device memory", len, size)?;
        if len == 0 {
            return Err(Error::Invalid("the length of device memory is zero"));
        }
        let memory = Mapping::private(len as usize)?;
        let (quotas, units) = (&context.process().quotas, len.next_multiple_of(UNIT));
        let _share = quotas.take(context.adapter, Resource::DeviceMemory, units)?;
        let number = context.process().numbers.serial() as u32;
        Ok(Self(Arc::new(Inner { context, number, memory, len, _share })))
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }

    pub(super) fn context(&self) -> &Arc<Shared> {
        &self.0.context
    }

    /// For a program that maps it.
    pub fn all_bytes(&self) -> &[AtomicU8] {
        self.bytes(0, self.0.len as usize).unwrap_or_default()
    }

    fn bytes(&self, offset: u64, len: usize) -> Option<&[AtomicU8]> {
        offset.checked_add(len as u64).filter(|&end| end <= self.0.len.into())?;
        self.0.memory.slice(offset as usize, len)
    }

    /// Adapters take whole words only.
    fn words(&self, offset: u64, len: usize) -> Result<&[AtomicU8], Error> {
        let bytes = (self.bytes(offset, len))
            .ok_or(Error::Mistake(Errno::FAULT, "the range exceeds the device memory"))?;
        if !(offset | len as u64).is_multiple_of(4) {
            return Err(Error::Invalid("the offset and the length must be multiples of 4"));
        }
        Ok(bytes)
    }

    pub fn write(&self, offset: u64, from: &[u8]) -> Result<(), Error> {
        self.words(offset, from.len()).map(|to| write_bytes(to, from))
    }

    pub fn read(&self, offset: u64, to: &mut [u8]) -> Result<(), Error> {
        self.words(offset, to.len()).map(|from| read_bytes(to, from))
    }

    /// Requests name the byte at `offset` as zero. Unlike others, such a region may be empty.
    pub fn register(&self, pd: &Pd, offset: u64, len: usize, access: Access) -> Result<Mr, Error> {
        self.context().check_owns(pd.context())?;
        if access & (Access::ZERO_BASED | Access::ON_DEMAND) != Access::ZERO_BASED {
            return Err(Error::Invalid("device memory is zero-based, and never on demand"));
        }
        let bytes = (self.bytes(offset, len))
            .ok_or(Error::Invalid("the region exceeds the device memory"))?;
        let region = Region::new(pd.id(), bytes.as_ptr() as u64, len as u64, 0, access)?;
        Mr::publish(pd, region, Some(self.0.clone()))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::shared::check_unused(&self.0, Object::Dm)
    }
}

scoped_by!(Dm, 0.context);
