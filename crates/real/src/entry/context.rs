//! Opening and closing devices, and putting our functions into their contexts.

use std::mem::offset_of;
use std::sync::Arc;

use softverbs_sys::*;

use super::call::{word, wrapped};
use super::{adopt, events, memory, plain, poll, post, qp, queues};
use crate::aside::aside;
use crate::careful::{held, refusals};
use crate::objects::{CONTEXTS, CQS, Context, Device, Kind, QPS, Registry, SRQS};
use crate::thread;

/// Takes the place of any context that we knew at this address.
///
/// # Safety
/// `context` is open, and no other thread uses it.
unsafe fn take_over(context: *mut ibv_context) -> Option<()> {
    // SAFETY: the caller's promise.
    let state = unsafe {
        Context::new(Device::of(thread::process()?, (*context).device.as_ref()?), context)
    };
    let original = state.original;
    let polls =
        if state.device.process.is_careful() { poll::poll_cq_carefully } else { poll::poll_cq };
    let process = CONTEXTS.add(Arc::new(state)).device.process;
    let ours = [
        (offset_of!(verbs_context, context.ops.post_send), post::post_send as Slot),
        (offset_of!(verbs_context, context.ops.post_recv), post::post_recv as Slot),
        (offset_of!(verbs_context, context.ops.post_srq_recv), post::post_srq_recv as Slot),
        (offset_of!(verbs_context, context.ops.bind_mw), post::bind_mw as Slot),
        (offset_of!(verbs_context, context.ops.poll_cq), polls as Slot),
        (offset_of!(verbs_context, context.ops.req_notify_cq), events::req_notify_cq as Slot),
        (offset_of!(verbs_context, context.ops.alloc_mw), memory::alloc_mw as Slot),
        (offset_of!(verbs_context, alloc_null_mr), memory::alloc_null_mr as Slot),
        (offset_of!(verbs_context, reg_dm_mr), memory::reg_dm_mr as Slot),
        (offset_of!(verbs_context, create_cq_ex), queues::create_cq_ex as Slot),
        (offset_of!(verbs_context, create_srq_ex), queues::create_srq_ex as Slot),
        (offset_of!(verbs_context, create_qp_ex), qp::create_qp_ex as Slot),
    ];
    for (offset, function) in ours.into_iter().chain(plain::inline::all()) {
        // SAFETY: each offset is of a function pointer. Our copy has none where the context ends.
        unsafe {
            if !(&raw const original).byte_add(offset).cast::<Slot>().read().is_null() {
                let place = context
                    .byte_offset(offset as isize - offset_of!(verbs_context, context) as isize);
                place.cast::<Slot>().write(function);
            }
        }
    }
    refusals::follow_rules(process);
    Some(())
}

/// A vendor library may have opened the context. Its first PD or CQ then shows it to us.
///
/// # Safety
/// `context` is null or open.
pub unsafe fn meet(context: usize) {
    // SAFETY: the caller's promise.
    let is_new = || context != 0 && unsafe { CONTEXTS.beside.get(context) }.is_none();
    if is_new() && !crate::aside::is_nested() {
        // SAFETY: the caller's promise. A thread that uses it meanwhile finds either function.
        aside(|| adopt::alone(|| is_new().then(|| unsafe { take_over(context as _) })));
    }
}

fn opened(result: Result<usize, usize>) -> usize {
    // SAFETY: the context is new.
    word(result.inspect(|&context| _ = aside(|| unsafe { take_over(context as _) })))
}

pub unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> usize {
    // SAFETY: the program's argument.
    let known = aside(|| Some(Device::of(thread::process()?, unsafe { device.as_ref() }?)));
    let call = wrapped!(ibv_open_device on Nothing -> Pointer, [device as usize]);
    opened(call.about(known.map(Device::subject).unwrap_or_default()).make())
}

pub unsafe extern "C" fn ibv_import_device(fd: usize) -> usize {
    opened(wrapped!(ibv_import_device on Nothing -> Pointer, [fd]).make())
}

pub unsafe extern "C" fn ibv_alloc_pd(context: usize) -> usize {
    // SAFETY: the program's argument.
    unsafe { meet(context) };
    word(wrapped!(ibv_alloc_pd on Context -> Pointer, [context]).make())
}

pub unsafe extern "C" fn ibv_create_cq(
    context: usize,
    entries: usize,
    c: usize,
    d: usize,
    vector: usize,
) -> usize {
    // SAFETY: the program's argument.
    unsafe { meet(context) };
    let call = wrapped!(ibv_create_cq on Context -> Pointer, [context, entries, c, d, vector]);
    // SAFETY: the call returns a CQ.
    word(unsafe { queues::create_cq(call, context, entries as u32, vector as u32, |_| {}) })
}

/// Linux destroys whatever a context still has.
pub unsafe extern "C" fn ibv_close_device(context: usize) -> usize {
    fn of<T: Kind>(registry: &Registry<T>, context: usize) -> Vec<Arc<T>> {
        registry.all().into_iter().filter(|it| it.context().handle.address == context).collect()
    }
    let call = wrapped!(ibv_close_device on Context -> MinusOne, [context]);
    let (qps, cqs, srqs) = (of(&QPS, context), of(&CQS, context), of(&SRQS, context));
    let handles = || qps.iter().map(|it| &it.handle).chain(cqs.iter().map(|it| &it.handle));
    aside(held::release_all);
    handles().for_each(|handle| handle.set_open(false));
    let mut result = Ok(0);
    let closed = CONTEXTS.remove(context, || {
        result = call.make();
        result.is_ok()
    });
    aside(|| match closed {
        Some(closed) => {
            qps.iter()
                .filter_map(|qp| QPS.remove(qp.handle.address, || true))
                .for_each(|qp| qp.note_stop());
            cqs.iter().for_each(|cq| drop(CQS.remove(cq.handle.address, || true)));
            srqs.iter().for_each(|srq| drop(SRQS.remove(srq.handle.address, || true)));
            let regions = &closed.device.regions;
            regions
                .all()
                .iter()
                .filter(|it| it.context == context)
                .for_each(|it| drop(regions.remove(it.keys[0])));
        }
        None => handles().for_each(|handle| handle.set_open(true)),
    });
    word(result)
}
