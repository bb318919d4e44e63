//! Completion events and asynchronous events.

use std::ffi::c_int;

use softverbs_os::thread;
use softverbs_proto::event::EventKind;
use softverbs_sys::*;

use super::call::On;
use crate::aside::aside;
use crate::careful::refusals::refusal;
use crate::explain;
use crate::objects::{Armed, CQS, Cq, Kind};
use crate::original::{call, originals};

/// The CQ's record, if `--strict` or `--chaos` follows its events.
///
/// # Safety
/// The CQ is not destroyed while the result is used.
unsafe fn watched<'a>(cq: usize) -> Option<&'a Cq> {
    // SAFETY: the caller's promise.
    unsafe { CQS.beside.get(cq) }
        .filter(|cq| cq.is_ours() && cq.context.device.process.is_careful())
}

pub unsafe extern "C" fn req_notify_cq(cq: usize, solicited_only: c_int) -> c_int {
    // SAFETY: the program's argument.
    let Some(context) = (unsafe { On::Object.context(cq) }) else { return libc::EINVAL };
    if let Some(code) = refusal("ibv_req_notify_cq", context) {
        return code;
    }
    // SAFETY: the program's argument.
    if let Some(cq) = unsafe { watched(cq) } {
        let arming = {
            let watch = &mut *cq.watch.lock();
            let is_narrow = solicited_only != 0 && watch.armed != Armed::Any;
            (watch.was_used, watch.armed) =
                (true, if is_narrow { Armed::Solicited } else { Armed::Any });
            watch.schedule.arm(solicited_only != 0)
        };
        // A completion that comes meanwhile raises no event.
        (!arming.pause_before.is_zero()).then(|| thread::sleep(arming.pause_before));
    }
    // SAFETY: the program's arguments.
    unsafe { call(context.ops().req_notify_cq, &[cq, solicited_only as usize]) as c_int }
}

pub unsafe extern "C" fn ibv_get_cq_event(
    channel: usize,
    cq: *mut usize,
    cq_context: usize,
) -> c_int {
    // SAFETY: the program's arguments. A CQ cannot be destroyed until its event is acknowledged.
    unsafe {
        if On::Object.context(channel).and_then(|it| refusal("ibv_get_cq_event", it)).is_some() {
            return -1;
        }
        let code = originals::ibv_get_cq_event
            .call(&[channel, cq as usize, cq_context])
            .map_or(-1, |it| it as c_int);
        if let Some(cq) = (code == 0).then(|| watched(*cq)).flatten() {
            let watch = &mut *cq.watch.lock();
            (watch.was_used, watch.armed) = (true, Armed::No);
        }
        code
    }
}

pub unsafe extern "C" fn ibv_get_async_event(context: usize, event: *mut ibv_async_event) -> c_int {
    // SAFETY: the program's arguments. Every member of the union is a pointer or a number.
    unsafe {
        if On::Context.context(context).and_then(|it| refusal("ibv_get_async_event", it)).is_some()
        {
            return -1;
        }
        let code = originals::ibv_get_async_event
            .call(&[context, event as usize])
            .map_or(-1, |it| it as c_int);
        if let Some(kind) = (code == 0).then(|| EventKind::from_raw((*event).event_type)).flatten()
        {
            aside(|| explain::events::arrived(kind, (*event).element.qp as usize));
        }
        code
    }
}
