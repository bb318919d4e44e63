//! The two ways to execute a request: in its target's process, or from the sender's through the kernel.
//!
//! They differ in how they reach the target's memory, and in who makes the completion.

use std::sync::atomic::AtomicU8;

use softverbs_chaos::Message;
use softverbs_engine::responder::{CopyFailure, Location};
use softverbs_observe::log::Log;
use softverbs_observe::strict::copied_orphaned_pages;
use softverbs_os::mapping::{Shareable, prefetch_for_writing, read_bytes, write_bytes};
use softverbs_os::memory::{self, CopyError, CopyOrder, Fault, ProcessMemory};
use softverbs_os::socket::Connection;
use softverbs_os::sync::AtomicU64;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::region;
use softverbs_proto::work::{Completion, WordOperation};
use softverbs_shm::qp::Identity;
use softverbs_shm::receive::{Outcome, Receive};
use softverbs_shm::segment::Segment;

use crate::process::Process;
use crate::process::chaos::Token;
use crate::process::cq::Credit;
use crate::process::memory::OwnMemory;

/// How an executor reaches the target. Addresses come from regions that it has just looked up,
/// under a lock that deregistration waits for.
pub trait Access {
    const IS_LOCAL: bool;

    /// The request will be acknowledged in about the time that a cache line takes to come.
    fn prepare_acknowledgement(&self) {}
    fn load(&self, to: &[AtomicU8], at: Location) -> Result<(), CopyFailure>;
    /// The location comes with the QP's number, if it is in the buffers of a receive of that QP.
    fn store(
        &self,
        at: (Location, Option<Qpn>),
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyFailure>;
    /// Applies an atomic, and returns what the word held.
    fn modify(
        &self,
        at: Location,
        operation: WordOperation,
        operands: [u64; 2],
    ) -> Result<u64, CopyFailure>;
    fn complete(&self, segment: &Segment, qp: &Identity, receive: Receive<'_>, outcome: Outcome);
}

pub struct Local<'a> {
    process: &'a Process,
    acknowledgement: Option<&'a AtomicU64>,
    /// Under `--chaos`, what the scheduler knows the request as.
    message: Option<&'a Message>,
}

impl<'a> Local<'a> {
    #[inline(always)]
    pub fn new(process: &'a Process) -> Self {
        Self { process, acknowledgement: None, message: None }
    }

    pub fn scheduled_as(self, message: Option<&'a Message>) -> Self {
        Self { message, ..self }
    }

    fn before_access(&self, address: u64, len: usize) {
        let bytes = address..address + len as u64;
        self.process.scheduled(|scheduler, outlet, _| scheduler.before_access(bytes, outlet));
    }

    /// The caller writes `word` right after the request, and the sender watches it. Its cache line is
    /// fetched while the request is executed, which hides the wait. Any sooner, the sender would take
    /// it back.
    #[inline(always)]
    pub fn acknowledging_in(self, word: Option<&'a AtomicU64>) -> Self {
        Self { acknowledgement: word, ..self }
    }
}

impl Access for Local<'_> {
    const IS_LOCAL: bool = true;

    #[inline(always)]
    fn prepare_acknowledgement(&self) {
        self.acknowledgement.inspect(|&word| prefetch_for_writing(word));
    }

    #[inline]
    fn load(
        &self,
        to: &[AtomicU8],
        Location { key, address, .. }: Location,
    ) -> Result<(), CopyFailure> {
        self.before_access(address, to.len());
        // SAFETY: the range is registered.
        let loaded = unsafe { self.process.memory().load(to, key, address) };
        memory::mark_payload_initialised(to);
        loaded.map_err(|Fault| CopyFailure::Unmapped)
    }

    #[inline(always)]
    fn store(
        &self,
        (Location { key, address, .. }, receiver): (Location, Option<Qpn>),
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyFailure> {
        let at = (key, address, receiver);
        if self.message.is_some_and(|it| self.process.hold_store(it, at, from, ends_message)) {
            return Ok(());
        }
        self.prepare_acknowledgement();
        let memory = OwnMemory { receiver, ..self.process.memory() };
        // SAFETY: the range is registered for writing.
        unsafe { memory.store(key, address, from, ends_message) }
            .map_err(|Fault| CopyFailure::Unmapped)
    }

    fn modify(
        &self,
        Location { key, address, .. }: Location,
        operation: WordOperation,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyFailure> {
        self.before_access(address, size_of::<u64>());
        // SAFETY: the word is registered for writing, and the responder checked its alignment.
        let atomic = |address| unsafe {
            match operation {
                WordOperation::CompareSwap => memory::compare_swap(address, first, swap),
                WordOperation::Write => memory::swap(address, first),
                WordOperation::FetchAdd => memory::fetch_add(address, first),
            }
        };
        self.process.memory().modify(key, address, atomic).map_err(|Fault| CopyFailure::Unmapped)
    }

    #[inline(always)]
    fn complete(&self, _: &Segment, qp: &Identity, receive: Receive<'_>, outcome: Outcome) {
        // Those that a sender has finished come first.
        self.process.collect_receives();
        let wr_id = match qp.transport {
            // Its SRQ stays open while abandoned receives are flushed, which may go on without the lock.
            Transport::XrcRecv => receive.take_back(qp.qpn),
            _ => receive.take_back_alone(qp.qpn),
        };
        if let Some(wr_id) = wr_id {
            let completion = Completion { wr_id, ..outcome.completion };
            let credit = Credit::Receive { queue: qp.receive_queue, slot: receive.number };
            let token = Token { solicited: outcome.solicited, credit };
            self.process.complete_receive(qp.receive_cq, &completion, token);
        }
    }
}

pub struct Remote<'a> {
    pub log: &'a Log,
    /// The rest are the target's.
    pub socket: Option<&'a Connection>,
    pub segment: &'a Segment,
    pub memory: &'a ProcessMemory,
    pub order: &'a CopyOrder,
    pub is_absent: bool,
}

impl Remote<'_> {
    /// Our copies override the protection of pages, as those to pinned memory do. An on-demand
    /// region must follow it, and looking it up is slow, so that is left to a peer that is there.
    fn check_protection(
        &self,
        Location { key, address, .. }: Location,
        len: usize,
        writes: bool,
    ) -> Result<(), CopyFailure> {
        if self.segment.region(key).is_some_and(|it| !it.access.contains(region::Access::ON_DEMAND))
        {
            return Ok(());
        }
        let pid = self.socket.filter(|_| self.is_absent).and_then(|it| it.pid());
        match pid.and_then(|pid| memory::permits(pid, address..address + len as u64, writes)) {
            Some(true) => Ok(()),
            Some(false) => Err(CopyFailure::Unmapped),
            None => Err(CopyFailure::Busy),
        }
    }

    /// Calls `copy` with each part of `bytes`, and the address that its place has now.
    fn copy(
        &self,
        (Location { key, address, .. }, receiver): (Location, Option<Qpn>),
        bytes: &[AtomicU8],
        copy: impl Fn(u64, &[AtomicU8]) -> Result<(), CopyError>,
    ) -> Result<(), CopyFailure> {
        let (map, peer) = (self.segment.page_map(key), (self.memory, self.order));
        let release =
            map.each_remote_piece(peer, (address, bytes.len()), |at, part| copy(at, &bytes[part]));
        let release = release.map_err(|error| match error {
            CopyError::Unmapped => CopyFailure::Unmapped,
            CopyError::NotDone => CopyFailure::Busy,
        })?;
        if let Some(release) = release {
            copied_orphaned_pages(self.log, self.segment, (key, receiver), release, None);
        }
        Ok(())
    }
}

impl Access for Remote<'_> {
    const IS_LOCAL: bool = false;

    fn load(&self, to: &[AtomicU8], at: Location) -> Result<(), CopyFailure> {
        self.check_protection(at, to.len(), false)?;
        self.copy((at, None), to, |address, to| {
            self.memory.read_whole_words(self.order, to, address)
        })
    }

    fn store(
        &self,
        (at, receiver): (Location, Option<Qpn>),
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyFailure> {
        self.check_protection(at, from.len(), true)?;
        memory::mark_payload_initialised(from);
        self.copy((at, receiver), from, |address, from| {
            self.memory.write(self.order, address, from, ends_message)
        })
    }

    fn modify(
        &self,
        at: Location,
        operation: WordOperation,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyFailure> {
        let word = <[AtomicU8; 8]>::zeroed();
        self.check_protection(at, word.len(), true)?;
        self.load(&word, at)?;
        let old = read_word(&word);
        let new = match operation {
            WordOperation::CompareSwap if old != first => return Ok(old),
            WordOperation::CompareSwap => swap,
            WordOperation::Write => first,
            WordOperation::FetchAdd => old.wrapping_add(first),
        };
        write_bytes(&word, &new.to_ne_bytes());
        self.store((at, None), &word, false).map(|()| old)
    }

    fn complete(&self, segment: &Segment, qp: &Identity, receive: Receive<'_>, outcome: Outcome) {
        if receive.finish(&outcome) {
            segment.mailbox.deliver(qp.receive_queue, &receive);
        }
    }
}

pub(super) fn read_word(bytes: &[AtomicU8]) -> u64 {
    let mut word = [0; 8];
    read_bytes(&mut word, bytes);
    u64::from_ne_bytes(word)
}
