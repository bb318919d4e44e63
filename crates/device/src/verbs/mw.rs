//! Memory windows. A request on a send queue binds one.

use softverbs_observe::Error;
use softverbs_observe::scoped_by;
use softverbs_proto::ids::Key;
use softverbs_proto::profile::Features;
use softverbs_proto::region::Access;
use softverbs_proto::window::{Binding, WindowType};

use super::mr::Mr;
use super::pd::Pd;
use crate::carrier::quiesce;
use crate::process::quotas::{Resource, Share};
use crate::runtime;

/// Once it has been dropped, nothing touches memory through it.
pub struct Mw {
    pd: Pd,
    kind: WindowType,
    first_key: Key,
    _share: Share,
}

impl Mw {
    pub fn new(pd: &Pd, kind: WindowType) -> Result<Self, Error> {
        let process = pd.process()?;
        let is_type_1 = kind == WindowType::One;
        pd.context().require(if is_type_1 { Features::WINDOWS_1 } else { Features::WINDOWS_2 })?;
        Ok(Self {
            _share: pd.take(Resource::Mw)?,
            first_key: process.windows.add(process.numbers.take_key()?, kind, pd.id()),
            pd: pd.clone(),
            kind,
        })
    }

    pub fn kind(&self) -> WindowType {
        self.kind
    }

    /// Later keys differ from this in their low byte alone.
    pub fn first_key(&self) -> Key {
        self.first_key
    }

    /// What a request needs to bind the window to `len` bytes of `region` from `va` on, under the
    /// low byte of `key`. A window of type 1 is invalidated by binding it to no bytes.
    pub fn binding(
        &self,
        key: Key,
        region: Option<&Mr>,
        va: u64,
        len: u64,
        access: Access,
    ) -> Result<Binding, Error> {
        if self.kind == WindowType::One && access.contains(Access::ZERO_BASED) {
            return Err(Error::Invalid("only a window of type 2 can be zero-based"));
        }
        if region.is_none() && len != 0 {
            return Err(Error::Invalid("a window needs a region to be bound to"));
        }
        let region = region.map(Mr::key).unwrap_or_default();
        Ok(Binding { key: self.first_key.varied(key), region, va, len, access })
    }
}

impl Drop for Mw {
    fn drop(&mut self) {
        if let Ok(runtime) = self.pd.runtime() {
            runtime::catch_up(runtime);
            runtime
                .process()
                .windows
                .remove(self.first_key, || quiesce::wait_for_responders(&runtime.endpoint));
            runtime.process().numbers.give_back_key(self.first_key);
        }
    }
}

scoped_by!(Mw, pd);
