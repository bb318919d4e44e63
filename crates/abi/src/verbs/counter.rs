//! Completion counters.

use std::ffi::c_int;

use softverbs_device::{self as device, Count, Counted};
use softverbs_proto::limits::MAX_COUNTERS;

use super::context::Context;
use super::qp::Qp;
use crate::arguments::{Out, store, store_sized};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, or_errno};
use crate::object::Object;
use crate::sanitizer;
use crate::sys::*;

type Counter = Object<ibv_comp_cntr, device::Counter>;

/// # Safety
/// `caps` is null or has room for `size` bytes.
pub unsafe extern "C" fn _ibv_query_comp_cntr_caps(
    context: Option<&Context>,
    caps: *mut ibv_comp_cntr_caps,
    size: usize,
) -> c_int {
    let supported_qp_attach_ops = Counted::all().bits();
    let ours = ibv_comp_cntr_caps {
        max_value: u64::MAX,
        max_counters: MAX_COUNTERS,
        supported_qp_attach_ops,
    };
    // SAFETY: the caller's promise.
    Call("ibv_query_comp_cntr_caps")
        .on(context)
        .or_errno(|| unsafe { store_sized(caps, size, &ours) })
}

pub extern "C" fn ibv_create_comp_cntr(
    context: Option<&Context>,
    attr: Option<&ibv_comp_cntr_init_attr>,
) -> *mut Counter {
    Call("ibv_create_comp_cntr").on(context).or_null(|| {
        let attr = attr.filter(|attr| attr.comp_mask | attr.flags == 0);
        let (context, attr) = context.zip(attr).ok_or(INVALID)?;
        let counter = match attr.r#type {
            IBV_COMP_CNTR_TYPE_WRS => device::Counter::new(context, false)?,
            IBV_COMP_CNTR_TYPE_BYTES => device::Counter::new(context, true)?,
            _ => return Err(UNSUPPORTED),
        };
        let c = ibv_comp_cntr { context: context.as_c(), handle: counter.number() };
        Ok(Counter::create_in(context, c, counter))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_comp_cntr(counter: *mut Counter) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Counter::destroy(Call("ibv_destroy_comp_cntr").on(counter.as_ref()), counter, |it| {
            Ok(it.check_unused()?)
        })
    }
}

pub extern "C" fn ibv_qp_attach_comp_cntr(
    qp: Option<&Qp>,
    counter: Option<&Counter>,
    attr: Option<&ibv_qp_attach_comp_cntr_attr>,
) -> c_int {
    Call("ibv_qp_attach_comp_cntr").on(qp).or_errno(|| {
        let (qp, counter) = qp.zip(counter).ok_or(INVALID)?;
        let attr = attr.filter(|attr| attr.comp_mask == 0).ok_or(INVALID)?;
        Ok(qp.pair.attach_counter(counter.usable()?, Counted::from_bits_retain(attr.op_mask))?)
    })
}

fn usable(counter: Option<&Counter>) -> Result<&Counter> {
    let counter = counter.ok_or(INVALID)?;
    counter.check_open().map(|()| counter)
}

macro_rules! accessors {
    ($($which:ident: $read:ident $set:ident $add:ident,)+) => {$(
        pub extern "C" fn $read(counter: Option<&Counter>, value: Out<u64>) -> c_int {
            or_errno(|| {
                let count = usable(counter)?.read(Count::$which)?;
                sanitizer::after_input();
                store(value, count)
            })
        }

        pub extern "C" fn $set(counter: Option<&Counter>, value: u64) -> c_int {
            or_errno(|| Ok(usable(counter)?.set(Count::$which, value)?))
        }

        pub extern "C" fn $add(counter: Option<&Counter>, amount: u64) -> c_int {
            or_errno(|| Ok(usable(counter)?.add(Count::$which, amount)?))
        }
    )+};
}
accessors! {
    Successes: ibv_read_comp_cntr ibv_set_comp_cntr ibv_inc_comp_cntr,
    Errors: ibv_read_err_comp_cntr ibv_set_err_comp_cntr ibv_inc_err_comp_cntr,
}
