//! What a context's objects need of it. They may outlive it.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_observe::{Error, Object};
use softverbs_os::sync::{Guard, Lock};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ethernet::offer::Offer;
use softverbs_proto::profile::Features;
use softverbs_proto::route::AddressError;

use crate::events::AsyncQueue;
use crate::process::Process;
use crate::process::contexts::OpenContext;
use crate::process::quotas::{Resource, Share};
use crate::runtime::Runtime;

/// The objects that can be imported, by their type and their number.
pub type Handles = BTreeMap<(TypeId, u32), Arc<dyn Any + Send + Sync>>;

pub struct Shared {
    pub runtime: Arc<Runtime>,
    /// Its first port.
    pub adapter: Adapter,
    pub events: Arc<AsyncQueue>,
    pub open: Arc<OpenContext>,
    /// Holds each object until it is withdrawn, or the context is closed.
    pub handles: Lock<Handles>,
}

impl Shared {
    #[inline(always)]
    pub fn process(&self) -> &Process {
        self.runtime.process()
    }

    /// The runtime, unless it is that of the process that forked this one.
    #[inline(always)]
    pub fn own_runtime(&self) -> Result<&Runtime, Error> {
        self.process().check_ours().map(|()| &*self.runtime)
    }

    /// Likewise.
    #[inline(always)]
    pub fn own_process(&self) -> Result<&Process, Error> {
        self.own_runtime().map(Runtime::process)
    }

    /// As [`Self::own_runtime`], for the program's call `name` that polls, arms or waits for an event.
    /// A fault rule may refuse that.
    #[inline(always)]
    pub fn runtime_for(&self, name: &'static str) -> Result<&Runtime, Error> {
        if !self.process().generation.has_fast_path() {
            self.check_polling(name)?;
        }
        Ok(&self.runtime)
    }

    #[cold]
    pub fn check_polling(&self, name: &'static str) -> Result<(), Error> {
        let rules = self.own_process()?.rules.current();
        rules.check_call(name, self.adapter.scope().subject).map_err(Error::Injected)
    }

    /// `None` in a forked child.
    pub fn handles(&self) -> Option<Guard<'_, Handles>> {
        self.process().is_ours().then(|| self.handles.lock())
    }

    /// The port with this number, as it is now.
    pub fn port(&self, port_num: u32) -> Result<Adapter, AddressError> {
        let port_num = port_num.try_into().unwrap_or(u8::MAX);
        let port = self.open.ports().find(|port| port.port_num() == port_num);
        let port =
            port.ok_or(AddressError::NoSuchPort(port_num, self.adapter.profile.port.count))?;
        Ok(self.own_process().map_or(port, |process| process.outages.present(port)))
    }

    /// Checks that this model of adapter has the features.
    pub fn require(&self, features: Features) -> Result<(), Error> {
        let missing = features - self.adapter.profile.features;
        if missing.is_empty() { Ok(()) } else { Err(Error::Lacks(missing)) }
    }

    /// Counts one more object against the adapter's limit.
    pub fn take(&self, resource: Resource) -> Result<Share, Error> {
        self.own_process()?.quotas.take(self.adapter, resource, 1)
    }

    /// The number of the first port that has raw packet QPs, and what that offers.
    pub fn ethernet_port(&self) -> Result<(u8, Offer), Error> {
        self.require(Features::RAW_PACKET)?;
        if self.adapter.uplink.is_some() {
            return Err(Error::Unsupported("raw packet QPs under --wire"));
        }
        (self.open.ports().find_map(|port| Some((port.port_num(), Offer::of(port)?))))
            .ok_or(Error::Unsupported("raw packet QPs on InfiniBand; run with --link ethernet"))
    }

    /// Checks the context of an object that is to be used with this one's.
    pub fn check_owns(&self, theirs: &Self) -> Result<(), Error> {
        let owns = std::ptr::eq(self, theirs);
        if owns { Ok(()) } else { Err(Error::Invalid("the objects belong to different contexts")) }
    }
}

impl Scoped for Shared {
    fn scope(&self) -> CallScope {
        if let Ok(process) = self.own_process() {
            process.outages.follow();
        }
        CallScope { has_failed: self.open.has_failed(), ..self.adapter.scope() }
    }
}

/// Whatever uses an object holds a reference to it.
pub fn check_unused<T>(object: &Arc<T>, what: Object) -> Result<(), Error> {
    if Arc::strong_count(object) == 1 { Ok(()) } else { Err(Error::InUse(what)) }
}
