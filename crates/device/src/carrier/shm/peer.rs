//! Another process on the fabric, or this one as the target of its own requests.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use std::sync::{Arc, OnceLock};

use softverbs_observe::explain::PeerView;
use softverbs_os::Errno;
use softverbs_os::fabric::MemberId;
use softverbs_os::mapping::{Mapped, SharedFile};
use softverbs_os::memory::ProcessMemory;
use softverbs_os::socket::Connection;
use softverbs_os::sync::Lock;
use softverbs_shm::segment::{LANES, Segment};

use super::affinity::Affinity;
use super::held::HeldResponses;
use super::link::Link;
use super::message::Message;
use super::outbound::{Outbound, Published};
use crate::process::Process;

/// Something for each lane that is in use.
struct Lanes<T> {
    used: AtomicU32,
    lanes: [OnceLock<T>; LANES],
    /// Here, and not in the links, whose cache lines other lanes must leave alone.
    affinities: [Affinity; LANES],
}

impl<T> Lanes<T> {
    fn new() -> Self {
        Self {
            used: AtomicU32::new(0),
            lanes: [const { OnceLock::new() }; LANES],
            affinities: Default::default(),
        }
    }

    fn set(&self, lane: usize, value: T) -> &T {
        // The bit comes first, since any thread can use the link as soon as it is set. The fence
        // pairs with deregistration: that sees the link, or the link's users see the key gone.
        self.used.fetch_or(1 << (lane % LANES), Ordering::Release);
        let value = self.lanes[lane % LANES].get_or_init(|| value);
        fence(Ordering::SeqCst);
        value
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = (&T::Target, &Affinity)>
    where
        T: Deref,
    {
        let mut used = self.used.load(Ordering::Acquire);
        std::iter::from_fn(move || {
            loop {
                let lane = used.trailing_zeros() as usize;
                let link = self.lanes.get(lane)?.get();
                used &= used - 1;
                if let Some(link) = link {
                    return Some((&**link, &self.affinities[lane]));
                }
            }
        })
    }
}

pub struct Peer {
    pub member: MemberId,
    /// `None` for this process.
    pub socket: Option<Arc<Connection>>,
    segment: OnceLock<Arc<Segment>>,
    memory: OnceLock<ProcessMemory>,
    inbound: Lanes<Mapped<Link>>,
    outbound: Lanes<Arc<Outbound>>,
    /// What it could not put on its links before it left, in order.
    pub last_links: Lock<Vec<Mapped<Link>>>,
    pub held: HeldResponses,
    opening: Lock<()>,
    gone: AtomicBool,
    /// Its traffic when [`Self::has_stayed_idle`] last looked.
    seen_traffic: AtomicU64,
}

impl Peer {
    pub fn new(member: MemberId, socket: Option<Arc<Connection>>) -> Arc<Self> {
        Arc::new(Self {
            member,
            socket,
            segment: OnceLock::new(),
            memory: OnceLock::new(),
            inbound: Lanes::new(),
            outbound: Lanes::new(),
            last_links: Lock::default(),
            held: HeldResponses::default(),
            opening: Lock::default(),
            gone: AtomicBool::new(false),
            seen_traffic: AtomicU64::new(0),
        })
    }

    pub fn introduce(&self, segment: Arc<Segment>, memory: Option<ProcessMemory>) {
        if let Some(memory) = memory {
            let _ = self.memory.set(memory);
        }
        let _ = self.segment.set(segment);
    }

    /// `None` until the peer has introduced itself.
    #[inline]
    pub fn segment(&self) -> Option<&Segment> {
        self.segment.get().map(|segment| &**segment)
    }

    /// `None` if the peer cannot give access to it.
    pub fn memory(&self) -> Option<&ProcessMemory> {
        self.memory.get()
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }

    /// Once this returns, nothing more is sent to the peer.
    pub fn mark_gone(&self) {
        let _opening = self.opening.lock();
        self.gone.store(true, Ordering::Release);
        self.outbound().for_each(Outbound::close);
    }

    /// Asks the kernel, which knows before the progress thread does.
    pub fn has_ended(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.is_closed())
    }

    #[inline]
    pub fn inbound(&self) -> impl Iterator<Item = &Link> {
        self.inbound_with_affinity().map(|(link, _)| link)
    }

    #[inline]
    pub fn inbound_with_affinity(&self) -> impl Iterator<Item = (&Link, &Affinity)> {
        self.inbound.iter()
    }

    #[inline]
    pub fn outbound(&self) -> impl Iterator<Item = &Outbound> {
        self.outbound_with_affinity().map(|(link, _)| link)
    }

    #[inline]
    pub fn outbound_with_affinity(&self) -> impl Iterator<Item = (&Outbound, &Affinity)> {
        self.outbound.iter()
    }

    /// Whether a request of ours to this peer has yet to complete.
    #[inline]
    pub fn owes_responses(&self) -> bool {
        self.outbound().any(Outbound::awaits_responses) || self.held.is_any()
    }

    /// Whether any link has work, in either direction.
    pub fn is_busy(&self) -> bool {
        self.inbound().any(|link| link.ring.has_work()) || self.outbound().any(Outbound::is_busy)
    }

    /// How many requests have been executed, in either direction.
    pub fn traffic(&self) -> u64 {
        let links = self.inbound().chain(self.outbound().map(|link| &*link.memory));
        links.map(|link| link.ring.executed()).fold(0, u64::wrapping_add)
    }

    /// Whether it has no work, and has had none since the last call.
    pub fn has_stayed_idle(&self) -> bool {
        let traffic = self.traffic();
        self.seen_traffic.swap(traffic, Ordering::Relaxed) == traffic && !self.is_busy()
    }

    pub fn view(&self) -> PeerView<'_> {
        PeerView {
            segment: self.segment(),
            socket: self.socket.as_deref(),
            is_gone: self.is_gone(),
            had_traffic: self.traffic() > 0,
            is_stalled: self.outbound().any(Outbound::is_stalled),
        }
    }

    pub fn adopt_link(&self, lane: usize, file: &SharedFile) -> Result<(), Errno> {
        self.inbound.set(lane, Mapped::new(file)?);
        Ok(())
    }

    /// The link from `lane` to this peer, made on first use. The peer need not be running for that.
    pub fn link(&self, lane: usize) -> Result<&Arc<Outbound>, Errno> {
        self.existing_link(lane).map_or_else(|| self.open_link(lane), Ok)
    }

    fn existing_link(&self, lane: usize) -> Option<&Arc<Outbound>> {
        self.outbound.lanes[lane].get()
    }

    #[cold]
    fn open_link(&self, lane: usize) -> Result<&Arc<Outbound>, Errno> {
        let _opening = self.opening.lock();
        if let Some(link) = self.existing_link(lane) {
            return Ok(link);
        } else if self.is_gone() {
            return Err(Errno::PIPE);
        }
        let file = SharedFile::create(size_of::<Link>())?;
        let link = Arc::new(Outbound::new(Mapped::new(&file)?));
        match &self.socket {
            Some(socket) => Message::Link { lane }.send(socket, &[file.as_fd()])?,
            None => {
                self.inbound.affinities[lane].set_sender(lane);
                self.adopt_link(lane, &file)?;
            }
        }
        self.outbound.affinities[lane].set_sender(lane);
        Ok(self.outbound.set(lane, link))
    }

    /// For a process that is leaving: passes on the unreliable messages that wait in its memory.
    pub fn hand_over(&self) -> Result<(), Errno> {
        let Some(socket) = &self.socket else { return Ok(()) };
        for mut overflow in self.outbound().map(Outbound::take_overflow) {
            while !overflow.is_empty() {
                let file = SharedFile::create(size_of::<Link>())?;
                Outbound::new(Mapped::new(&file)?).fill_from(&mut overflow);
                Message::LastLink.send(socket, &[file.as_fd()])?;
            }
        }
        Ok(())
    }

    /// Makes sure that the requests which were just published are executed, and their responses read.
    /// A peer that has not introduced itself yet is notified when it does.
    pub fn notify_of_requests(&self, process: &Process) {
        fence(Ordering::SeqCst); // Pairs with `Doorbell::listen` and `ReadySet::remove`.
        self.announce(process);
        self.watch(process);
    }

    /// The same for one slot of `link`.
    #[inline(always)]
    pub fn notify_of_slot(&self, process: &Process, link: &Outbound, slot: Published) {
        // The fence would wait for the slot's cache line, and so slow a stream down. Without
        // it, a peer that goes to sleep at this very moment may miss the slot. But that naps for only
        // a tick so soon after traffic, and this process wakes it when the link does not move.
        if !slot.is_streaming {
            fence(Ordering::SeqCst); // As above.
        }
        self.announce(process);
        // A link that has been busy since an earlier notification is being watched already.
        if !link.awaits_response_before(slot.position) {
            self.watch(process);
        }
    }

    #[inline(always)]
    fn announce(&self, process: &Process) {
        if let Some(segment) = self.segment() {
            segment.ready.insert(process.member);
            segment.doorbell.ring_after_fence(|| self.wake(process));
        }
    }

    #[inline(always)]
    fn watch(&self, process: &Process) {
        process.segment.ready.insert(self.member);
        process.progress.doorbell.ring_after_fence(|| process.progress.poller.wake());
    }

    /// Makes sure that the peer sees the responses or the mail that it has just been given.
    #[inline(always)]
    pub fn ring(&self, process: &Process) {
        fence(Ordering::SeqCst); // Pairs with `Doorbell::listen`.
        if let Some(segment) = self.segment() {
            segment.doorbell.ring_after_fence(|| self.wake(process));
        }
    }

    /// Wakes the peer's progress thread, although its program was thought to be polling.
    pub fn kick(&self, process: &Process) {
        if let Some(segment) = self.segment() {
            segment.doorbell.kick(|| self.wake(process));
        }
    }

    #[cold]
    fn wake(&self, process: &Process) {
        match &self.socket {
            // It fails only if the peer has plenty to wake for, or has ended.
            Some(socket) => drop(Message::Wake.send(socket, &[])),
            None => process.progress.poller.wake(),
        }
    }
}
