//! Completion queues.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use softverbs_device::seam::{Aim, Target};
use softverbs_device::{self as device, CqOptions};
use softverbs_proto::work::Completion;

use super::channel::{Channel, CountedCq};
use super::context::Context;
use super::cq_ex;
use super::memory::Pd;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, or_errno, or_minus_one};
use crate::object::{Object, link};
use crate::sanitizer;
use crate::section::Section;
use crate::sys::*;

/// Every CQ is an extended one, which begins as a plain one does.
pub type Cq = Object<ibv_cq_ex, Hidden>;

pub struct Hidden {
    pub queue: device::Cq,
    /// Held from `start_poll` to `end_poll`; it guards `current`.
    pub(super) polling: Section,
    pub(super) current: Cell<Completion>,
    _counted: Option<CountedCq>,
}

fn create(
    context: Option<&Context>,
    cqe: u32,
    cq_context: *mut c_void,
    channel: Option<&Channel>,
    vector: u32,
    options: CqOptions<'_>,
    single_threaded: bool,
) -> Result<*mut Cq> {
    let context = context.ok_or(INVALID)?;
    let queue =
        device::Cq::extended(context, cqe, channel.map(|channel| &**channel), vector, options)?;
    let c = ibv_cq_ex {
        context: context.as_c(),
        channel: link(channel),
        cq_context,
        handle: queue.index(),
        cqe: queue.capacity() as c_int,
        ..cq_ex::operations(single_threaded)
    };
    let _counted = channel.map(CountedCq::on);
    let hidden = Hidden { queue, polling: Section::new(), current: Cell::default(), _counted };
    Ok(Cq::create_in_with_token(context, c, hidden, |cq, token| cq.queue.set_token(token)))
}

pub extern "C" fn ibv_create_cq(
    context: Option<&Context>,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: Option<&Channel>,
    vector: c_int,
) -> *mut Cq {
    Call("ibv_create_cq").on(context).or_null(|| {
        create(context, cqe as u32, cq_context, channel, vector as u32, CqOptions::default(), false)
    })
}

/// # Safety
/// The channel in `attr` is null or valid, and so is a parent domain that its mask names.
pub unsafe extern "C" fn create_cq_ex(
    context: Option<&Context>,
    attr: Option<&ibv_cq_init_attr_ex>,
) -> *mut Cq {
    const FLAGS: u32 = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    Call("ibv_create_cq_ex").on(context).or_null(|| {
        let attr = attr.ok_or(INVALID)?;
        let has = |mask| attr.comp_mask & mask != 0;
        if has(!(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) {
            return Err(INVALID);
        }
        let flags = if has(IBV_CQ_INIT_ATTR_MASK_FLAGS) { attr.flags } else { 0 };
        if flags & !FLAGS != 0 || attr.wc_flags & !u64::from(cq_ex::FIELDS) != 0 {
            return Err(UNSUPPORTED);
        }
        // SAFETY: the caller's promise.
        let (channel, domain) = unsafe {
            let domain = || Pd::from_c(attr.parent_domain).ok_or(INVALID);
            (Channel::from_c(attr.channel), has(IBV_CQ_INIT_ATTR_MASK_PD).then(domain).transpose()?)
        };
        let options = CqOptions {
            keeps_time: attr.wc_flags & u64::from(cq_ex::TIMES) != 0,
            ignores_overrun: flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN != 0,
            domain: domain.map(|domain| &***domain),
        };
        let single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0
            || domain.is_some_and(|domain| domain.is_single_threaded());
        create(
            context,
            attr.cqe,
            attr.cq_context,
            channel,
            attr.comp_vector,
            options,
            single_threaded,
        )
    })
}

pub extern "C" fn modify_cq(cq: Option<&Cq>, attr: Option<&ibv_modify_cq_attr>) -> c_int {
    Call("ibv_modify_cq").on(cq).or_errno(|| {
        let (cq, attr) = cq.zip(attr).ok_or(INVALID)?;
        if attr.attr_mask != IBV_CQ_ATTR_MODERATE {
            return Err(if attr.attr_mask == 0 { INVALID } else { UNSUPPORTED });
        }
        let ibv_moderate_cq { cq_count, cq_period } = attr.moderate;
        Ok(cq.queue.moderate(cq_count, Duration::from_micros(cq_period.into()))?)
    })
}

pub extern "C" fn ibv_resize_cq(cq: Option<&Cq>, cqe: c_int) -> c_int {
    Call("ibv_resize_cq").on(cq).or_errno(|| {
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
        Cq::destroy(Call("ibv_destroy_cq").on(cq.as_ref()), cq, |cq| {
            Ok(cq.queue.check_unused().map(|()| cq.queue.retire())?)
        })
    }
}

/// # Safety
/// `wc` is null or has room for `most` completions.
pub unsafe extern "C" fn poll_cq(cq: &Cq, most: c_int, mut wc: *mut ibv_wc) -> c_int {
    or_minus_one(|| {
        cq.check_open()?;
        if most < 0 || most > 0 && wc.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise; the closure runs at most `most` times.
        let count = cq.queue.poll(most as usize, |completion| unsafe {
            sanitizer::after_completion(completion);
            wc.write(completion.into());
            wc = wc.add(1);
        })?;
        Ok(count as c_int)
    })
}

pub extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    or_errno(|| {
        cq.check_open()?;
        sanitizer::before_output();
        Ok(cq.queue.request_notification(solicited_only != 0)?)
    })
}

impl Aim for Hidden {
    fn target(&self) -> Target {
        self.queue.target()
    }
}
