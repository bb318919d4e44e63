//! A responder's host in plain memory: one region, and receives of one size.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_engine::packets::SequencerHost;
use softverbs_engine::responder::{self, CopyFailure, Location, NotExecuted, ResponderHost};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Pkey, Psn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::region::{Access, Region};
use softverbs_proto::responder::{Refusal, Request, Resources, Responder};
use softverbs_proto::work::{Sge, Status, WordOperation};
use softverbs_wire::packet::Headers;

pub const KEY: u32 = 0x1234;
/// The address of the region's first byte.
pub const BASE: u64 = 0x1000;
pub const REGION_LEN: usize = 1 << 16;
pub const RIGHTS: Access = Access::REMOTE.union(Access::LOCAL_WRITE).union(Access::FLUSH_GLOBAL);
/// The key of the buffer that every receive has.
const RECEIVE_KEY: Key = Key(0x77);

pub fn shared(bytes: &[u8]) -> Vec<AtomicU8> {
    bytes.iter().copied().map(AtomicU8::new).collect()
}

pub fn plain(bytes: &[AtomicU8]) -> Vec<u8> {
    bytes.iter().map(|byte| byte.load(Ordering::Relaxed)).collect()
}

pub fn fill(to: &[AtomicU8], from: &[u8]) {
    to.iter().zip(from).for_each(|(to, &from)| to.store(from, Ordering::Relaxed));
}

pub struct Target {
    /// That of its initiator.
    pub transport: Transport,
    pub attr: QpAttr,
    pub memory: Vec<u8>,
    /// How many receives are posted.
    pub receives: u32,
    filling: Vec<u8>,
    expected_psn: Psn,
    /// The bytes and the immediate of each completed receive.
    pub received: Vec<(Vec<u8>, u32)>,
    pub sent: Vec<(Headers, Vec<u8>)>,
}

/// The target, held for one request.
struct Held<'a> {
    target: RefCell<&'a mut Target>,
    has_receive: Cell<bool>,
}

impl Target {
    pub fn new(transport: Transport, attr: QpAttr, receives: u32) -> Self {
        Self {
            transport,
            attr,
            memory: vec![0; REGION_LEN],
            receives,
            filling: vec![0; REGION_LEN],
            expected_psn: attr.sq_psn,
            received: Vec::new(),
            sent: Vec::new(),
        }
    }

    fn hold(&mut self) -> (Held<'_>, Responder) {
        let qp = Responder {
            transport: self.transport.counterpart(),
            state: self.attr.state,
            adapter: 0,
            pkey: Pkey::DEFAULT,
            pd: PdId(0),
            access: RIGHTS,
            max_dest_rd_atomic: 16,
            mtu: self.attr.path_mtu,
            qkey: 0,
            peer: self.attr.dest_qpn,
            expected_psn: self.expected_psn,
        };
        (Held { target: RefCell::new(self), has_receive: Cell::new(false) }, qp)
    }
}

impl Held<'_> {
    fn with_bytes<T>(&self, at: Location, len: usize, action: impl FnOnce(&mut [u8]) -> T) -> T {
        let target = &mut **self.target.borrow_mut();
        let memory = if at.key == RECEIVE_KEY { &mut target.filling } else { &mut target.memory };
        action(&mut memory[at.address as usize..][..len])
    }

    fn conclude(&self, request: &Request, outcome: Result<(), NotExecuted>) -> Result<(), Refusal> {
        outcome.map_err(|cause| {
            let NotExecuted::Refused(refusal) = cause else { panic!("this host is never busy") };
            responder::refuse(self, request, refusal);
            refusal
        })
    }
}

impl Resources for Held<'_> {
    fn region(&self, key: Key) -> Option<Region> {
        let region = Region::new(PdId(0), 0, REGION_LEN as u64, BASE, RIGHTS);
        region.ok().filter(|_| key.0 == KEY || key == RECEIVE_KEY)
    }

    fn receive(&mut self) -> Option<u64> {
        self.has_receive.set(self.target.borrow().receives > 0);
        self.has_receive.get().then_some(REGION_LEN as u64)
    }
}

impl ResponderHost for Held<'_> {
    fn receive_buffers(&self) -> Option<(impl Iterator<Item = Sge>, PdId)> {
        let buffer = Sge { addr: BASE, length: REGION_LEN as u32, lkey: RECEIVE_KEY };
        Some(([buffer].into_iter(), PdId(0)))
    }

    fn load(&self, from: Location, to: &[AtomicU8]) -> Result<(), CopyFailure> {
        self.with_bytes(from, to.len(), |bytes| fill(to, bytes));
        Ok(())
    }

    fn store(&self, to: Location, from: &[AtomicU8], _: bool) -> Result<(), CopyFailure> {
        self.with_bytes(to, from.len(), |bytes| bytes.copy_from_slice(&plain(from)));
        Ok(())
    }

    fn modify(
        &self,
        at: Location,
        operation: WordOperation,
        operands: &[AtomicU8],
    ) -> Result<(), CopyFailure> {
        let word = |bytes: &[u8]| u64::from_ne_bytes(*bytes.first_chunk().unwrap());
        let values = plain(operands);
        self.with_bytes(at, 8, |bytes| {
            let (old, first) = (word(bytes), word(&values));
            let new = match operation {
                WordOperation::Write => first,
                WordOperation::FetchAdd => old.wrapping_add(first),
                WordOperation::CompareSwap if old == first => word(&values[8..]),
                WordOperation::CompareSwap => old,
            };
            bytes.copy_from_slice(&new.to_ne_bytes());
            fill(operands, &old.to_ne_bytes());
        });
        Ok(())
    }

    fn expect(&self, psn: Psn) {
        self.target.borrow_mut().expected_psn = psn;
    }

    fn invalidate(&self, _: Key) {
        unreachable!("the target has no window, so the checks refuse every invalidation");
    }

    fn complete_receive(&self, request: &Request, status: Status) {
        let target = &mut **self.target.borrow_mut();
        if self.has_receive.get() && status == Status::Success {
            let len = if request.opcode.is_send() { request.total as usize } else { 0 };
            target.received.push((target.filling[..len].to_vec(), request.imm));
            target.receives -= 1;
        }
    }

    fn fail(&self, _: Option<EventKind>) {
        self.target.borrow_mut().attr.state = QpState::Error;
    }
}

impl SequencerHost for Target {
    fn expected_psn(&self) -> Psn {
        self.expected_psn
    }

    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        let (mut held, qp) = self.hold();
        let outcome = responder::execute(&mut held, &qp, request, payload);
        held.conclude(request, outcome)
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        let ((mut held, qp), payload) = (self.hold(), shared(&vec![0; request.len as usize]));
        let outcome = responder::read(&mut held, &qp, request, &payload);
        held.conclude(request, outcome).map(|()| self.sent.push((*headers, plain(&payload))))
    }

    fn allows(&mut self, request: &Request) -> bool {
        let (mut held, qp) = self.hold();
        responder::read(&mut held, &qp, request, &[]).is_ok()
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        responder::refuse(&self.hold().0, request, refusal);
    }

    fn send(&mut self, headers: &Headers) {
        self.sent.push((*headers, Vec::new()));
    }
}
