//! Creating completion queues.

use softverbs_device as device;
use softverbs_device::CqOptions;
use softverbs_proto::profile::Features;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::channel::{Channel, CountedCq};
use super::context::Context;
use super::cq::{Cq, Hidden};
use super::cq_ex;
use super::memory::Pd;
use crate::errno::{Call, INVALID, Result, UNSUPPORTED};
use crate::object::link;
use crate::section::Section;
use crate::sys::*;

fn create(
    context: Option<&Context>,
    cqe: u32,
    cq_context: *mut c_void,
    channel: Option<&Channel>,
    vector: u32,
    options: CqOptions<'_>,
    single_threaded: bool,
) -> Result<*mut Cq> {
    let (context, channel) = (context.ok_or(INVALID)?, channel.map(Channel::usable).transpose()?);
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
    let hidden = Hidden {
        queue,
        polling: Section::new(),
        current: Cell::default(),
        vendor: OnceLock::new(),
        _counted,
    };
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
    // SAFETY: the caller's promise.
    Call("ibv_create_cq_ex").on(context).or_null(|| unsafe { create_ex(context, attr) })
}

/// # Safety
/// As for [`create_cq_ex`].
pub unsafe fn create_ex(
    context: Option<&Context>,
    attr: Option<&ibv_cq_init_attr_ex>,
) -> Result<*mut Cq> {
    const FLAGS: u32 = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    let attr = attr.ok_or(INVALID)?;
    context.ok_or(INVALID)?.require(Features::EXTENDED_CQ)?;
    let has = |mask| attr.comp_mask & mask != 0;
    if has(!(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) {
        return Err(INVALID);
    }
    let flags = if has(IBV_CQ_INIT_ATTR_MASK_FLAGS) { attr.flags } else { 0 };
    let has_tags = context.is_some_and(|it| it.ethernet_offer().is_ok_and(|it| it.has_newer_specs));
    let fields = cq_ex::FIELDS | if has_tags { IBV_WC_EX_WITH_FLOW_TAG } else { 0 };
    if flags & !FLAGS != 0 || attr.wc_flags & !u64::from(fields) != 0 {
        return Err(UNSUPPORTED);
    }
    // SAFETY: the caller's promise.
    let (channel, domain) = unsafe {
        let domain = || Pd::argument(attr.parent_domain)?.ok_or(INVALID);
        (Channel::argument(attr.channel)?, has(IBV_CQ_INIT_ATTR_MASK_PD).then(domain).transpose()?)
    };
    let options = CqOptions {
        keeps_time: attr.wc_flags & u64::from(cq_ex::TIMES) != 0,
        ignores_overrun: flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN != 0,
        domain: domain.map(|domain| &***domain),
    };
    let single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0
        || domain.is_some_and(|domain| domain.is_single_threaded());
    create(context, attr.cqe, attr.cq_context, channel, attr.comp_vector, options, single_threaded)
}
