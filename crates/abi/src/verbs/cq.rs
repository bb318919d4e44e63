//! Completion queues.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;

use softverbs_device as device;
use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_proto::work::{Completion, Status};

use super::channel::CountedCq;
use crate::errno::{Call, INVALID, UNSUPPORTED, or_errno, or_minus_one};
use crate::object::Object;
use crate::sanitizer;
use crate::section::Section;
use crate::sys::*;

/// Every CQ is an extended one, which begins as a plain one does.
pub type Cq = Object<ibv_cq_ex, Hidden>;

pub struct Hidden {
    pub queue: device::Cq,
    /// Held from `start_poll` to `end_poll`; it guards `current`.
    pub(super) polling: Section,
    pub current: Cell<Completion>,
    /// What a vendor library keeps with it.
    pub vendor: OnceLock<Box<dyn Any>>,
    pub(super) _counted: Option<CountedCq>,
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
        Call("ibv_poll_cq").check(cq.check_open())?;
        if most < 0 || most > 0 && wc.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise; the closure runs at most `most` times.
        let count = cq.queue.poll_as("ibv_poll_cq", most as usize, |completion| unsafe {
            sanitizer::after_completion(completion);
            wc.write(completion.into());
            if completion.status != Status::Success {
                (*wc).vendor_err = cq.queue.profile().vendor_error(completion.status);
            }
            wc = wc.add(1);
        })?;
        Ok(count as c_int)
    })
}

pub extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    or_errno(|| {
        Call("ibv_req_notify_cq").check(cq.check_open())?;
        sanitizer::before_output();
        Ok(cq.queue.req_notify_cq(solicited_only != 0)?)
    })
}

impl Scoped for Hidden {
    fn scope(&self) -> CallScope {
        self.queue.scope()
    }
}

pub extern "C" fn ibv_ack_cq_events(cq: Option<&Cq>, count: u32) {
    if let Some(cq) = cq.filter(|cq| cq.check_open().is_ok()) {
        cq.acknowledging().queue.acknowledge_completion_events(count);
    }
}
