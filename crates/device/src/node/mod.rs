//! This process as a member of its fabric. All its contexts and adapters share one.

pub mod adapters;
mod attention;
pub mod completions;
pub mod multicast;
mod null;
pub mod numbers;
pub mod polling;
pub mod progress;
pub mod receive_queues;
mod registered;
mod registry;
mod subnet;
pub mod table;
pub mod tags;
pub mod tally;
pub mod timers;
mod windows;
pub mod xrc;

use std::fmt;
use std::sync::Arc;

use softverbs_os::fabric::{Fabric, MemberId};
use softverbs_os::fork::Generation;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_proto::limits::{MAX_CQ, MAX_QP};
use softverbs_shm::segment::Segment;

use crate::Error;
use crate::carrier::peers::Peers;
use crate::qp::QpSlot;
use crate::seam::capture::Captures;
use crate::seam::faults::Faults;
use crate::seam::{Finding, explain, journal};
use crate::wire::Wire;
use adapters::Adapters;
use completions::CompletionQueue;
use multicast::Multicast;
use null::NullMemory;
use numbers::Numbers;
use progress::Progress;
use receive_queues::Arena;
pub use registry::Membership;
use table::Table;
use tags::TagLists;
use windows::Windows;
use xrc::Xrc;

pub struct Node {
    pub settings: Settings,
    pub generation: Generation,
    pub fabric: Arc<Fabric>,
    subnet: subnet::Attachment,
    pub member: MemberId,
    pub segment: Arc<Segment>,
    pub arena: Lock<Arena>,
    pub numbers: Numbers,
    pub qps: Table<QpSlot>,
    pub cqs: Table<CompletionQueue>,
    pub peers: Peers,
    pub multicast: Multicast,
    windows: Windows,
    xrc: Xrc,
    pub tag_lists: TagLists,
    null: NullMemory,
    pub adapters: Adapters,
    pub faults: Faults,
    pub captures: Captures,
    pub progress: Progress,
    pub memory: explain::Memory,
    pub wire: Option<Box<Wire>>,
    /// Called after each peer's end, and each failure of an adapter.
    pub mourners: Lock<Vec<Box<dyn Fn() + Send>>>,
    /// Held while the mailbox's receives are turned into completions.
    collecting: Lock<()>,
}

impl Node {
    fn join(settings: &Settings) -> Result<Self, Error> {
        let fabric = Fabric::join(settings)?;
        let segment = Arc::new(Segment::create()?);
        let progress = Progress::new()?;
        let wire = Wire::open(settings, &fabric, &progress.poller)?;
        let (member, listener) = fabric.enrol()?;
        journal::open(&segment.journal, member);
        Ok(Self {
            settings: settings.clone(),
            generation: Generation::current(),
            peers: Peers::new(member, listener, &segment, &progress.poller)?,
            adapters: Adapters::default(),
            faults: Faults::new(&fabric, settings)?,
            captures: Captures::new(&fabric, member, settings),
            fabric: Arc::new(fabric),
            subnet: Default::default(),
            member,
            segment,
            arena: Lock::default(),
            numbers: Numbers::new(settings.wire.is_some()),
            qps: Table::new(MAX_QP),
            cqs: Table::new(MAX_CQ),
            multicast: Multicast::default(),
            windows: Windows::default(),
            xrc: Xrc::default(),
            tag_lists: TagLists::default(),
            null: NullMemory::default(),
            progress,
            memory: Default::default(),
            wire,
            mourners: Lock::default(),
            collecting: Lock::default(),
        })
    }

    /// A forked child has neither the shared memory nor a chance at the locks, so every call that
    /// could touch them starts here.
    #[inline]
    pub fn check_ours(&self) -> Result<(), Error> {
        if self.is_ours() { Ok(()) } else { Err(Error::Inherited) }
    }

    #[inline]
    pub fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    /// Leaves nothing of ours in the runtime directory.
    fn tidy_up(&self) {
        self.take_down_notice();
        self.peers.roster().all.iter().for_each(|peer| _ = peer.hand_over());
        self.wire.iter().for_each(|wire| wire.settle_debts(self));
        self.count_traffic();
        self.fabric.forget(self.member);
        self.fabric.leave();
    }

    pub fn explain(&self, message: fmt::Arguments<'_>) {
        Finding { topic: "node", what: String::new(), why: message.to_string() }.tell(self);
    }
}
