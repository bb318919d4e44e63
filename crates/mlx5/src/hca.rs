//! What libmlx5 keeps for a context: its doorbells, and the numbers by which commands name objects.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use softverbs_device::{Context, Cq, DirectAccess, DoorbellWatch, Error, Pd, Srq, Unowned};
use softverbs_os::sync::{Guard, Lock};
use softverbs_prm::command::UmemPlace;
use softverbs_proto::adapter::Adapter;

use crate::memory::{QueueMemory, Umem};
use crate::service::Service;
use crate::uar::Uar;

pub struct Hca {
    pub(crate) adapter: Adapter,
    pub(crate) access: DirectAccess,
    pub(crate) service: Arc<Service>,
    tables: Lock<Tables>,
}

/// Nothing here keeps an object alive, apart from the UAR of the verbs.
#[derive(Default)]
struct Tables {
    pds: BTreeMap<u32, Unowned<Pd>>,
    cqs: BTreeMap<u32, Unowned<Cq>>,
    srqs: BTreeMap<u32, Unowned<Srq>>,
    umems: Vec<Weak<Umem>>,
    uars: Vec<Weak<Uar>>,
    verbs_uar: Option<Arc<Uar>>,
    watch: Weak<DoorbellWatch>,
}

/// Programs take the number zero for no object, so none has it.
const FIRST_NUMBER: u32 = 1;

pub fn srq_number(srq: &Srq) -> u32 {
    srq.number() + FIRST_NUMBER
}

/// Gives the object that `make` makes of a number the lowest one that is free.
fn enter<T>(
    table: &mut Vec<Weak<T>>,
    make: impl FnOnce(u32) -> Result<T, Error>,
) -> Result<(Arc<T>, u32), Error> {
    let place = table.iter().position(|it| it.strong_count() == 0).unwrap_or(table.len());
    let number = place as u32 + FIRST_NUMBER;
    let object = Arc::new(make(number)?);
    table.resize_with(table.len().max(place + 1), Weak::new);
    table[place] = Arc::downgrade(&object);
    Ok((object, number))
}

fn find<T>(table: &[Weak<T>], number: u32) -> Option<Arc<T>> {
    table.get(number.checked_sub(FIRST_NUMBER)? as usize)?.upgrade()
}

impl Hca {
    pub fn new(context: &Context) -> Arc<Self> {
        let (adapter, access) = (context.adapter(), context.direct_access());
        Arc::new(Self { adapter, access, service: Arc::default(), tables: Lock::default() })
    }

    fn tables(&self) -> Result<Guard<'_, Tables>, Error> {
        self.access.check_ours().map(|()| self.tables.lock())
    }

    /// False in a forked child, where dropping an object must take no lock.
    pub(crate) fn is_ours(&self) -> bool {
        self.access.check_ours().is_ok()
    }

    /// Keeps the progress thread looking for this context's doorbells.
    pub(crate) fn watch(&self) -> Result<Arc<DoorbellWatch>, Error> {
        let known = &mut self.tables()?.watch;
        let watch =
            known.upgrade().unwrap_or_else(|| Arc::new(self.access.watch(self.service.clone())));
        *known = Arc::downgrade(&watch);
        Ok(watch)
    }

    pub fn new_uar(&self) -> Result<Arc<Uar>, Error> {
        Ok(enter(&mut self.tables()?.uars, Uar::new)?.0)
    }

    /// The one that all objects of the verbs share.
    pub(crate) fn verbs_uar(&self) -> Result<Arc<Uar>, Error> {
        let Tables { uars, verbs_uar, .. } = &mut *self.tables()?;
        match verbs_uar {
            Some(uar) => Ok(uar.clone()),
            None => Ok(verbs_uar.insert(enter(uars, Uar::new)?.0).clone()),
        }
    }

    pub fn number_umem(&self, umem: Umem) -> Result<(Arc<Umem>, u32), Error> {
        enter(&mut self.tables()?.umems, |_| Ok(umem))
    }

    pub fn number_pd(&self, pd: &Pd) -> Result<u32, Error> {
        let (pds, number) = (&mut self.tables()?.pds, pd.id().0 + FIRST_NUMBER);
        // A parent domain has the number of the PD that it extends.
        pds.insert(number, pd.base().unowned());
        Ok(number)
    }

    pub(crate) fn number_cq(&self, cq: &Cq) -> Result<u32, Error> {
        self.tables()?.cqs.insert(cq.index() + FIRST_NUMBER, cq.unowned());
        Ok(cq.index() + FIRST_NUMBER)
    }

    pub(crate) fn number_srq(&self, srq: &Srq) -> Result<u32, Error> {
        self.tables()?.srqs.insert(srq_number(srq), srq.unowned());
        Ok(srq_number(srq))
    }

    pub(crate) fn pd(&self, number: u32) -> Result<Pd, Error> {
        (self.tables()?.pds.get(&number).and_then(Unowned::get))
            .ok_or(Error::Invalid("no PD has that number; take pdn from mlx5dv_init_obj"))
    }

    pub(crate) fn cq(&self, number: u32) -> Result<Cq, Error> {
        (self.tables()?.cqs.get(&number).and_then(Unowned::get))
            .ok_or(Error::Invalid("no CQ of the context has that number"))
    }

    pub(crate) fn srq(&self, number: u32) -> Result<Srq, Error> {
        (self.tables()?.srqs.get(&number).and_then(Unowned::get))
            .ok_or(Error::Invalid("no SRQ or RMP of the context has that number"))
    }

    pub(crate) fn uar(&self, number: u32) -> Result<Arc<Uar>, Error> {
        find(&self.tables()?.uars, number)
            .ok_or(Error::Invalid("uar_page is the page_id of no UAR of the context"))
    }

    /// The `len` bytes at a place. Their umem is added to `used`.
    pub(crate) fn memory(
        &self,
        place: UmemPlace,
        len: usize,
        used: &mut Vec<Arc<Umem>>,
    ) -> Result<QueueMemory, Error> {
        let umem = find(&self.tables()?.umems, place.umem)
            .ok_or(Error::Invalid("no umem of the context has that umem_id"))?;
        let memory = umem.part(&self.access, place.offset, len);
        used.push(umem);
        memory.ok_or(Error::Invalid(
            "a queue or its doorbell record is misaligned, or exceeds its umem",
        ))
    }
}
