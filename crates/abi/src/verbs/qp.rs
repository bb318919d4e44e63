//! Changing, querying and destroying queue pairs.

use std::ffi::c_int;

use softverbs_device::{self as device};
use softverbs_observe::calls::{CallScope, Scoped, Subject};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{AttrMask, QpState};

use super::builder::Builder;
use crate::arguments::{Out, store};
use crate::errno::{Call, Error, INVALID, invalid};
use crate::object::Object;
use crate::sys::convert::{qp_attr_from_c, qp_attr_to_c};
use crate::sys::*;

/// Every QP has room for the extended structure, which begins with the plain one.
pub type Qp = Object<ibv_qp_ex, Hidden>;

pub struct Hidden {
    pub pair: device::Qp,
    pub(super) builder: Option<Box<Builder>>,
}

impl Qp {
    /// As [`Call::refuse`], for a call on this QP.
    #[cold]
    pub(super) fn refuse(&self, call: Call, error: Error) -> c_int {
        let error = error.about(Subject::Qp(Qpn::new(self.public().qp_base.qp_num)));
        call.refuse(if self.check_open().is_ok() { error.on(self.pair.profile()) } else { error })
    }

    /// Keeps the `state` field as libibverbs does: what the latest call found.
    fn note_state(&self, state: QpState) {
        // SAFETY: the field is ours to write; the program reads it after the call.
        unsafe { (*self.as_c()).qp_base.state = state as u32 };
    }
}

pub extern "C" fn ibv_modify_qp(qp: Option<&Qp>, attr: Option<&ibv_qp_attr>, mask: u32) -> c_int {
    Call("ibv_modify_qp").on(qp).or_errno(|| {
        let (qp, attr) = qp.zip(attr).ok_or(INVALID)?;
        let mask = AttrMask::from_bits_retain(mask);
        let state = qp.pair.modify(&qp_attr_from_c(attr, mask).map_err(invalid)?, mask);
        let state = state.map_err(|it| Error::from(it).about(Subject::Qp(qp.pair.number())))?;
        qp.note_state(state);
        if state == QpState::Reset {
            qp.note_reset();
        }
        Ok(())
    })
}

/// The mask is only a hint, so every attribute is given.
pub extern "C" fn ibv_query_qp(
    qp: Option<&Qp>,
    attr: Out<ibv_qp_attr>,
    mask: u32,
    init: Out<ibv_qp_init_attr>,
) -> c_int {
    Call("ibv_query_qp").on(qp).or_errno(|| {
        let qp = qp.ok_or(INVALID)?;
        let (current, cap) = (qp.pair.query()?, qp.pair.cap());
        qp.note_state(current.state);
        if AttrMask::from_bits_retain(mask).contains(AttrMask::CAP) {
            qp.pair.accept_grant();
        }
        store(attr, qp_attr_to_c(&current, cap))?;
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = qp.public().qp_base;
        let (cap, sq_sig_all) = (cap.into(), qp.pair.signals_all().into());
        store(
            init,
            ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all },
        )
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Qp::destroy(Call("ibv_destroy_qp").on(qp.as_ref()), qp, |qp| {
            Ok(qp.pair.check_unused().map(|()| qp.pair.retire())?)
        })
    }
}

impl Scoped for Hidden {
    fn scope(&self) -> CallScope {
        self.pair.scope()
    }
}
