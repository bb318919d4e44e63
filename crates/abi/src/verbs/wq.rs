//! Receive work queues and their indirection tables.

use std::ffi::c_int;

use softverbs_device::{self as device, WqState};
use softverbs_proto::ethernet::rss::HashFields;
use softverbs_proto::qp::within;

use super::context::Context;
use super::cq::Cq;
use super::memory::Pd;
use super::post::post_receives;
use crate::arguments::{Out, array};
use crate::errno::{Call, INVALID, Result, UNSUPPORTED, invalid};
use crate::object::Object;
use crate::sys::*;

pub type Wq = Object<ibv_wq, device::Wq>;
pub type IndirectionTable = Object<ibv_rwq_ind_table, device::IndirectionTable>;

const WQ_FLAGS: device::Error =
    device::Error::Unsupported("VLAN stripping, FCS scattering, delayed drops or end padding");

/// Writes the sizes that were granted back to `init`.
///
/// # Safety
/// The PD and the CQ in `init` are null or valid.
pub unsafe extern "C" fn create_wq(
    context: Option<&Context>,
    init: Option<&mut ibv_wq_init_attr>,
) -> *mut Wq {
    Call("ibv_create_wq").on(context).or_null(|| {
        let (context, init) = context.zip(init).ok_or(INVALID)?;
        context.ethernet_offer()?;
        if init.comp_mask & !IBV_WQ_INIT_ATTR_FLAGS != 0 || init.wq_type != IBV_WQT_RQ {
            return Err(INVALID);
        } else if init.comp_mask != 0 && init.create_flags != 0 {
            return Err(WQ_FLAGS.into());
        }
        // SAFETY: the caller's promise.
        let (pd, cq) = unsafe { (Pd::argument(init.pd)?, Cq::argument(init.cq)?) };
        let (pd, cq) = pd.zip(cq).ok_or(invalid("the PD or the CQ is null"))?;
        let wq = device::Wq::new(pd, &cq.queue, init.max_wr, init.max_sge)?;
        (init.max_wr, init.max_sge) = (wq.cap().max_recv_wr, wq.cap().max_recv_sge);
        let c = ibv_wq {
            context: pd.public().context,
            wq_context: init.wq_context,
            pd: init.pd,
            cq: init.cq,
            wq_num: wq.number(),
            handle: wq.number(),
            post_recv: post_recv as Slot,
            ..Default::default()
        };
        Ok(Wq::create_in(pd, c, wq))
    })
}

pub extern "C" fn modify_wq(wq: Option<&Wq>, attr: Option<&ibv_wq_attr>) -> c_int {
    const KNOWN: u32 = IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE | IBV_WQ_ATTR_FLAGS;
    Call("ibv_modify_wq").on(wq).or_errno(|| {
        let (wq, attr) = wq.zip(attr).ok_or(INVALID)?;
        let has = |flags| attr.attr_mask & flags != 0;
        if has(!KNOWN) || !has(KNOWN) {
            return Err(invalid("attr_mask is empty, or has an unknown bit"));
        } else if has(IBV_WQ_ATTR_FLAGS) && attr.flags & attr.flags_mask != 0 {
            return Err(WQ_FLAGS.into());
        } else if has(IBV_WQ_ATTR_CURR_STATE) && attr.curr_wq_state != wq.state()? as u32 {
            return Err(invalid("curr_wq_state is not the state of the work queue"));
        } else if has(IBV_WQ_ATTR_STATE) {
            wq.modify(WqState::from_raw(attr.wq_state).ok_or(invalid("wq_state is no state"))?)?;
            // SAFETY: the field is ours to write; the program reads it after the call.
            unsafe { (*wq.as_c()).state = attr.wq_state };
        }
        Ok(())
    })
}

/// # Safety
/// As for [`post_receives`].
unsafe extern "C" fn post_recv(wq: &Wq, wr: *mut ibv_recv_wr, bad: Out<*mut ibv_recv_wr>) -> c_int {
    let refuse = |error| Call("ibv_post_wq_recv").refuse(error);
    let post = |wr_id, sges: &_| wq.check_open().and_then(|()| Ok(wq.post_recv(wr_id, sges)?));
    // SAFETY: the caller's promise.
    unsafe { post_receives(refuse, wr, bad, post) }
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn destroy_wq(wq: *mut Wq) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Wq::destroy(Call("ibv_destroy_wq").on(wq.as_ref()), wq, |wq| Ok(wq.check_unused()?)) }
}

/// # Safety
/// `init` has as many work queues as it says, each null or valid.
pub unsafe extern "C" fn create_rwq_ind_table(
    context: Option<&Context>,
    init: Option<&ibv_rwq_ind_table_init_attr>,
) -> *mut IndirectionTable {
    Call("ibv_create_rwq_ind_table").on(context).or_null(|| {
        let (context, init) = context.zip(init).ok_or(INVALID)?;
        let most = context.ethernet_offer()?.max_table_len.ilog2();
        if init.comp_mask != 0 {
            return Err(UNSUPPORTED);
        }
        let log = within("log_ind_tbl_size", init.log_ind_tbl_size.into(), most);
        let len = 1u32 << log.map_err(device::Error::from)?;
        let queue = |&wq: &*mut ibv_wq| -> Result<device::Wq> {
            // SAFETY: the caller's promise.
            let wq = unsafe { Wq::argument(wq) }?.ok_or(invalid("an entry of ind_tbl is null"))?;
            Ok(device::Wq::clone(wq))
        };
        // SAFETY: the caller's promise.
        let queues = unsafe { array(init.ind_tbl, len) }?.iter().map(queue);
        let table = device::IndirectionTable::new(context, queues.collect::<Result<_>>()?)?;
        let number = table.number() as c_int;
        let c = ibv_rwq_ind_table {
            context: context.as_c(),
            ind_tbl_handle: number,
            ind_tbl_num: number,
            comp_mask: 0,
        };
        Ok(IndirectionTable::create_in(context, c, table))
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn destroy_rwq_ind_table(table: *mut IndirectionTable) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let call = Call("ibv_destroy_rwq_ind_table").on(table.as_ref());
        IndirectionTable::destroy(call, table, |table| Ok(table.check_unused()?))
    }
}

/// # Safety
/// The table and the key in `init` are null or valid, if its mask names them.
pub unsafe fn create_rss_qp(pd: &Pd, init: &ibv_qp_init_attr_ex) -> Result<device::Qp> {
    const BOTH: u32 = IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
    let (cap, hash) = (init.cap, init.rx_hash_conf);
    if init.comp_mask & BOTH != BOTH {
        return Err(invalid("an RSS QP needs both IND_TABLE and RX_HASH in comp_mask"));
    } else if cap.max_send_wr | cap.max_recv_wr | cap.max_recv_sge != 0 || !init.srq.is_null() {
        return Err(invalid("an RSS QP has no queues of its own; leave cap and srq zero"));
    }
    let fields = u8::try_from(hash.rx_hash_fields_mask).ok().map(HashFields::from_bits_retain);
    let fields = fields.filter(|_| u32::from(hash.rx_hash_function) == IBV_RX_HASH_FUNC_TOEPLITZ);
    let fields = fields.ok_or(device::Error::Unsupported(
        "hashes other than Toeplitz, or of an SPI or a tunnel's inner headers",
    ))?;
    // SAFETY: the caller's promise.
    let (table, key) = unsafe {
        let table = IndirectionTable::argument(init.rwq_ind_tbl)?;
        (
            table.ok_or(invalid("rwq_ind_tbl is null"))?,
            array(hash.rx_hash_key, hash.rx_hash_key_len)?,
        )
    };
    Ok(table.create_qp(pd, key, fields)?)
}
