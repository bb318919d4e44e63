//! Making and ending connections, and stepping the id's QP along.

use std::ffi::{c_int, c_void};

use rustix::io::Errno;
use softverbs_cm::{self as cm, ConnParam, Ece, PortSpace, reason};
use softverbs_proto::event::EventKind as AsyncEvent;
use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::MAX_RD_ATOMIC;
use softverbs_proto::qp::{QpCap, QpState};

use super::event::{complete, perform};
use super::id::Id;
use super::qp::{start_qp, stop_qp};
use crate::arguments::{Out, array, store};
use crate::errno::{Call, Error, INVALID, Result};
use crate::sys::cm::{RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES, rdma_conn_param};
use crate::sys::convert::qp_attr_to_c;
use crate::sys::{ibv_ece, ibv_qp_attr};
use crate::verbs::qp::Qp;

/// What a null `conn_param` stands for.
const DEFAULTS: rdma_conn_param = rdma_conn_param {
    private_data: std::ptr::null(),
    private_data_len: 0,
    responder_resources: RDMA_MAX_RESP_RES as u8,
    initiator_depth: RDMA_MAX_INIT_DEPTH as u8,
    flow_control: 0,
    retry_count: 7,
    rnr_retry_count: 7,
    srq: 0,
    qp_num: 0,
};

const NO_QP: Error =
    Error::mistake(Errno::INVAL, "the id has no QP, and there is no conn_param to name one");

/// What this side says, with its private data. `most` has what "the maximum" comes to.
///
/// # Safety
/// The private data in `given` is as long as that says.
unsafe fn conn_param<'a>(
    id: &Id,
    given: Option<&'a rdma_conn_param>,
    most: [u8; 2],
) -> Result<(ConnParam, &'a [u8])> {
    let (qpn, srq) = match (id.qp(), given) {
        (Some(qp), _) => (qp.pair.number(), !qp.public().qp_base.srq.is_null()),
        (None, Some(given)) => (Qpn::new(given.qp_num), given.srq != 0),
        (None, None) if id.public().ps == PortSpace::Tcp as u32 => return Err(NO_QP),
        (None, None) => (Qpn::default(), false),
    };
    let c = given.unwrap_or(&DEFAULTS);
    let limits = id.manager.adapter().map_or([MAX_RD_ATOMIC; 2], cm::most_reads);
    let reads = |asked, which: usize| match asked {
        _ if id.is_datagram() => Ok(0),
        u8::MAX => Ok(most[which].min(limits[which])),
        asked => cm::check_reads(asked, limits[which]),
    };
    let own_ece = |qp: &Qp| Ece { vendor_id: qp.pair.profile().identity.vendor_id, options: 0 };
    let param = ConnParam {
        qpn,
        responder_resources: reads(c.responder_resources, 0)?,
        initiator_depth: reads(c.initiator_depth, 1)?,
        flow_control: c.flow_control != 0,
        retry_count: c.retry_count,
        rnr_retry_count: c.rnr_retry_count,
        srq,
        ece: id.qp().map_or(id.local_ece.get(), own_ece),
    };
    // SAFETY: the caller's promise.
    Ok((param, unsafe { private_data(c.private_data, c.private_data_len) }))
}

/// # Safety
/// `data` is null, or has `len` bytes that outlive `'a`.
unsafe fn private_data<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { array(data.cast(), len) }.unwrap_or_default()
}

/// # Safety
/// The private data in `given` is as long as that says.
pub unsafe extern "C" fn rdma_connect(id: Option<&Id>, given: Option<&rdma_conn_param>) -> c_int {
    Call("rdma_connect").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let (param, data) = unsafe { conn_param(id, given, [MAX_RD_ATOMIC; 2]) }?;
        let preamble = id.preamble.get().map_or(&[][..], |preamble| preamble);
        perform(id, |id| id.connect(&param, &[preamble, data].concat()))
    })
}

/// # Safety
/// As for [`rdma_connect`].
pub unsafe extern "C" fn rdma_accept(id: Option<&Id>, given: Option<&rdma_conn_param>) -> c_int {
    Call("rdma_accept").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        if id.qp().is_none() && given.is_none() {
            return Err(NO_QP);
        }
        let ConnParam { responder_resources, initiator_depth, .. } = id.offer.get();
        // SAFETY: the caller's promise.
        let (param, data) =
            unsafe { conn_param(id, given, [responder_resources, initiator_depth]) }?;
        if id.is_datagram() {
            id.manager.accept(&param, data).inspect_err(|_| stop_qp(id))?;
            if id.is_synchronous.get() {
                id.keep_event(std::ptr::null_mut());
            }
            return Ok(());
        }
        start_qp(id, Some(&param))?;
        perform(id, |manager| manager.accept(&param, data).inspect_err(|_| stop_qp(id)))
    })
}

/// # Safety
/// `data` is null, or has `len` bytes.
pub unsafe extern "C" fn rdma_reject(id: Option<&Id>, data: *const c_void, len: u8) -> c_int {
    // SAFETY: the caller's promise.
    let data = unsafe { private_data(data, len) };
    Call("rdma_reject").on(id).or_status(|| Ok(id.ok_or(INVALID)?.manager.reject(data)?))
}

/// # Safety
/// As for [`rdma_reject`].
pub unsafe extern "C" fn rdma_reject_ece(id: Option<&Id>, data: *const c_void, len: u8) -> c_int {
    // SAFETY: the caller's promise.
    let data = unsafe { private_data(data, len) };
    Call("rdma_reject_ece")
        .on(id)
        .or_status(|| Ok(id.ok_or(INVALID)?.manager.reject_for(reason::VENDOR_OPTION, data)?))
}

/// The id, for a call that is only for programs that step their QPs themselves.
fn without_qp(id: Option<&Id>) -> Result<&Id> {
    const MANAGED: Error = Error::mistake(Errno::INVAL, "the id has a QP from rdma_create_qp");
    id.ok_or(INVALID).and_then(|id| if id.qp().is_none() { Ok(id) } else { Err(MANAGED) })
}

pub extern "C" fn rdma_establish(id: Option<&Id>) -> c_int {
    Call("rdma_establish").on(id).or_status(|| Ok(without_qp(id)?.manager.establish()?))
}

pub extern "C" fn rdma_notify(id: Option<&Id>, event: u32) -> c_int {
    Call("rdma_notify").on(id).or_status(|| match (id, AsyncEvent::from_raw(event)) {
        (Some(id), Some(AsyncEvent::CommunicationEstablished)) => {
            Ok(id.manager.notify_established()?)
        }
        _ => Err(INVALID),
    })
}

pub extern "C" fn rdma_disconnect(id: Option<&Id>) -> c_int {
    Call("rdma_disconnect").on(id).or_status(|| {
        let id = id.ok_or(INVALID)?;
        stop_qp(id);
        if !id.is_synchronous.get() {
            Ok(id.manager.disconnect()?)
        } else if id.manager.disconnect_to_wait()? {
            complete(id)
        } else {
            Ok(())
        }
    })
}

pub extern "C" fn rdma_init_qp_attr(
    id: Option<&Id>,
    attr: Option<&mut ibv_qp_attr>,
    mask: Out<u32>,
) -> c_int {
    Call("rdma_init_qp_attr").on(id).or_status(|| {
        let (id, attr) = id.zip(attr).ok_or(INVALID)?;
        let state = QpState::from_raw(attr.qp_state).ok_or(INVALID)?;
        let (wanted, wanted_mask) = id.manager.init_qp_attr(state)?;
        *attr = qp_attr_to_c(&wanted, QpCap::default());
        store(mask, wanted_mask.bits())
    })
}

pub extern "C" fn rdma_set_local_ece(id: Option<&Id>, ece: Option<&ibv_ece>) -> c_int {
    Call("rdma_set_local_ece").on(id).or_status(|| {
        let ece = ece.filter(|ece| ece.vendor_id != 0 && ece.comp_mask == 0).ok_or(INVALID)?;
        without_qp(id)?.local_ece.set(Ece { vendor_id: ece.vendor_id, options: ece.options });
        Ok(())
    })
}

pub extern "C" fn rdma_get_remote_ece(id: Option<&Id>, ece: Out<ibv_ece>) -> c_int {
    Call("rdma_get_remote_ece").on(id).or_status(|| {
        let Ece { vendor_id, options } = without_qp(id)?.offer.get().ece;
        store(ece, ibv_ece { vendor_id, options, comp_mask: 0 })
    })
}
