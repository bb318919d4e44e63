//! This process's holds on the XRC domains and target QPs of its fabric.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::Error;
use softverbs_os::Errno;
use softverbs_os::fabric::{BLOCK_BITS, Inode, Want};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState};
use softverbs_shm::qp::{Identity, Progress};
use softverbs_shm::xrc::{LISTENERS, Listener, TARGETS, Target, Targets};

use super::relay::{alert_srqs, relay_events};
use crate::carrier::Endpoint;
use crate::process::Process;
use crate::process::xrc::XrcTable;

fn table(process: &Process) -> Result<&XrcTable, Errno> {
    process.xrc.open(&process.fabric)
}

/// `None` in a forked child.
fn own_table(process: &Process) -> Option<&XrcTable> {
    process.xrc.opened().filter(|_| process.is_ours())
}

/// Removes the listeners of processes that have ended without destroying them.
fn forget_dead_listeners(process: &Process, targets: &Targets) {
    let has_ended = |block| match process.fabric.owner(block) {
        Some(owner) => owner != process.member && process.fabric.pid_of_the_late(owner).is_some(),
        None => true,
    };
    let mut verdicts = BTreeMap::new();
    for listener in targets.listeners() {
        let block = listener.qpn.get() >> BLOCK_BITS;
        if *verdicts.entry(block).or_insert_with(|| has_ended(block)) {
            targets.remove(listener);
        }
    }
}

/// A place among the fabric's listeners.
pub struct XrcListener {
    endpoint: Arc<Endpoint>,
    place: u32,
}

impl XrcListener {
    fn new(endpoint: &Arc<Endpoint>, target: Option<Qpn>, qpn: Qpn) -> Result<Self, Error> {
        let targets = &table(&endpoint.process)?.targets;
        let place = targets.listen(target, qpn).or_else(|| {
            forget_dead_listeners(&endpoint.process, targets);
            targets.listen(target, qpn)
        });
        let place = place
            .ok_or(Error::Exhausted("XRC SRQs and handles on targets on a fabric", LISTENERS))?;
        // Each event is a search of the list, so that must not grow with every process that ends.
        if place >= 1024 && place.is_power_of_two() {
            forget_dead_listeners(&endpoint.process, targets);
        }
        Ok(Self { endpoint: endpoint.clone(), place })
    }

    fn entry(&self) -> Option<(&Targets, Listener<'_>)> {
        let targets = &own_table(&self.endpoint.process)?.targets;
        Some((targets, targets.listener(self.place)?))
    }
}

impl Drop for XrcListener {
    fn drop(&mut self) {
        self.entry().into_iter().for_each(|(targets, entry)| targets.remove(entry));
    }
}

/// A hold on a domain.
pub struct XrcDomain {
    endpoint: Arc<Endpoint>,
    pub id: u64,
    _inode: Option<Inode>,
}

impl XrcDomain {
    /// The adapter's domain that a file names, or else one that nobody can name.
    pub fn open(
        endpoint: &Arc<Endpoint>,
        adapter: Adapter,
        inode: Option<Inode>,
        want: Want,
    ) -> Result<Self, Error> {
        let mut name = DefaultHasher::new();
        match &inode {
            Some(inode) => (adapter.guid(), inode.device, inode.number).hash(&mut name),
            None => {
                (endpoint.process.member.raw(), endpoint.process.numbers.serial()).hash(&mut name)
            }
        }
        let id = name.finish() >> 2 | 1 << 32;
        match (table(&endpoint.process)?.holds.take(id, want, || Ok(()))?, want) {
            (true, _) => Ok(Self { endpoint: endpoint.clone(), id, _inode: inode }),
            (false, Want::New) => Err(Error::Invalid("the file has an XRC domain already")),
            (false, _) => {
                Err(Error::Mistake(Errno::AGAIN, "the file has no XRC domain; add O_CREAT"))
            }
        }
    }

    /// `handle` is that of the QP that stands for the target in this process.
    pub fn create_target(&self, handle: &Identity) -> Result<XrcTarget, Error> {
        let XrcTable { holds, file, targets } = table(&self.endpoint.process)?;
        for qpn in (0..TARGETS).map(|_| targets.next_number()) {
            let make = || {
                file.reserve(Targets::offset_of(qpn), Targets::TARGET_SIZE)?;
                let target = targets.get(qpn).ok_or(Errno::INVAL)?;
                target.record.reset();
                target.configure(&QpAttr::default());
                target.record.domain.store(self.id, Ordering::Relaxed);
                target.record.open(&Identity { qpn, ..*handle });
                Ok(())
            };
            if holds.take(qpn.get().into(), Want::New, make)? {
                return XrcTarget::held(&self.endpoint, qpn).listening(handle.qpn);
            }
        }
        Err(Error::Exhausted("XRC target QPs on a fabric", TARGETS))
    }

    /// `handle` is the number of the QP that stands for it in this process.
    pub fn open_target(&self, qpn: Qpn, handle: Qpn) -> Result<XrcTarget, Error> {
        let held =
            table(&self.endpoint.process)?
                .holds
                .take(qpn.get().into(), Want::Existing, || Ok(()))?;
        let is_ours = |it: Target<'_>| {
            it.record.identity().is_some() && it.record.domain.load(Ordering::Relaxed) == self.id
        };
        (held.then(|| XrcTarget::held(&self.endpoint, qpn)))
            .filter(|target| target.shared().is_some_and(is_ours))
            .ok_or(Error::Invalid("the XRC domain has no target QP with that number"))?
            .listening(handle)
    }

    /// Lets the SRQ that the QP `stand_in` stands for hear of targets that abandon a receive.
    pub fn listen(&self, stand_in: Qpn) -> Result<XrcListener, Error> {
        XrcListener::new(&self.endpoint, None, stand_in)
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        if let Some(xrc) = own_table(&self.endpoint.process) {
            xrc.holds.release(self.id, || {});
        }
    }
}

/// A hold on a target QP.
pub struct XrcTarget {
    endpoint: Arc<Endpoint>,
    pub qpn: Qpn,
    listener: Option<XrcListener>,
}

impl XrcTarget {
    /// Takes over a hold that has just been taken.
    fn held(endpoint: &Arc<Endpoint>, qpn: Qpn) -> Self {
        Self { endpoint: endpoint.clone(), qpn, listener: None }
    }

    fn listening(mut self, handle: Qpn) -> Result<Self, Error> {
        self.listener = Some(XrcListener::new(&self.endpoint, Some(self.qpn), handle)?);
        Ok(self)
    }

    pub fn shared(&self) -> Option<Target<'_>> {
        self.endpoint.process.xrc.target(self.qpn)
    }

    /// Those that this handle has yet to raise.
    pub fn take_events(&self) -> impl Iterator<Item = EventKind> {
        relay_events(&self.endpoint, self.qpn);
        let listener = self.listener.as_ref().and_then(|listener| listener.entry());
        listener.into_iter().flat_map(|(_, entry)| entry.take_events())
    }

    /// Puts it on the port with this id.
    pub fn place(&self, adapter: u16) {
        if let Some(Target { record, .. }) = self.shared()
            && let Some(identity) = record.identity()
        {
            record.place(&Identity { adapter, ..identity });
        }
    }

    /// Gives it the attributes that a valid modification has led to.
    pub fn apply(&self, next: &QpAttr, mask: AttrMask) {
        let Some(target) = self.shared() else { return };
        let is_remote = (self.endpoint.udp.as_ref().zip(next.address.grh))
            .is_some_and(|(udp, grh)| grh.dgid != udp.address);
        if mask.contains(AttrMask::RQ_PSN) {
            target.messages().store(0, Ordering::Relaxed);
        }
        if mask.contains(AttrMask::DEST_QPN) && !is_remote {
            // Now, so that the initiator has our descriptors even if we are stopped when it sends.
            self.endpoint.owner_of(next.dest_qpn);
        }
        target.configure(next);
        match next.state {
            QpState::Reset => target.record.reset(),
            state @ QpState::Error => {
                target.record.update(|old| Some(Progress { state, ..old }));
            }
            state => {
                target.record.advance(state, mask.contains(AttrMask::RQ_PSN).then_some(next.rq_psn))
            }
        }
        if target.has_abandoned_receive() {
            // First, so that the SRQ finds the receive abandoned even if the target is working again.
            target.record.set_receive(None);
            alert_srqs(&self.endpoint);
        }
    }
}

impl Drop for XrcTarget {
    fn drop(&mut self) {
        let xrc = own_table(&self.endpoint.process);
        if let Some((xrc, target)) = xrc.zip(self.shared()) {
            xrc.holds.release(self.qpn.get().into(), || target.record.close());
            relay_events(&self.endpoint, self.qpn);
        }
    }
}
