//! This process's holds on the XRC domains and target QPs of its fabric.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use softverbs_os::Errno;
use softverbs_os::fabric::{Holds, Inode, Want};
use softverbs_os::mapping::{Mapped, SharedFile};
use softverbs_os::sync::Lock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState};
use softverbs_shm::qp::{Identity, Progress};
use softverbs_shm::xrc::{TARGETS, Target, Targets};

use super::Node;
use crate::Error;

#[derive(Default)]
pub struct Xrc {
    /// Opened on first use.
    shared: OnceLock<Shared>,
    /// Targets with events for a process that has yet to answer our call.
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

    /// Lets a handle know of a target's events. That is left to its initiator, since the executor
    /// may not know the handle's process, and cannot stop to call it.
    pub fn relay_xrc_events(&self, qpn: Qpn) {
        let Some(target) = self.xrc_target(qpn).filter(|it| it.record.has_events()) else { return };
        let Some(peer) = self.owner_of(target.watcher()) else { return };
        let mut unrelayed = self.xrc.unrelayed.lock();
        match peer.segment().map(|segment| (segment, segment.qp(target.watcher()))) {
            Some((segment, Some((index, _)))) => segment.mailbox.mark(index),
            Some(_) => {}
            None => drop(unrelayed.insert(qpn)),
        }
        peer.ring(self);
    }

    /// Call it when a peer has introduced itself.
    pub fn relay_late_xrc_events(&self) {
        let unrelayed = std::mem::take(&mut *self.xrc.unrelayed.lock());
        unrelayed.into_iter().for_each(|qpn| self.relay_xrc_events(qpn));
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
                file.reserve(Targets::offset_of(qpn), 1)?;
                let target = targets.get(qpn).ok_or(Errno::INVAL)?;
                target.record.reset();
                target.configure(&QpAttr::default(), handle.qpn);
                target.record.domain.store(self.id, Ordering::Relaxed);
                target.record.open(&Identity { qpn, ..*handle });
                Ok(())
            };
            if holds.take(qpn.get().into(), Want::New, make)? {
                return Ok(XrcTarget { node: self.node.clone(), qpn });
            }
        }
        Err(Error::Exhausted("XRC target QPs on a fabric", TARGETS))
    }

    pub fn open_target(&self, qpn: Qpn) -> Result<XrcTarget, Error> {
        let held = self.node.xrc()?.holds.take(qpn.get().into(), Want::Existing, || Ok(()))?;
        let is_ours = |it: Target<'_>| {
            it.record.identity().is_some() && it.record.domain.load(Ordering::Relaxed) == self.id
        };
        (held.then(|| XrcTarget { node: self.node.clone(), qpn }))
            .filter(|target| target.shared().is_some_and(is_ours))
            .ok_or(Error::Invalid("the XRC domain has no target QP with that number"))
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
}

impl XrcTarget {
    pub fn shared(&self) -> Option<Target<'_>> {
        self.node.xrc_target(self.qpn)
    }

    /// Gives it the attributes that a valid modification through `handle` has led to.
    pub fn apply(&self, next: &QpAttr, mask: AttrMask, handle: Qpn) {
        let Some(target) = self.shared() else { return };
        if mask.contains(AttrMask::DEST_QPN) {
            // Now, so that the initiator has our descriptors even if we are stopped when it sends.
            self.node.owner_of(next.dest_qpn);
        }
        target.configure(next, handle);
        match next.state {
            QpState::Reset => target.record.reset(),
            state @ QpState::Error => {
                target.record.update(|old| Some(Progress { state, ..old }));
            }
            state => {
                target.record.advance(state, mask.contains(AttrMask::RQ_PSN).then_some(next.rq_psn))
            }
        }
    }
}

impl Drop for XrcTarget {
    fn drop(&mut self) {
        let xrc = self.node.xrc.shared.get().filter(|_| self.node.is_ours());
        if let Some((xrc, target)) = xrc.zip(self.shared()) {
            xrc.holds.release(self.qpn.get().into(), || target.record.close());
        }
    }
}
