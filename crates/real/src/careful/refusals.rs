//! Lets `fail` rules refuse the calls that poll, arm or wait for an event.
//!
//! A poll asks no rule. While there is a rule for such a call, the program's contexts and CQs point to
//! functions that ask first, and then call those that they have displaced.

use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_sys::*;

use crate::aside::{aside, failed};
use crate::objects::{CONTEXTS, CQS, Context};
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

/// Call it when the rules may have changed, and when there is a new context or CQ.
pub fn follow_rules(process: &Process) {
    static HAS_RULES: ProcessLocal<Lock<bool>> = ProcessLocal::new();
    let has_rules = &mut *HAS_RULES.get_or_init(Lock::default).lock();
    let had_rules = std::mem::replace(has_rules, process.rules.current().has_polling_rules());
    if !had_rules && !*has_rules {
        return;
    }
    let set = |place: *mut Slot, asking: Slot, displaced: &AtomicPtr<()>| {
        // SAFETY: a handle keeps the object alive. A thread that polls meanwhile finds either function.
        let place = unsafe { AtomicPtr::<()>::from_ptr(place.cast()) };
        let (present, asking) = (place.load(Ordering::Relaxed), asking.cast_mut());
        if !*has_rules && present == asking {
            place.store(displaced.load(Ordering::Relaxed), Ordering::Relaxed);
        } else if *has_rules && present != asking && !present.is_null() {
            displaced.store(present, Ordering::Relaxed);
            place.store(asking, Ordering::Relaxed);
        }
    };
    for context in CONTEXTS.all() {
        context.handle.with(|address| {
            // SAFETY: the handle keeps the context open.
            let place = unsafe { &raw mut (*(address as *mut ibv_context)).ops.poll_cq };
            set(place, poll_cq as Slot, &context.displaced_poll);
            Some(())
        });
    }
    for cq in CQS.all().iter().filter(|cq| !cq.extended.start_poll.is_null()) {
        cq.handle.with(|address| {
            let extended = address as *mut ibv_cq_ex;
            // SAFETY: the handle keeps the CQ alive, and only an `ibv_cq_ex` has those functions.
            let places =
                unsafe { [&raw mut (*extended).start_poll, &raw mut (*extended).next_poll] };
            set(places[0], start_poll as Slot, &cq.displaced_steps[0]);
            set(places[1], next_poll as Slot, &cq.displaced_steps[1]);
            Some(())
        });
    }
}

/// Makes the call `name` through `displaced`, unless a rule refuses it with an error number.
///
/// # Safety
/// The arguments are the program's.
unsafe fn ask_first(
    name: &'static str,
    context: &Context,
    displaced: &AtomicPtr<()>,
    arguments: &[usize],
) -> Result<c_int, c_int> {
    refusal(name, context).map_or(Ok(()), Err)?;
    // The program has read our address with no ordering, so the other may not be visible yet.
    let function = loop {
        match displaced.load(Ordering::Relaxed) {
            function if function.is_null() => std::hint::spin_loop(),
            function => break function,
        }
    };
    // SAFETY: the caller's promise.
    Ok(unsafe { call(function, arguments) } as c_int)
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: usize, list: usize) -> c_int {
    // SAFETY: the program's arguments.
    unsafe {
        let Some(context) = CONTEXTS.beside.get((*cq).context as usize) else { return -1 };
        let arguments = [cq as usize, most, list];
        ask_first("ibv_poll_cq", context, &context.displaced_poll, &arguments).unwrap_or(-1)
    }
}

/// # Safety
/// The arguments are the program's, for the displaced step with this index.
unsafe fn step(name: &'static str, index: usize, arguments: &[usize]) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(cq) = CQS.beside.get(arguments[0]) else { return libc::EINVAL };
        ask_first(name, &cq.context, &cq.displaced_steps[index], arguments).unwrap_or_else(|it| it)
    }
}

unsafe extern "C" fn start_poll(cq: usize, attr: usize) -> c_int {
    // SAFETY: the program's arguments.
    unsafe { step("ibv_start_poll", 0, &[cq, attr]) }
}

unsafe extern "C" fn next_poll(cq: usize) -> c_int {
    // SAFETY: the program's argument.
    unsafe { step("ibv_next_poll", 1, &[cq]) }
}
