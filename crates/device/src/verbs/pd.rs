//! Protection domains, and the parent and thread domains that extend them.

use std::sync::Arc;

use softverbs_observe::scoped_by;
use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::loan::Lender;
use softverbs_proto::ids::PdId;
use softverbs_proto::profile::{Features, Profile, SOFT};

use super::context::Context;
use super::direct::Unowned;
use super::shared::Shared;
use crate::process::Process;
use crate::process::quotas::{Resource, Share};
use crate::runtime::Runtime;

pub(super) const NOTHING_LENT: Error =
    Error::Mistake(Errno::NOMEM, "the allocator of the parent domain returned null");

/// A clone is a user of the domain, like a region or a QP.
#[derive(Clone)]
pub struct Pd(Arc<Inner>);

struct Inner {
    context: Arc<Shared>,
    id: PdId,
    parent: Option<Parent>,
    /// It is the connection manager's, which on hardware is in the kernel and has a QP of its own kind.
    is_privileged: bool,
    _share: Share,
}

/// What a parent domain adds to the protection domain that it stands for.
struct Parent {
    base: Pd,
    threads: Option<Td>,
    lender: Option<Arc<dyn Lender>>,
}

impl Pd {
    pub fn new(context: &Context) -> Result<Self, Error> {
        Self::create(context, context.shared.take(Resource::Pd)?, false)
    }

    /// One whose QPs and address handles are free of the profile's limits, and lock no memory.
    pub fn privileged(context: &Context) -> Result<Self, Error> {
        Self::create(context, Share::default(), true)
    }

    fn create(context: &Context, _share: Share, is_privileged: bool) -> Result<Self, Error> {
        let context = context.shared.clone();
        let id = PdId(context.own_process()?.numbers.pds.take(Ok)?);
        if !is_privileged {
            context.process().inventory.lock().pds.insert(id.0, (&*context.open).into());
        }
        Ok(Self(Arc::new(Inner { context, id, parent: None, is_privileged, _share })))
    }

    /// A parent domain: the same protection as `base`. The send queues, completion queues and
    /// buffers that are made with it lie in the memory of `lender`.
    pub fn parent(
        context: &Context,
        base: &Self,
        threads: Option<&Td>,
        lender: Option<Arc<dyn Lender>>,
    ) -> Result<Self, Error> {
        base.process()?;
        context.require(Features::PARENT_DOMAINS)?;
        context.shared.check_owns(base.context())?;
        threads.map_or(Ok(()), |threads| context.shared.check_owns(&threads.0.context))?;
        if base.is_parent() {
            return Err(Error::Invalid("a parent domain cannot extend another"));
        } else if lender.is_some() && context.adapter().is_efa() {
            return Err(Error::Unsupported("a parent domain with allocators"));
        }
        let parent = Some(Parent { base: base.clone(), threads: threads.cloned(), lender });
        let (context, _share) = (context.shared.clone(), Share::default());
        Ok(Self(Arc::new(Inner { context, id: base.id(), parent, is_privileged: false, _share })))
    }

    pub fn id(&self) -> PdId {
        self.0.id
    }

    pub(crate) fn is_privileged(&self) -> bool {
        self.0.is_privileged
    }

    /// The profile that its objects are held to.
    pub fn profile(&self) -> &'static Profile {
        if self.0.is_privileged { &SOFT } else { self.0.context.adapter.profile }
    }

    /// Counts one more of its objects against the adapter's limit.
    pub(crate) fn take(&self, resource: Resource) -> Result<Share, Error> {
        if self.0.is_privileged { Ok(Share::default()) } else { self.0.context.take(resource) }
    }

    /// Counts a region or a queue against the limit on locked memory.
    pub(crate) fn lock_memory(&self, address: u64, len: u64) -> Result<Share, Error> {
        self.process()?.quotas.lock(address, if self.0.is_privileged { 0 } else { len })
    }

    /// The protection domain that a parent domain extends, or else this one.
    pub fn base(&self) -> &Self {
        self.0.parent.as_ref().map_or(self, |parent| &parent.base)
    }

    pub fn unowned(&self) -> Unowned<Self> {
        let inner = Arc::downgrade(&self.0);
        Unowned(Box::new(move || inner.upgrade().map(Self)))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_parent(&self) -> bool {
        self.0.parent.is_some()
    }

    /// The program has promised to use the domain's objects from one thread at a time.
    pub fn is_single_threaded(&self) -> bool {
        self.0.parent.as_ref().is_some_and(|parent| parent.threads.is_some())
    }

    pub(crate) fn lender(&self) -> Option<&Arc<dyn Lender>> {
        self.0.parent.as_ref()?.lender.as_ref()
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::shared::check_unused(&self.0, Object::Pd)
    }

    pub(crate) fn context(&self) -> &Arc<Shared> {
        &self.0.context
    }

    /// Checks the contexts of the objects that a QP of this domain is to use.
    pub(crate) fn check_context_of<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Arc<Shared>>,
    ) -> Result<(), Error> {
        let are_ours = others.into_iter().all(|theirs| Arc::ptr_eq(theirs, self.context()));
        are_ours
            .then_some(())
            .ok_or(Error::Invalid("the PD, the CQs and the SRQ belong to different contexts"))
    }

    /// It fails in a forked child.
    #[inline(always)]
    pub(crate) fn runtime(&self) -> Result<&Runtime, Error> {
        self.0.context.own_runtime()
    }

    #[inline(always)]
    pub(crate) fn process(&self) -> Result<&Process, Error> {
        self.0.context.own_process()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.parent.is_none() && self.context.process().is_ours() {
            self.context.process().inventory.lock().pds.remove(&self.id.0);
            self.context.process().numbers.pds.give_back(self.id.0);
        }
    }
}

scoped_by!(Pd, 0.context);

/// A thread domain. A clone is a user of it, like a parent domain.
#[derive(Clone)]
pub struct Td(Arc<Threads>);

struct Threads {
    context: Arc<Shared>,
}

impl Td {
    pub fn new(context: &Context) -> Result<Self, Error> {
        context.shared.process().check_ours()?;
        context.require(Features::PARENT_DOMAINS)?;
        Ok(Self(Arc::new(Threads { context: context.shared.clone() })))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::shared::check_unused(&self.0, Object::Td)
    }
}

scoped_by!(Td, 0.context);
