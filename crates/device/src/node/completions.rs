//! Completion queues. They are private to the process: peers go through its mailbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use softverbs_os::clock;
use softverbs_os::fifo::Fifo;
use softverbs_os::sync::BriefLock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::moderation::{Moderation, Verdict};
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{Completion, Status};
use softverbs_shm::segment::Extent;

use super::Node;
use super::tally::Tally;
use super::timers::Timer;
use crate::events::EventSource;
use crate::seam::explain;
use crate::seam::strict::Audit;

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
pub struct Watch {
    pub keeps_time: bool,
    /// The counters of receives, by QP number.
    pub receives: BTreeMap<u32, Arc<Tally>>,
}

impl Watch {
    /// Returns the completion's `time`.
    #[inline(never)]
    fn observe(&self, completion: &Completion, credit: Credit) -> u64 {
        let tally = self.receives.get(&completion.qpn.get());
        if let (Some(tally), Credit::Receive { .. }) = (tally, credit) {
            tally.add(completion.status, completion.byte_len);
        }
        if self.keeps_time { clock::now() } else { 0 }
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
    pub watch: Option<Box<Watch>>,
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
    fn make_room(&mut self, node: &Node) -> bool {
        if self.ignores_overrun {
            self.entries.get(0).into_iter().for_each(|&(_, credit)| node.repay(credit));
            self.entries.skip(1);
        } else if let (false, Some(events)) =
            (std::mem::replace(&mut self.overrun, true), &self.events)
        {
            events.raise(EventKind::CqError);
        }
        self.ignores_overrun
    }

    /// The CQ with this index was armed for the completion that it has just got.
    #[inline(never)]
    fn notify(&mut self, node: &Node, index: u32) {
        match self.moderation.admit(Instant::now) {
            Verdict::Raise => self.raise_event(),
            Verdict::HoldFor(period) => node.progress.set_timer(period, Timer::Cq(index)),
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

    /// False if the CQ has overrun, now or before.
    #[inline(always)]
    fn push(
        &self,
        node: &Node,
        index: u32,
        completion: &Completion,
        solicited: bool,
        credit: Credit,
    ) -> bool {
        let state = &mut *self.state.lock();
        // One that has no memory to grow into is as full as it can be.
        let is_full = state.len() >= state.capacity as usize || !state.entries.try_make_room();
        if (state.overrun || is_full) && !state.make_room(node) {
            return false;
        }
        // First, so that whoever sees a counter move and then polls waits for the lock.
        self.has_entries.store(true, Ordering::Relaxed);
        let time = state.watch.as_ref().map_or(0, |watch| watch.observe(completion, credit));
        state.entries.push_back((Completion { time, ..*completion }, credit));
        let urgent = solicited || completion.status != Status::Success;
        if state.armed >= if urgent { Armed::Solicited } else { Armed::Any } {
            state.notify(node, index);
        }
        true
    }

    pub fn timer_expired(&self, now: Instant) {
        let state = &mut *self.state.lock();
        if state.moderation.expire(now) {
            state.raise_event();
        }
    }

    #[inline(always)]
    pub fn pop(&self, node: &Node, most: usize, mut take: impl FnMut(&Completion)) -> usize {
        let State { entries, tag, audit, .. } = &mut *self.state.lock();
        let count = most.min(entries.len());
        if let Some(audit) = audit {
            audit.polled(node, entries, count);
        }
        for _ in 0..count {
            if let Some((completion, credit)) = entries.get(0) {
                take(completion);
                match *credit {
                    Credit::Tag(info) => *tag = info,
                    credit => node.repay(credit),
                }
            }
            entries.skip(1);
        }
        self.has_entries.store(!entries.is_empty(), Ordering::Relaxed);
        count
    }

    /// Removes the completions of a QP that is reset or destroyed, and those of `whole_queue`.
    pub fn purge(&self, node: &Node, qpn: Qpn, whole_queue: Option<Extent>) {
        let State { entries, audit, .. } = &mut *self.state.lock();
        audit.iter_mut().for_each(|audit| audit.forget(qpn));
        entries.retain(|&(completion, credit)| {
            let goes = completion.qpn == qpn
                || matches!(credit, Credit::Receive { queue, .. } if Some(queue) == whole_queue);
            if goes {
                node.repay(credit);
            }
            !goes
        });
    }
}

impl Node {
    /// Adds a completion to the CQ with this index. A QP that loses one to an overrun fails.
    #[inline(always)]
    pub fn complete(&self, cq: u32, completion: &Completion, solicited: bool, credit: Credit) {
        if !self
            .cqs
            .get(cq)
            .is_some_and(|queue| queue.push(self, cq, completion, solicited, credit))
        {
            explain::responder::overrun(self, cq, completion);
            self.repay(credit);
            crate::carrier::executor::break_qp(
                &self.segment,
                completion.qpn,
                Some(EventKind::QpFatal),
            );
            self.break_xrc_target(completion.qpn, Some(EventKind::QpFatal));
            self.progress.keep_watch();
        }
    }

    #[inline(always)]
    pub fn repay(&self, credit: Credit) {
        match credit {
            Credit::Sends { qp, upto } => {
                self.qps.at(qp).sends_polled.store(upto, Ordering::Relaxed)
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
