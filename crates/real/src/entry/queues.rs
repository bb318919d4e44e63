//! CQs, SRQs and address handles.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::{Error, Object, strict};
use softverbs_os::Errno;
use softverbs_sys::*;

use super::call::{Call, word, wrapped};
use super::{adopt, extended_cq};
use crate::aside::aside;
use crate::careful::{held, refusals};
use crate::explain;
use crate::objects::{CONTEXTS, CQS, Cq, Kind, Registry, SRQS};

/// Makes a call that destroys the object at this address. Gives its result, and what we knew of the
/// object if that is gone.
pub fn destroy<T: Kind>(
    registry: &Registry<T>,
    address: usize,
    call: Call,
    kind: Object,
) -> (usize, Option<Arc<T>>) {
    let mut result = Ok(0);
    let gone = registry.remove(address, || {
        result =
            call.explained("", |errno| (errno == Errno::BUSY).then(|| Error::InUse(kind).into()));
        result.is_ok()
    });
    (word(result), gone)
}

/// `finish` gets our record of the CQ before anything else does.
///
/// # Safety
/// `call` returns a CQ of the context.
pub unsafe fn create_cq(
    call: Call,
    context: usize,
    entries: u32,
    vector: u32,
    finish: impl FnOnce(&mut Cq),
) -> Result<usize, usize> {
    let why = |errno| explain::calls::create_cq(errno, &*CONTEXTS.get(context)?, entries, vector);
    let cq = call.explained("", why)?;
    aside(|| {
        // SAFETY: the caller's promise.
        let mut new =
            Cq::new(CONTEXTS.get(context)?, unsafe { &mut *(cq as *mut ibv_cq) }, entries);
        finish(&mut new);
        refusals::follow_rules(CQS.add(Arc::new(new)).context.device.process);
        Some(())
    });
    Ok(cq)
}

/// `is_standard` unless a vendor's call makes it, whose own functions can then read its completions.
///
/// # Safety
/// `call` takes `attr`, and returns an `ibv_cq_ex` of the context.
pub unsafe fn create_extended(
    call: Call,
    context: usize,
    attr: *mut ibv_cq_init_attr_ex,
    is_standard: bool,
) -> usize {
    if attr.is_null() || CONTEXTS.get(context).is_none() {
        return word(call.make());
    }
    // SAFETY: the caller's promise. These fields are in every release's structure.
    unsafe {
        let (entries, vector, asked) = ((*attr).cqe, (*attr).comp_vector, (*attr).wc_flags);
        // A completion counts for its QP, so we must be able to ask for that.
        let more = u64::from(IBV_WC_EX_WITH_QP_NUM) & !asked;
        (more != 0).then(|| (*attr).wc_flags |= more);
        let result = create_cq(call, context, entries, vector, |cq| {
            extended_cq::take_over(cq, asked, is_standard)
        });
        (more != 0).then(|| (*attr).wc_flags = asked);
        word(result)
    }
}

pub unsafe extern "C" fn create_cq_ex(context: usize, attr: *mut ibv_cq_init_attr_ex) -> usize {
    let call =
        wrapped!(ibv_create_cq_ex at create_cq_ex on Context -> Pointer, [context, attr as usize]);
    // SAFETY: the program's arguments.
    unsafe { create_extended(call, context, attr, true) }
}

pub unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, entries: usize) -> usize {
    let known = CQS.get(cq as usize);
    let why = |errno| explain::calls::create_cq(errno, &known.as_ref()?.context, entries as u32, 0);
    let result =
        wrapped!(ibv_resize_cq on Object -> Number, [cq as usize, entries]).explained("", why);
    if let Some(known) = known.filter(|_| result.is_ok()) {
        // SAFETY: the program's argument.
        known.capacity.store(unsafe { (*cq).cqe }.cast_unsigned(), Ordering::Relaxed);
        known.audit(|audit| audit.requested = entries as u32);
    }
    word(result)
}

pub unsafe extern "C" fn ibv_destroy_cq(cq: usize) -> usize {
    destroy(&CQS, cq, wrapped!(ibv_destroy_cq on Object -> Number, [cq]), Object::Cq).0
}

/// # Safety
/// `call` takes `attr`, or a structure that starts like it, and returns an SRQ of the context.
unsafe fn create_srq(call: Call, context: usize, attr: *mut ibv_srq_init_attr) -> usize {
    // SAFETY: the caller's promise.
    let sizes = || unsafe { attr.as_ref() }.map(|init| init.attr);
    let asked = sizes();
    let result = call
        .explained("", |errno| explain::calls::create_srq(errno, &*CONTEXTS.get(context)?, asked?));
    // SAFETY: the caller's promise.
    let add = |srq| Some(SRQS.add(Arc::new(unsafe { adopt::new_srq(srq as _, sizes()?) }?)));
    word(result.inspect(|&srq| drop(aside(|| add(srq)))))
}

pub unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, attr: *mut ibv_srq_init_attr) -> usize {
    let call = wrapped!(ibv_create_srq on Object -> Pointer, [pd as usize, attr as usize]);
    // SAFETY: the program's arguments.
    unsafe { create_srq(call, (*pd).context as usize, attr) }
}

pub unsafe extern "C" fn create_srq_ex(context: usize, attr: *mut ibv_srq_init_attr) -> usize {
    let call = wrapped!(ibv_create_srq_ex at create_srq_ex on Context -> Pointer, [context, attr as usize]);
    // SAFETY: the program's arguments.
    unsafe { create_srq(call, context, attr) }
}

pub unsafe extern "C" fn ibv_destroy_srq(srq: usize) -> usize {
    let (result, gone) =
        destroy(&SRQS, srq, wrapped!(ibv_destroy_srq on Object -> Number, [srq]), Object::Srq);
    if let Some((srq, requests)) =
        gone.as_ref().and_then(|srq| Some((srq, srq.context.device.requests.as_ref()?)))
    {
        requests.srq_destroyed(srq.queue.id);
    }
    result
}

pub unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> usize {
    // SAFETY: the program's arguments.
    let facts =
        || unsafe { Some((CONTEXTS.get(pd.as_ref()?.context as usize)?, attr.as_ref()?.into())) };
    let why = |errno| {
        facts().and_then(|(context, address)| explain::calls::create_ah(errno, &context, &address))
    };
    let result = wrapped!(ibv_create_ah on Object -> Pointer, [pd as usize, attr as usize])
        .explained("", why);
    if let Some((context, address)) =
        facts().filter(|it| result.is_ok() && it.0.device.requests.is_some())
    {
        let check = |port: crate::objects::query::RealPort| {
            strict::addressed(
                &context.device.process.log,
                port.adapter,
                &address,
                "ibv_create_ah".into(),
            );
        };
        aside(|| context.port(address.port_num).map(check));
    }
    word(result)
}

/// Most providers are done with an address handle when the post returns, and programs rely on that.
pub unsafe extern "C" fn ibv_destroy_ah(ah: usize) -> usize {
    aside(held::release_all);
    word(wrapped!(ibv_destroy_ah on Object -> Number, [ah]).make())
}
