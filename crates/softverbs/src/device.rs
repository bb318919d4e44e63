//! An open adapter, which makes everything else.

use std::fmt;
use std::sync::Arc;

use softverbs_device::{Context, Pd};
use softverbs_observe::calls::Scoped;

use crate::domain::Domain;
use crate::error::{Attempt, admit};
use crate::{Access, Buffer, Options, QueuePair, Region, Result, allocate};

/// An open adapter with one protection domain. A clone is the same device.
///
/// Its buffers and regions serve its own queue pairs, and no others.
#[derive(Clone)]
pub struct Device(Arc<Domain>);

impl Device {
    pub(crate) fn new(context: Context) -> Result<Self> {
        admit(&context, "ibv_alloc_pd", context.scope())?;
        let pd = Pd::new(&context).trying_to("make a protection domain")?;
        Ok(Self(Arc::new(Domain { pd, context })))
    }

    /// Makes a buffer of `len` zeros, up to 2 GiB. Registering is slow, so reuse buffers.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        allocate::buffer(&self.0, len)
    }

    /// Makes a buffer with a copy of `bytes`.
    pub fn buffer_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Makes a region of `len` zeros, at least one, which the peers of this device's queue pairs
    /// may use as `access` says.
    pub fn region(&self, len: usize, access: Access) -> Result<Region> {
        Region::new(&self.0, len, access)
    }

    /// Makes a queue pair. It takes receives at once, and other requests once it is connected.
    pub fn queue_pair(&self, options: Options) -> Result<QueuePair> {
        QueuePair::new(&self.0, options)
    }

    /// Makes two queue pairs that are connected to each other.
    pub fn connected_pair(&self, options: Options) -> Result<(QueuePair, QueuePair)> {
        let (mut one, mut other) = (self.queue_pair(options)?, self.queue_pair(options)?);
        one.connect(other.endpoint())?;
        other.connect(one.endpoint())?;
        Ok((one, other))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.context.adapter().name()).finish()
    }
}
