//! The two who can execute a request: its target, and a sender that visits the target.
//!
//! They differ in how they reach the target's memory, and in who makes the completion.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{Shareable, read_bytes, write_bytes};
use softverbs_os::memory::{self, CopyError, CopyOrder, Fault, ProcessMemory};
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::work::Opcode;
use softverbs_shm::qp::Snapshot;
use softverbs_shm::receive::{Outcome, Receive};
use softverbs_shm::segment::Segment;

use super::peer::Peer;
use crate::node::Node;
use crate::node::completions::Credit;
use crate::seam::strict::orphans;

/// A key, and an address that its region has given.
pub type Keyed = (Key, u64);

/// How an executor reaches the target. Addresses come from regions that it has just looked up,
/// under a lock that deregistration waits for.
pub trait Role {
    const IS_OWNER: bool;

    fn load(&self, to: &[AtomicU8], at: Keyed) -> Result<(), CopyError>;
    fn store(&self, at: Keyed, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError>;
    /// Applies an atomic, and returns what the word held.
    fn modify(&self, at: Keyed, opcode: Opcode, operands: [u64; 2]) -> Result<u64, CopyError>;
    fn complete(&self, segment: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome);
}

pub struct Owner<'a>(pub &'a Node);

impl Role for Owner<'_> {
    const IS_OWNER: bool = true;

    #[inline]
    fn load(&self, to: &[AtomicU8], (key, address): Keyed) -> Result<(), CopyError> {
        // SAFETY: the range is registered.
        let loaded = unsafe { self.0.load(to, key, address) };
        memory::mark_payload_initialised(to);
        loaded.map_err(|Fault| CopyError::Unmapped)
    }

    #[inline(always)]
    fn store(
        &self,
        (key, address): Keyed,
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyError> {
        // SAFETY: the range is registered for writing.
        unsafe { self.0.store(key, address, from, ends_message) }
            .map_err(|Fault| CopyError::Unmapped)
    }

    fn modify(
        &self,
        (key, address): Keyed,
        opcode: Opcode,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyError> {
        // SAFETY: the word is registered for writing, and the responder checked its alignment.
        let atomic = |address| unsafe {
            match opcode {
                Opcode::CompareSwap => memory::compare_swap(address, first, swap),
                Opcode::AtomicWrite => memory::swap(address, first),
                _ => memory::fetch_add(address, first),
            }
        };
        self.0.modify(key, address, atomic).map_err(|Fault| CopyError::Unmapped)
    }

    #[inline(always)]
    fn complete(&self, _: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome) {
        // Those that a visitor finished come first.
        self.0.collect_receives();
        if let Some(wr_id) = receive.take_back(qp.identity.qpn) {
            let completion = softverbs_proto::work::Completion { wr_id, ..outcome.completion };
            let credit = Credit::Receive { queue: qp.identity.receive_queue, slot: receive.number };
            self.0.complete(qp.identity.receive_cq, &completion, outcome.solicited, credit);
        }
    }
}

pub struct Visitor<'a> {
    pub node: &'a Node,
    pub peer: &'a Peer,
    /// These three are the peer's.
    pub segment: &'a Segment,
    pub memory: &'a ProcessMemory,
    pub order: &'a CopyOrder,
    pub peer_is_absent: bool,
}

impl Visitor<'_> {
    /// Our copies override the protection of pages, as those to pinned memory do. An on-demand
    /// region must follow it, and looking it up is slow, so that is left to a peer that is there.
    fn check_protection(
        &self,
        (key, address): Keyed,
        len: usize,
        writes: bool,
    ) -> Result<(), CopyError> {
        if self.segment.region(key).is_some_and(|it| !it.access.contains(Access::ON_DEMAND)) {
            return Ok(());
        }
        let pid = self.peer.socket.as_ref().filter(|_| self.peer_is_absent).and_then(|it| it.pid());
        match pid.and_then(|pid| memory::permits(pid, address..address + len as u64, writes)) {
            Some(true) => Ok(()),
            Some(false) => Err(CopyError::Unmapped),
            None => Err(CopyError::NotDone),
        }
    }

    /// Calls `copy` with each part of `bytes`, and the address that its place has now.
    fn copy(
        &self,
        (key, address): Keyed,
        bytes: &[AtomicU8],
        copy: impl Fn(u64, &[AtomicU8]) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let (map, peer) = (self.segment.page_map(key), (self.memory, self.order));
        let release =
            map.each_remote_piece(peer, (address, bytes.len()), |at, part| copy(at, &bytes[part]))?;
        release.inspect(|&release| orphans::used(self.node, self.segment, key, release));
        Ok(())
    }
}

impl Role for Visitor<'_> {
    const IS_OWNER: bool = false;

    fn load(&self, to: &[AtomicU8], at: Keyed) -> Result<(), CopyError> {
        self.check_protection(at, to.len(), false)?;
        self.copy(at, to, |address, to| self.memory.read(self.order, to, address))
    }

    fn store(&self, at: Keyed, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError> {
        self.check_protection(at, from.len(), true)?;
        memory::mark_payload_initialised(from);
        self.copy(at, from, |address, from| {
            self.memory.write(self.order, address, from, ends_message)
        })
    }

    fn modify(&self, at: Keyed, opcode: Opcode, [first, swap]: [u64; 2]) -> Result<u64, CopyError> {
        let word = <[AtomicU8; 8]>::zeroed();
        self.check_protection(at, word.len(), true)?;
        self.load(&word, at)?;
        let old = read_word(&word);
        let new = match opcode {
            Opcode::CompareSwap if old != first => return Ok(old),
            Opcode::CompareSwap => swap,
            Opcode::AtomicWrite => first,
            _ => old.wrapping_add(first),
        };
        write_bytes(&word, &new.to_ne_bytes());
        self.store(at, &word, false).map(|()| old)
    }

    fn complete(&self, segment: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome) {
        if receive.finish(&outcome) {
            segment.mailbox.deliver(qp.identity.receive_queue, &receive);
        }
    }
}

pub fn read_word(bytes: &[AtomicU8]) -> u64 {
    let mut word = [0; 8];
    read_bytes(&mut word, bytes);
    u64::from_ne_bytes(word)
}
