//! Creating, modifying and destroying QPs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_chaos::Freedom;
use softverbs_observe::{Object, strict};
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{AttrMask, QpCap, QpState, Transport};
use softverbs_sys::convert::qp_attr_from_c;
use softverbs_sys::*;

use super::adopt::{self, Made};
use super::call::{Call, word, wrapped};
use super::queues::destroy;
use crate::aside::aside;
use crate::careful::held;
use crate::explain;
use crate::objects::{CONTEXTS, QPS, Qp};
use crate::process::NEVER;

/// `driver` is the transport that the call makes of `IBV_QPT_DRIVER`, and `operations` are its `send_ops_flags`.
///
/// # Safety
/// `call` takes `attr`, or a structure that starts like it, and returns a QP of the context.
pub unsafe fn create(
    call: Call,
    context: usize,
    attr: *mut ibv_qp_init_attr,
    driver: Option<Transport>,
    operations: u64,
) -> usize {
    // SAFETY: the caller's promise.
    let Some((asked, context)) = unsafe { attr.as_ref() }.copied().zip(CONTEXTS.get(context))
    else {
        return word(call.make());
    };
    let requested = QpCap::from(asked.cap);
    let why = |errno| explain::calls::create_qp(errno, &context, requested, !asked.srq.is_null());
    let hint = match requested.max_inline_data {
        0 => "",
        _ => ", so the likeliest cause is max_inline_data, whose limit adapters do not report",
    };
    let add = |qp| {
        // SAFETY: the caller's promise.
        let cap = unsafe { &mut (*attr).cap };
        let granted = QpCap::from(*cap);
        if context.device.process.settings().chaos.has(Freedom::Grants) {
            cap.max_send_sge = granted.max_send_sge.min(requested.max_send_sge.max(1));
            cap.max_recv_sge = granted.max_recv_sge.min(requested.max_recv_sge.max(1));
            cap.max_inline_data = granted.max_inline_data.min(requested.max_inline_data);
        }
        let (transport, signals_all) =
            (Transport::from_qp_type(asked.qp_type).or(driver), asked.sq_sig_all != 0);
        let made = Made {
            transport,
            requested,
            granted,
            told: (*cap).into(),
            signals_all,
            operations: Some(operations),
        };
        // SAFETY: the caller's promise.
        Some(QPS.add(Arc::new(unsafe { adopt::new_qp(qp as _, made) }?)))
    };
    word(call.explained(hint, why).inspect(|&qp| drop(aside(|| add(qp)))))
}

pub unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> usize {
    let call = wrapped!(ibv_create_qp on Object -> Pointer, [pd as usize, attr as usize]);
    // SAFETY: the program's arguments.
    unsafe { create(call, (*pd).context as usize, attr, None, 0) }
}

/// # Safety
/// As for [`create`].
pub unsafe fn create_extended(
    call: Call,
    context: usize,
    attr: *mut ibv_qp_init_attr_ex,
    driver: Option<Transport>,
) -> usize {
    // SAFETY: the caller's promise. The mask says whether the structure has the field.
    unsafe {
        let has_operations =
            !attr.is_null() && (*attr).comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
        create(
            call,
            context,
            attr.cast(),
            driver,
            if has_operations { (*attr).send_ops_flags } else { 0 },
        )
    }
}

pub unsafe extern "C" fn create_qp_ex(context: usize, attr: *mut ibv_qp_init_attr_ex) -> usize {
    let call =
        wrapped!(ibv_create_qp_ex at create_qp_ex on Context -> Pointer, [context, attr as usize]);
    // SAFETY: the program's arguments.
    unsafe { create_extended(call, context, attr, None) }
}

pub unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: u32,
) -> usize {
    // SAFETY: the program's arguments.
    let (known, before) =
        unsafe { (aside(|| adopt::qp(qp).inspect(|it| held::release_of(it))), (*qp).state) };
    let call = wrapped!(ibv_modify_qp on Qp -> Number, [qp as usize, attr as usize, mask as usize]);
    // SAFETY: as above. Neither is used while the real call runs.
    let (facts, mask) =
        (|| known.as_deref().zip(unsafe { attr.as_ref() }), AttrMask::from_bits_retain(mask));
    let result = call.explained("", |errno| {
        facts().and_then(|(qp, attr)| explain::calls::modify_qp(errno, qp, attr, mask))
    });
    if let Some((qp, attr)) = facts().filter(|_| result.is_ok()) {
        aside(|| modified(qp, attr, mask, before));
    }
    word(result)
}

/// `before` is the state that the program last saw.
fn modified(qp: &Qp, attr: &ibv_qp_attr, mask: AttrMask, before: u32) {
    let has_failed = {
        let notes = &mut *qp.notes.lock();
        notes.attr = None;
        for (psn, (flag, value)) in notes
            .first_psns
            .iter_mut()
            .zip([(AttrMask::SQ_PSN, attr.sq_psn), (AttrMask::RQ_PSN, attr.rq_psn)])
        {
            *psn = if mask.contains(flag) { Psn::new(value) } else { *psn };
        }
        notes.has_failed || before == QpState::Sqe as u32
    };
    match QpState::from_raw(attr.qp_state).filter(|_| mask.contains(AttrMask::STATE)) {
        Some(QpState::Reset) => {
            qp.note_stop();
            qp.clear();
        }
        Some(QpState::Error) => {
            qp.notes.lock().has_failed = true;
            qp.note_stop();
        }
        // Only a QP whose send queue alone has failed can take this step.
        Some(QpState::Rts) if has_failed => qp.clear_sends(),
        _ => {}
    }
    let facts =
        || Some((qp.context.port(qp.attr()?.port_num)?.adapter, qp_attr_from_c(attr, mask).ok()?));
    if let Some((adapter, attr)) = qp.device().requests.as_ref().and_then(|_| facts()) {
        strict::modified(&qp.device().process.log, adapter, qp.qpn, &attr, mask);
    }
}

pub unsafe extern "C" fn ibv_destroy_qp(qp: usize) -> usize {
    let known = QPS.get(qp);
    aside(|| known.iter().for_each(|known| held::release_of(known)));
    // Should the call fail, the QP may be found in another slot afterwards.
    known.iter().for_each(|known| known.builds_freely_in.store(NEVER, Relaxed));
    let polled = known.map_or(0, |known| known.polled()[1]);
    let (result, gone) =
        destroy(&QPS, qp, wrapped!(ibv_destroy_qp on Qp -> Number, [qp]), Object::Qp);
    if let Some(gone) = gone {
        gone.note_stop();
        gone.setup.srq.iter().for_each(|srq| srq.add_polled(polled));
    }
    result
}
