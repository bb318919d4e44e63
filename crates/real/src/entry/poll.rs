//! `ibv_poll_cq`.

use std::ffi::c_int;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_sys::*;

use super::adopt;
use super::call::On;
use crate::aside::aside;
use crate::careful::polling::{account, side};
use crate::objects::{CQS, Cq, Kind};
use crate::original::call;

/// Counts a completion that has succeeded. False if that needs [`account`] after all.
#[inline(always)]
pub fn count(cq: &Cq, qp_num: u32, opcode: impl FnOnce() -> u32) -> bool {
    let tally = cq.tallies.get_quickly(qp_num);
    tally.inspect(|counts| _ = counts[side(opcode())].fetch_add(1, Relaxed)).is_some()
}

/// # Safety
/// `list` has `count` completions, if that is positive.
#[cold]
unsafe extern "C" fn account_for_all(cq: &Cq, list: *mut ibv_wc, count: c_int) -> c_int {
    if count > 0 {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(list, count as usize) }
            .iter_mut()
            .for_each(|wc| account(cq, wc));
    }
    count
}

/// # Safety
/// As for [`account_for_all`].
#[inline(never)]
unsafe extern "C" fn count_all(cq: &Cq, list: *mut ibv_wc, polled: c_int) -> c_int {
    for place in 0..polled {
        // SAFETY: the caller's promise.
        let wc = unsafe { &mut *list.add(place as usize) };
        if wc.status != 0 || !count(cq, wc.qp_num, || wc.opcode) {
            account(cq, wc);
        }
    }
    polled
}

/// `poll` gets the CQ's record, unless we keep none, as in a forked child.
///
/// # Safety
/// The arguments are the program's.
unsafe fn with_record(arguments: [usize; 3], poll: impl FnOnce(&Cq) -> c_int) -> c_int {
    // SAFETY: the caller's promise. The registry keeps what it has adopted until the CQ is destroyed.
    unsafe {
        let find = || CQS.beside.get(arguments[0]);
        match find().or_else(|| aside(|| adopt::cq(arguments[0] as _)).and_then(|_| find())) {
            Some(cq) if cq.is_ours() => poll(cq),
            _ => On::Object
                .context(arguments[0])
                .map_or(-1, |it| call(it.ops().poll_cq, &arguments) as c_int),
        }
    }
}

pub unsafe extern "C" fn poll_cq(cq: usize, most: usize, list: *mut ibv_wc) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn slowly(cq: usize, most: usize, list: *mut ibv_wc) -> c_int {
        let arguments = [cq, most, list as usize];
        // SAFETY: the program's arguments.
        unsafe {
            with_record(arguments, |cq| count_all(cq, list, call(cq.poll_cq, &arguments) as c_int))
        }
    }
    // SAFETY: the program's arguments.
    unsafe {
        let Some(state) = CQS.beside.get_quickly(cq) else { return slowly(cq, most, list) };
        match call(state.poll_cq, &[cq, most, list as usize]) as c_int {
            1 if (*list).status == 0 && count(state, (*list).qp_num, || (*list).opcode) => 1,
            0 => 0,
            polled => count_all(state, list, polled),
        }
    }
}

/// Under `--strict` or `--chaos`.
pub unsafe extern "C" fn poll_cq_carefully(
    address: usize,
    most: usize,
    list: *mut ibv_wc,
) -> c_int {
    let poll = |cq: &Cq| {
        cq.take_turn();
        let room = (most as c_int).max(0) as usize;
        let (early, most) = {
            let watch = &mut *cq.watch.lock();
            watch.was_used = true;
            // What a short batch leaves behind must raise an event, which only the adapter can do.
            (watch.early.take_if(|_| room > 0), watch.schedule.batch(room, cq.channel.is_none()))
        };
        // SAFETY: the program's list has room for what it asks for.
        let polled = unsafe {
            let ahead = early.inspect(|&wc| list.write(wc)).iter().len();
            let rest =
                call(cq.poll_cq, &[address, most - ahead, list.add(ahead) as usize]) as c_int;
            account_for_all(cq, list, if ahead == 0 { rest } else { 1 + rest.max(0) })
        };
        cq.watch.lock().schedule.count_polled(polled.max(0) as usize);
        cq.end_turn();
        polled
    };
    // SAFETY: the program's arguments.
    unsafe { with_record([address, most, list as usize], poll) }
}
