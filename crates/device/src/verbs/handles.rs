//! Finding a context's objects again by their numbers, as `ibv_import_pd` and its kin do.

use std::any::{Any, TypeId};
use std::ops::Deref;
use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_os::Errno;

use super::context::Context;
use super::dm::Dm;
use super::mr::Mr;
use super::pd::Pd;
use super::shared::Shared;

/// Where an object is listed.
pub struct Listing<'a>(&'a Shared, u32);

pub trait Importable: Any + Send + Sync {
    fn listing(&self) -> Listing<'_>;
}

impl Importable for Pd {
    fn listing(&self) -> Listing<'_> {
        Listing(self.context(), self.id().0)
    }
}

impl Importable for Mr {
    fn listing(&self) -> Listing<'_> {
        Listing(self.context(), self.key().0)
    }
}

impl Importable for Dm {
    fn listing(&self) -> Listing<'_> {
        Listing(self.context(), self.number())
    }
}

/// One way to an object. It does not count as a user, and dropping it destroys nothing.
pub struct Handle<T>(Arc<T>);

impl<T: Importable> Handle<T> {
    /// A parent domain has the number of its protection domain, which keeps the listing.
    pub fn new(object: T) -> Self {
        let object = Arc::new(object);
        let Listing(context, number) = object.listing();
        if let Some(mut objects) = context.handles() {
            objects.entry((TypeId::of::<T>(), number)).or_insert_with(|| object.clone());
        }
        Self(object)
    }

    pub fn import(context: &Context, number: u32) -> Result<Self, Error> {
        Self::find(&context.shared, number)
    }

    fn find(context: &Shared, number: u32) -> Result<Self, Error> {
        let objects = context.handles().ok_or(Error::Inherited)?;
        let found = objects.get(&(TypeId::of::<T>(), number)).cloned();
        let found = found.and_then(|object| object.downcast().ok()).map(Self);
        found.ok_or(Error::Mistake(Errno::NOENT, "the context has no object with that handle"))
    }

    pub fn number(&self) -> u32 {
        self.0.listing().1
    }

    /// Nobody can import the object any more, and it ends with the last of its handles.
    pub fn withdraw(&self) {
        let Listing(context, number) = self.0.listing();
        let key = (TypeId::of::<T>(), number);
        let is_ours = |listed: &Arc<_>| std::ptr::addr_eq(Arc::as_ptr(listed), &*self.0);
        if let Some(mut objects) = context.handles().filter(|it| it.get(&key).is_some_and(is_ours))
        {
            objects.remove(&key);
        }
    }
}

impl Handle<Mr> {
    pub fn import_into(pd: &Pd, number: u32) -> Result<Self, Error> {
        let mr = Self::find(pd.context(), number)?;
        let is_ours = mr.region()?.pd == pd.id();
        if is_ours { Ok(mr) } else { Err(Error::Invalid("the region belongs to another PD")) }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Scoped> Scoped for Handle<T> {
    fn scope(&self) -> CallScope {
        self.0.scope()
    }
}
