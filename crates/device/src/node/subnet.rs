//! The node on its InfiniBand subnet: where addresses lead, what befalls its ports, and passing on
//! what its QPs have counted. On Ethernet there is no subnet, and nothing here does anything.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use softverbs_management::{PortView, Site};
use softverbs_os::fabric::{Hold, Table};
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Gid, Lid, Pkey};
use softverbs_subnet::{Port, PortState};

use super::Node;
use crate::Error;

#[derive(Default)]
pub struct Attachment {
    site: OnceLock<Arc<Site>>,
    /// The ports that contexts have been opened on, and the epoch in which they were looked at.
    ports: Lock<Vec<(Adapter, Look)>>,
    epoch: AtomicU64,
    /// Counts the changes to P_Key tables that QPs have yet to follow.
    repartitions: AtomicU64,
    /// QPs with traffic that the ports on their paths have yet to count.
    busy: Lock<Vec<u32>>,
    /// Has a lock on the id of each port that a rule has taken down. Opened on first use.
    outages: OnceLock<Table>,
}

/// What a host is told about when it changes.
struct Look {
    is_active: bool,
    failures: u32,
    lids: (Lid, u8),
    gid: Gid,
    pkeys: Vec<Pkey>,
    sm_lid: Lid,
    reregistrations: u8,
}

impl Look {
    fn at(port: Port<'_>) -> Self {
        Self {
            is_active: port.state() == PortState::Active,
            failures: port.failures(),
            lids: (port.lid(), port.lmc()),
            gid: port.gid(),
            pkeys: port.pkeys().collect(),
            sm_lid: port.sm_lid(),
            reregistrations: port.reregistrations(),
        }
    }

    fn events_since(&self, old: &Self) -> impl Iterator<Item = EventKind> + use<> {
        // The link may have gone down and come up again between two looks.
        let stayed_up = old.is_active && self.is_active && old.failures == self.failures;
        let events = [
            (EventKind::PortError, old.is_active && !stayed_up),
            (EventKind::LidChange, old.lids != self.lids),
            (EventKind::GidChange, old.gid != self.gid),
            (EventKind::PkeyChange, old.pkeys != self.pkeys),
            (EventKind::SmChange, old.sm_lid != self.sm_lid),
            (EventKind::ClientReregister, old.reregistrations != self.reregistrations),
            (EventKind::PortActive, self.is_active && !stayed_up),
        ];
        events.into_iter().filter_map(|(event, has_happened)| has_happened.then_some(event))
    }
}

impl Node {
    /// For an adapter that is being opened.
    pub fn attach(&self, adapter: Adapter, settings: &Settings) -> Result<(), Error> {
        if adapter.link != LinkLayer::InfiniBand {
            return Ok(());
        }
        // The new context is not to hear of what came before it.
        self.follow_subnet();
        let ports = &mut self.subnet.ports.lock();
        if !ports.iter().any(|(known, _)| known.port.id == adapter.port.id) {
            let site = Site::open(self.fabric.clone(), settings)?;
            let port =
                self.subnet.site.get_or_init(|| Arc::new(site)).subnet().end(adapter.port.id);
            port.watch();
            ports.push((adapter, Look::at(port)));
        }
        Ok(())
    }

    /// `None` on Ethernet, and in a forked child.
    pub fn site(&self, adapter: Adapter) -> Option<&Arc<Site>> {
        self.subnet.site.get().filter(|_| adapter.link == LinkLayer::InfiniBand && self.is_ours())
    }

    pub fn port(&self, adapter: Adapter) -> PortView<'_> {
        PortView::new(adapter, self.site(adapter).map(|site| &**site))
    }

    /// Lets the management programs of other hosts see which ports a rule has taken down.
    pub fn publish_outages(&self) {
        let Some(site) = self.subnet.site.get() else { return };
        for (adapter, _) in self.subnet.ports.lock().iter() {
            let (id, is_down) = (adapter.port.id, self.port_is_down(adapter.index));
            if is_down && self.subnet.outages.get().is_none() {
                // Without a descriptor, only this host sees the outage.
                let _ = self.fabric.outages().map(|file| self.subnet.outages.set(file));
            }
            if is_down {
                site.subnet().end(id).note_outage();
            }
            let hold = if is_down { Hold::Shared } else { Hold::Nothing };
            self.subnet.outages.get().inspect(|file| _ = file.try_hold(id.into(), hold));
        }
    }

    /// Raises the events that are due. It takes no lock of a QP.
    pub fn follow_subnet(&self) {
        let Some(subnet) = self.subnet.site.get().map(|site| site.subnet()) else { return };
        // Acquire: pairs with `Subnet::settle`, and with the end of this function.
        let epoch = subnet.epoch().load(Ordering::Acquire);
        if self.subnet.epoch.load(Ordering::Acquire) == epoch {
            return;
        }
        for (adapter, look) in self.subnet.ports.lock().iter_mut() {
            let old = std::mem::replace(look, Look::at(subnet.end(adapter.port.id)));
            for event in look.events_since(&old) {
                self.adapters.raise(adapter.index, event);
                if event == EventKind::PkeyChange {
                    self.subnet.repartitions.fetch_add(1, Ordering::Relaxed);
                    self.progress.poller.wake();
                }
            }
        }
        self.subnet.epoch.store(epoch, Ordering::Release);
    }

    /// For the progress thread, which holds no QP.
    pub fn attend_to_subnet(&self) {
        self.follow_subnet();
        let repartitions = &self.subnet.repartitions;
        if repartitions.load(Ordering::Relaxed) > 0 && repartitions.swap(0, Ordering::Relaxed) > 0 {
            self.qps.iter().for_each(|slot| _ = slot.with(|qp| qp.follow_pkey(self)));
        }
    }

    pub fn note_traffic(&self, qp: u32) {
        self.subnet.busy.lock().push(qp);
        self.progress.keep_watch();
    }

    pub fn has_uncounted_traffic(&self) -> bool {
        !self.subnet.busy.lock().is_empty()
    }

    /// Has the ports count what the QPs have sent. One that is in use waits for the next time.
    pub fn count_traffic(&self) {
        let Some(mut busy) = self.subnet.busy.try_lock().map(|mut it| std::mem::take(&mut *it))
        else {
            return;
        };
        busy.retain(|&index| {
            let Some(mut slot) = self.qps.at(index).core.try_lock() else { return true };
            slot.iter_mut().for_each(|qp| qp.hand_in_traffic(self));
            false
        });
        // The list keeps its room, so that senders need not allocate.
        let list = &mut *self.subnet.busy.lock();
        busy.append(list);
        *list = busy;
    }
}
