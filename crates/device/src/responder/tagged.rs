//! Executes a send to a QP whose SRQ matches tags.

use std::sync::atomic::AtomicU8;

use softverbs_engine::responder::{self, NotExecuted, ResponderHost};
use softverbs_os::mapping::read_bytes;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Region;
use softverbs_proto::responder::{Damage, Refusal, Request, Resources, admit};
use softverbs_proto::tags::{Message, RENDEZVOUS_LEN, Rendezvous, TMH_LEN, TagInfo};
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Status};
use softverbs_shm::segment::Segment;

use super::access::Access;
use super::held_qp::{HeldQp, Verdict};
use crate::process::cq::Credit;
use crate::process::tags::{Arrival, Matching, Tagged, Tags};

/// Lets the checks that come before the choice of a buffer run by themselves.
struct AnyBuffer<'a>(&'a Segment);

impl Resources for AnyBuffer<'_> {
    fn region(&self, key: Key) -> Option<Region> {
        self.0.region(key)
    }

    fn receive(&mut self) -> Option<u64> {
        Some(u64::MAX)
    }
}

/// One fragment of a message that has a tagged buffer.
struct Fragment<'a, 'b, A> {
    held: &'a HeldQp<'b, A>,
    tags: &'a Tags,
    request: &'a Request,
    payload: &'a [AtomicU8],
    buffer: Tagged,
}

#[cold]
pub fn execute<A: Access>(held: HeldQp<'_, A>, request: &Request, payload: &[AtomicU8]) -> Verdict {
    let (execution, qp, qpn) = (held.execution, held.qp, request.dest_qpn);
    if admit(request, &qp.responder, &mut AnyBuffer(execution.segment)).is_err() {
        return execute_ordinary(held, request, payload);
    }
    let tags = A::IS_LOCAL.then(|| execution.process.tag_lists.get(qp.identity.receive_queue));
    let Some(tags) = &tags.flatten() else { return Verdict::Busy };
    let matching = &mut *tags.matching.lock();
    let message = (request.offset == 0).then(|| {
        let mut start = [0; RENDEZVOUS_LEN];
        read_bytes(&mut start, payload);
        Message::parse(&start, request.total)
    });
    let (unexpected, untagged) =
        (CompletionOpcode::TaggedReceive, CompletionOpcode::UntaggedReceive);
    let arrival = match message {
        None => matching.arriving.remove(&qpn).unwrap_or(Arrival::Ordinary(untagged)),
        Some(Message::Untagged) => Arrival::Ordinary(untagged),
        Some(Message::Unmatchable) => Arrival::Ordinary(unexpected),
        Some(Message::Eager(TagInfo { tag, .. }) | Message::Rendezvous(TagInfo { tag, .. }, _)) => {
            matching.list.take_match(tag).map_or(Arrival::Ordinary(unexpected), Arrival::Matched)
        }
    };
    match arrival {
        Arrival::Ordinary(opcode) => {
            let verdict =
                execute_ordinary(HeldQp { opcode: Some(opcode), ..held }, request, payload);
            if verdict == Verdict::Executed && message.is_some() && opcode == unexpected {
                matching.list.count_unexpected();
            }
            if verdict == Verdict::Executed && !request.is_last() {
                matching.arriving.insert(qpn, arrival);
            }
            verdict
        }
        Arrival::Matched(buffer) => {
            let fragment = Fragment { held: &held, tags, request, payload, buffer };
            let outcome = match message {
                Some(Message::Rendezvous(info, read)) => fragment.rendezvous(matching, info, read),
                Some(Message::Eager(info)) => fragment.eager(matching, Some(info)),
                _ => fragment.eager(matching, None),
            };
            outcome.map_or_else(|it| Verdict::Refused(it, qp.rnr_timer), |()| Verdict::Executed)
        }
    }
}

#[inline(never)]
fn execute_ordinary<A: Access>(
    held: HeldQp<'_, A>,
    request: &Request,
    payload: &[AtomicU8],
) -> Verdict {
    held.execute(request, payload)
}

impl<A: Access> Fragment<'_, '_, A> {
    /// `info` comes with the first fragment.
    fn eager(self, matching: &mut Matching, info: Option<TagInfo>) -> Result<(), Refusal> {
        let Request { offset, total, mtu, .. } = *self.request;
        let len = total - TMH_LEN as u32;
        let data = self.payload.get(if offset == 0 { TMH_LEN } else { 0 }..).unwrap_or_default();
        self.fill(len, offset.saturating_sub(TMH_LEN as u32), data)?;
        // As on hardware, a message of several packets has a completion for each of the two steps.
        let at_once = total <= mtu.bytes();
        if let Some(info) = info.filter(|_| !at_once) {
            self.complete(Status::Success, CompletionFlags::TM_MATCH, len, info);
        }
        if self.request.is_last() {
            let mut flags = CompletionFlags::TM_DATA_VALID;
            flags.set(CompletionFlags::TM_MATCH, at_once);
            self.complete(Status::Success, flags, len, info.unwrap_or_default());
        } else {
            matching.arriving.insert(self.request.dest_qpn, Arrival::Matched(self.buffer));
        }
        Ok(())
    }

    fn rendezvous(
        self,
        matching: &mut Matching,
        info: TagInfo,
        read: Rendezvous,
    ) -> Result<(), Refusal> {
        if u64::from(read.len) > self.buffer.room() {
            // The program gets the request instead, and can fetch what it has room for.
            let request = &self.payload[..self.payload.len().min(self.buffer.room() as usize)];
            let len = request.len() as u32;
            self.fill(len, 0, request)?;
            self.complete(Status::RendezvousIncomplete, CompletionFlags::TM_MATCH, len, info);
        } else {
            responder::accept(self.held, self.request);
            self.complete(Status::Success, CompletionFlags::TM_MATCH, read.len, info);
            matching.rendezvous.entry(self.request.dest_qpn).or_default().push((self.buffer, read));
            self.held.mark();
        }
        Ok(())
    }

    /// Stores `data` at `offset` of the `len` bytes that the buffer is to get, and accepts the
    /// fragment.
    fn fill(&self, len: u32, offset: u32, data: &[AtomicU8]) -> Result<(), Refusal> {
        let (sges, is_last) = (self.buffer.sges.iter().copied(), self.request.is_last());
        let stored = match u64::from(len) <= self.buffer.room() {
            true => responder::scatter(self.held, (sges, self.tags.pd), offset, data, is_last),
            false => Err(NotExecuted::Refused(Refusal::ReceiveTooSmall)),
        };
        if let Err(NotExecuted::Refused(refusal)) = stored {
            self.held.explain(self.request, refusal, self.payload);
            self.held.fail(None);
            if let Damage::Receive(status) = refusal.damage(self.request) {
                self.complete(status, CompletionFlags::empty(), 0, TagInfo::default());
            }
            return Err(refusal);
        }
        responder::accept(self.held, self.request);
        Ok(())
    }

    fn complete(&self, status: Status, flags: CompletionFlags, byte_len: u32, info: TagInfo) {
        let plain = self.request.completion(status);
        let (wr_id, opcode) = (self.buffer.wr_id, CompletionOpcode::TaggedReceive);
        let completion =
            Completion { wr_id, opcode, flags: flags | plain.flags, byte_len, ..plain };
        let (process, cq) = (self.held.execution.process, self.held.qp.identity.receive_cq);
        process.collect_receives();
        process.complete(cq, &completion, self.request.solicited, Credit::Tag(info));
    }
}
