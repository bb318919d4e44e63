//! All that one process holds back. The device tells it of each request, store and completion.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use softverbs_proto::ids::{Key, Psn, Qpn};
use softverbs_proto::responder::Request;
use softverbs_proto::work::{Opcode, Status};

use crate::batches::{Batch, Batches, Effects, Entry, Memory, MessageId, Store, WorkQueue};
use crate::departures::Departures;
use crate::failures::scramble;
use crate::freedom::{Freedom, Freedoms};
use crate::message::{Kind, Message};
use crate::plan::{Plan, Question, Schedule};
use crate::repeats::Repeats;

/// A request that the program has posted.
#[derive(Clone, Debug)]
pub struct Posted {
    /// Its number in the send queue, which also counts the QP's own requests.
    pub number: u32,
    pub opcode: Opcode,
    pub is_fenced: bool,
    /// From the first byte of its registered buffers to the last. Empty if its data is inline.
    pub buffers: Range<u64>,
}

/// What the device must do to a request that has just been posted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handling {
    /// It has to wait, but the freedom to read its buffers late is not taken.
    pub reads_buffers_now: bool,
    /// For a read or an atomic, how many others the responder is still answering when it arrives.
    pub fetches_ahead: usize,
    /// It happens to wait for the earlier reads and atomics, as if it had a fence.
    pub gets_fence: bool,
}

/// What the device must do now.
#[derive(Debug)]
pub enum Due {
    /// Have this QP send what it can.
    Transmit(Qpn),
    /// Give this datagram to the responder.
    Deliver(Request, Vec<u8>),
}

struct Qp<T> {
    schedule: Schedule,
    receive_queue: WorkQueue,
    /// These count places. They go on through a reset, so that each connection has other decisions.
    posted: u64,
    arrived: u64,
    datagrams: u64,
    ready_to_use: u64,
    sends_completed: u64,
    receives_completed: u64,
    /// The first PSN of the latest message that arrived, which may be sent again.
    latest_psn: Option<Psn>,
    /// The number and the place of each unfinished read or atomic.
    fetches: VecDeque<(u32, u64)>,
    /// How many of those have come since the latest fence.
    unfenced: usize,
    /// The latest fenced request, until it is finished.
    fence: Option<u32>,
    repeats: Repeats<T>,
}

/// `T` is what the device needs, besides a completion, to add that to its CQ.
///
/// After any call, look at [`Self::next_due`], and call [`Self::take_due`] at that time.
pub struct Scheduler<T> {
    plan: Plan,
    qps: BTreeMap<u32, Qp<T>>,
    departures: Departures,
    batches: Batches<T>,
    /// By the time when each is due, and its id.
    datagrams: BTreeMap<(Instant, MessageId), (Request, Vec<u8>)>,
}

impl<T> Scheduler<T> {
    pub fn new(plan: Plan) -> Self {
        let (qps, departures, batches, datagrams) = Default::default();
        Self { plan, qps, departures, batches, datagrams }
    }

    /// `ordinal` counts the QPs that the process has made before. Those of an SRQ have the same
    /// `receive_queue`. No freedom is taken with a QP that has not been added.
    pub fn add_qp(&mut self, qpn: Qpn, ordinal: usize, receive_queue: u64) {
        let qp = Qp {
            schedule: self.plan.schedule(ordinal),
            receive_queue: WorkQueue::Receive(receive_queue),
            posted: 0,
            arrived: 0,
            datagrams: 0,
            ready_to_use: 0,
            sends_completed: 0,
            receives_completed: 0,
            latest_psn: None,
            fetches: VecDeque::new(),
            unfenced: 0,
            fence: None,
            repeats: Repeats::default(),
        };
        self.qps.insert(qpn.get(), qp);
    }

    /// Call [`Self::reset`] first.
    pub fn remove_qp(&mut self, qpn: Qpn) {
        self.qps.remove(&qpn.get());
    }

    /// From now on, these freedoms are not taken with the QP.
    pub fn forgo(&mut self, qpn: Qpn, freedoms: impl IntoIterator<Item = Freedom>) {
        if let Some(qp) = self.qps.get_mut(&qpn.get()) {
            qp.schedule.freedoms = qp.schedule.freedoms.without(freedoms);
        }
    }

    /// Lets all of a QP's requests go, and makes all that it has accepted visible.
    pub fn release(&mut self, qpn: Qpn, effects: &mut impl Effects<T>) {
        self.departures.release(qpn);
        self.batches.flush(WorkQueue::Send(qpn.get()), effects);
        if let Some(qp) = self.qps.get(&qpn.get()) {
            self.batches.flush(qp.receive_queue, effects);
        }
    }

    /// The same for a QP whose queues are emptied without completions.
    pub fn reset(&mut self, qpn: Qpn, effects: &mut impl Effects<T>) {
        self.release(qpn, effects);
        self.datagrams.retain(|_, (request, _)| request.dest_qpn != qpn);
        if let Some(qp) = self.qps.get_mut(&qpn.get()) {
            (qp.latest_psn, qp.fetches, qp.unfenced, qp.fence, qp.repeats) = Default::default();
        }
    }

    /// Makes the stores that are held for a region. Call it before the region's memory is taken away.
    pub fn flush_stores(&mut self, key: Key, effects: &mut impl Effects<T>) {
        self.batches.flush_if(effects, |_, batch| batch.has_stores_to(key));
    }

    /// Adds the completions that are held for this CQ.
    pub fn flush_cq(&mut self, cq: u32, effects: &mut impl Effects<T>) {
        self.batches.flush_if(effects, |_, batch| batch.completions.iter().any(|it| it.cq == cq));
    }

    pub fn holds_completion_for(&self, cq: u32) -> bool {
        self.batches.iter().any(|(_, batch)| batch.completions.iter().any(|it| it.cq == cq))
    }

    /// Whether a request that did not pass through here could overtake data that is held.
    pub fn holds_arrivals(&self) -> bool {
        let is_receive = |queue| matches!(queue, WorkQueue::Receive(_));
        self.batches.iter().any(|(queue, batch)| is_receive(queue) && batch.has_stores())
    }

    pub fn next_due(&self) -> Option<Instant> {
        let batches = self.batches.iter().map(|(_, batch)| batch.due);
        let datagram = self.datagrams.first_key_value().map(|(&(due, _), _)| due);
        batches.chain(datagram).chain(self.departures.next_due()).min()
    }

    /// Call it until it returns `None`, and do what it returns before the next call.
    pub fn take_due(&mut self, now: Instant, effects: &mut impl Effects<T>) -> Option<Due> {
        self.batches.flush_if(effects, |_, batch| batch.due <= now);
        self.departures.take_due(now).map(Due::Transmit).or_else(|| {
            let (request, bytes) =
                self.datagrams.first_entry().filter(|it| it.key().0 <= now)?.remove();
            Some(Due::Deliver(request, bytes))
        })
    }

    /// After the requests of one call, ask for [`Self::take_repeats`].
    pub fn post(&mut self, qpn: Qpn, request: &Posted, now: Instant) -> Handling {
        let Some(qp) = self.qps.get_mut(&qpn.get()) else { return Handling::default() };
        let Posted { number, opcode, is_fenced, ref buffers } = *request;
        let (schedule, place, is_fetch) = (qp.schedule, qp.posted, opcode.returns_data());
        qp.posted += 1;
        let gets_fence = schedule.has(Freedom::Unfenced)
            && qp.unfenced > 0
            && !is_fetch
            && schedule.one_in(5, Question::Waits, place);
        let is_fenced = is_fenced || gets_fence;
        if is_fenced {
            (qp.unfenced, qp.fence) = (0, Some(number));
        }
        let fetches_ahead = if schedule.has(Freedom::Unfenced) { qp.unfenced } else { 0 };
        if is_fetch {
            qp.fetches.push_back((number, place));
            qp.unfenced += 1;
        }
        if is_fenced || opcode.is_local() || opcode.is_atomic() && qp.repeats.would_fill(buffers) {
            qp.repeats.fence();
        }
        if schedule.has(Freedom::Unfenced) {
            match opcode {
                Opcode::Read => qp.repeats.add_read(number, buffers.clone()),
                _ => qp.repeats.overtake(schedule.draw(Question::Repeats, place)),
            }
        }
        let has_source = !is_fetch && !buffers.is_empty();
        let may_wait = schedule.has(Freedom::QpOrder)
            || has_source && schedule.has(Freedom::LateRead)
            || is_fetch && schedule.has(Freedom::Unfenced);
        let hold = schedule.hold(Question::Request, place).filter(|_| may_wait);
        let keeps_order = !schedule.has(Freedom::QpOrder) && schedule.freedoms != Freedoms::NONE;
        self.departures.add((qpn, number), now, hold, keeps_order);
        // Behind a fence, a buffer may not have its data yet.
        let reads_buffers_now = has_source
            && !schedule.has(Freedom::LateRead)
            && qp.fence.is_none()
            && self.departures.holds(qpn, number);
        Handling { reads_buffers_now, fetches_ahead, gets_fence }
    }

    /// Holds back the connection manager's next message, which tells the passive side that its
    /// connection is established. The first data can then arrive before it.
    pub fn hold_ready_to_use(&mut self, qpn: Qpn, number: u32, now: Instant) {
        if let Some(qp) = self.qps.get_mut(&qpn.get()) {
            let hold = qp.schedule.hold(Question::Arrival, qp.ready_to_use);
            let hold = hold.filter(|_| self.plan.freedoms.has(Freedom::Events));
            qp.ready_to_use += 1;
            self.departures.add((qpn, number), now, hold.map(|hold| 3 * hold), false);
        }
    }

    /// The numbers of the reads that the QP must post again as its own, from the number `next` on.
    pub fn take_repeats(&mut self, qpn: Qpn, next: u32, now: Instant) -> Vec<u32> {
        let Some(qp) = self.qps.get_mut(&qpn.get()) else { return Vec::new() };
        let reads = qp.repeats.take_chosen(next);
        if !reads.is_empty() {
            let hold = qp.schedule.hold(Question::Repetition, qp.posted);
            self.departures.add((qpn, next), now, hold, !qp.schedule.has(Freedom::QpOrder));
        }
        reads
    }

    /// Whether the request with this number may be sent now, when the transport would send it.
    pub fn may_send(
        &mut self,
        qpn: Qpn,
        number: u32,
        is_fenced: bool,
        effects: &mut impl Effects<T>,
    ) -> bool {
        let is_held = self.departures.holds(qpn, number);
        if is_fenced && !is_held {
            self.flush_queue_if(WorkQueue::Send(qpn.get()), effects, Batch::has_stores);
        }
        !is_held
    }

    /// The data that the oldest request, which has this number, has fetched.
    pub fn fetched(&self, qpn: Qpn, number: u32) -> Message {
        let qp = self.qps.get(&qpn.get());
        let fetch = qp.and_then(|qp| qp.fetches.front()).filter(|fetch| fetch.0 == number);
        Message {
            queue: WorkQueue::Send(qpn.get()),
            id: (qpn.get(), fetch.map_or(0, |&(_, place)| place)),
            schedule: qp.map_or(self.plan.schedule(0), |qp| qp.schedule),
            kind: if fetch.is_some() { Kind::Fetched } else { Kind::Prompt },
        }
    }

    /// Returns whether it keeps the datagram, with the bytes that `payload` gives, for later.
    pub fn hold_datagram(
        &mut self,
        request: &Request,
        payload: impl FnOnce() -> Vec<u8>,
        now: Instant,
    ) -> bool {
        let Some(qp) = self.qps.get_mut(&request.dest_qpn.get()) else { return false };
        let id = (request.dest_qpn.get(), qp.datagrams);
        qp.datagrams += 1;
        let hold = qp.schedule.hold_for(Freedom::DatagramOrder, Question::Datagram, id.1);
        hold.map(|hold| self.datagrams.insert((now + hold, id), (*request, payload()))).is_some()
    }

    /// For how long the next request of an SRD QP lets later ones pass, if at all.
    pub fn hold_unordered(&mut self, qpn: Qpn) -> Option<Duration> {
        let qp = self.qps.get_mut(&qpn.get())?;
        qp.datagrams += 1;
        qp.schedule.hold_for(Freedom::DatagramOrder, Question::Datagram, qp.datagrams - 1)
    }

    /// The oldest request, which has this number, leaves the send queue to be posted again.
    pub fn postpone(&mut self, qpn: Qpn, number: u32) {
        self.qps.get_mut(&qpn.get()).map(|qp| qp.fetches.pop_front_if(|fetch| fetch.0 == number));
    }

    /// Call it before the responder executes a request.
    pub fn arrive(&mut self, request: &Request, effects: &mut impl Effects<T>) -> Message {
        let qpn = request.dest_qpn.get();
        let Some(qp) = self.qps.get_mut(&qpn) else {
            let (queue, schedule) = (WorkQueue::Receive(u64::MAX), self.plan.schedule(0));
            return Message { queue, id: (qpn, 0), schedule, kind: Kind::Prompt };
        };
        let kind = match request.opcode {
            opcode if opcode.needs_response() => Kind::Prompt,
            opcode if opcode.is_send() => Kind::Send,
            _ => Kind::Write,
        };
        // Reads do not count, since how often they are repeated depends on timing.
        if request.offset == 0 && kind != Kind::Prompt {
            let is_new = qp.latest_psn.replace(request.psn) != Some(request.psn);
            qp.arrived += u64::from(is_new || request.transport.names_destination());
        }
        let (queue, id, schedule) = (qp.receive_queue, (qpn, qp.arrived), qp.schedule);
        if kind == Kind::Prompt {
            self.flush_queue_if(queue, effects, Batch::has_stores);
        }
        // On PCI Express, a receive's completion cannot pass a write that the adapter has accepted on
        // another QP. MPI libraries rely on that when a barrier follows their puts.
        if request.opcode.consumes_receive() {
            self.batches.flush_if(effects, |other, it| other != queue && it.has_ordered_write);
        }
        Message { queue, id, schedule, kind }
    }

    /// The adapter is about to read or change these bytes for a peer. Only the processor is shown
    /// old data: the adapter sees its own stores, whichever QP they came on.
    pub fn before_access(&mut self, bytes: Range<u64>, effects: &mut impl Effects<T>) {
        self.batches.flush_if(effects, |_, batch| batch.touches(&bytes));
    }

    /// Returns whether it keeps the store, with the bytes that `payload` gives, for later. If not, the
    /// caller makes it now.
    pub fn hold_store(
        &mut self,
        message: &Message,
        store: Store,
        payload: impl FnOnce() -> Vec<u8>,
        now: Instant,
        effects: &mut impl Effects<T>,
    ) -> bool {
        let Message { queue, id: id @ (_, place), schedule, kind } = *message;
        let (bytes, is_full) = (store.range(), self.batches.is_full());
        let is_fill = matches!(kind, Kind::Send | Kind::Fetched);
        self.batches.flush_if(effects, |other, batch| {
            is_full || other != queue && is_fill && comes_first(schedule, batch)
        });
        let is_relaxed = kind == Kind::Write
            && store.memory == Memory::Relaxed
            && schedule.has(Freedom::Placement);
        let may_pass = |batch: &Batch<T>| {
            !batch.has_stores()
                || is_relaxed
                    && batch.is_relaxed
                    && batch.completions.is_empty()
                    && !batch.touches(&bytes)
        };
        let Some(hold) = message.hold(is_relaxed).filter(|_| store.memory != Memory::Unpinned)
        else {
            self.batches.flush_if(effects, |other, batch| {
                batch.touches(&bytes) || other == queue && !may_pass(batch)
            });
            return false;
        };
        if !schedule.one_in(2, Question::JoinsEarlier, place) {
            let is_earlier =
                |batch: &Batch<T>| batch.first_message.is_some_and(|first| first != id);
            self.flush_queue_if(queue, effects, is_earlier);
        }
        let is_contested = self.batches.iter().any(|(_, batch)| batch.touches(&bytes));
        let (batch, mut data) = (self.batches.open(queue, now + hold), payload());
        // Only the first message sets the time, or a stream could keep a batch from ever being due.
        let is_first = *batch.first_message.get_or_insert(id) == id;
        if is_first {
            batch.due = batch.due.max(now + hold);
        }
        let head = store.len_before_tail();
        let shows_tail = store.ends_message
            && !is_contested
            && (head > 0 || is_first && batch.has_stores())
            && (is_fill && is_first || may_pass(batch) && is_relaxed)
            && !schedule.one_in(3, Question::ShowsTail, place);
        let kept = if shows_tail { head } else { store.len };
        if is_fill && !schedule.one_in(3, Question::Scribbles, place) {
            scribble(store, &data[..kept], effects);
        }
        if shows_tail {
            let (address, len) = (store.address + head as u64, data.len() - head);
            effects.store(Store { address, len, ends_message: true, ..store }, &mut data[head..]);
        }
        data.truncate(kept);
        batch.is_relaxed &= is_relaxed;
        batch.has_ordered_write |= kind == Kind::Write && store.memory == Memory::Ordered;
        self.batches.add_store(queue, Store { len: data.len(), ..store }, data);
        true
    }

    /// The request with this number has left the send queue. Call it for the QP's repeated reads too.
    pub fn complete_send(
        &mut self,
        number: u32,
        (entry, is_signalled): (Entry<T>, bool),
        is_unarmed: bool,
        now: Instant,
        effects: &mut impl Effects<T>,
    ) {
        let qpn = entry.completion.qpn.get();
        let Some(qp) = self.qps.get_mut(&qpn) else { return };
        qp.fetches.pop_front_if(|fetch| fetch.0 == number);
        qp.unfenced = qp.unfenced.min(qp.fetches.len());
        qp.fence.take_if(|fence| *fence == number);
        qp.repeats.finish(number, (entry, is_signalled));
        while let Some(qp) = self.qps.get_mut(&qpn)
            && let Some((entry, is_signalled)) = qp.repeats.take_ready()
        {
            qp.sends_completed += 1;
            let (queue, id, schedule) =
                (WorkQueue::Send(qpn), (qpn, qp.sends_completed), qp.schedule);
            if is_signalled || entry.completion.status != Status::Success {
                let message = Message { queue, id, schedule, kind: Kind::Fetched };
                self.complete(&message, entry, is_unarmed, now, effects);
            }
        }
    }

    /// `is_unarmed` if its CQ has a channel, and would raise no event now.
    pub fn complete_receive(
        &mut self,
        mut entry: Entry<T>,
        is_unarmed: bool,
        now: Instant,
        effects: &mut impl Effects<T>,
    ) {
        let qpn = entry.completion.qpn.get();
        let Some(qp) = self.qps.get_mut(&qpn) else {
            scramble(self.plan.schedule(0), entry.completion.wr_id, &mut entry.completion);
            return effects.complete(entry);
        };
        qp.receives_completed += 1;
        let (queue, id, schedule) = (qp.receive_queue, (qpn, qp.receives_completed), qp.schedule);
        let message = Message { queue, id, schedule, kind: Kind::Send };
        self.complete(&message, entry, is_unarmed, now, effects);
    }

    fn complete(
        &mut self,
        &Message { queue, id: (_, place), schedule, kind }: &Message,
        mut entry: Entry<T>,
        is_unarmed: bool,
        now: Instant,
        effects: &mut impl Effects<T>,
    ) {
        // A sender's completion says nothing of a receive that has a CQ of its own.
        let is_apart = |other, it: &Batch<T>| {
            matches!((queue, other), (WorkQueue::Send(_), WorkQueue::Receive(_)))
                && it.has_stores()
                && it.completions.iter().all(|held| held.cq != entry.cq)
        };
        self.batches.flush_if(effects, |other, it| {
            other != queue && comes_first(schedule, it) && !is_apart(other, it)
        });
        if entry.completion.status != Status::Success {
            // Programs take a failure as the end of the QP's work, so nothing of that comes later.
            self.release(entry.completion.qpn, effects);
            scramble(schedule, place, &mut entry.completion);
            return effects.complete(entry);
        }
        let question = match kind {
            Kind::Send => Question::ReceiveCompletion,
            _ => Question::SendCompletion,
        };
        // It takes luck as well to lose a wake-up, so this hold gets two chances.
        let unarmed = [Question::UnarmedCompletion, question]
            .map(|it| schedule.hold_for(Freedom::Events, it, place));
        let hold = schedule
            .hold_for(Freedom::CqOrder, question, place)
            .max(unarmed[0].max(unarmed[1]).filter(|_| is_unarmed));
        if hold.is_some() || self.batches.get(queue).is_some() {
            self.batches.open(queue, now + hold.unwrap_or_default()).completions.push(entry);
        } else {
            effects.complete(entry);
        }
    }

    fn flush_queue_if(
        &mut self,
        queue: WorkQueue,
        effects: &mut impl Effects<T>,
        condition: impl FnOnce(&Batch<T>) -> bool,
    ) {
        if self.batches.get(queue).is_some_and(condition) {
            self.batches.flush(queue, effects);
        }
    }
}

/// Leaves noise where `data` is going to be. A byte that already has its value keeps it, since programs
/// that send and receive the same bytes in one buffer come to no harm on any adapter.
fn scribble<T>(store: Store, data: &[u8], effects: &mut impl Effects<T>) {
    let mut noise = vec![0; data.len()];
    effects.load(store.key, store.address, &mut noise);
    // This has no branch, which Memcheck would report for a buffer that is not initialised.
    noise.iter_mut().zip(data).for_each(|(old, new)| *old = new ^ (*old ^ new).wrapping_mul(0xa7));
    effects.store(Store { len: data.len(), ends_message: false, ..store }, &mut noise);
}

/// Whether another work queue's batch must take effect before this QP's next completion.
fn comes_first<T>(schedule: Schedule, batch: &Batch<T>) -> bool {
    !schedule.freedoms.is_empty()
        && !schedule.has(Freedom::CqOrder)
        && !batch.completions.is_empty()
}
