//! The two who can execute a request: its target, and a sender that visits the target.
//!
//! They differ in how they reach the target's memory, and in who makes the completion.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{Shareable, read_bytes, write_bytes};
use softverbs_os::memory::{self, CopyError, Fault, ProcessMemory};
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::work::Opcode;
use softverbs_shm::qp::Snapshot;
use softverbs_shm::receive::{Outcome, Receive};
use softverbs_shm::segment::{Seat, Segment};

use super::peer::Peer;
use crate::node::Node;
use crate::node::completions::Credit;

/// How an executor reaches the target. Addresses come from regions that it has just looked up,
/// under a lock that deregistration waits for.
pub trait Role {
    const IS_OWNER: bool;

    /// Comes before each copy of `len` bytes through `key`.
    #[inline]
    fn vet(&self, _key: Key, _address: u64, _len: usize, _writes: bool) -> Result<(), CopyError> {
        Ok(())
    }
    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError>;
    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError>;
    /// Applies an atomic, and returns what the word held.
    fn modify(&self, address: u64, opcode: Opcode, operands: [u64; 2]) -> Result<u64, CopyError>;
    fn complete(&self, segment: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome);
}

pub struct Owner<'a>(pub &'a Node);

impl Role for Owner<'_> {
    const IS_OWNER: bool = true;

    #[inline]
    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError> {
        // SAFETY: the range is registered.
        let loaded = unsafe { memory::load(to, address) };
        memory::mark_payload_initialised(to);
        loaded.map_err(|Fault| CopyError::Unmapped)
    }

    #[inline(always)]
    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError> {
        // SAFETY: the range is registered for writing.
        unsafe {
            if ends_message {
                memory::store_last_byte_last(address, from)
            } else {
                memory::store(address, from)
            }
        }
        .map_err(|Fault| CopyError::Unmapped)
    }

    fn modify(
        &self,
        address: u64,
        opcode: Opcode,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyError> {
        // SAFETY: the word is registered for writing, and the responder checked its alignment.
        let old = unsafe {
            match opcode {
                Opcode::CompareSwap => memory::compare_swap(address, first, swap),
                Opcode::AtomicWrite => memory::swap(address, first),
                _ => memory::fetch_add(address, first),
            }
        };
        old.map_err(|Fault| CopyError::Unmapped)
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
    pub memory: &'a ProcessMemory,
    pub seat: &'a Seat,
    pub peer: &'a Peer,
    pub peer_is_absent: bool,
}

impl Role for Visitor<'_> {
    const IS_OWNER: bool = false;

    /// Our copies override the protection of pages, as those to pinned memory do. An on-demand
    /// region must follow it, and looking it up is slow, so that is left to a peer that is there.
    fn vet(&self, key: Key, address: u64, len: usize, writes: bool) -> Result<(), CopyError> {
        let region = self.peer.segment().and_then(|segment| segment.region(key));
        if region.is_some_and(|region| !region.access.contains(Access::ON_DEMAND)) {
            return Ok(());
        }
        let pid = self.peer.socket.as_ref().filter(|_| self.peer_is_absent).and_then(|it| it.pid());
        match pid.and_then(|pid| memory::permits(pid, address..address + len as u64, writes)) {
            Some(true) => Ok(()),
            Some(false) => Err(CopyError::Unmapped),
            None => Err(CopyError::NotDone),
        }
    }

    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError> {
        self.memory.read(&self.seat.order, to, address)
    }

    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError> {
        memory::mark_payload_initialised(from);
        let write = if ends_message { ProcessMemory::write } else { ProcessMemory::write_whole };
        write(self.memory, &self.seat.order, address, from)
    }

    fn modify(
        &self,
        address: u64,
        opcode: Opcode,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyError> {
        let word = <[AtomicU8; 8]>::zeroed();
        self.load(&word, address)?;
        let old = read_word(&word);
        let new = match opcode {
            Opcode::CompareSwap if old != first => return Ok(old),
            Opcode::CompareSwap => swap,
            Opcode::AtomicWrite => first,
            _ => old.wrapping_add(first),
        };
        write_bytes(&word, &new.to_ne_bytes());
        self.store(address, &word, false).map(|()| old)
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
