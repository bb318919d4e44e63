//! `ibv_wr_*`, through the functions of an `ibv_qp_ex`.
//!
//! `ibv_wr_start` is left to the provider, whose lock then keeps other threads off our fields too. While
//! nothing needs a closer look, each call is recorded and passed on. Otherwise the calls are kept, and
//! `ibv_wr_complete` gives the requests to the same code as `ibv_post_send` does.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use softverbs_proto::ids::Key;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Sge};
use softverbs_sys::*;

use crate::aside::{aside, failed};
use crate::careful::{Outgoing, Step, sends};
use crate::explain::posts;
use crate::history::Record;
use crate::objects::{Kind, QPS, Qp};
use crate::original::call;
use crate::process::rules_epoch;

const COMPLETE: &str = "ibv_wr_complete";
/// No adapter takes more inline data, so more is not copied.
const MOST_INLINE: usize = 1 << 16;

thread_local! {
    /// The requests that this thread is building and we keep back, each with its QP's address.
    static KEPT: RefCell<Vec<(usize, Outgoing)>> = const { RefCell::new(Vec::new()) };
}

/// The functions that begin a request, whose arguments are all numbers: the opcode, and where each
/// argument goes in an `ibv_send_wr`.
macro_rules! openers {
    ($($name:ident($($argument:ident: $type:ty),*) $opcode:ident, imm $imm:expr, target $target:expr;)+) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            #[cold]
            unsafe extern "C" fn slowly(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                let wr = ibv_send_wr { opcode: Opcode::$opcode as u32, imm_data: $imm, wr: Option::unwrap_or_default($target), ..Default::default() };
                // SAFETY: the program's arguments.
                unsafe { begin(qp, wr, false, move |it| _ = call(it.extended.$name, &[it.handle.address, $($argument as usize),*])) }
            }
            // SAFETY: the program's arguments.
            unsafe {
                match QPS.beside.get_quickly(qp as usize).filter(|it| it.builds_freely_in.as_ptr().read() == rules_epoch()) {
                    Some(state) => {
                        record(state, qp, Opcode::$opcode as u32, $imm, $target);
                        let next = std::mem::transmute::<Slot, unsafe extern "C" fn(*mut ibv_qp_ex, $($type),*)>(state.extended.$name);
                        next(qp, $($argument),*);
                    }
                    None => slowly(qp, $($argument),*),
                }
            }
        }
    )+};
}

#[inline(always)]
fn rdma(rkey: u32, remote_addr: u64) -> Option<ibv_send_wr_wr> {
    let atomic = ibv_send_wr_atomic { remote_addr, compare_add: rkey.into(), swap: 0, rkey: 0 };
    Some(ibv_send_wr_wr { atomic })
}

#[inline(always)]
fn atomic(rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) -> Option<ibv_send_wr_wr> {
    Some(ibv_send_wr_wr { atomic: ibv_send_wr_atomic { remote_addr, compare_add, swap, rkey } })
}

const NO_TARGET: Option<ibv_send_wr_wr> = None;

openers! {
    wr_send() Send, imm 0, target NO_TARGET;
    wr_send_imm(imm: u32) SendWithImm, imm imm, target NO_TARGET;
    wr_send_inv(key: u32) SendWithInvalidate, imm key, target NO_TARGET;
    wr_local_inv(key: u32) LocalInvalidate, imm key, target NO_TARGET;
    wr_rdma_read(key: u32, address: u64) Read, imm 0, target rdma(key, address);
    wr_rdma_write(key: u32, address: u64) Write, imm 0, target rdma(key, address);
    wr_rdma_write_imm(key: u32, address: u64, imm: u32) WriteWithImm, imm imm, target rdma(key, address);
    wr_atomic_fetch_add(key: u32, address: u64, add: u64) FetchAdd, imm 0, target atomic(key, address, add, 0);
    wr_atomic_cmp_swp(key: u32, address: u64, old: u64, new: u64) CompareSwap, imm 0, target atomic(key, address, old, new);
    wr_flush(key: u32, address: u64, len: usize, kind: u8, level: u8) Flush, imm 0, target rdma(key, address);
}

/// # Safety
/// `extended` is the QP's.
#[inline(always)]
unsafe fn record(
    qp: &Qp,
    extended: *mut ibv_qp_ex,
    opcode: u32,
    imm: u32,
    target: Option<ibv_send_wr_wr>,
) {
    // SAFETY: the caller's promise.
    let flags = unsafe { (*extended).wr_flags };
    let weight = qp.sends.weight(flags);
    qp.batch_weight.store(qp.batch_weight.load(Relaxed) + weight, Relaxed);
    // SAFETY: as above.
    let (record, wr_id) = (qp.sends.add(weight), unsafe { (*extended).wr_id });
    // Most requests that have data get it from `ibv_wr_set_sge`, which then need not say so.
    record.set_kind(wr_id, Opcode::from_raw(opcode).is_some_and(Opcode::has_data).into(), opcode);
    record.set_flags(flags, imm);
    match target {
        Some(target) if Opcode::from_raw(opcode).is_some_and(Opcode::is_atomic) => {
            record.set_target(target)
        }
        // SAFETY: all members of the union are integers and raw pointers.
        Some(target) => record.set_remote(unsafe { target.rdma }),
        None => {}
    }
    qp.building.store(ptr::from_ref(record).cast_mut(), Relaxed);
}

/// `step` makes the call on the provider. `needs_steps` if `ibv_post_send` has no such request.
///
/// # Safety
/// `extended` is the program's argument.
unsafe fn begin(
    extended: *mut ibv_qp_ex,
    wr: ibv_send_wr,
    needs_steps: bool,
    step: impl Fn(&Qp) + Send + 'static,
) {
    // SAFETY: the caller's promise.
    let Some(qp) = (unsafe { QPS.beside.get(extended as usize) }) else { return };
    if qp.builds_freely_in.load(Relaxed) == rules_epoch() || !qp.is_ours() {
        // SAFETY: the caller's promise.
        unsafe { record(qp, extended, wr.opcode, wr.imm_data, Some(wr.wr)) };
        return step(qp);
    }
    let mut outgoing = Outgoing { steps: vec![Box::new(step)], ..Outgoing::default() };
    // SAFETY: the caller's promise.
    let (wr_id, flags) = unsafe { ((*extended).wr_id, (*extended).wr_flags) };
    outgoing.request.wr = ibv_send_wr { wr_id, send_flags: flags & !IBV_SEND_INLINE, ..wr };
    outgoing.needs_steps = needs_steps || wr.opcode == Opcode::Flush as u32;
    qp.building.store(ptr::null_mut(), Relaxed);
    // SAFETY: the caller's promise.
    unsafe { choose_functions(qp, false) };
    KEPT.with_borrow_mut(|kept| kept.push((extended as usize, outgoing)));
}

/// For a request whose call has a pointer, to which `bytes` is a copy of what that leads.
///
/// # Safety
/// As for [`begin`].
unsafe fn begin_with(
    extended: *mut ibv_qp_ex,
    wr: ibv_send_wr,
    bytes: &[u8],
    step: impl Fn(&Qp, usize) + Send + 'static,
) {
    // Words keep the alignment that the original had.
    let mut copy = vec![0u64; bytes.len().div_ceil(size_of::<u64>())];
    // SAFETY: the copy has room, and the rest is the caller's promise.
    unsafe {
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        begin(extended, wr, true, move |qp| step(qp, copy.as_ptr() as usize));
    }
}

unsafe extern "C" fn wr_bind_mw(qp: *mut ibv_qp_ex, mw: usize, key: usize, info: *const u8) {
    let wr = ibv_send_wr { opcode: Opcode::BindWindow as u32, ..Default::default() };
    // SAFETY: the program's arguments.
    unsafe {
        let info = slice::from_raw_parts(info, size_of::<ibv_mw_bind_info>());
        begin_with(qp, wr, info, move |it, info| {
            _ = call(it.extended.wr_bind_mw, &[it.handle.address, mw, key, info])
        });
    }
}

unsafe extern "C" fn wr_send_tso(qp: *mut ibv_qp_ex, header: *const u8, len: u16, mss: usize) {
    let wr = ibv_send_wr { opcode: IBV_WR_TSO, ..Default::default() };
    // SAFETY: the program's arguments.
    unsafe {
        let step = move |it: &Qp, header| {
            _ = call(it.extended.wr_send_tso, &[it.handle.address, header, len.into(), mss])
        };
        begin_with(qp, wr, slice::from_raw_parts(header, len.into()), step);
    }
}

unsafe extern "C" fn wr_atomic_write(qp: *mut ibv_qp_ex, key: u32, address: u64, word: *const u8) {
    let wr = ibv_send_wr {
        opcode: Opcode::AtomicWrite as u32,
        wr: rdma(key, address).unwrap_or_default(),
        ..Default::default()
    };
    // SAFETY: the program's arguments.
    unsafe {
        let step = move |it: &Qp, word| {
            _ = call(
                it.extended.wr_atomic_write,
                &[it.handle.address, key as usize, address as usize, word],
            )
        };
        begin_with(qp, wr, slice::from_raw_parts(word, size_of::<u64>()), step);
    }
}

/// A call that adds to the latest request. If the provider has that, `note` updates its record and
/// `forward` makes the call. Otherwise `keep` updates our copy, and gives the call for later.
///
/// # Safety
/// `extended` is the program's argument.
unsafe fn amend(
    extended: usize,
    note: impl FnOnce(&Qp, &Record),
    forward: impl FnOnce(&Qp),
    keep: impl FnOnce(&mut Outgoing) -> Step,
) {
    // SAFETY: the caller's promise, and the record is one of the QP's.
    let Some((qp, record)) =
        (unsafe { QPS.beside.get(extended).map(|qp| (qp, qp.building.load(Relaxed).as_ref())) })
    else {
        return;
    };
    match record {
        Some(record) => {
            note(qp, record);
            forward(qp);
        }
        None => KEPT.with_borrow_mut(|kept| {
            if let Some((_, outgoing)) = kept.iter_mut().rfind(|(its, _)| *its == extended) {
                let step = keep(outgoing);
                outgoing.steps.push(step);
            }
        }),
    }
}

/// The two commonest calls have a version that assumes that the provider has the request, and that the
/// QP is found quickly. This puts those in place, or the others.
///
/// # Safety
/// This thread is between `ibv_wr_start` and the end of its batch.
unsafe fn choose_functions(qp: &Qp, is_free: bool) {
    let extended = qp.handle.address as *mut ibv_qp_ex;
    // SAFETY: the caller's promise.
    unsafe {
        ((*extended).wr_set_sge, (*extended).wr_complete) =
            match is_free && QPS.beside.get_quickly(qp.handle.address).is_some() {
                true => (set_sge_freely as Slot, complete_freely as Slot),
                false => (wr_set_sge as Slot, wr_complete as Slot),
            };
    }
}

unsafe extern "C" fn set_sge_freely(qp: usize, lkey: u32, addr: u64, length: u32) {
    // SAFETY: the program's arguments. While this function is in place, the record is one of the QP's.
    unsafe {
        let state = QPS.beside.get_again(qp);
        (*state.building.load(Relaxed)).set_first_sge(Sge { addr, length, lkey: Key(lkey) });
        let next: unsafe extern "C" fn(usize, u32, u64, u32) =
            std::mem::transmute(state.extended.wr_set_sge);
        next(qp, lkey, addr, length);
    }
}

unsafe extern "C" fn wr_set_sge(qp: usize, lkey: u32, addr: u64, length: u32) {
    let (sge, arguments) = (
        Sge { addr, length, lkey: Key(lkey) },
        [qp, lkey as usize, addr as usize, length as usize],
    );
    // SAFETY: the program's arguments.
    let step = move |it: &Qp| _ = unsafe { call(it.extended.wr_set_sge, &arguments) };
    let keep = |outgoing: &mut Outgoing| -> Step {
        (outgoing.request.sges, outgoing.request.wr.num_sge) = (vec![sge], 1);
        Box::new(step)
    };
    // SAFETY: as above.
    unsafe { amend(qp, |it, record| it.sends.set_sges(record, &[sge]), step, keep) }
}

unsafe extern "C" fn wr_set_sge_list(qp: usize, count: usize, list: *const ibv_sge) {
    // SAFETY: the program's arguments. A provider looks at no entry of a list that is too long.
    unsafe {
        let sges = |it: &Qp| {
            crate::request::sges_of(list, count.min(i32::MAX as usize) as i32, it.sends.max_sge)
        };
        let keep = |outgoing: &mut Outgoing| -> Step {
            let sges = QPS.beside.get(qp).map(sges).unwrap_or_default().to_vec();
            (outgoing.request.sges, outgoing.request.wr.num_sge) = (sges.clone(), count as i32);
            Box::new(move |it| {
                _ = call(it.extended.wr_set_sge_list, &[qp, count, sges.as_ptr() as usize])
            })
        };
        let forward = |it: &Qp| _ = call(it.extended.wr_set_sge_list, &[qp, count, list as usize]);
        amend(qp, |it, record| it.sends.set_sges(record, sges(it)), forward, keep);
    }
}

/// # Safety
/// The arguments are the program's, and `forward` passes them on.
unsafe fn set_inline(qp: usize, pieces: &[ibv_data_buf], forward: impl FnOnce(&Qp)) {
    let len = pieces.iter().fold(0, |sum: usize, piece| sum.saturating_add(piece.length));
    let addr = pieces.first().map_or(0, |piece| piece.addr as u64);
    let whole = Sge { addr, length: len.try_into().unwrap_or(u32::MAX), lkey: Key(0) };
    let note = |it: &Qp, record: &Record| {
        it.sends.set_sges(record, &[whole]);
        record.mark_inline();
    };
    let keep = |outgoing: &mut Outgoing| -> Step {
        // SAFETY: the caller's promise.
        let bytes =
            |it: &ibv_data_buf| unsafe { slice::from_raw_parts(it.addr.cast::<u8>(), it.length) };
        let data = match len {
            ..=MOST_INLINE => {
                pieces.iter().filter(|piece| piece.length > 0).flat_map(bytes).copied().collect()
            }
            _ => vec![0; MOST_INLINE + 1],
        };
        let wr = &mut outgoing.request.wr;
        (wr.send_flags, wr.num_sge) = (wr.send_flags | IBV_SEND_INLINE, 1);
        (outgoing.request.sges, outgoing.inline) = (vec![whole], Some(data.clone()));
        Box::new(move |it| {
            // SAFETY: the bytes are ours.
            _ = unsafe {
                call(it.extended.wr_set_inline_data, &[qp, data.as_ptr() as usize, data.len()])
            }
        })
    };
    // SAFETY: the caller's promise.
    unsafe { amend(qp, note, forward, keep) }
}

unsafe extern "C" fn wr_set_inline_data(qp: usize, addr: *mut libc::c_void, length: usize) {
    // SAFETY: the program's arguments.
    unsafe {
        set_inline(qp, &[ibv_data_buf { addr, length }], |it| {
            _ = call(it.extended.wr_set_inline_data, &[qp, addr as usize, length])
        })
    }
}

unsafe extern "C" fn wr_set_inline_data_list(qp: usize, count: usize, list: *const ibv_data_buf) {
    // SAFETY: the program's arguments.
    unsafe {
        let pieces = if count == 0 { &[] } else { slice::from_raw_parts(list, count) };
        set_inline(qp, pieces, |it| {
            _ = call(it.extended.wr_set_inline_data_list, &[qp, count, list as usize])
        });
    }
}

unsafe extern "C" fn wr_set_ud_addr(qp: usize, ah: usize, remote_qpn: u32, remote_qkey: u32) {
    let (address, mut target) =
        (ibv_send_wr_ud { ah: ah as _, remote_qpn, remote_qkey }, ibv_send_wr_wr::default());
    target.ud = address;
    let step = move |it: &Qp| {
        // SAFETY: the program's arguments.
        _ = unsafe {
            call(it.extended.wr_set_ud_addr, &[qp, ah, remote_qpn as usize, remote_qkey as usize])
        }
    };
    let keep = |outgoing: &mut Outgoing| -> Step {
        // An `ibv_send_wr` has no room for both, so on SRD only these calls can make a read or a write.
        outgoing.needs_steps |= outgoing.request.remote().is_some();
        outgoing.address = Some(address);
        outgoing.request.wr.wr = if outgoing.needs_steps { outgoing.request.wr.wr } else { target };
        Box::new(step)
    };
    let note = |it: &Qp, record: &Record| {
        if it.transport() == Transport::Ud {
            record.set_target(target);
        }
    };
    // SAFETY: the program's arguments.
    unsafe { amend(qp, note, step, keep) }
}

unsafe extern "C" fn wr_set_xrc_srqn(qp: usize, remote_srqn: u32) {
    let step = move |it: &Qp| {
        // SAFETY: the program's arguments.
        _ = unsafe { call(it.extended.wr_set_xrc_srqn, &[qp, remote_srqn as usize]) }
    };
    let keep = |outgoing: &mut Outgoing| -> Step {
        outgoing.request.wr.qp_type = ibv_send_wr_qp_type { xrc: ibv_send_wr_xrc { remote_srqn } };
        Box::new(step)
    };
    // SAFETY: as above.
    unsafe { amend(qp, |_, _| {}, step, keep) }
}

fn take_kept(qp: usize) -> Vec<Outgoing> {
    KEPT.with_borrow_mut(|kept| {
        kept.extract_if(.., |(its, _)| *its == qp).map(|(_, it)| it).collect()
    })
}

/// # Safety
/// The program is in `ibv_wr_complete` on the QP.
#[inline(always)]
unsafe fn complete_recorded(qp: &Qp, address: usize) -> c_int {
    #[cold]
    extern "C" fn refused(qp: &Qp, code: c_int) -> c_int {
        let requests = qp.sends.take_back(qp.batch_weight.swap(0, Relaxed));
        aside(|| posts::send_refused(COMPLETE, qp, &requests, code));
        // If the compiler knew the result, it would keep that across the call, at a cost to every batch.
        std::hint::black_box(code)
    }
    // SAFETY: the caller's promise.
    let code = unsafe { call(qp.extended.wr_complete, &[address]) } as c_int;
    if code != 0 {
        return refused(qp, code);
    }
    // Another thread may have begun a batch by now. Should that one be refused, its records may stay.
    qp.batch_weight.store(0, Relaxed);
    code
}

unsafe extern "C" fn complete_freely(qp: usize) -> c_int {
    // SAFETY: the program's argument.
    unsafe { complete_recorded(QPS.beside.get_again(qp), qp) }
}

unsafe extern "C" fn wr_complete(address: usize) -> c_int {
    // SAFETY: the program's argument.
    unsafe {
        let Some(qp) = QPS.beside.get(address) else { return libc::EINVAL };
        let kept = take_kept(address);
        if kept.is_empty() || qp.batch_weight.load(Relaxed) != 0 {
            // A rule that comes in the midst of a batch splits it.
            match complete_recorded(qp, address) {
                0 if !kept.is_empty() => {}
                code => return code,
            }
        } else {
            call(qp.extended.wr_abort, &[address]);
        }
        match aside(|| sends::submit(COMPLETE, qp, kept)) {
            0 => {}
            code => return failed(code),
        }
        // The flag may change only between batches.
        if let Some(epoch) = aside(|| sends::free_epoch(qp)) {
            call(qp.extended.wr_start, &[address]);
            qp.builds_freely_in.store(epoch, Relaxed);
            qp.building
                .store(ptr::from_ref(qp.sends.record(qp.sends.posted())).cast_mut(), Relaxed);
            choose_functions(qp, true);
            call(qp.extended.wr_abort, &[address]);
        }
        0
    }
}

unsafe extern "C" fn wr_abort(address: usize) {
    // SAFETY: the program's argument.
    unsafe {
        let Some(qp) = QPS.beside.get(address) else { return };
        take_kept(address);
        qp.sends.withdraw(qp.batch_weight.swap(0, Relaxed));
        call(qp.extended.wr_abort, &[address]);
    }
}

/// Puts our functions in the place of those that the provider has, and returns those.
///
/// # Safety
/// The QP is new, and was created with these `send_ops_flags`.
pub unsafe fn take_over(qp: *mut ibv_qp_ex, operations: u64) -> ibv_qp_ex {
    let mut original = ibv_qp_ex::default();
    macro_rules! replace {
        ($($name:ident),+) => {$(
            // SAFETY: the caller's promise.
            unsafe {
                original.$name = (*qp).$name;
                (*qp).$name = if original.$name.is_null() { ptr::null() } else { $name as Slot };
            }
        )+};
    }
    replace!(wr_atomic_cmp_swp, wr_atomic_fetch_add, wr_bind_mw, wr_local_inv, wr_rdma_read);
    replace!(wr_rdma_write, wr_rdma_write_imm, wr_send, wr_send_imm, wr_send_inv, wr_send_tso);
    replace!(wr_set_ud_addr, wr_set_xrc_srqn, wr_set_inline_data, wr_set_inline_data_list);
    replace!(wr_set_sge, wr_set_sge_list, wr_complete, wr_abort);
    // SAFETY: the caller's promise.
    original.wr_start = unsafe { (*qp).wr_start };
    // In an older release's structure, the provider's own data lies where these two would.
    if operations & u64::from(IBV_QP_EX_WITH_ATOMIC_WRITE) != 0 {
        replace!(wr_atomic_write);
    }
    if operations & u64::from(IBV_QP_EX_WITH_FLUSH) != 0 {
        replace!(wr_flush);
    }
    original
}
