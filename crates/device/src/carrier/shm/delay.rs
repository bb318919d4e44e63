//! Fragments that are on a long cable. Each waits in its sender's memory, and is put on its link when
//! it would arrive.
//!
//! A fragment that has left arrives whatever becomes of its QP, so they are kept apart from the QPs.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_os::clock;
use softverbs_os::mapping::write_bytes;
use softverbs_os::sync::Lock;
use softverbs_proto::responder::Request;
use softverbs_shm::ring::Addressing;

use super::link::{FRAGMENT, payload_len};
use super::outbound::{Outbound, Sender};
use super::peer::Peer;
use crate::process::Process;
use crate::process::timers::Timer;
use crate::process::timing::Alarm;

/// With this much under way, senders wait: a fifth of a second at 10 Gb/s.
const MOST_BYTES: usize = 256 << 20;
/// They also wait while a fragment is this late, since the receiver does not keep up.
const MOST_LATENESS: u64 = 1_000_000;
/// So many buffers of whole fragments are kept for reuse. The allocator would give their pages back,
/// and fetching those again takes longer than the copy.
const SPARE_BUFFERS: usize = 256;
/// How soon a full link is tried again, and one that has not moved for a while.
const RETRY: u64 = 50_000;
const RETRY_STALLED: u64 = 10_000_000;

pub struct Delayed {
    pub sender: Sender,
    pub request: Request,
    /// A read has none.
    pub payload: Vec<u8>,
}

impl Delayed {
    fn size(&self) -> usize {
        size_of::<Self>() + self.payload.len()
    }
}

/// Those for one link, by their time of arrival and a serial number.
struct Queue {
    peer: Arc<Peer>,
    link: Arc<Outbound>,
    fragments: BTreeMap<(u64, u64), Delayed>,
}

#[derive(Default)]
struct State {
    queues: Vec<Queue>,
    serial: u64,
    bytes: usize,
    spare: Vec<Vec<u8>>,
    alarm: Alarm,
}

impl State {
    fn place_of(&self, link: &Arc<Outbound>) -> Option<usize> {
        self.queues.iter().position(|queue| Arc::ptr_eq(&queue.link, link))
    }
}

#[derive(Default)]
pub struct DelayLine(Lock<State>);

impl DelayLine {
    pub fn has_fragments_for(&self, link: &Arc<Outbound>) -> bool {
        self.0.lock().place_of(link).is_some()
    }

    /// When to ask again, if it has no room for a fragment for this link.
    pub fn full_until(&self, link: &Arc<Outbound>, now: u64) -> Option<u64> {
        let state = self.0.lock();
        let next = state.place_of(link).and_then(|at| state.queues[at].next_arrival());
        match next {
            Some(next) if next + MOST_LATENESS < now => Some(now + retry(link)),
            _ => (state.bytes >= MOST_BYTES).then_some(now + MOST_LATENESS),
        }
    }

    /// Room for a payload. `None` if there is no memory for it.
    pub fn buffer(&self, len: usize) -> Option<Vec<u8>> {
        let spare = (len == FRAGMENT as usize).then(|| self.0.lock().spare.pop());
        let mut buffer = spare.flatten().unwrap_or_default();
        buffer.try_reserve_exact(len - buffer.len()).ok()?;
        buffer.resize(len, 0);
        Some(buffer)
    }

    pub fn add(
        &self,
        process: &Process,
        (peer, link): (&Arc<Peer>, &Arc<Outbound>),
        arrival: u64,
        fragment: Delayed,
    ) {
        let state = &mut *self.0.lock();
        let at = state.place_of(link).unwrap_or_else(|| {
            let (peer, link, fragments) = (peer.clone(), link.clone(), BTreeMap::new());
            state.queues.push(Queue { peer, link, fragments });
            state.queues.len() - 1
        });
        (state.serial, state.bytes) = (state.serial + 1, state.bytes + fragment.size());
        state.queues[at].fragments.insert((arrival, state.serial), fragment);
        state.alarm.set(&process.progress, Timer::Arrival, arrival);
    }

    /// Puts what has arrived on its links. Returns the fragments whose peer has ended.
    pub fn deliver(&self, process: &Process) -> Vec<Delayed> {
        let (state, mut lost) = (&mut *self.0.lock(), Vec::new());
        let now = clock::now();
        state.alarm.clear(now);
        for queue in &mut state.queues {
            while let Some((fragment, is_lost)) = queue.deliver_next(process, now) {
                state.bytes -= fragment.size();
                if is_lost && fragment.sender.awaits_response {
                    lost.push(fragment);
                } else if fragment.payload.len() == FRAGMENT as usize {
                    state
                        .spare
                        .extend((state.spare.len() < SPARE_BUFFERS).then_some(fragment.payload));
                }
            }
        }
        state.queues.retain(|queue| !queue.fragments.is_empty());
        let next_try = |queue: &Queue| {
            queue
                .next_arrival()
                .map(|next| if next > now { next } else { now + retry(&queue.link) })
        };
        if let Some(next) = state.queues.iter().filter_map(next_try).min() {
            state.alarm.set(&process.progress, Timer::Arrival, next);
        }
        lost
    }

    /// When the last fragment arrives, if there is any. It waits for no lock, and then gives `now`.
    pub fn last_arrival(&self, now: u64) -> Option<u64> {
        let Some(state) = self.0.try_lock() else { return Some(now) };
        let alive = state.queues.iter().filter(|queue| !queue.peer.is_gone());
        alive.filter_map(|queue| Some(queue.fragments.last_key_value()?.0.0)).max()
    }
}

fn retry(link: &Outbound) -> u64 {
    if link.is_stalled() { RETRY_STALLED } else { RETRY }
}

impl Queue {
    fn next_arrival(&self) -> Option<u64> {
        self.fragments.first_key_value().map(|(&(arrival, _), _)| arrival)
    }

    /// Removes the next fragment if it has arrived and its link takes it, and says whether it is lost.
    fn deliver_next(&mut self, process: &Process, now: u64) -> Option<(Delayed, bool)> {
        let (peer, link) = (&self.peer, &self.link);
        let next = self.fragments.first_entry().filter(|it| it.key().0 <= now)?;
        let Delayed { sender, request, payload } = next.get();
        let is_lost = match link.reserve(true, payload_len(request)) {
            Ok(slot) => {
                write_bytes(slot.payload(), payload);
                let published = slot.publish(*sender, (&Addressing::of(request), request));
                peer.notify_of_slot(process, link, published);
                false
            }
            // The responses to earlier fragments must be read first.
            Err(_) if peer.is_gone() && !link.awaits_responses() => true,
            Err(full) if !sender.awaits_response && link.is_stalled() => {
                full.defer_copy(*sender, request, payload).is_err()
            }
            Err(_) => return None,
        };
        Some((next.remove(), is_lost))
    }
}
