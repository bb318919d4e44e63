//! Completion queues.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use softverbs_device as device;

use super::channel::Channel;
use super::context::Context;
use super::cq_ex;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, or_errno, or_minus_one};
use crate::object::{Object, link};
use crate::section::Section;
use crate::sys::*;

/// Every CQ is an extended one, which begins as a plain one does.
pub type Cq = Object<ibv_cq_ex, Hidden>;

pub struct Hidden {
    pub queue: device::Cq,
    /// Held from `start_poll` to `end_poll`; it guards `current`.
    pub(super) polling: Section,
    pub(super) current: Cell<ibv_wc>,
}

fn create(
    context: Option<&Context>,
    cqe: u32,
    cq_context: *mut c_void,
    channel: Option<&Channel>,
    vector: u32,
) -> Result<*mut Cq> {
    let context = context.ok_or(INVALID)?;
    let queue = device::Cq::new(context, cqe, channel.map(|channel| &**channel), vector)?;
    let c = ibv_cq_ex {
        context: context.as_c(),
        channel: link(channel),
        cq_context,
        handle: queue.index(),
        cqe: queue.capacity() as c_int,
        ..cq_ex::operations()
    };
    let hidden = Hidden { queue, polling: Section::new(), current: Cell::default() };
    Ok(Cq::create_with_token(c, hidden, |cq, token| cq.queue.set_token(token)))
}

pub extern "C" fn ibv_create_cq(
    context: Option<&Context>,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: Option<&Channel>,
    vector: c_int,
) -> *mut Cq {
    Call("ibv_create_cq")
        .or_null(|| create(context, cqe as u32, cq_context, channel, vector as u32))
}

/// # Safety
/// The channel in `attr` is null or valid.
pub unsafe extern "C" fn create_cq_ex(
    context: Option<&Context>,
    attr: Option<&ibv_cq_init_attr_ex>,
) -> *mut Cq {
    Call("ibv_create_cq_ex").or_null(|| {
        let attr = attr.ok_or(INVALID)?;
        let flags = match attr.comp_mask {
            0 => 0,
            IBV_CQ_INIT_ATTR_MASK_FLAGS => attr.flags,
            mask if mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS == IBV_CQ_INIT_ATTR_MASK_PD => {
                return Err(UNSUPPORTED);
            }
            _ => return Err(INVALID),
        };
        if flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0
            || attr.wc_flags & !u64::from(cq_ex::FIELDS) != 0
        {
            return Err(UNSUPPORTED);
        }
        // SAFETY: the caller's promise.
        let channel = unsafe { Channel::from_c(attr.channel) };
        create(context, attr.cqe, attr.cq_context, channel, attr.comp_vector)
    })
}

pub extern "C" fn ibv_resize_cq(cq: Option<&Cq>, cqe: c_int) -> c_int {
    Call("ibv_resize_cq").or_errno(|| {
        let cq = cq.ok_or(INVALID)?;
        cq.queue.resize(cqe as u32)?;
        // SAFETY: the field is ours to write; the program reads it after this call.
        unsafe { (*cq.as_c()).cqe = cq.queue.capacity() as c_int };
        Ok(())
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Cq::destroy(Call("ibv_destroy_cq"), cq, |cq| {
            Ok(cq.queue.check_unused().map(|()| cq.queue.retire())?)
        })
    }
}

/// # Safety
/// `wc` is null or has room for `most` completions.
pub unsafe extern "C" fn poll_cq(cq: &Cq, most: c_int, mut wc: *mut ibv_wc) -> c_int {
    or_minus_one(|| {
        if most < 0 || most > 0 && wc.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise; the closure runs at most `most` times.
        let count = cq.queue.poll(most as usize, |completion| unsafe {
            wc.write(completion.into());
            wc = wc.add(1);
        })?;
        Ok(count as c_int)
    })
}

pub extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    or_errno(|| Ok(cq.queue.request_notification(solicited_only != 0)?))
}
