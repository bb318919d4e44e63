//! Two processes in plain memory. They attach the scheduler to the engine as the device does.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use softverbs_chaos::{Effects, Entry, Memory, Message, Plan, Scheduler, Store};
use softverbs_engine::packets::SequencerHost;
use softverbs_engine::requester::{Fragment, NotSent, RequesterHost, Sent, Work};
use softverbs_engine::responder::{self, CopyFailure, Location, ResponderHost};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Pkey, Psn, Qpn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::region::{Access, Region};
use softverbs_proto::responder::{Refusal, Request, Resources, Responder};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::{Completion, Sge, Status, WordOperation};
use softverbs_wire::framing::datagram_request;
use softverbs_wire::packet::Headers;

const KEY: Key = Key(1);
const RIGHTS: Access = Access::REMOTE.union(Access::LOCAL_WRITE);
const WORDS: usize = 16;

pub fn bytes_of(word: u64) -> [AtomicU8; 8] {
    word.to_ne_bytes().map(AtomicU8::new)
}

pub fn word_of(bytes: &[AtomicU8]) -> u64 {
    bytes.first_chunk().map_or(0, |it: &[_; 8]| {
        u64::from_ne_bytes(it.each_ref().map(|it| it.load(Ordering::Relaxed)))
    })
}

fn put(to: &[AtomicU8], word: u64) {
    to.iter().zip(word.to_ne_bytes()).for_each(|(to, byte)| to.store(byte, Ordering::Relaxed));
}

/// Both ends of a connection have this number.
pub fn qpn(qp: usize) -> Qpn {
    Qpn::new(qp as u32 + 2)
}

/// What a process's processor can see.
#[derive(Default)]
pub struct Visible {
    pub words: [u64; WORDS],
    pub completions: VecDeque<Completion>,
}

impl Effects<()> for Visible {
    fn load(&mut self, _: Key, address: u64, bytes: &mut [u8]) {
        let word = self.words[address as usize / 8].to_ne_bytes();
        bytes.iter_mut().zip(word).for_each(|(to, from)| *to = from);
    }

    fn store(&mut self, Store { address, .. }: Store, bytes: &mut [u8]) {
        bytes
            .first_chunk()
            .into_iter()
            .for_each(|word| self.words[address as usize / 8] = u64::from_ne_bytes(*word));
    }

    fn complete(&mut self, entry: Entry<()>) {
        self.completions.push_back(entry.completion);
    }
}

pub struct Process {
    pub scheduler: Scheduler<()>,
    pub visible: Visible,
    pub now: Instant,
}

impl Process {
    pub fn new(plan: Plan, now: Instant) -> Self {
        let mut scheduler = Scheduler::new(plan);
        (0..2).for_each(|qp| scheduler.add_qp(qpn(qp), qp, qp as u64));
        Self { scheduler, visible: Visible::default(), now }
    }

    fn store(&mut self, message: &Message, address: u64, word: u64) {
        let (memory, receiver) = (Memory::Ordered, None);
        let store = Store { key: KEY, address, len: 8, ends_message: true, memory, receiver };
        let bytes = || word.to_ne_bytes().to_vec();
        if !self.scheduler.hold_store(message, store, bytes, self.now, &mut self.visible) {
            self.visible.words[address as usize / 8] = word;
        }
    }

    fn load(&mut self, address: u64) -> &mut u64 {
        self.scheduler.before_access(address..address + 8, &mut self.visible);
        &mut self.visible.words[address as usize / 8]
    }
}

/// Its addresses count words.
#[derive(Clone, Copy)]
pub struct Wqe {
    pub wr_id: u64,
    pub work: Work,
    pub local: usize,
    pub remote: usize,
    /// What an atomic adds, or the data if that was read at the post.
    pub own_data: Option<u64>,
}

#[derive(Default)]
pub struct SendQueue {
    pub wqes: VecDeque<Wqe>,
    pub completed: u32,
}

pub struct Initiator<'a> {
    pub process: &'a mut Process,
    pub attr: QpAttr,
    pub queue: &'a mut SendQueue,
    /// Each request that leaves, with its word of data.
    pub sent: &'a mut Vec<(Request, u64)>,
}

impl RequesterHost for Initiator<'_> {
    fn attr(&self) -> &QpAttr {
        &self.attr
    }

    fn work(&self, place: usize) -> Option<Work> {
        self.queue.wqes.get(place).map(|wqe| wqe.work)
    }

    fn complete(&mut self, status: Status) {
        let (Wqe { wr_id, .. }, Process { scheduler, visible, now }) =
            (self.queue.wqes.pop_front().unwrap(), &mut *self.process);
        let completion =
            Completion { wr_id, status, qpn: self.attr.dest_qpn, ..Completion::default() };
        scheduler.complete_send(
            self.queue.completed,
            (Entry { completion, cq: 0, token: () }, true),
            false,
            *now,
            visible,
        );
        self.queue.completed += 1;
    }

    fn remove_silent(&mut self, _: u32) -> u32 {
        0
    }

    fn execute_locally(&mut self, _: &Fragment) -> Result<(), NotSent> {
        unreachable!("no program binds a window");
    }

    fn scatter(&mut self, _: u32, data: &[AtomicU8]) -> Result<(), Status> {
        let message = self.process.scheduler.fetched(self.attr.dest_qpn, self.queue.completed);
        self.process.store(&message, 8 * self.queue.wqes[0].local as u64, word_of(data));
        Ok(())
    }

    fn send(&mut self, &Fragment { work, place, psn, .. }: &Fragment) -> Result<Sent, NotSent> {
        let (Process { scheduler, visible, .. }, qpn, wqe) =
            (&mut *self.process, self.attr.dest_qpn, self.queue.wqes[place]);
        if !scheduler.may_send(qpn, self.queue.completed + place as u32, work.is_fenced, visible) {
            return Err(NotSent::Held);
        }
        let request = Request {
            transport: Transport::Rc,
            opcode: work.opcode,
            has_grh: false,
            mtu: self.attr.path_mtu,
            src_qpn: qpn,
            dest_qpn: qpn,
            psn,
            len: 8,
            total: 8,
            key: KEY.0,
            va: 8 * wqe.remote as u64,
            ..datagram_request(&Headers::default(), 0)
        };
        self.sent.push((request, wqe.own_data.unwrap_or(visible.words[wqe.local])));
        Ok(Sent::AwaitsResponse)
    }

    fn recall(&mut self) {
        unreachable!("nothing is lost or refused");
    }

    fn now(&mut self) -> Instant {
        self.process.now
    }

    /// Every response comes long before its timeout.
    fn set_timer(&mut self, _: Instant, _: bool) {}

    fn note_retry(&mut self, _: &Fragment, _: RetryReason, _: Duration) {}

    fn note_resend(&mut self) {}
}

#[derive(Default)]
pub struct TargetQp {
    pub expected_psn: Psn,
    /// The word that each posted receive has, which is also its `wr_id`.
    pub receives: VecDeque<u64>,
}

pub struct Target<'a> {
    pub process: &'a mut Process,
    pub attr: QpAttr,
    pub qp: &'a mut TargetQp,
    /// Each packet that leaves, with its word of data.
    pub sent: &'a mut Vec<(Headers, u64)>,
}

/// The target, held for one request.
struct Held<'a>(RefCell<(&'a mut Process, &'a mut TargetQp)>, Message);

impl Target<'_> {
    fn hold(&mut self, request: &Request) -> (Held<'_>, Responder) {
        let qp = Responder {
            transport: Transport::Rc,
            state: QpState::Rts,
            adapter: 0,
            pkey: Pkey::DEFAULT,
            pd: PdId(0),
            access: RIGHTS,
            max_dest_rd_atomic: self.attr.max_rd_atomic,
            mtu: self.attr.path_mtu,
            qkey: 0,
            peer: self.attr.dest_qpn,
            expected_psn: self.qp.expected_psn,
        };
        let message = self.process.scheduler.arrive(request, &mut self.process.visible);
        (Held(RefCell::new((self.process, self.qp)), message), qp)
    }
}

impl SequencerHost for Target<'_> {
    fn expected_psn(&self) -> Psn {
        self.qp.expected_psn
    }

    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        let (mut held, qp) = self.hold(request);
        responder::execute(&mut held, &qp, request, payload).unwrap();
        Ok(())
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        let ((mut held, qp), payload) = (self.hold(request), bytes_of(0));
        responder::read(&mut held, &qp, request, &payload).unwrap();
        self.sent.push((*headers, word_of(&payload)));
        Ok(())
    }

    fn allows(&mut self, _: &Request) -> bool {
        unreachable!("no packet comes twice");
    }

    fn refuse(&mut self, _: &Request, refusal: Refusal) {
        panic!("{refusal:?}");
    }

    fn send(&mut self, headers: &Headers) {
        self.sent.push((*headers, 0));
    }
}

impl Resources for Held<'_> {
    fn region(&self, _: Key) -> Option<Region> {
        Region::new(PdId(0), 0, 8 * WORDS as u64, 0, RIGHTS).ok()
    }

    fn receive(&mut self) -> Option<u64> {
        Some(8)
    }
}

impl ResponderHost for Held<'_> {
    fn receive_buffers(&self) -> Option<(impl Iterator<Item = Sge>, PdId)> {
        Some((
            [Sge { addr: 8 * self.0.borrow().1.receives[0], length: 8, lkey: KEY }].into_iter(),
            PdId(0),
        ))
    }

    fn load(&self, from: Location, to: &[AtomicU8]) -> Result<(), CopyFailure> {
        put(to, *self.0.borrow_mut().0.load(from.address));
        Ok(())
    }

    fn store(&self, to: Location, from: &[AtomicU8], _: bool) -> Result<(), CopyFailure> {
        self.0.borrow_mut().0.store(&self.1, to.address, word_of(from));
        Ok(())
    }

    fn modify(
        &self,
        at: Location,
        _: WordOperation,
        operands: &[AtomicU8],
    ) -> Result<(), CopyFailure> {
        let process = &mut self.0.borrow_mut().0;
        let word = process.load(at.address);
        put(operands, std::mem::replace(word, *word + word_of(operands)));
        Ok(())
    }

    fn expect(&self, psn: Psn) {
        self.0.borrow_mut().1.expected_psn = psn;
    }

    fn invalidate(&self, _: Key) {
        unreachable!("no program invalidates a key");
    }

    fn complete_receive(&self, request: &Request, status: Status) {
        let (Process { scheduler, visible, now }, qp) = &mut *self.0.borrow_mut();
        if let Some(wr_id) = qp.receives.pop_front_if(|_| request.opcode.is_send()) {
            let completion = Completion { wr_id, ..request.completion(status) };
            scheduler.complete_receive(
                Entry { completion, cq: 0, token: () },
                false,
                *now,
                visible,
            );
        }
    }

    fn fail(&self, _: Option<EventKind>) {
        unreachable!("nothing is refused");
    }
}
