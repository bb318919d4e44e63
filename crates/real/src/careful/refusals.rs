//! Lets `fail` rules refuse the calls that poll, arm or wait for an event.
//!
//! A plain poll asks no rule: it calls whatever function the CQ's record has. While there is such a rule,
//! that is one of ours, which asks first.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_sys::Slot;

use crate::aside::{aside, failed};
use crate::objects::{CQS, Context, Cq};
use crate::original::call;
use crate::process::Process;

/// The error number with which a rule refuses the call `name`. It is in `errno` too.
#[inline]
pub fn refusal(name: &'static str, context: &Context) -> Option<c_int> {
    let process = context.device.process;
    if process.generation.has_fast_path() || !process.is_ours() {
        return None;
    }
    let refused = aside(|| process.rules.current().check_call(name, context.device.subject()));
    refused.err().map(|errno| failed(errno.raw_os_error()))
}

/// Gives a new CQ the functions that the present rules ask for; without one, all CQs.
pub fn follow_rules(process: &Process, new: Option<&Cq>) {
    static HAS_RULES: ProcessLocal<Lock<bool>> = ProcessLocal::new();
    let has_rules = &mut *HAS_RULES.get_or_init(Lock::default).lock();
    let had_rules = std::mem::replace(has_rules, process.rules.current().has_polling_rules());
    let all = if *has_rules == had_rules { Vec::new() } else { CQS.all() };
    for cq in all.iter().map(|cq| &**cq).chain(new) {
        let functions = match has_rules {
            true => [poll_cq as Slot, start_poll as Slot, next_poll as Slot],
            false => [cq.context.ops().poll_cq, cq.extended.start_poll, cq.extended.next_poll],
        };
        for (place, function) in [&cq.poll_cq, &cq.start_poll, &cq.next_poll].iter().zip(functions)
        {
            place.store(function.cast_mut(), Relaxed);
        }
    }
}

unsafe extern "C" fn poll_cq(address: usize, most: usize, list: usize) -> c_int {
    // SAFETY: the program's arguments.
    unsafe {
        match CQS.beside.get(address).filter(|cq| refusal("ibv_poll_cq", &cq.context).is_none()) {
            Some(cq) => call(cq.context.ops().poll_cq, &[address, most, list]) as c_int,
            None => -1,
        }
    }
}

/// # Safety
/// The arguments are the program's, for the provider's function that `step` picks.
unsafe fn ask_and_step(name: &'static str, step: fn(&Cq) -> Slot, arguments: &[usize]) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(cq) = CQS.beside.get(arguments[0]) else { return libc::EINVAL };
        refusal(name, &cq.context).unwrap_or_else(|| call(step(cq), arguments) as c_int)
    }
}

unsafe extern "C" fn start_poll(address: usize, attr: usize) -> c_int {
    // SAFETY: the program's arguments.
    unsafe { ask_and_step("ibv_start_poll", |cq| cq.extended.start_poll, &[address, attr]) }
}

unsafe extern "C" fn next_poll(address: usize) -> c_int {
    // SAFETY: the program's argument.
    unsafe { ask_and_step("ibv_next_poll", |cq| cq.extended.next_poll, &[address]) }
}
