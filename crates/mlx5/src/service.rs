//! Serves the doorbells of one context.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_device::{DirectCompleter, Doorbells, ReceiveQueueId};
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;

use crate::cq::CqRing;
use crate::send::SendRing;
use crate::sources::Sources;
use crate::uar::Uar;

/// The queues that are rung in one UAR.
pub struct Page {
    uar: Arc<Uar>,
    pub sends: BTreeMap<Qpn, SendRing>,
    pub cqs: BTreeMap<u32, (Arc<CqRing>, DirectCompleter)>,
    /// A send queue has WQEs that had to wait.
    is_unfinished: bool,
}

#[derive(Default)]
pub struct Service {
    /// By the numbers of their UARs.
    pages: Lock<BTreeMap<u32, Page>>,
    pub sources: Arc<Lock<Sources>>,
}

impl Service {
    /// Changes the queues of a UAR, while none is being served.
    pub fn change(&self, uar: &Arc<Uar>, change: impl FnOnce(&mut Page)) {
        let pages = &mut *self.pages.lock();
        let page = pages.entry(uar.number()).or_insert_with(|| {
            let (sends, cqs) = Default::default();
            Page { uar: uar.clone(), sends, cqs, is_unfinished: false }
        });
        change(page);
        if page.sends.is_empty() && page.cqs.is_empty() {
            pages.remove(&uar.number());
        }
    }
}

impl Page {
    fn serve(&mut self) -> bool {
        let mut has_worked = false;
        if self.uar.take_send_doorbell() | std::mem::take(&mut self.is_unfinished) {
            for served in self.sends.values_mut().map(SendRing::serve) {
                has_worked |= served.has_worked;
                self.is_unfinished |= served.is_unfinished;
            }
        }
        if self.uar.take_cq_doorbell() {
            for (ring, cq) in self.cqs.values() {
                ring.take_arm().inspect(|&arm| cq.arm(arm.solicited_only, || ring.is_due(arm)));
            }
            has_worked = true;
        }
        has_worked
    }
}

impl Doorbells for Service {
    fn serve(&self, with_receives: bool) -> bool {
        let (pages, mut has_worked) = (&mut *self.pages.lock(), false);
        if with_receives {
            let rings = Vec::from_iter(self.sources.lock().receives.values().cloned());
            for ring in rings.iter().filter(|ring| ring.fetch()) {
                ring.port.flush();
                has_worked = true;
            }
        }
        pages.values_mut().fold(has_worked, |any, page| page.serve() | any)
    }

    fn fetch_receives(&self, queue: ReceiveQueueId) -> bool {
        let ring = self.sources.lock().receives.get(&queue).cloned();
        // Another thread may have just fetched them, so it is worth another look in any case.
        ring.map(|ring| ring.fetch()).is_some()
    }
}
