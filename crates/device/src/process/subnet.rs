//! The process on its InfiniBand subnet: its ports, what happens to them, and which QPs have traffic
//! for them to count. On Ethernet there is no subnet, and nothing here does anything.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use softverbs_management::joins::{Join, JoinFailure, Joins, Member};
use softverbs_management::{PortView, Site};
use softverbs_observe::Error;
use softverbs_os::fabric::{Fabric, Hold, Table};
use softverbs_os::fork::Generation;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::event::EventKind;
use softverbs_proto::grh::Grh;
use softverbs_proto::ids::{Gid, Lid, Pkey};
use softverbs_subnet::{Channels, Port, PortState};

use super::contexts::Contexts;
use super::progress::Progress;

pub struct Attachment {
    fabric: Arc<Fabric>,
    contexts: Arc<Contexts>,
    progress: Arc<Progress>,
    generation: Generation,
    site: OnceLock<Arc<Site>>,
    /// The ports that contexts have been opened on, and the epoch in which they were looked at.
    ports: Lock<Vec<(Adapter, PortSnapshot)>>,
    epoch: AtomicU64,
    /// Counts the changes to P_Key and SL-to-SC tables that QPs have yet to follow.
    table_changes: AtomicU64,
    remapped: Lock<Vec<Remapping>>,
    /// QPs with traffic that the ports on their paths have yet to count.
    busy: Lock<Vec<u32>>,
    /// Has a lock on the id of each port that a rule has taken down. Opened on first use.
    outages: OnceLock<Table>,
    /// Likewise opened on first use.
    joins: OnceLock<Arc<Joins>>,
}

/// A service level that a manager has moved to another channel, on the port with this index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Remapping {
    pub adapter: u8,
    pub sl: u8,
}

/// What a host is told about when it changes.
struct PortSnapshot {
    is_active: bool,
    failures: u32,
    lids: (Lid, u8),
    gid: Gid,
    pkeys: Vec<Pkey>,
    channels: Option<Channels>,
    sm_lid: Lid,
    reregistrations: u8,
}

impl PortSnapshot {
    fn at(port: Port<'_>) -> Self {
        Self {
            is_active: port.state() == PortState::Active,
            failures: port.failures(),
            lids: (port.lid(), port.lmc()),
            gid: port.gid(),
            pkeys: port.pkeys().collect(),
            channels: Channels::of(port),
            sm_lid: port.sm_lid(),
            reregistrations: port.reregistrations(),
        }
    }

    fn remapped_since(&self, old: &Self) -> impl Iterator<Item = u8> + use<> {
        let tables = self.channels.zip(old.channels).into_iter();
        let entries = tables.flat_map(|(new, old)| new.sl_to_sc.into_iter().zip(old.sl_to_sc));
        (0..).zip(entries).filter_map(|(sl, (new, old))| (new != old).then_some(sl))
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

impl Attachment {
    pub fn new(fabric: &Arc<Fabric>, contexts: &Arc<Contexts>, progress: &Arc<Progress>) -> Self {
        Self {
            fabric: fabric.clone(),
            contexts: contexts.clone(),
            progress: progress.clone(),
            generation: Generation::current(),
            site: OnceLock::new(),
            ports: Lock::default(),
            epoch: AtomicU64::new(0),
            table_changes: AtomicU64::new(0),
            remapped: Lock::default(),
            busy: Lock::default(),
            outages: OnceLock::new(),
            joins: OnceLock::new(),
        }
    }

    /// For an adapter that is being opened.
    pub fn attach(&self, adapter: Adapter, settings: &Settings) -> Result<(), Error> {
        if adapter.link != LinkLayer::InfiniBand {
            return Ok(());
        }
        // The new context is not to hear of what came before it.
        self.follow();
        let ports = &mut self.ports.lock();
        if !ports.iter().any(|(known, _)| known.port.id == adapter.port.id) {
            let site = Site::open(self.fabric.clone(), settings)?;
            let port = self.site.get_or_init(|| Arc::new(site)).subnet().end(adapter.port.id);
            port.watch();
            ports.push((adapter, PortSnapshot::at(port)));
        }
        Ok(())
    }

    /// `None` on Ethernet, and in a forked child.
    pub fn site(&self, adapter: Adapter) -> Option<&Arc<Site>> {
        self.site
            .get()
            .filter(|_| adapter.link == LinkLayer::InfiniBand && self.generation.is_current())
    }

    /// The subnet, if any of the process's contexts is on it.
    pub fn any_site(&self) -> Option<&Site> {
        self.site.get().map(|site| &**site)
    }

    /// Joins a multicast group through the subnet administrator. `None` on Ethernet.
    pub fn join(
        &self,
        adapter: Adapter,
        member: Member,
        qkey: u32,
    ) -> Result<Option<Join>, JoinFailure> {
        let Some(site) = self.site(adapter) else { return Ok(None) };
        let joins = match self.joins.get() {
            Some(joins) => joins,
            None => Joins::open(site).map(|joins| self.joins.get_or_init(|| joins))?,
        };
        joins.join(adapter.port.id, member, qkey).map(Some)
    }

    pub fn leave_groups(&self) {
        self.joins.get().inspect(|joins| joins.leave_all());
    }

    pub fn port(&self, adapter: Adapter) -> PortView<'_> {
        PortView::new(adapter, self.site(adapter).map(|site| &**site))
    }

    /// Gives a header the GID that the port has now. A subnet manager may have changed its prefix.
    pub fn with_present_gid(&self, adapter: Adapter, grh: Grh) -> Grh {
        Grh { sgid: self.port(adapter).end.map_or(grh.sgid, |end| end.gid()), ..grh }
    }

    /// Lets the management programs of other hosts see which ports a rule has taken down.
    pub fn publish_outages(&self, is_down: impl Fn(Adapter) -> bool) {
        let Some(site) = self.site.get() else { return };
        for (adapter, _) in self.ports.lock().iter() {
            let (id, is_down) = (adapter.port.id, is_down(*adapter));
            if is_down && self.outages.get().is_none() {
                // Without a descriptor, only this host sees the outage.
                let _ = self.fabric.outages().map(|file| self.outages.set(file));
            }
            if is_down {
                site.subnet().end(id).note_outage();
            }
            let hold = if is_down { Hold::Shared } else { Hold::Nothing };
            self.outages.get().inspect(|file| _ = file.try_hold(id.into(), hold));
        }
    }

    /// Raises the events that are due. It takes no lock of a QP.
    pub fn follow(&self) {
        let Some(subnet) = self.site.get().map(|site| site.subnet()) else { return };
        // Acquire: pairs with `Subnet::settle`, and with the end of this function.
        let epoch = subnet.epoch().load(Ordering::Acquire);
        if self.epoch.load(Ordering::Acquire) == epoch {
            return;
        }
        for (adapter, snapshot) in self.ports.lock().iter_mut() {
            let old = std::mem::replace(snapshot, PortSnapshot::at(subnet.end(adapter.port.id)));
            snapshot.events_since(&old).for_each(|event| self.contexts.raise(adapter.index, event));
            let levels = snapshot.remapped_since(&old);
            self.remapped.lock().extend(levels.map(|sl| Remapping { adapter: adapter.index, sl }));
            if snapshot.pkeys != old.pkeys || snapshot.channels != old.channels {
                self.table_changes.fetch_add(1, Ordering::Relaxed);
                self.progress.poller.wake();
            }
        }
        self.epoch.store(epoch, Ordering::Release);
    }

    /// If a P_Key or SL-to-SC table has changed since the last call, the levels that have moved.
    pub fn take_table_changes(&self) -> Option<Vec<Remapping>> {
        let count = &self.table_changes;
        (count.load(Ordering::Relaxed) > 0 && count.swap(0, Ordering::Relaxed) > 0)
            .then(|| std::mem::take(&mut *self.remapped.lock()))
    }

    pub fn note_traffic(&self, qp: u32) {
        self.busy.lock().push(qp);
        self.progress.ring();
    }

    pub fn has_uncounted_traffic(&self) -> bool {
        !self.busy.lock().is_empty()
    }

    /// Calls `count` with the index of each QP that has traffic. If that returns false, the QP
    /// waits for the next time.
    pub fn count_traffic(&self, count: impl Fn(u32) -> bool) {
        let Some(mut busy) = self.busy.try_lock().map(|mut it| std::mem::take(&mut *it)) else {
            return;
        };
        busy.retain(|&index| !count(index));
        // The list keeps its room, so that senders need not allocate.
        let list = &mut *self.busy.lock();
        busy.append(list);
        *list = busy;
    }
}
