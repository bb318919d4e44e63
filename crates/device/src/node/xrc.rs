//! This process's holds on the XRC domains and target QPs of its fabric.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use softverbs_os::Errno;
use softverbs_os::fabric::{BLOCK_BITS, Holds, Inode, Want};
use softverbs_os::mapping::{Mapped, SharedFile};
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState};
use softverbs_shm::qp::{Identity, Progress};
use softverbs_shm::xrc::{LISTENERS, Listener, TARGETS, Target, Targets};

use super::Node;
use crate::Error;

#[derive(Default)]
pub struct Xrc {
    /// Opened on first use.
    shared: OnceLock<Shared>,
    /// Listeners with news, whose processes have yet to answer our call.
    unrelayed: Lock<BTreeSet<Qpn>>,
}

/// A target is held by its number, and a domain by its id, which is above those.
struct Shared {
    holds: Holds,
    file: SharedFile,
    targets: Mapped<Targets>,
}

impl Node {
    fn xrc(&self) -> Result<&Shared, Errno> {
        if let Some(shared) = self.xrc.shared.get() {
            return Ok(shared);
        }
        let (holds, file) = self.fabric.holds("xrc")?;
        file.grow(size_of::<Targets>())?;
        file.reserve(0, Targets::HEADER)?;
        let targets = Mapped::new(&file)?;
        Ok(self.xrc.shared.get_or_init(|| Shared { holds, file, targets }))
    }

    /// An initiator runs the responder too at times.
    pub fn prepare_for_xrc(&self) -> Result<(), Errno> {
        self.xrc().map(drop)
    }

    #[inline]
    pub fn xrc_target(&self, qpn: Qpn) -> Option<Target<'_>> {
        self.xrc.shared.get()?.targets.get(qpn)
    }

    /// Puts it in the error state, if the number is a target's.
    #[cold]
    pub fn break_xrc_target(&self, qpn: Qpn, event: Option<EventKind>) {
        self.xrc_target(qpn).into_iter().for_each(|target| _ = target.record.fail(event));
    }

    /// Asks the kernel: a killed process leaves its records as they were.
    pub fn xrc_target_exists(&self, qpn: Qpn) -> bool {
        self.xrc.shared.get().is_some_and(|xrc| xrc.holds.exists(qpn.get().into()))
    }

    /// Lets every handle know of a target's events, and the SRQs of a receive that it has abandoned.
    /// That is left to its initiator, since the executor may not know their processes, and cannot
    /// stop to call them.
    #[inline]
    pub fn relay_xrc_events(&self, qpn: Qpn) {
        let Some(target) = self.xrc_target(qpn) else { return };
        if target.record.has_events() {
            self.deal_out_events(qpn, target);
        }
        if target.has_abandoned_receive() {
            self.alert_xrc_srqs();
        }
    }

    /// The handles on a target, or without one the SRQs.
    fn xrc_listeners(&self, target: Option<Qpn>) -> impl Iterator<Item = Listener<'_>> {
        let all = self.xrc.shared.get().into_iter().flat_map(|xrc| xrc.targets.listeners());
        all.filter(move |listener| listener.target == target)
    }

    #[cold]
    fn deal_out_events(&self, qpn: Qpn, target: Target<'_>) {
        let events: Vec<_> = target.record.take_events().collect();
        for handle in self.xrc_listeners(Some(qpn)) {
            events.iter().for_each(|&event| handle.raise(event));
            self.alert(handle.qpn);
        }
    }

    #[cold]
    fn alert_xrc_srqs(&self) {
        self.xrc_listeners(None).for_each(|srq| self.alert(srq.qpn));
    }

    /// Has a listener's process attend to it.
    fn alert(&self, listener: Qpn) {
        let Some(peer) = self.owner_of(listener) else { return };
        let mut unrelayed = self.xrc.unrelayed.lock();
        match peer.segment().map(|segment| (segment, segment.qp(listener))) {
            Some((segment, Some((index, _)))) => segment.mailbox.mark(index),
            Some(_) => {}
            None => drop(unrelayed.insert(listener)),
        }
        peer.ring(self);
    }

    /// Call it when a peer has introduced itself.
    pub fn relay_late_xrc_events(&self) {
        let unrelayed = std::mem::take(&mut *self.xrc.unrelayed.lock());
        unrelayed.into_iter().for_each(|listener| self.alert(listener));
    }

    /// Removes the listeners of processes that have ended without destroying them.
    fn forget_dead_listeners(&self, targets: &Targets) {
        let has_ended = |block| match self.fabric.owner(block) {
            Some(owner) => owner != self.member && self.fabric.pid_of_the_late(owner).is_some(),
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
}

/// A place among the fabric's listeners.
pub struct XrcListener {
    node: Arc<Node>,
    place: u32,
}

impl XrcListener {
    fn new(node: &Arc<Node>, target: Option<Qpn>, qpn: Qpn) -> Result<Self, Error> {
        let targets = &node.xrc()?.targets;
        let place = targets.listen(target, qpn).or_else(|| {
            node.forget_dead_listeners(targets);
            targets.listen(target, qpn)
        });
        let place = place
            .ok_or(Error::Exhausted("XRC SRQs and handles on targets on a fabric", LISTENERS))?;
        // Each event is a search of the list, so that must not grow with every process that ends.
        if place >= 1024 && place.is_power_of_two() {
            node.forget_dead_listeners(targets);
        }
        Ok(Self { node: node.clone(), place })
    }

    fn entry(&self) -> Option<(&Targets, Listener<'_>)> {
        let targets = &self.node.xrc.shared.get().filter(|_| self.node.is_ours())?.targets;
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
    node: Arc<Node>,
    pub id: u64,
    _inode: Option<Inode>,
}

impl XrcDomain {
    /// The adapter's domain that a file names, or else one that nobody can name.
    pub fn open(
        node: &Arc<Node>,
        adapter: Adapter,
        inode: Option<Inode>,
        want: Want,
    ) -> Result<Self, Error> {
        let mut name = DefaultHasher::new();
        match &inode {
            Some(inode) => (adapter.guid(), inode.device, inode.number).hash(&mut name),
            None => (node.member.raw(), node.numbers.serial()).hash(&mut name),
        }
        let id = name.finish() >> 2 | 1 << 32;
        match (node.xrc()?.holds.take(id, want, || Ok(()))?, want) {
            (true, _) => Ok(Self { node: node.clone(), id, _inode: inode }),
            (false, Want::New) => Err(Error::Invalid("the file has an XRC domain already")),
            (false, _) => {
                Err(Error::Mistake(Errno::AGAIN, "the file has no XRC domain; add O_CREAT"))
            }
        }
    }

    /// `handle` is that of the QP that stands for the target in this process.
    pub fn create_target(&self, handle: &Identity) -> Result<XrcTarget, Error> {
        let Shared { holds, file, targets } = self.node.xrc()?;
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
                return XrcTarget::held(&self.node, qpn).listening(handle.qpn);
            }
        }
        Err(Error::Exhausted("XRC target QPs on a fabric", TARGETS))
    }

    /// `handle` is the number of the QP that stands for it in this process.
    pub fn open_target(&self, qpn: Qpn, handle: Qpn) -> Result<XrcTarget, Error> {
        let held = self.node.xrc()?.holds.take(qpn.get().into(), Want::Existing, || Ok(()))?;
        let is_ours = |it: Target<'_>| {
            it.record.identity().is_some() && it.record.domain.load(Ordering::Relaxed) == self.id
        };
        (held.then(|| XrcTarget::held(&self.node, qpn)))
            .filter(|target| target.shared().is_some_and(is_ours))
            .ok_or(Error::Invalid("the XRC domain has no target QP with that number"))?
            .listening(handle)
    }

    /// Lets the SRQ that the QP `entrance` stands for hear of targets that abandon a receive.
    pub fn listen(&self, entrance: Qpn) -> Result<XrcListener, Error> {
        XrcListener::new(&self.node, None, entrance)
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        if let Some(xrc) = self.node.xrc.shared.get().filter(|_| self.node.is_ours()) {
            xrc.holds.release(self.id, || {});
        }
    }
}

/// A hold on a target QP.
pub struct XrcTarget {
    node: Arc<Node>,
    pub qpn: Qpn,
    listener: Option<XrcListener>,
}

impl XrcTarget {
    /// Takes over a hold that has just been taken.
    fn held(node: &Arc<Node>, qpn: Qpn) -> Self {
        Self { node: node.clone(), qpn, listener: None }
    }

    fn listening(mut self, handle: Qpn) -> Result<Self, Error> {
        self.listener = Some(XrcListener::new(&self.node, Some(self.qpn), handle)?);
        Ok(self)
    }

    pub fn shared(&self) -> Option<Target<'_>> {
        self.node.xrc_target(self.qpn)
    }

    /// Those that this handle has yet to raise.
    pub fn take_events(&self) -> impl Iterator<Item = EventKind> {
        self.node.relay_xrc_events(self.qpn);
        let listener = self.listener.as_ref().and_then(|listener| listener.entry());
        listener.into_iter().flat_map(|(_, entry)| entry.take_events())
    }

    /// Gives it the attributes that a valid modification has led to.
    pub fn apply(&self, next: &QpAttr, mask: AttrMask) {
        let Some(target) = self.shared() else { return };
        if mask.contains(AttrMask::DEST_QPN) {
            // Now, so that the initiator has our descriptors even if we are stopped when it sends.
            self.node.owner_of(next.dest_qpn);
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
            self.node.alert_xrc_srqs();
        }
    }
}

impl Drop for XrcTarget {
    fn drop(&mut self) {
        let xrc = self.node.xrc.shared.get().filter(|_| self.node.is_ours());
        if let Some((xrc, target)) = xrc.zip(self.shared()) {
            xrc.holds.release(self.qpn.get().into(), || target.record.close());
            self.node.relay_xrc_events(self.qpn);
        }
    }
}
