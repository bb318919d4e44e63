//! `ibv_start_poll` and its kin, through the functions of an `ibv_cq_ex`.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_sys::*;

use super::poll::count;
use crate::careful::polling::account;
use crate::objects::{CQS, Cq, Kind};
use crate::original::call;

/// The fields that an `ibv_wc` has too.
const STANDARD_FLAGS: u64 = 2 * IBV_WC_EX_WITH_DLID_PATH_BITS as u64 - 1;

/// Puts our functions in the place of the provider's. `flags` are those that the program asked for.
///
/// # Safety
/// The CQ is a new `ibv_cq_ex`.
pub unsafe fn take_over(cq: &mut Cq, flags: u64, is_standard: bool) {
    // SAFETY: the caller's promise.
    let extended = unsafe { &mut *(cq.handle.address as *mut ibv_cq_ex) };
    (cq.extended, cq.is_plain) = (*extended, is_standard && flags & !STANDARD_FLAGS == 0);
    if extended.read_qp_num.is_null() {
        cq.is_plain = false;
    } else if cq.context.device.process.is_careful() {
        extended.start_poll = start_carefully as Slot;
        extended.next_poll = next_carefully as Slot;
        extended.end_poll = end_carefully as Slot;
    } else {
        (extended.start_poll, extended.next_poll) = (start_poll as Slot, next_poll as Slot);
    }
}

/// Accounts for the provider's current completion, and gives it as the program must see it.
///
/// # Safety
/// The CQ has a current completion, and is this thread's to poll.
unsafe fn account_for_current(cq: &Cq) -> ibv_wc {
    let (address, extended) = (cq.handle.address, cq.handle.address as *mut ibv_cq_ex);
    // SAFETY: the caller's promise.
    unsafe {
        let (wr_id, status, read) =
            ((*extended).wr_id, (*extended).status, |it| call(it, &[address]) as u32);
        let mut wc =
            ibv_wc { wr_id, status, qp_num: read(cq.extended.read_qp_num), ..Default::default() };
        match status {
            0 => wc.opcode = read(cq.extended.read_opcode),
            _ => wc.vendor_err = read(cq.extended.read_vendor_err),
        }
        account(cq, &mut wc);
        ((*extended).wr_id, (*extended).status) = (wc.wr_id, wc.status);
        wc
    }
}

macro_rules! steps {
    ($($name:ident($($attr:ident)?),)+) => {$(
        unsafe extern "C" fn $name(cq: *mut ibv_cq_ex $(, $attr: usize)?) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn slowly(cq: *mut ibv_cq_ex $(, $attr: usize)?) -> c_int {
                // SAFETY: the program's arguments.
                unsafe { CQS.beside.get(cq as usize).map_or(libc::EINVAL, |state| step(state, call(state.extended.$name, &[cq as usize $(, $attr)?]))) }
            }
            // SAFETY: the program's arguments.
            unsafe {
                let Some(state) = CQS.beside.get_quickly(cq as usize) else { return slowly(cq $(, $attr)?) };
                step(state, call(state.extended.$name, &[cq as usize $(, $attr)?]))
            }
        }
    )+};
}

steps! {
    start_poll(attr),
    next_poll(),
}

/// The provider has returned `result` for a step to the next completion.
///
/// # Safety
/// This thread has taken that step.
#[inline(always)]
unsafe fn step(cq: &Cq, result: usize) -> c_int {
    #[cold]
    unsafe extern "C" fn slowly(cq: &Cq) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { account_for_current(cq) };
        0
    }
    if result as c_int != 0 {
        return result as c_int;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if (*(cq.handle.address as *const ibv_cq_ex)).status != 0 {
            return slowly(cq);
        }
        let read = |function| call(function, &[cq.handle.address]) as u32;
        cq.current_opcode.store(read(cq.extended.read_opcode), Relaxed);
        if count(cq, read(cq.extended.read_qp_num), || cq.current_opcode.load(Relaxed)) {
            0
        } else {
            slowly(cq)
        }
    }
}

/// Makes the CQ's functions read `wc`, or with `None` the provider's current completion again.
///
/// # Safety
/// The CQ is this thread's to poll.
unsafe fn show(cq: &Cq, wc: Option<ibv_wc>) {
    if std::mem::replace(&mut cq.watch.lock().shown, wc).is_none() && wc.is_none() {
        return;
    }
    // SAFETY: the caller's promise.
    let extended = unsafe { &mut *(cq.handle.address as *mut ibv_cq_ex) };
    macro_rules! readers {
        ($($reader:ident => $field:ident,)+) => {$(
            unsafe extern "C" fn $reader(cq: usize) -> u32 {
                // SAFETY: the program's argument.
                unsafe { CQS.beside.get(cq) }.and_then(|cq| cq.watch.lock().shown).map_or(0, |wc| wc.$field.into())
            }
            extended.$reader = if wc.is_some() { $reader as Slot } else { cq.extended.$reader };
        )+};
    }
    readers! {
        read_opcode => opcode,
        read_vendor_err => vendor_err,
        read_byte_len => byte_len,
        read_imm_data => imm_data,
        read_qp_num => qp_num,
        read_src_qp => src_qp,
        read_wc_flags => wc_flags,
        read_slid => slid,
        read_sl => sl,
        read_dlid_path_bits => dlid_path_bits,
    }
    wc.inspect(|wc| (extended.wr_id, extended.status) = (wc.wr_id, wc.status));
}

/// # Safety
/// As for [`step`], under `--strict` or `--chaos`.
unsafe fn careful_step(cq: &Cq, result: usize) -> c_int {
    if result as c_int == 0 {
        // SAFETY: the caller's promise.
        unsafe { show(cq, Some(account_for_current(cq)).filter(|wc| wc.status != 0)) };
    }
    result as c_int
}

unsafe extern "C" fn start_carefully(address: usize, attr: usize) -> c_int {
    // SAFETY: the program's arguments, and the turn makes the CQ this thread's to poll.
    unsafe {
        let Some(cq) = CQS.beside.get(address) else { return libc::EINVAL };
        if !cq.is_ours() {
            return call(cq.extended.start_poll, &[address, attr]) as c_int;
        }
        cq.take_turn();
        let early = {
            let watch = &mut *cq.watch.lock();
            (watch.was_used, watch.is_in_batch) = (true, watch.early.is_none());
            watch.early.take()
        };
        if let Some(mut wc) = early {
            account(cq, &mut wc);
            show(cq, Some(wc));
            return 0;
        }
        let code = careful_step(cq, call(cq.extended.start_poll, &[address, attr]));
        (code != 0).then(|| cq.end_turn());
        code
    }
}

unsafe extern "C" fn next_carefully(address: usize) -> c_int {
    // SAFETY: the program's argument, and this thread has the CQ's turn.
    unsafe {
        let Some(cq) = CQS.beside.get(address) else { return libc::EINVAL };
        if !cq.is_ours() {
            return call(cq.extended.next_poll, &[address]) as c_int;
        }
        show(cq, None);
        if cq.watch.lock().is_in_batch {
            return careful_step(cq, call(cq.extended.next_poll, &[address]));
        }
        // The batch began with a completion that our thread had polled.
        let attr = ibv_poll_cq_attr::default();
        let result = call(cq.extended.start_poll, &[address, &raw const attr as usize]);
        cq.watch.lock().is_in_batch = result as c_int == 0;
        careful_step(cq, result)
    }
}

unsafe extern "C" fn end_carefully(address: usize) {
    // SAFETY: the program's argument, and this thread has the CQ's turn.
    unsafe {
        let Some(cq) = CQS.beside.get(address) else { return };
        let is_in_batch = !cq.is_ours() || {
            show(cq, None);
            cq.watch.lock().is_in_batch
        };
        is_in_batch.then(|| call(cq.extended.end_poll, &[address]));
        cq.end_turn();
    }
}
