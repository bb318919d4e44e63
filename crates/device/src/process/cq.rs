//! Completion queues. They are private to the process: peers go through its mailbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use softverbs_observe::log::Log;
use softverbs_observe::strict::Audit;
use softverbs_os::clock;
use softverbs_os::fifo::Fifo;
use softverbs_os::sync::BriefLock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::{MAX_CQ, MAX_QP};
use softverbs_proto::moderation::{Moderation, Verdict};
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{Completion, Status};
use softverbs_shm::chunks::Extent;
use softverbs_shm::qp::Identity;
use softverbs_shm::segment::Segment;

use super::counters::Counts;
use super::progress::Progress;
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

/// What few CQs do with a completion besides keeping it. The others pay one branch for all of it.
#[derive(Default)]
pub struct Extras {
    pub keeps_time: bool,
    /// The counters of receives, by QP number.
    pub receives: BTreeMap<u32, Arc<Counts>>,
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
}

impl State {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it holds a send completion of the QP with this index.
    pub fn has_sends_of(&self, index: u32) -> bool {
        self.entries.iter().any(|entry| matches!(entry.1, Credit::Sends { qp, .. } if qp == index))
    }

    /// For a CQ that is full. False if that is the end of it.
    #[cold]
    fn make_room(&mut self, queues: &CompletionQueues) -> bool {
        if self.ignores_overrun {
            self.entries.get(0).into_iter().for_each(|&(_, credit)| queues.repay(credit));
            self.entries.skip(1);
        } else if let (false, Some(events)) =
            (std::mem::replace(&mut self.overrun, true), &self.events)
        {
            events.raise(EventKind::CqError);
        }
        self.ignores_overrun
    }

    /// Counts and stamps the completion that has just been added.
    #[inline(never)]
    fn observe_latest(&mut self) {
        let latest = self.entries.get_mut(self.entries.len().wrapping_sub(1));
        let Some((extras, (completion, credit))) = self.extras.as_ref().zip(latest) else { return };
        let counts = extras.receives.get(&completion.qpn.get());
        if let (Some(counts), Credit::Receive { .. }) = (counts, credit) {
            counts.add(completion.status, completion.byte_len);
        }
        if extras.keeps_time {
            completion.time = clock::now();
        }
    }

    /// The program is about to poll the first `count` entries.
    #[cold]
    fn audit_poll(&mut self, log: &Log, count: usize) {
        let Some(audit) = &mut self.audit else { return };
        audit.check_room(log, self.entries.len());
        for (completion, credit) in self.entries.iter().take(count) {
            match *credit {
                Credit::Sends { upto, .. } => audit.sends_polled(log, completion, upto),
                Credit::Receive { .. } => audit.receive_polled(completion.qpn),
                Credit::Tag(_) => {}
            }
        }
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

    fn raise_event(&mut self) {
        self.armed = Armed::No;
        if let Some(channel) = &self.channel {
            channel.raise(());
        }
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct CompletionQueue {
    pub state: BriefLock<State>,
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
    progress: Arc<Progress>,
    log: Arc<Log>,
}

impl CompletionQueues {
    pub fn new(log: &Arc<Log>, progress: &Arc<Progress>) -> Self {
        Self {
            queues: Table::new(MAX_CQ),
            sends_polled: Table::new(MAX_QP),
            segment: log.segment.clone(),
            progress: progress.clone(),
            log: log.clone(),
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
            state.observe_latest();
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
        let count = most.min(state.len());
        if state.audit.is_some() {
            state.audit_poll(&self.log, count);
        }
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

    /// Removes the completions of a QP that is reset or destroyed, and those of `whole_queue`.
    pub fn purge(&self, index: u32, qpn: Qpn, whole_queue: Option<Extent>) {
        let State { entries, audit, .. } = &mut *self.queues.at(index).state.lock();
        audit.iter_mut().for_each(|audit| audit.forget(qpn));
        entries.retain(|&(completion, credit)| {
            let goes = completion.qpn == qpn
                || matches!(credit, Credit::Receive { queue, .. } if Some(queue) == whole_queue);
            if goes {
                self.repay(credit);
            }
            !goes
        });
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
            Credit::Receive { queue, slot } => {
                if let Some(queue) = self.segment.receive_queue(queue) {
                    queue.release(slot);
                }
            }
            Credit::Tag(_) => {}
        }
    }
}
