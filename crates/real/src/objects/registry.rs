//! All the objects that we know of, by their addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;

use super::context::Context;
use super::cq::Cq;
use super::device::Device;
use super::handle::Handle;
use super::qp::Qp;
use super::receives::Srq;
use crate::table::Beside;

pub static CONTEXTS: Registry<Context> = Registry::new();
pub static CQS: Registry<Cq> = Registry::new();
pub static SRQS: Registry<Srq> = Registry::new();
pub static QPS: Registry<Qp> = Registry::new();

pub trait Kind {
    fn handle(&self) -> &Handle;

    fn context(&self) -> &Context;

    /// The number by which an adapter names it in completions, if it is a QP.
    fn qpn(&self) -> Option<Qpn> {
        None
    }

    fn is_ours(&self) -> bool {
        self.context().device.process.is_ours()
    }
}

macro_rules! kind {
    ($type:ty, |$object:ident| $context:expr $(, $more:item)?) => {
        impl Kind for $type {
            fn handle(&self) -> &Handle {
                &self.handle
            }

            fn context(&self) -> &Context {
                let $object = self;
                $context
            }

            $($more)?
        }
    };
}

kind!(Context, |context| context);
kind!(Cq, |cq| &cq.context);
kind!(Srq, |srq| &srq.context);
kind!(
    Qp,
    |qp| &qp.context,
    fn qpn(&self) -> Option<Qpn> {
        Some(self.qpn)
    }
);

struct Lists<T> {
    by_address: BTreeMap<usize, Arc<T>>,
    /// By their devices' names, too.
    by_number: BTreeMap<(&'static str, Qpn), Arc<T>>,
}

pub struct Registry<T> {
    /// For a call on the object. A forked child still finds its parent's objects here.
    pub beside: Beside<T>,
    /// They keep the entries of `beside` alive. A forked child never frees its parent's.
    lists: ProcessLocal<Lock<Lists<T>>>,
}

impl<T: Kind> Registry<T> {
    const fn new() -> Self {
        Self { beside: Beside::new(), lists: ProcessLocal::new() }
    }

    fn lists(&self) -> &Lock<Lists<T>> {
        let new = || Lock::new(Lists { by_address: BTreeMap::new(), by_number: BTreeMap::new() });
        self.lists.get_or_init(new)
    }

    /// It takes the place of any earlier object with that address.
    pub fn add(&self, object: Arc<T>) -> Arc<T> {
        let (lists, address) = (&mut *self.lists().lock(), object.handle().address);
        object.handle().set_open(true);
        // SAFETY: the list keeps it until `remove`.
        unsafe { self.beside.insert(address, &object) };
        if let Some((device, qpn)) = Some(object.context().device).zip(object.qpn()) {
            device.tallies.add(qpn.get());
            lists.by_number.insert((device.name, qpn), object.clone());
        }
        lists.by_address.insert(address, object.clone());
        object
    }

    /// `None` if this process has made no such object.
    pub fn get(&self, address: usize) -> Option<Arc<T>> {
        self.lists().lock().by_address.get(&address).cloned()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.lists().lock().by_address.values().cloned().collect()
    }

    /// Forgets an object that is about to be destroyed, since another may then get its address at once.
    /// `destroy` says whether that has succeeded. If not, we know the object again.
    pub fn remove(&self, address: usize, destroy: impl FnOnce() -> bool) -> Option<Arc<T>> {
        let object = self.get(address);
        object.iter().for_each(|object| object.handle().set_open(false));
        // SAFETY: it is not destroyed yet. An inherited one is never freed, and the list has ours.
        let state = unsafe { self.beside.get(address) };
        self.beside.remove(address);
        if !destroy() {
            object.iter().for_each(|object| object.handle().set_open(true));
            // SAFETY: as above.
            state.inspect(|state| unsafe { self.beside.insert(address, state) });
            return None;
        }
        let (lists, object) = (&mut *self.lists().lock(), object?);
        // Another object may have its address or its number by now.
        let is_it = |listed: &mut Arc<T>| Arc::ptr_eq(listed, &object);
        lists.by_address.extract_if(address..=address, |_, it| is_it(it)).for_each(drop);
        if let Some((device, qpn)) = Some(object.context().device).zip(object.qpn()) {
            let key = (device.name, qpn);
            lists
                .by_number
                .extract_if(key..=key, |_, it| is_it(it))
                .for_each(|_| device.tallies.remove(qpn.get()));
        }
        Some(object)
    }
}

impl Registry<Qp> {
    pub fn numbered(&self, device: &Device, qpn: Qpn) -> Option<Arc<Qp>> {
        self.lists().lock().by_number.get(&(device.name, qpn)).cloned()
    }

    /// How many receives of the SRQ have been polled.
    pub fn polled_of(&self, srq: &Srq) -> u32 {
        let uses = |qp: &Arc<Qp>| qp.setup.srq.as_deref().is_some_and(|its| std::ptr::eq(its, srq));
        let counts = self.all().into_iter().filter(uses).map(|qp| qp.polled()[1]);
        counts.fold(srq.polled_earlier(), u32::wrapping_add)
    }

    /// The numbers of the receives that have not been polled, of the queue that the QP takes its from.
    pub fn outstanding_receives(
        &self,
        qp: &Qp,
    ) -> impl ExactSizeIterator<Item = u32> + Clone + use<> {
        let polled =
            qp.setup.srq.as_ref().map_or_else(|| qp.polled()[1], |srq| self.polled_of(srq));
        qp.receive_queue().history.outstanding(polled)
    }
}
