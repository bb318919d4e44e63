//! Completion queues. They are private to the process: peers go through its mailbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softverbs_chaos::CqSchedule;
use softverbs_observe::log::Log;
use softverbs_observe::strict::{Audit, Requests, used_orphaned_pages};
use softverbs_os::biased::BiasedLock;
use softverbs_os::clock;
use softverbs_os::fifo::Fifo;
use softverbs_os::memory::Release;
use softverbs_proto::efa;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::limits::{MAX_CQ, MAX_QP};
use softverbs_proto::moderation::{Moderation, Verdict};
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{Completion, Status};
use softverbs_shm::chunks::Extent;
use softverbs_shm::qp::Identity;
use softverbs_shm::segment::Segment;

use super::counters::Counts;
use super::doorbells::ReceiveQueueId;
use super::progress::Progress;
use super::receive_queue::Arena;
use super::table::Table;
use super::timers::Timer;
use crate::events::EventSource;

/// The room in a work queue that polling a completion gives back, as on hardware.
#[derive(Clone, Copy)]
pub enum Credit {
    /// All requests of the QP with this index, up to this count.
    Sends {
        qp: u32,
        upto: u32,
    },
    Receive {
        queue: Extent,
        slot: u32,
    },
    /// None: a tag list is not a queue. This is what the match found, if the completion is of one.
    Tag(TagInfo),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Armed {
    #[default]
    No,
    Solicited,
    Any,
}

/// The work queue that a completion is from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// This many of the QP's requests have completed.
    Send {
        count: u32,
    },
    Receive(ReceiveQueueId),
    Other,
}

/// Memory in which the program finds a CQ's completions by itself. All calls hold the CQ's lock.
pub trait CqRing: Send + Sync {
    fn put(&self, completion: &Completion, is_solicited: bool, origin: Origin);
    /// How many completions it has room for.
    fn entries(&self) -> u32;
    /// How many the program has not reported as taken.
    fn unconsumed(&self) -> u32;
    /// The CQ raises a completion event.
    fn notify(&self);
    /// The QP is reset or destroyed.
    fn forget(&self, qpn: Qpn);
}

/// What few CQs do with a completion besides keeping it. The others pay one branch for all of it.
#[derive(Default)]
pub struct Extras {
    pub keeps_time: bool,
    pub is_on_efa: bool,
    /// The counters of receives, by QP number.
    pub receives: BTreeMap<u32, Arc<Counts>>,
    /// It gets a copy of each completion. The CQ keeps its own, since the program may poll either.
    pub ring: Option<Arc<dyn CqRing>>,
}

/// How often a CQ with a channel is looked at while it holds completions, to find a wait in vain.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// What those looks have found.
#[derive(Default)]
pub struct Watch {
    /// The next completion starts the looks.
    pub is_wanted: bool,
    /// The program has polled a completion since the last look.
    pub has_polled: bool,
    /// Looks since then; and how many of the latest have found a thread waiting in vain.
    pub looks: u8,
    pub in_vain: u8,
    /// When the next look is.
    pub due: Option<Instant>,
}

impl Watch {
    pub fn look_later(&mut self, progress: &Progress, cq: u32) {
        let now = Instant::now();
        progress.set_timer(now, *self.due.insert(now + LOOK_INTERVAL), Timer::Wait(cq), false);
    }
}

pub type Entries = Fifo<(Completion, Credit)>;

#[derive(Default)]
pub struct State {
    /// Grows as it is used, so a CQ of millions costs nothing until then.
    pub entries: Entries,
    pub capacity: u32,
    pub armed: Armed,
    overrun: bool,
    pub ignores_overrun: bool,
    pub extras: Option<Box<Extras>>,
    pub moderation: Moderation,
    /// That of the latest polled completion that had one.
    pub tag: TagInfo,
    pub channel: Option<EventSource<()>>,
    pub events: Option<EventSource<EventKind>>,
    /// Present with `--strict`.
    pub audit: Option<Box<Audit>>,
    /// Present with `--chaos`.
    pub chaos: Option<Box<CqSchedule>>,
    /// Either of those, or the process's list of requests, must see each poll.
    pub observes_polls: bool,
    pub watch: Watch,
}

impl State {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it holds a send completion of the QP with this index.
    pub fn has_sends_of(&self, index: u32) -> bool {
        self.entries.iter().any(|entry| matches!(entry.1, Credit::Sends { qp, .. } if qp == index))
    }

    pub fn ring(&self) -> Option<&Arc<dyn CqRing>> {
        self.extras.as_ref()?.ring.as_ref()
    }

    /// Copies an entry to the ring, if there is one. Nothing tells when the program takes it from
    /// there, so it counts as polled at once.
    fn export(&mut self, queues: &CompletionQueues, at: usize, is_solicited: bool) {
        let ring = self.extras.as_ref().and_then(|extras| extras.ring.as_ref());
        let Some((ring, entry)) = ring.zip(self.entries.get_mut(at)) else { return };
        let origin = match entry.1 {
            Credit::Sends { upto, .. } => Origin::Send { count: upto },
            Credit::Receive { queue, .. } => Origin::Receive(queue.0),
            Credit::Tag(_) => Origin::Other,
        };
        queues.end_requests(entry);
        if !matches!(origin, Origin::Other) {
            queues.repay(std::mem::replace(&mut entry.1, Credit::Tag(TagInfo::default())));
        }
        ring.put(&entry.0, is_solicited, origin);
    }

    /// For a CQ that is full. False if that is the end of it.
    #[cold]
    fn make_room(&mut self, queues: &CompletionQueues) -> bool {
        if let Some((unconsumed, room)) =
            self.ring().map(|ring| (ring.unconsumed(), ring.entries()))
        {
            self.entries.skip(self.len().saturating_sub(unconsumed as usize));
            if !self.overrun && self.len() < room as usize && self.entries.try_make_room() {
                return true;
            }
        }
        if self.ignores_overrun {
            self.entries.get(0).into_iter().for_each(|entry| queues.discard(entry));
            self.entries.skip(1);
        } else if let (false, Some(events)) =
            (std::mem::replace(&mut self.overrun, true), &self.events)
        {
            events.raise(EventKind::CqError);
        }
        self.ignores_overrun
    }

    /// Counts, stamps and exports the completion that has just been added.
    #[inline(never)]
    fn observe_latest(&mut self, queues: &CompletionQueues, is_solicited: bool) {
        let latest = self.entries.get_mut(self.entries.len().wrapping_sub(1));
        let Some((extras, (completion, credit))) = self.extras.as_ref().zip(latest) else { return };
        let counts = extras.receives.get(&completion.qpn.get());
        if queues.segment.orphaned_receives.may_have_notes()
            && (counts.is_some() || extras.ring.is_some())
        {
            // The program learns of this completion without a poll.
            queues.report_orphaned_receive(&(*completion, *credit));
        }
        if let (Some(counts), Credit::Receive { queue, .. }) = (counts, *credit) {
            queues.requests.iter().for_each(|it| it.receive_counted(queue, completion));
            counts.add(completion.status, completion.byte_len);
        }
        if extras.keeps_time {
            completion.time = clock::now();
        }
        if extras.is_on_efa {
            let segment = &queues.segment;
            let qp = segment.qp(completion.qpn).and_then(|(_, record)| record.identity());
            efa::adapt(completion, |port| {
                qp.is_some_and(|it| segment.has_address_handle(it.pd, port))
            });
        }
        self.export(queues, self.len() - 1, is_solicited);
    }

    /// The program is about to poll the first `most` entries. Returns how many of those it gets.
    #[cold]
    fn observe_poll(&mut self, queues: &CompletionQueues, most: usize) -> usize {
        // What a short batch leaves behind counts as arriving after the poll, so it raises an event.
        // Whether it was solicited is no longer known.
        let may_be_short = self.armed != Armed::Solicited;
        let count = self.chaos.as_ref().map_or(most, |chaos| chaos.batch(most, may_be_short));
        if count < most && self.armed == Armed::Any {
            self.raise_event();
        }
        self.chaos.iter_mut().for_each(|chaos| chaos.count_polled(count));
        self.audit.iter().for_each(|audit| audit.check_room(&queues.log, self.entries.len()));
        for entry @ (completion, credit) in self.entries.iter().take(count) {
            queues.end_requests(entry);
            match (&mut self.audit, *credit) {
                (Some(audit), Credit::Sends { upto, .. }) => {
                    audit.sends_polled(completion.qpn, upto)
                }
                (Some(audit), Credit::Receive { .. }) => audit.receive_polled(completion.qpn),
                _ => {}
            }
        }
        count
    }

    /// Starts the looks at the CQ with this index.
    #[cold]
    pub fn start_watch(&mut self, progress: &Progress, index: u32) {
        self.watch = Watch::default();
        self.watch.look_later(progress, index);
    }

    /// The CQ with this index was armed for the completion that it has just got.
    #[inline(never)]
    fn notify(&mut self, progress: &Progress, index: u32) {
        match self.moderation.admit(Instant::now) {
            Verdict::Raise => self.raise_event(),
            Verdict::HoldFor(period) => {
                let now = Instant::now();
                progress.set_timer(now, now + period, Timer::Cq(index), true);
            }
            Verdict::Hold => {}
        }
    }

    pub fn raise_event(&mut self) {
        self.armed = Armed::No;
        self.chaos.iter_mut().for_each(|chaos| chaos.announce(self.entries.len()));
        if let Some(channel) = &self.channel {
            channel.raise(());
        }
        self.ring().inspect(|ring| ring.notify());
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct CompletionQueue {
    pub state: BiasedLock<State>,
    /// Lets an idle poller skip the lock.
    has_entries: AtomicBool,
}

impl CompletionQueue {
    #[inline]
    pub fn has_entries(&self) -> bool {
        self.has_entries.load(Ordering::Relaxed)
    }

    pub fn timer_expired(&self, now: Instant) {
        let state = &mut *self.state.lock();
        if state.moderation.expire(now) {
            state.raise_event();
        }
    }
}

/// How many requests have left a QP's send queue for good: their completion, or a later one, has been
/// polled.
#[derive(Default)]
#[repr(align(64))]
pub struct SendsPolled(pub AtomicU32);

/// All CQs of the process, with what polling them gives back.
pub struct CompletionQueues {
    pub queues: Table<CompletionQueue>,
    /// By the index of the QP.
    pub sends_polled: Table<SendsPolled>,
    segment: Arc<Segment>,
    arena: Arc<Arena>,
    progress: Arc<Progress>,
    log: Arc<Log>,
    requests: Option<Arc<Requests>>,
}

impl CompletionQueues {
    pub fn new(
        log: &Arc<Log>,
        progress: &Arc<Progress>,
        arena: &Arc<Arena>,
        requests: Option<Arc<Requests>>,
    ) -> Self {
        Self {
            queues: Table::new(MAX_CQ),
            sends_polled: Table::new(MAX_QP),
            segment: log.segment.clone(),
            arena: arena.clone(),
            progress: progress.clone(),
            log: log.clone(),
            requests,
        }
    }

    /// Adds to the CQ with this index. False if that has overrun, now or before.
    #[inline(always)]
    pub fn push(
        &self,
        index: u32,
        completion: &Completion,
        solicited: bool,
        credit: Credit,
    ) -> bool {
        let Some(queue) = self.queues.get(index) else { return false };
        let state = &mut *queue.state.lock();
        // One that has no memory to grow into is as full as it can be.
        let is_full = state.len() >= state.capacity as usize || !state.entries.try_make_room();
        if (state.overrun || is_full) && !state.make_room(self) {
            return false;
        }
        // First, so that whoever sees a counter move and then polls waits for the lock.
        queue.has_entries.store(true, Ordering::Relaxed);
        state.entries.push_back((*completion, credit));
        if state.extras.is_some() {
            state.observe_latest(self, solicited);
        }
        if state.watch.is_wanted {
            state.start_watch(&self.progress, index);
        }
        let urgent = solicited || completion.status != Status::Success;
        if state.armed >= if urgent { Armed::Solicited } else { Armed::Any } {
            state.notify(&self.progress, index);
        }
        true
    }

    /// Passes up to `most` of the queue's completions to `take`, and returns their number.
    #[inline(always)]
    pub fn pop(
        &self,
        queue: &CompletionQueue,
        most: usize,
        mut take: impl FnMut(&Completion),
    ) -> usize {
        let state = &mut *queue.state.lock();
        let mut count = most.min(state.len());
        if self.segment.orphaned_receives.may_have_notes() {
            self.report_orphaned_receives(&state.entries, count);
        }
        if state.observes_polls {
            count = state.observe_poll(self, count);
        }
        state.watch.has_polled = true;
        for _ in 0..count {
            if let Some((completion, credit)) = state.entries.get(0) {
                take(completion);
                match *credit {
                    Credit::Tag(info) => state.tag = info,
                    credit => self.repay(credit),
                }
            }
            state.entries.skip(1);
        }
        queue.has_entries.store(!state.entries.is_empty(), Ordering::Relaxed);
        count
    }

    #[cold]
    fn report_orphaned_receives(&self, entries: &Entries, count: usize) {
        entries.iter().take(count).for_each(|entry| self.report_orphaned_receive(entry));
    }

    /// The program is about to see this entry.
    fn report_orphaned_receive(&self, (completion, credit): &(Completion, Credit)) {
        if let Credit::Receive { .. } = credit
            && let Some((key, release)) = self.take_orphaned_receive(completion.qpn)
        {
            let place = || self.requests.as_ref()?.place_of_orphaned_receive(key);
            used_orphaned_pages(&self.log, &*self.segment, key, release, Some(&place));
        }
    }

    fn take_orphaned_receive(&self, qpn: Qpn) -> Option<(Key, Release)> {
        self.segment.orphaned_receives.take(self.segment.qp(qpn)?.0)
    }

    /// Removes the completions of a QP that is reset or destroyed, and those of `whole_queue`.
    pub fn purge(&self, index: u32, qpn: Qpn, whole_queue: Option<Extent>) {
        let state = &mut *self.queues.at(index).state.lock();
        state.ring().inspect(|ring| ring.forget(qpn));
        let State { entries, audit, .. } = state;
        audit.iter_mut().for_each(|audit| audit.forget(qpn));
        entries.retain(|entry @ &(completion, credit)| {
            let goes = completion.qpn == qpn
                || matches!(credit, Credit::Receive { queue, .. } if Some(queue) == whole_queue);
            if goes {
                self.discard(entry);
            }
            !goes
        });
        self.take_orphaned_receive(qpn);
    }

    /// For an entry that the program will never poll.
    fn discard(&self, entry: &(Completion, Credit)) {
        self.end_requests(&(Completion { status: Status::Flushed, ..entry.0 }, entry.1));
        self.repay(entry.1);
    }

    /// Tells `--strict` and the memory checkers that the program can know of this completion, and so
    /// may use its buffers again.
    pub fn end_requests(&self, (completion, credit): &(Completion, Credit)) {
        match (&self.requests, *credit) {
            (Some(requests), Credit::Sends { upto, .. }) => requests.sends_polled(completion, upto),
            (Some(requests), Credit::Receive { queue, .. }) => {
                requests.receive_polled(queue, completion)
            }
            _ => {}
        }
    }

    /// Whether the CQ with this index has a channel, and would raise no event there.
    pub fn is_unarmed(&self, index: u32) -> bool {
        let state = self.queues.get(index).map(|queue| queue.state.lock());
        state.is_some_and(|state| state.channel.is_some() && state.armed == Armed::No)
    }

    /// For the connection manager's CQ, which is none of the program's.
    pub fn exempt(&self, index: u32) {
        let state = &mut *self.queues.at(index).state.lock();
        (state.chaos, state.audit, state.observes_polls, state.watch) = Default::default();
    }

    /// From now on the CQ's completions also go to `ring`, starting with those that it holds. What
    /// watches the program's polls would see none, and so ends.
    pub fn attach_ring(&self, index: u32, ring: Arc<dyn CqRing>) {
        let state = &mut *self.queues.at(index).state.lock();
        (state.audit, state.watch) = Default::default();
        state.extras.get_or_insert_default().ring = Some(ring);
        (0..state.len()).for_each(|at| state.export(self, at, false));
    }

    /// Attaches a counter to a QP's receives, which are counted where they enter their CQ.
    pub fn count_receives(&self, qp: &Identity, counts: Option<Arc<Counts>>) {
        let state = &mut *self.queues.at(qp.receive_cq).state.lock();
        let receives = &mut state.extras.get_or_insert_default().receives;
        match counts {
            Some(counts) => receives.insert(qp.qpn.get(), counts),
            None => receives.remove(&qp.qpn.get()),
        };
    }

    /// Under `--strict`, lets `note` add to what the CQ with this index has outstanding.
    pub fn audit(&self, index: u32, note: impl FnOnce(&mut Audit)) {
        self.queues.at(index).state.lock().audit.as_deref_mut().map(note);
    }

    #[inline(always)]
    pub fn repay(&self, credit: Credit) {
        match credit {
            Credit::Sends { qp, upto } => {
                if let Some(polled) = self.sends_polled.get(qp) {
                    polled.0.store(upto, Ordering::Relaxed);
                }
            }
            Credit::Receive { queue, slot } => self.arena.release(queue, slot),
            Credit::Tag(_) => {}
        }
    }
}
