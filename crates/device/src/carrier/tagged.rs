//! Executes a send to a QP whose SRQ matches tags.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::read_bytes;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Region;
use softverbs_proto::responder::{Damage, Refusal, Request, Resources, admit};
use softverbs_proto::tags::{Message, RENDEZVOUS_LEN, Rendezvous, TMH_LEN, TagInfo};
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Status};

use super::executor::{Executor, Failure, Later, Target, Verdict};
use super::role::Role;
use crate::node::completions::Credit;
use crate::node::tags::{Arrival, Matching, Tagged, Tags};

/// Lets the checks that come before the choice of a buffer run by themselves.
struct AnyBuffer<'a>(&'a Target<'a>);

impl Resources for AnyBuffer<'_> {
    fn region(&self, key: Key) -> Option<Region> {
        self.0.region(key)
    }

    fn receive(&mut self) -> Option<u64> {
        Some(u64::MAX)
    }
}

/// One piece of a message that has a tagged buffer.
struct Piece<'a, R> {
    executor: &'a Executor<'a, R>,
    target: &'a Target<'a>,
    tags: &'a Tags,
    request: &'a Request,
    payload: &'a [AtomicU8],
    buffer: Tagged,
}

impl<R: Role> Executor<'_, R> {
    #[cold]
    pub(super) fn execute_tagged(
        &self,
        target: Target<'_>,
        request: &Request,
        payload: &[AtomicU8],
    ) -> Result<Verdict, Later> {
        let (qp, qpn) = (target.qp, request.dest_qpn);
        if admit(request, &qp.responder, &mut AnyBuffer(&target)).is_err() {
            return self.respond(target, request, payload);
        }
        let tags = R::IS_OWNER.then(|| self.node.tag_lists.get(qp.identity.receive_queue));
        let tags = &tags.flatten().ok_or(Later)?;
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
            Some(
                Message::Eager(TagInfo { tag, .. }) | Message::Rendezvous(TagInfo { tag, .. }, _),
            ) => matching
                .list
                .take_match(tag)
                .map_or(Arrival::Ordinary(unexpected), Arrival::Matched),
        };
        match arrival {
            Arrival::Ordinary(opcode) => {
                let verdict =
                    self.respond(Target { opcode: Some(opcode), ..target }, request, payload)?;
                if verdict.is_ok() && message.is_some() && opcode == unexpected {
                    matching.list.count_unexpected();
                }
                if verdict.is_ok() && !request.is_last() {
                    matching.arriving.insert(qpn, arrival);
                }
                Ok(verdict)
            }
            Arrival::Matched(buffer) => {
                let piece =
                    Piece { executor: self, target: &target, tags, request, payload, buffer };
                let outcome = match message {
                    Some(Message::Rendezvous(info, read)) => piece.rendezvous(matching, info, read),
                    Some(Message::Eager(info)) => piece.eager(matching, Some(info)),
                    _ => piece.eager(matching, None),
                };
                Ok(outcome.map_err(|refusal| (refusal, qp.rnr_timer)))
            }
        }
    }
}

impl<R: Role> Piece<'_, R> {
    /// `info` comes with the first piece.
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
            self.executor.commit(self.target, self.request);
            self.complete(Status::Success, CompletionFlags::TM_MATCH, read.len, info);
            matching.rendezvous.entry(self.request.dest_qpn).or_default().push((self.buffer, read));
            self.target.mark();
        }
        Ok(())
    }

    /// Stores `data` at `offset` of the `len` bytes that the buffer is to get, and accepts the piece.
    fn fill(&self, len: u32, offset: u32, data: &[AtomicU8]) -> Result<(), Refusal> {
        let (sges, is_last) = (self.buffer.sges.iter().copied(), self.request.is_last());
        let stored = match u64::from(len) <= self.buffer.room() {
            true => self.executor.scatter(sges, self.tags.pd, offset, data, is_last),
            false => Err(Failure::Refused(Refusal::ReceiveTooSmall)),
        };
        if let Err(Failure::Refused(refusal)) = stored {
            self.executor.explain(self.target, self.request, refusal, self.payload);
            self.target.fail(None);
            if let Damage::Receive(status) = refusal.damage(self.request) {
                self.complete(status, CompletionFlags::empty(), 0, TagInfo::default());
            }
            return Err(refusal);
        }
        self.executor.commit(self.target, self.request);
        Ok(())
    }

    fn complete(&self, status: Status, flags: CompletionFlags, byte_len: u32, info: TagInfo) {
        let plain = self.request.completion(status);
        let (wr_id, opcode) = (self.buffer.wr_id, CompletionOpcode::TaggedReceive);
        let completion =
            Completion { wr_id, opcode, flags: flags | plain.flags, byte_len, ..plain };
        let (node, cq) = (self.executor.node, self.target.qp.identity.receive_cq);
        node.collect_receives();
        node.complete(cq, &completion, self.request.solicited, Credit::Tag(info));
    }
}
