//! A request's local buffers: checking them, and copying between them and a piece.

use std::sync::atomic::AtomicU8;

use softverbs_os::memory;
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::Key;
use softverbs_proto::limits::MAX_MESSAGE;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{ATOMIC_LEN, Sge, Status, window};

use crate::node::Node;
use crate::qp::Core;
use crate::qp::send_queue::Wqe;

impl Core {
    /// Before the first byte goes, so that bad data has no effect on the peer. Adapters look at the
    /// buffers of a read or an atomic only when the answer comes, and so after it has been done.
    #[inline]
    pub(super) fn check_buffers(&self, node: &Node, wqe: &Wqe) -> Result<(), Status> {
        let longest =
            if self.transport() == Transport::Ud { Mtu::MAX.bytes() } else { MAX_MESSAGE };
        if wqe.len > longest.into() || wqe.opcode.is_one_word() && wqe.len != ATOMIC_LEN.into() {
            return Err(Status::LocalLengthError);
        }
        let mut sources = self.queue.sges(wqe).filter(|_| !wqe.opcode.returns_data());
        sources.try_for_each(|sge| self.translate(node, wqe, sge).map(drop))
    }

    #[inline(always)]
    pub(super) fn translate(&self, node: &Node, wqe: &Wqe, sge: Sge) -> Result<u64, Status> {
        let (pd, access) = (self.setup.identity.pd, wqe.opcode.local_access());
        (node.segment.region(sge.lkey))
            .and_then(|region| region.translate(pd, access, sge.addr, sge.length).ok())
            .ok_or(Status::LocalProtectionError)
    }

    /// Fills a piece's payload. A request that has bytes of its own is never more than one piece.
    #[inline]
    pub(super) fn gather(
        &self,
        node: &Node,
        wqe: &Wqe,
        offset: u32,
        payload: &[AtomicU8],
    ) -> Result<(), Status> {
        let (own, rest) = payload.split_at(payload.len().min(wqe.bytes.len as usize));
        if !own.is_empty() {
            self.queue.copy_bytes(wqe, own);
        }
        if wqe.opcode.returns_data() {
            return Ok(());
        }
        // SAFETY: the range is registered, and deregistration waits for the link's lock.
        self.copy(node, wqe, offset, rest, |key, address, to| unsafe {
            node.load(to, key, address)
        })
    }

    /// Stores what a read or an atomic has fetched.
    #[inline]
    pub(super) fn scatter(
        &self,
        node: &Node,
        wqe: &Wqe,
        offset: u32,
        data: &[AtomicU8],
    ) -> Result<(), Status> {
        // SAFETY: the range is registered for writing, and deregistration waits for the lock of the
        // link or the outbox.
        self.copy(node, wqe, offset, data, |key, address, from| unsafe {
            node.store(key, address, from, true)
        })
    }

    /// Calls `copy` for each part of `payload`, with the key and the address of its place in the SGEs.
    #[inline]
    fn copy(
        &self,
        node: &Node,
        wqe: &Wqe,
        offset: u32,
        mut payload: &[AtomicU8],
        copy: impl Fn(Key, u64, &[AtomicU8]) -> Result<(), memory::Fault>,
    ) -> Result<(), Status> {
        for part in window(self.queue.sges(wqe), offset, payload.len() as u32) {
            let (bytes, rest) = payload.split_at(part.length as usize);
            copy(part.lkey, self.translate(node, wqe, part)?, bytes)
                .map_err(|_| Status::LocalProtectionError)?;
            payload = rest;
        }
        Ok(())
    }
}
