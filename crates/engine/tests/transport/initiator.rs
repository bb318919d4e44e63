//! A requester's host in plain memory, with a virtual clock.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use softverbs_engine::requester::{Fragment, NotSent, RequesterHost, Sent, Work};
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::responder::Request;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::{Opcode, Placement, Status};
use softverbs_wire::framing::datagram_request;
use softverbs_wire::packet::Headers;

use crate::target::{BASE, KEY, plain};

#[derive(Clone, Debug)]
pub struct Message {
    pub opcode: Opcode,
    /// What it sends, or room for what it fetches.
    pub data: Vec<u8>,
    /// Counted from the region's start.
    pub at: u64,
    pub key: u32,
    pub imm: u32,
    pub operands: [u64; 2],
    pub is_fenced: bool,
}

impl Message {
    pub fn new(opcode: Opcode, len: usize) -> Self {
        let data = (0..len).map(|at| ((at + len) % 251) as u8).collect();
        Self { opcode, data, at: 0, key: KEY, imm: 0, operands: [1, 0], is_fenced: false }
    }
}

/// A fragment, as the carrier gets it.
pub struct Outgoing {
    pub request: Request,
    /// The data; or an atomic's operands; or room for what a read fetches.
    pub payload: Vec<u8>,
    pub asks_for_ack: bool,
    /// How often the requester had recalled its fragments when it sent this one.
    pub attempt: u32,
}

pub struct Initiator {
    pub transport: Transport,
    pub attr: QpAttr,
    pub messages: Vec<Message>,
    /// The status of each message that has ended, in order.
    pub completions: Vec<Status>,
    pub outgoing: Vec<Outgoing>,
    /// How many more fragments the carrier takes.
    pub room: usize,
    pub attempt: u32,
    pub timers: BTreeSet<Instant>,
    pub now: Instant,
}

impl Initiator {
    pub fn new(transport: Transport, attr: QpAttr, now: Instant) -> Self {
        let (messages, completions, outgoing, timers) = Default::default();
        let (room, attempt) = (usize::MAX, 0);
        Self { transport, attr, messages, completions, outgoing, room, attempt, timers, now }
    }

    fn message(&self, place: usize) -> Option<&Message> {
        self.messages.get(self.completions.len() + place)
    }
}

impl RequesterHost for Initiator {
    fn attr(&self) -> &QpAttr {
        &self.attr
    }

    fn work(&self, place: usize) -> Option<Work> {
        let Message { opcode, data, is_fenced, .. } = self.message(place)?;
        Some(Work { opcode: *opcode, len: data.len() as u32, is_fenced: *is_fenced })
    }

    fn complete(&mut self, status: Status) {
        self.completions.push(status);
    }

    fn remove_silent(&mut self, most: u32) -> u32 {
        let is_silent = |work: Work| work.len <= 256 && !work.opcode.needs_response();
        let places =
            (0..most as usize).take_while(|&place| self.work(place).is_some_and(is_silent));
        let count = places.count();
        (0..count).for_each(|_| self.complete(Status::Success));
        count as u32
    }

    fn execute_locally(&mut self, _: &Fragment) -> Result<(), NotSent> {
        Ok(())
    }

    fn scatter(&mut self, offset: u32, data: &[AtomicU8]) -> Result<(), Status> {
        let buffer = &mut self.messages[self.completions.len()].data;
        buffer[offset as usize..][..data.len()].copy_from_slice(&plain(data));
        Ok(())
    }

    fn send(&mut self, fragment: &Fragment) -> Result<Sent, NotSent> {
        self.room = self.room.checked_sub(1).ok_or(NotSent::NoRoom)?;
        let Fragment { place, offset, len, psn, asks_for_ack, .. } = *fragment;
        let message = self.message(place).unwrap();
        let request = Request {
            transport: self.transport,
            opcode: message.opcode,
            has_grh: false,
            mtu: self.attr.path_mtu,
            src_qpn: self.attr.dest_qpn,
            psn,
            offset,
            len,
            total: message.data.len() as u32,
            key: message.key,
            va: BASE + message.at,
            imm: message.imm,
            placement: Placement::GLOBAL,
            ..datagram_request(&Headers::default(), 0)
        };
        let payload = match message.opcode.is_atomic() {
            true => message.operands.map(u64::to_ne_bytes).concat(),
            false => message.data[offset as usize..][..len as usize].to_vec(),
        };
        self.outgoing.push(Outgoing { request, payload, asks_for_ack, attempt: self.attempt });
        Ok(if self.transport.is_reliable() { Sent::AwaitsResponse } else { Sent::Finished })
    }

    /// It leaves some for `send`, as the device does when it meets an obstacle.
    fn send_middle(&mut self, first: &Fragment, count: u32) -> u32 {
        assert!(first.offset > 0 && first.offset + count * first.len < first.work.len);
        let packet = |at| Fragment {
            offset: first.offset + at * first.len,
            psn: first.psn.after(at),
            ..*first
        };
        (0..count.min(5)).take_while(|&at| self.send(&packet(at)).is_ok()).count() as u32
    }

    fn recall(&mut self) {
        self.attempt += 1;
    }

    fn now(&mut self) -> Instant {
        self.now
    }

    fn set_timer(&mut self, due: Instant, _: bool) {
        self.timers.insert(due);
    }

    fn note_retry(&mut self, _: &Fragment, _: RetryReason, _: Duration) {}

    fn note_resend(&mut self) {}
}
