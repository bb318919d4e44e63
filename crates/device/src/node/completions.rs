//! Completion queues. They are private to the process: peers go through its mailbox.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_os::sync::BriefLock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::work::{Completion, Status};
use softverbs_shm::segment::Extent;

use super::Node;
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
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Armed {
    #[default]
    No,
    Solicited,
    Any,
}

#[derive(Default)]
pub struct State {
    /// Grows as it is used, so a CQ of millions costs nothing until then.
    entries: VecDeque<(Completion, Credit)>,
    pub capacity: u32,
    pub armed: Armed,
    overrun: bool,
    pub channel: Option<EventSource<()>>,
    pub events: Option<EventSource<EventKind>>,
}

impl State {
    pub fn len(&self) -> usize {
        self.entries.len()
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
    fn push(&self, completion: &Completion, solicited: bool, credit: Credit) -> bool {
        let state = &mut *self.state.lock();
        if state.overrun || state.len() >= state.capacity as usize {
            if let (false, Some(events)) =
                (std::mem::replace(&mut state.overrun, true), &state.events)
            {
                events.raise(EventKind::CqError);
            }
            return false;
        }
        state.entries.push_back((*completion, credit));
        self.has_entries.store(true, Ordering::Relaxed);
        let urgent = solicited || completion.status != Status::Success;
        if state.armed >= if urgent { Armed::Solicited } else { Armed::Any } {
            state.armed = Armed::No;
            if let Some(channel) = &state.channel {
                channel.raise(());
            }
        }
        true
    }

    #[inline]
    pub fn pop(&self, node: &Node, most: usize, mut take: impl FnMut(&Completion)) -> usize {
        let entries = &mut self.state.lock().entries;
        let count = most.min(entries.len());
        for _ in 0..count {
            if let Some((completion, credit)) = entries.front() {
                take(completion);
                node.repay(*credit);
            }
            entries.pop_front();
        }
        self.has_entries.store(!entries.is_empty(), Ordering::Relaxed);
        count
    }

    /// Removes the completions of a QP that is reset or destroyed.
    pub fn purge(&self, node: &Node, qpn: Qpn) {
        self.state.lock().entries.retain(|&(completion, credit)| {
            if completion.qpn == qpn {
                node.repay(credit);
            }
            completion.qpn != qpn
        });
    }
}

impl Node {
    /// Adds a completion to the CQ with this index. A QP that loses one to an overrun fails.
    #[inline(always)]
    pub fn complete(&self, cq: u32, completion: &Completion, solicited: bool, credit: Credit) {
        if !self.cqs.get(cq).is_some_and(|cq| cq.push(completion, solicited, credit)) {
            self.repay(credit);
            crate::carrier::executor::break_qp(
                &self.segment,
                completion.qpn,
                Some(EventKind::QpFatal),
            );
            self.progress.keep_watch();
        }
    }

    #[inline]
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
        }
    }
}
