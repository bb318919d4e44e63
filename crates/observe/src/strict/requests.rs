//! Follows all of a process's requests until their completions are polled, to find its races.
//!
//! A program also knows that a request is over when a reply has come, and may then reuse its buffers.
//! So a request counts as over once anything has arrived at its QP, or any receive has been polled.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use softverbs_os::call_site::CallSite;
use softverbs_os::checkers::{self, Checker, Mark};
use softverbs_os::memory::{PageMap, Release};
use softverbs_os::pinned::freed;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::work::{
    Completion, CompletionOpcode, Opcode, Payload, SendFlags, Sge, Status, precedes,
};
use softverbs_shm::chunks::Extent;

use super::buffers::{Buffer, checksum, released_by};
use super::checks::PostedSend;
use super::orphans::{copied_orphaned_pages, used_orphaned_pages};
use super::outstanding::{Cure, Outstanding};
use super::overlaps::{Overlaps, RequestId, Space, Use};
use super::report::report_at;
use crate::Regions;
use crate::log::{Finding, Log};

/// A request of a send queue.
struct Send {
    request: Outstanding,
    number: u32,
    is_signalled: bool,
    /// The bytes that it reads and writes. Empty without `--strict`.
    uses: Vec<Use>,
    /// Of its source buffers, unless another request is expected to change those.
    checksum: Option<u32>,
    /// Its QP's `arrivals` and the process's `receives_polled` at its post. A request for its own
    /// QP is no reply to itself, so for that only a second receive counts.
    before_reply: (u64, u64),
    /// On the buffers that it fills.
    marks: Vec<Mark>,
}

#[derive(Default)]
struct SendQueue {
    sends: VecDeque<Send>,
    /// The number of the latest fenced request, while that is outstanding.
    fence: Option<u32>,
    arrivals: u64,
    /// A completion ends only its own request.
    is_unordered: bool,
}

impl SendQueue {
    fn get_mut(&mut self, number: u32) -> Option<&mut Send> {
        let order = |send: &Send| send.number.wrapping_sub(number).cast_signed().cmp(&0);
        self.sends.binary_search_by(order).ok().map(|at| &mut self.sends[at])
    }
}

#[derive(Default)]
struct ReceiveQueue {
    receives: VecDeque<(Outstanding, Vec<Mark>)>,
    /// The key of a region that was deregistered under a receive. Many programs do that just before
    /// they destroy the queue, so it is reported only if they go on.
    deregistered: Option<Key>,
    /// The QPs of the receives that a completion counter has ended, and that are yet to be polled.
    counted: VecDeque<Qpn>,
}

impl ReceiveQueue {
    fn report_deregistered(&mut self, log: &Log) {
        if let Some(key) = self.deregistered.take()
            && let Some((receive, _)) = self.receives.iter().find(|(it, _)| it.uses_key(key))
        {
            receive.report_deregistered(log, key);
        }
    }

    fn end_receive(&mut self, log: &Log, completion: &Completion) {
        if completion.status != Status::Flushed {
            self.report_deregistered(log);
        }
        let at = self.receives.iter().position(|(it, _)| it.wr_id == completion.wr_id);
        if let Some((receive, _)) = at.and_then(|at| self.receives.remove(at))
            && completion.status == Status::Success
            && completion.opcode != CompletionOpcode::ReceiveWriteWithImm
            && receive.has_free_buffer()
        {
            receive.report_free_buffer(log);
        }
    }
}

#[derive(Default)]
struct State {
    send_queues: HashMap<Qpn, SendQueue>,
    receive_queues: HashMap<Extent, ReceiveQueue>,
    overlaps: Overlaps,
    /// On source buffers, with the numbers of their requests. They end early, with any reply.
    source_marks: HashMap<Qpn, VecDeque<(u32, Vec<Mark>)>>,
    receives_polled: u64,
}

pub struct Requests {
    log: Arc<Log>,
    regions: Arc<dyn Regions>,
    state: Lock<State>,
}

impl Requests {
    /// `None` without `--strict` and without a memory checker.
    pub fn new(log: &Arc<Log>, regions: Arc<dyn Regions>) -> Option<Arc<Self>> {
        if log.settings.strict {
            freed::watch();
        }
        let is_needed = log.settings.strict || Checker::present().is_some() && !log.settings.real;
        is_needed.then(|| Arc::new(Self { log: log.clone(), regions, state: Lock::default() }))
    }

    fn is_strict(&self) -> bool {
        self.log.settings.strict
    }

    /// A real provider may copy to and from the buffers itself, which a checker would then report.
    fn marks(&self, request: &Outstanding) -> Vec<Mark> {
        if self.log.settings.real { Vec::new() } else { request.marks() }
    }

    /// A real adapter's copies cannot be seen, so its requests are checked when they are posted.
    fn check_pages(&self, request: &Outstanding) {
        for buffer in request.buffers.iter().filter(|_| self.log.settings.real) {
            if let Some(release) = released_by(&*self.regions, buffer) {
                let place = || request.place();
                used_orphaned_pages(&self.log, &*self.regions, buffer.key, release, Some(&place));
            }
        }
    }

    pub fn send_posted(&self, posted: &PostedSend<'_>) {
        let PostedSend { qpn, number, wr_id, opcode, flags, payload, .. } = *posted;
        let (log, fills) = (&*self.log, opcode.returns_data());
        let sges = if let Payload::Registered(sges) = payload { sges } else { &[] };
        // This comes first, since our own allocations may take the memory that the program has freed.
        let is_free =
            |sge: &Sge| freed::is_free(&(sge.addr..sge.addr.saturating_add(sge.length.into())));
        let has_free_buffer = sges.iter().any(is_free);
        let (buffers, site) =
            (Buffer::all_of(&*self.regions, sges), self.is_strict().then(CallSite::here));
        let request = Outstanding { opcode: Some(opcode), qpn: Some(qpn), wr_id, buffers, site };
        if has_free_buffer && !request.buffers.is_empty() {
            request.report_free_buffer(log);
        }
        self.check_pages(&request);
        let is_checked = self.is_strict() && !fills;
        let checksum = is_checked.then(|| checksum(&*self.regions, &request.buffers)).flatten();
        let (is_signalled, uses) = (flags.contains(SendFlags::SIGNALED), Vec::new());
        let marks = if fills { self.marks(&request) } else { Vec::new() };

        let state = &mut *self.state.lock();
        let queue = state.send_queues.entry(qpn).or_default();
        queue.is_unordered = posted.is_unordered;
        queue.fence = flags.contains(SendFlags::FENCE).then_some(number).or(queue.fence);
        let before_reply = if posted.dest_qpn == qpn {
            (u64::MAX, state.receives_polled + 1)
        } else {
            (queue.arrivals, state.receives_polled)
        };
        let mut send = Send { request, number, is_signalled, uses, checksum, before_reply, marks };
        if self.is_strict() {
            state.add_uses(log, &mut send, posted);
        }
        let marks = if is_checked { self.marks(&send.request) } else { Vec::new() };
        if !marks.is_empty() {
            state.source_marks.entry(qpn).or_default().push_back((number, marks));
        }
        state.send_queues.entry(qpn).or_default().sends.push_back(send);
    }

    /// The QP's requests from this number on have been taken back.
    pub fn sends_withdrawn(&self, qpn: Qpn, first: u32) {
        self.state.lock().end_sends(qpn, |number| !precedes(number, first), |_, _| {});
    }

    /// The program polls a completion that ends its QP's requests before the one numbered `upto`.
    pub fn sends_polled(&self, completion: &Completion, upto: u32) {
        let log = &*self.log;
        let check = |state: &State, send: Send| {
            let has_reply = state.has_reply(completion.qpn, &send);
            if has_reply || completion.status != Status::Success {
                return;
            } else if send.request.has_free_buffer() {
                return send.request.report_free_buffer(log);
            }
            let now = || checksum(&*self.regions, &send.request.buffers);
            let has_changed =
                send.checksum.is_some_and(|then| now().is_some_and(|now| now != then));
            if has_changed && !(log.settings.real && state.receives_into(&send.request)) {
                send.request.report_changed(log);
            }
        };
        let (state, qpn) = (&mut *self.state.lock(), completion.qpn);
        match state.send_queues.get_mut(&qpn).filter(|queue| queue.is_unordered) {
            Some(SendQueue { sends, .. }) => {
                let at = sends.iter().position(|send| send.request.wr_id == completion.wr_id);
                let Some(send) = at.and_then(|at| sends.remove(at)) else { return };
                let ended = send.number;
                sends.push_front(send);
                state.end_sends(qpn, |number| number == ended, check);
            }
            None => state.end_sends(qpn, |number| precedes(number, upto), check),
        }
    }

    /// Call it before the post. `qpn` is `None` for an SRQ.
    pub fn receive_posted(&self, queue: Extent, qpn: Option<Qpn>, wr_id: u64, sges: &[Sge]) {
        if self.is_strict() {
            let (buffers, site) = (Buffer::all_of(&*self.regions, sges), Some(CallSite::here()));
            let receive = Outstanding { opcode: None, qpn, wr_id, buffers, site };
            self.check_pages(&receive);
            let (marks, state) = (self.marks(&receive), &mut *self.state.lock());
            let queue = state.receive_queues.entry(queue).or_default();
            queue.report_deregistered(&self.log);
            queue.receives.push_back((receive, marks));
        }
    }

    /// The latest receive with this `wr_id` was refused after all.
    pub fn receive_withdrawn(&self, queue: Extent, wr_id: u64) {
        if let Some(ReceiveQueue { receives, .. }) =
            self.state.lock().receive_queues.get_mut(&queue)
        {
            receives.iter().rposition(|(it, _)| it.wr_id == wr_id).map(|at| receives.remove(at));
        }
    }

    /// A completion counter is about to count the receive. The program may poll it too.
    pub fn receive_counted(&self, queue: Extent, completion: &Completion) {
        if let Some(queue) = self.state.lock().note_received(queue) {
            queue.end_receive(&self.log, completion);
            queue.counted.push_back(completion.qpn);
        }
    }

    pub fn receive_polled(&self, queue: Extent, completion: &Completion) {
        let state = &mut *self.state.lock();
        let Some(queue) = state.note_received(queue) else { return };
        // Receives are told apart by `wr_id`, so ending one twice could end a later one.
        match queue.counted.iter().position(|&qpn| qpn == completion.qpn) {
            Some(at) => _ = queue.counted.remove(at),
            None => queue.end_receive(&self.log, completion),
        }
    }

    /// The program has polled a receive of another adapter, which may be a reply too.
    pub fn received_elsewhere(&self) {
        self.state.lock().receives_polled += 1;
    }

    /// A request of a peer is about to be executed on the QP. A send comes with the QP's receive queue.
    pub fn arriving(&self, qpn: Qpn, receives: Option<Extent>) {
        let state = &mut *self.state.lock();
        if let Some(queue) = receives.and_then(|queue| state.receive_queues.get_mut(&queue)) {
            queue.report_deregistered(&self.log);
        }
        state.source_marks.remove(&qpn);
        state.send_queues.get_mut(&qpn).into_iter().for_each(|queue| queue.arrivals += 1);
    }

    /// The QP has been reset or is in the error state, so the adapter is done with all of its requests.
    pub fn stopped(&self, qpn: Qpn, receives: Extent) {
        let state = &mut *self.state.lock();
        state.end_sends(qpn, |_| true, |_, _| {});
        state.send_queues.remove(&qpn);
        // An SRQ's receives stay. So does the list of those that are counted, until they are polled.
        if let Some(queue) = state.receive_queues.get_mut(&receives) {
            queue.receives.retain(|(it, _)| it.qpn.is_none());
            if queue.receives.is_empty() && queue.counted.is_empty() {
                state.receive_queues.remove(&receives);
            }
        }
    }

    pub fn srq_destroyed(&self, queue: Extent) {
        self.state.lock().receive_queues.remove(&queue);
    }

    /// `has_ended` tells whether the adapter is done with a request. The program cannot know that, but
    /// for an unsignalled request it may have learnt so outside of RDMA.
    pub fn deregistering(&self, key: Key, has_ended: impl Fn(RequestId) -> bool) {
        let mut suspects = Vec::new();
        {
            let State { send_queues, receive_queues, source_marks, receives_polled, .. } =
                &mut *self.state.lock();
            for (&qpn, SendQueue { sends, arrivals, .. }) in send_queues {
                for send in sends.iter_mut().filter(|send| send.request.uses_key(key)) {
                    send.marks.clear();
                    source_marks.remove(&qpn);
                    if self.is_strict() && !send.has_reply(*arrivals, *receives_polled) {
                        suspects.push(((qpn, send.number), send.is_signalled));
                    }
                }
            }
            for ReceiveQueue { receives, deregistered, .. } in receive_queues.values_mut() {
                for (_, marks) in receives.iter_mut().filter(|(receive, _)| receive.uses_key(key)) {
                    (*deregistered, *marks) = (Some(key), Vec::new());
                }
            }
        }
        // `has_ended` takes a QP's lock, which comes before ours.
        if let Some(((qpn, number), _)) =
            suspects.into_iter().find(|&(id, is_signalled)| is_signalled || !has_ended(id))
            && let Some(send) =
                self.state.lock().send_queues.get_mut(&qpn).and_then(|it| it.get_mut(number))
        {
            send.request.report_deregistered(&self.log, key);
        }
    }

    /// The process is about to end, perhaps from a signal handler.
    pub fn finish(&self) {
        if let Some(mut state) = self.state.try_lock() {
            state
                .receive_queues
                .values_mut()
                .for_each(|queue| queue.report_deregistered(&self.log));
        }
    }

    /// Where the request was posted that has this completion.
    pub fn place_of(&self, completion: &Completion) -> Option<String> {
        let state = self.state.lock();
        let is_it = |it: &&Outstanding| {
            it.wr_id == completion.wr_id
                && it.qpn.is_none_or(|qpn| qpn == completion.qpn)
                && it.opcode.is_none_or(|opcode| opcode.completion() == completion.opcode)
        };
        state.all().find(is_it)?.place()
    }

    /// Where the oldest receive was posted that has orphaned pages of the region with this key.
    pub fn place_of_orphaned_receive(&self, key: Key) -> Option<String> {
        let is_orphaned = |it: &Buffer| it.key == key && released_by(&*self.regions, it).is_some();
        let is_it = |it: &&Outstanding| it.opcode.is_none() && it.buffers.iter().any(is_orphaned);
        self.state.lock().all().find(is_it)?.place()
    }

    /// Runs `copy`, in which the adapter reads or writes `len` bytes of the region with this key. That
    /// gets the region's pages, and a function to call if it finds them orphaned.
    pub fn check_copy<T>(
        &self,
        (key, receiver): (Key, Option<Qpn>),
        (address, len): (u64, usize),
        writes: bool,
        copy: impl FnOnce(&PageMap, &dyn Fn(Release)) -> T,
    ) -> T {
        let (log, bytes) = (&*self.log, address..address + len as u64);
        if freed::is_free(&bytes) {
            self.report_free_bytes(key, &bytes);
        }
        let explain = || {
            let why =
                "a request has reached memory that is not allocated, as this report shows".into();
            Finding { topic: "unallocated", what: String::new(), why }.tell(log);
        };
        let release = Cell::new(None);
        let copy = || copy(log.segment.page_map(key), &|call| release.set(Some(call)));
        let result = checkers::access(bytes.clone(), writes, explain, copy);
        if let Some(release) = release.get() {
            let place = || self.state.lock().all().find(|it| it.uses_bytes(&bytes))?.place();
            copied_orphaned_pages(log, &log.segment, (key, receiver), release, Some(&place));
        }
        result
    }

    fn report_free_bytes(&self, key: Key, bytes: &Range<u64>) {
        if let Some(request) = self.state.lock().all().find(|it| it.uses_bytes(bytes)) {
            return request.report_free_buffer(&self.log);
        }
        let why = format!(
            "the memory at {:#x} has been passed to free, and is not allocated again; deregister memory \
             before freeing it, or keep it while a peer may use its key",
            bytes.start
        );
        report_at(&self.log, format!("a peer's request used key {:#x}", key.0), why, || None);
    }
}

impl Send {
    /// Whether something has come since its post that may be a reply to it.
    fn has_reply(&self, arrivals: u64, receives_polled: u64) -> bool {
        arrivals > self.before_reply.0 || receives_polled > self.before_reply.1
    }
}

impl State {
    fn all(&self) -> impl Iterator<Item = &Outstanding> {
        let sends =
            self.send_queues.values().flat_map(|queue| &queue.sends).map(|send| &send.request);
        sends
            .chain(self.receive_queues.values().flat_map(|queue| &queue.receives).map(|(it, _)| it))
    }

    /// The program can know of a receive of this queue, which may be the reply to any request.
    fn note_received(&mut self, queue: Extent) -> Option<&mut ReceiveQueue> {
        self.receives_polled += 1;
        self.source_marks.clear();
        self.receive_queues.get_mut(&queue)
    }

    /// Removes the QP's oldest or latest requests while `ends` holds for their numbers. `each` gets them.
    fn end_sends(&mut self, qpn: Qpn, ends: impl Fn(u32) -> bool, each: impl Fn(&Self, Send)) {
        if let Some(marks) = self.source_marks.get_mut(&qpn) {
            marks.retain(|(number, _)| !ends(*number));
        }
        let Some(SendQueue { fence, .. }) = self.send_queues.get_mut(&qpn) else {
            return;
        };
        fence.take_if(|fence| ends(*fence));
        let ends = |send: &mut Send| ends(send.number);
        while let Some(SendQueue { sends, .. }) = self.send_queues.get_mut(&qpn)
            && let Some(send) = sends.pop_front_if(ends).or_else(|| sends.pop_back_if(ends))
        {
            send.uses.iter().for_each(|used| self.overlaps.remove(used, (qpn, send.number)));
            each(self, send);
        }
    }

    fn has_reply(&self, qpn: Qpn, send: &Send) -> bool {
        let arrivals = self.send_queues.get(&qpn).map_or(0, |queue| queue.arrivals);
        send.has_reply(arrivals, self.receives_polled)
    }

    /// Whether a posted receive has bytes of the request's buffers. On a real adapter, a reply may
    /// have filled those before its completion is polled.
    fn receives_into(&self, request: &Outstanding) -> bool {
        let mut receives = self.receive_queues.values().flat_map(|queue| &queue.receives);
        receives.any(|(receive, _)| request.buffers.iter().any(|it| receive.uses_bytes(&it.bytes)))
    }

    /// Reports the outstanding requests that the new one races with, and then enters its own uses.
    fn add_uses(&mut self, log: &Log, send: &mut Send, posted: &PostedSend<'_>) {
        let PostedSend { qpn, number, opcode, payload, remote, .. } = *posted;
        let local = |bytes| Use { space: Space::Local, bytes, writes: opcode.returns_data() };
        send.uses.extend(send.request.buffers.iter().map(|buffer| local(buffer.bytes.clone())));
        send.uses.extend(
            remote.filter(|it| it.len > 0).map(|it| Use::remote(it, opcode != Opcode::Read)),
        );
        let pieces = if let Payload::Inline(pieces) = payload { pieces } else { &[] };
        let inline =
            pieces.iter().filter(|piece| !piece.is_empty()).map(|piece| piece.as_ptr_range());
        let inline: Vec<_> =
            inline.map(|range| local(range.start as u64..range.end as u64)).collect();

        let mut is_reported = false;
        for (used, is_inline) in
            send.uses.iter().map(|it| (it, false)).chain(inline.iter().map(|it| (it, true)))
        {
            for (other_qpn, other_number) in self.overlaps.conflicts(used) {
                let Some(queue) = self.send_queues.get_mut(&other_qpn) else { continue };
                let (arrivals, is_fenced) =
                    (queue.arrivals, queue.fence.is_some_and(|it| precedes(other_number, it)));
                let Some(earlier) = queue.get_mut(other_number) else { continue };
                let first = earlier.request.opcode.unwrap_or(opcode);
                if used.space == Space::Local {
                    // One of the two changes the other's buffer, which is no store of the program's.
                    (earlier.checksum, send.checksum) = (None, None);
                }
                let cure = match used.space {
                    Space::Remote { .. } if first.is_atomic() && opcode.is_atomic() => None,
                    _ if other_qpn != qpn => {
                        (!earlier.has_reply(arrivals, self.receives_polled)).then_some(Cure::OneQp)
                    }
                    _ if posted.is_unordered => (!earlier
                        .has_reply(arrivals, self.receives_polled))
                    .then_some(Cure::Completion),
                    // A QP keeps all other orders.
                    _ if !first.returns_data() => None,
                    Space::Local if is_inline => Some(Cure::CompletionBeforePost),
                    _ if is_fenced => None,
                    Space::Local => (!opcode.returns_data()).then_some(Cure::Fence),
                    Space::Remote { .. } => used.writes.then_some(Cure::Fence),
                };
                if let Some(cure) = cure.filter(|_| !std::mem::replace(&mut is_reported, true)) {
                    send.request.report_race(
                        log,
                        &earlier.request,
                        (used.space, used.bytes.start),
                        cure,
                    );
                }
            }
        }
        send.uses.iter().for_each(|used| self.overlaps.insert(used, (qpn, number)));
    }
}
