//! What libmlx5 keeps with the objects of the verbs. Most never get such a part.

use std::sync::{Arc, OnceLock};

use rustix::io::Errno;
use softverbs_mlx5::{DirectCq, DirectQp, DirectSrq, Hca, Reported};
use softverbs_os::sync::Lock;
use softverbs_prm::av;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::profile::Driver;

use crate::errno::{Error, INVALID, Result};
use crate::object::VendorPart;
use crate::sys::mlx5::mlx5dv_qp_ex;
use crate::sys::*;
use crate::verbs::context::Context;
use crate::verbs::qp::Qp;

pub fn is_mlx5(adapter: Adapter) -> bool {
    adapter.profile.driver == Driver::Mlx5
}

#[derive(Default)]
struct ContextPart(OnceLock<Arc<Hca>>);

impl VendorPart for ContextPart {}

/// Fails for an adapter of another driver.
pub fn hca(context: Option<&Context>) -> Result<&Arc<Hca>> {
    let context = context.ok_or(INVALID)?.usable()?;
    if !is_mlx5(context.adapter()) {
        return Err(Error::plain(Errno::OPNOTSUPP));
    }
    Ok(context.vendor_part::<ContextPart>()?.0.get_or_init(|| Hca::new(context)))
}

/// # Safety
/// `context` is the field of an object that is still usable.
pub unsafe fn hca_of<'a>(context: *mut ibv_context) -> Result<&'a Arc<Hca>> {
    // SAFETY: the caller's promise.
    hca(unsafe { Context::from_c(context) })
}

/// Made on first use, which may fail.
pub struct Once<T>(OnceLock<T>, Lock<()>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(OnceLock::new(), Lock::default())
    }
}

impl<T> Once<T> {
    pub fn get_or(&self, make: impl FnOnce() -> Result<T, softverbs_device::Error>) -> Result<&T> {
        let _making = self.1.lock();
        match self.0.get() {
            Some(value) => Ok(value),
            None => Ok(make().map(|value| self.0.get_or_init(|| value))?),
        }
    }
}

#[derive(Default)]
pub struct CqPart {
    /// As `mlx5dv_create_cq` was asked for.
    pub entry_len: OnceLock<usize>,
    pub direct: Once<DirectCq>,
}

impl VendorPart for CqPart {}

#[derive(Default)]
pub struct SrqPart(pub Once<DirectSrq>);

impl VendorPart for SrqPart {}

#[derive(Default)]
pub struct AhPart(pub OnceLock<[u8; av::LEN]>);

impl VendorPart for AhPart {}

#[derive(Default)]
pub struct QpPart {
    pub direct: Once<DirectQp>,
    pub reported: Once<Reported>,
    pub extended: OnceLock<ExtendedQp>,
}

#[repr(C)]
pub struct ExtendedQp {
    pub c: mlx5dv_qp_ex,
    pub qp: *const Qp,
}

impl VendorPart for QpPart {
    fn note_reset(&self) {
        self.direct.0.get().inspect(|direct| direct.restart());
    }
}
