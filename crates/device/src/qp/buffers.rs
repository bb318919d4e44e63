//! A request's local buffers: checking them, and copying between them and a fragment.
//!
//! Whoever copies holds the lock of a link or of an outbox, which deregistration waits for.

use std::sync::atomic::AtomicU8;

use softverbs_engine::requester::Fragment;
use softverbs_os::mapping::write_bytes;
use softverbs_os::memory::{Fault, PageMap, folds};
use softverbs_os::pinned;
use softverbs_proto::efa;
use softverbs_proto::ids::Key;
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Access;
use softverbs_proto::work::{ATOMIC_LEN, Sge, Status, window};

use super::context::QpContext;
use super::send_queue::{Buffers, Wqe};
use crate::process::Process;
use crate::process::memory::OwnMemory;

/// Comes before a request's first byte is sent, so that a bad request has no effect on the peer.
/// [`gather`] does enough for a plain request that is one fragment.
#[inline(always)]
pub fn check_before_sending(
    process: &Process,
    qp: &QpContext,
    fragment: &Fragment,
) -> Result<(), Status> {
    if needs_check(fragment) { check(process, qp, qp.wqe(fragment)) } else { Ok(()) }
}

#[inline(always)]
pub fn needs_check(&Fragment { work, offset, len, .. }: &Fragment) -> bool {
    offset == 0 && (len < work.len || work.opcode.is_one_word())
}

/// Adapters look at the buffers of a read or an atomic only when the response comes, and so after
/// the responder has done its part.
#[cold]
pub fn check(process: &Process, qp: &QpContext, wqe: &Wqe) -> Result<(), Status> {
    let longest = match qp.transport() {
        Transport::Srd => efa::longest_message(wqe.opcode),
        _ => qp.setup.profile.limits.max_msg_sz,
    };
    if wqe.len > longest || wqe.opcode.is_one_word() && wqe.len != ATOMIC_LEN {
        return Err(Status::LocalLengthError);
    }
    let mut sources = qp.queue.data(wqe).1.iter().filter(|_| !wqe.opcode.returns_data());
    sources.try_for_each(|&sge| translate(process.memory(), qp, Access::empty(), sge).map(drop))
}

#[inline(always)]
fn translate(
    memory: OwnMemory<'_>,
    qp: &QpContext,
    access: Access,
    sge: Sge,
) -> Result<u64, Status> {
    let region = memory.segment.region(sge.lkey).ok_or(Status::LocalProtectionError)?;
    let address = region.translate(qp.setup.identity.pd, access, sge.addr, sge.length);
    address.or(Err(Status::LocalProtectionError))
}

/// Fills `payload` from the fragment's offset in the request's own bytes and SGEs together.
#[inline(always)]
pub fn gather(
    process: &Process,
    qp: &QpContext,
    wqe: &Wqe,
    fragment: &Fragment,
    payload: &[AtomicU8],
) -> Result<(), Status> {
    let Some(part) = only_part(wqe, fragment, payload.len()) else {
        // The copy lets a WQE that has just been made stay in registers.
        return gather_list(process, qp, (&{ *wqe }, fragment.place), fragment.offset, payload);
    };
    let memory = process.memory();
    let address = translate(memory, qp, Access::empty(), part)?;
    // SAFETY: the range is registered, and the caller's lock keeps it so.
    unsafe { memory.load(payload, part.lkey, address) }
        .map_err(|Fault| Status::LocalProtectionError)
}

/// The same in fewer instructions, for a process in which nothing checks copies. Returns whether it
/// has filled `payload`. If not, [`gather`] does that, or finds what is wrong.
#[inline(always)]
pub fn try_gather(
    process: &Process,
    qp: &QpContext,
    (wqe, fragment): (&Wqe, &Fragment),
    payload: &[AtomicU8],
) -> bool {
    let Some(part) = only_part(wqe, fragment, payload.len()) else {
        return gather(process, qp, wqe, fragment, payload).is_ok();
    };
    let Some((pages, address)) = in_ordinary_region(process, qp, part) else { return false };
    // SAFETY: the range is registered, and the caller's lock keeps it so.
    unsafe { pinned::try_load(pages, payload, address) }
}

/// Bytes of a request that can be copied and summed in one pass. Their key has been checked.
pub struct FoldableBytes<'a> {
    pages: &'a PageMap,
    address: u64,
    len: usize,
}

impl<'a> FoldableBytes<'a> {
    /// Those of `count` fragments like `first`, from that one on. The caller keeps its lock for as long
    /// as it uses them.
    #[inline(always)]
    pub fn find(
        process: &'a Process,
        qp: &QpContext,
        first: &Fragment,
        count: u32,
    ) -> Option<Self> {
        let len = first.len as usize * count as usize;
        let suits = folds(first.len as usize) && process.requests.is_none();
        let part = suits.then(|| only_part(qp.wqe(first), first, len))??;
        in_ordinary_region(process, qp, part).map(|(pages, address)| Self { pages, address, len })
    }

    /// Fills `payload` with the next of them, as [`pinned::load_with_crc`] does.
    #[inline(always)]
    pub fn take(&mut self, payload: &mut [u8], crc: (u32, [u8; 4])) -> Option<u32> {
        let address = self.address;
        self.len = self.len.checked_sub(payload.len())?;
        self.address += payload.len() as u64;
        // SAFETY: the range is registered, and the caller's lock keeps it so.
        unsafe { pinned::load_with_crc(self.pages, payload, address, crc) }
    }
}

/// The pages and the address of a buffer that the QP may read, if its region is an ordinary one.
#[inline(always)]
fn in_ordinary_region<'a>(
    process: &'a Process,
    qp: &QpContext,
    Sge { addr, length, lkey }: Sge,
) -> Option<(&'a PageMap, u64)> {
    let (region, pages) = process.segment.ordinary_region(lkey)?;
    Some((pages, region.translate(qp.setup.identity.pd, Access::empty(), addr, length).ok()?))
}

/// The fragment's `len` bytes, if the request sends from one buffer.
#[inline(always)]
fn only_part(wqe: &Wqe, fragment: &Fragment, len: usize) -> Option<Sge> {
    match wqe.buffers {
        Buffers::One(Sge { addr, lkey, .. })
            if !fragment.work.opcode.returns_data() && !wqe.is_copied =>
        {
            Some(Sge { addr: addr.wrapping_add(fragment.offset.into()), length: len as u32, lkey })
        }
        _ => None,
    }
}

#[inline(never)]
pub fn gather_list(
    process: &Process,
    qp: &QpContext,
    (wqe, place): (&Wqe, usize),
    offset: u32,
    payload: &[AtomicU8],
) -> Result<(), Status> {
    let mut copies = qp.chaos.iter().flat_map(|chaos| &chaos.copies);
    if let Some((_, bytes)) = copies.find(|(number, _)| *number == qp.queue.number(place)) {
        write_bytes(payload, &bytes[offset as usize..]);
        return Ok(());
    }
    // SAFETY: the range is registered, and the caller's lock keeps it so.
    let load = |key, address, to: &_| unsafe { process.memory().load(to, key, address) };
    let (bytes, sges) = qp.queue.data(wqe);
    let own = bytes.get(offset as usize..).unwrap_or_default();
    write_bytes(payload, own);
    match payload.get(own.len()..) {
        Some(rest @ [_, ..]) if !wqe.opcode.returns_data() => copy(
            process,
            qp,
            Access::empty(),
            (sges, offset.saturating_sub(bytes.len() as u32)),
            rest,
            load,
        ),
        _ => Ok(()),
    }
}

/// Stores what a read or an atomic has fetched.
pub fn scatter(
    process: &Process,
    qp: &QpContext,
    wqe: &Wqe,
    offset: u32,
    data: &[AtomicU8],
) -> Result<(), Status> {
    let message =
        process.scheduled(|it, _, _| it.fetched(qp.setup.identity.qpn, qp.queue.number(0)));
    let end = (offset as usize + data.len() == wqe.len as usize).then_some(data.as_ptr_range().end);
    let store = |key, address, from: &[AtomicU8]| {
        let ends_message = end == Some(from.as_ptr_range().end);
        if message
            .is_some_and(|it| process.hold_store(&it, (key, address, None), from, ends_message))
        {
            return Ok(());
        }
        // SAFETY: the range is registered for writing, and the caller's lock keeps it so.
        unsafe { process.memory().store(key, address, from, true) }
    };
    copy(process, qp, Access::LOCAL_WRITE, (qp.queue.data(wqe).1, offset), data, store)
}

/// Calls `transfer` for each part of `payload`, with the key and the address of its place in the SGEs.
#[inline(always)]
fn copy(
    process: &Process,
    qp: &QpContext,
    access: Access,
    (sges, offset): (&[Sge], u32),
    mut payload: &[AtomicU8],
    transfer: impl Fn(Key, u64, &[AtomicU8]) -> Result<(), Fault>,
) -> Result<(), Status> {
    window(sges.iter().copied(), offset, payload.len() as u32).try_for_each(|part| {
        let bytes;
        (bytes, payload) = payload.split_at(part.length as usize);
        transfer(part.lkey, translate(process.memory(), qp, access, part)?, bytes)
            .map_err(|Fault| Status::LocalProtectionError)
    })
}
