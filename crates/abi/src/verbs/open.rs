//! Opening and closing a device, and the table of operations of a context.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use softverbs_proto::profile::Features;

use super::command_file::command_file;
use super::context::{Context, Hidden, Opened};
use super::device::Device;
use super::{
    cq, create_cq, create_qp, dm, domain, flow, memory, post, qp_options, query, srq, window, wq,
    xrc,
};
use crate::errno::{Call, INVALID};
use crate::inventory::Inventory;
use crate::object::Object;
use crate::sys::*;

/// The extended operations lie before the `ibv_context`, which ends `verbs_context`.
type Allocation = Object<verbs_context, Hidden>;

const CONTEXT_OFFSET: usize = offset_of!(verbs_context, context);
const _: () = assert!(size_of::<Allocation>() == CONTEXT_OFFSET + size_of::<Context>());

pub extern "C" fn ibv_open_device(device: Option<&Device>) -> *mut Context {
    Call("ibv_open_device").on(device).or_null(|| {
        let device = device.ok_or(INVALID)?;
        let context =
            Arc::new(Opened { context: device.device.open()?, objects: Inventory::new() });
        Ok(create(device, command_file(device, &context)?, context))
    })
}

pub(super) fn create(device: &Device, command_fd: OwnedFd, opened: Arc<Opened>) -> *mut Context {
    let (context, place) = (&opened.context, opened.objects.new_place());
    let c = verbs_context {
        advise_mr: memory::advise_mr as Slot,
        alloc_null_mr: memory::alloc_null_mr as Slot,
        reg_dm_mr: dm::reg_dm_mr as Slot,
        alloc_dm: dm::alloc_dm as Slot,
        free_dm: dm::free_dm as Slot,
        modify_qp_rate_limit: match context.require(Features::PACING) {
            Ok(()) => qp_options::modify_qp_rate_limit as Slot,
            Err(_) => ptr::null(),
        },
        alloc_parent_domain: domain::alloc_parent_domain as Slot,
        dealloc_td: domain::dealloc_td as Slot,
        alloc_td: domain::alloc_td as Slot,
        modify_cq: cq::modify_cq as Slot,
        query_rt_values: query::query_rt_values as Slot,
        query_port: query::query_port as Slot,
        query_device_ex: query::query_device_ex as Slot,
        create_cq_ex: create_cq::create_cq_ex as Slot,
        create_qp_ex: create_qp::create_qp_ex as Slot,
        ibv_create_flow: flow::create_flow as Slot,
        ibv_destroy_flow: flow::destroy_flow as Slot,
        create_wq: wq::create_wq as Slot,
        modify_wq: wq::modify_wq as Slot,
        destroy_wq: wq::destroy_wq as Slot,
        create_rwq_ind_table: wq::create_rwq_ind_table as Slot,
        destroy_rwq_ind_table: wq::destroy_rwq_ind_table as Slot,
        open_qp: create_qp::open_qp as Slot,
        open_xrcd: xrc::open_xrcd as Slot,
        close_xrcd: xrc::close_xrcd as Slot,
        create_srq_ex: srq::create_srq_ex as Slot,
        get_srq_num: srq::get_srq_num as Slot,
        post_srq_ops: post::post_srq_ops as Slot,
        sz: size_of::<verbs_context>(),
        context: ibv_context {
            device: device.as_c(),
            ops: ibv_context_ops {
                _compat_query_device: query::ibv_query_device as Slot,
                _compat_query_port: query::ibv_query_port as Slot,
                alloc_mw: window::alloc_mw as Slot,
                bind_mw: window::bind_mw as Slot,
                dealloc_mw: window::dealloc_mw as Slot,
                poll_cq: cq::poll_cq as Slot,
                req_notify_cq: cq::req_notify_cq as Slot,
                post_send: post::post_send as Slot,
                post_recv: post::post_recv as Slot,
                post_srq_recv: post::post_srq_recv as Slot,
                ..Default::default()
            },
            cmd_fd: command_fd.as_raw_fd(),
            async_fd: context.async_fd().as_raw_fd(),
            num_comp_vectors: context.adapter().profile.limits.num_comp_vectors as c_int,
            // All ones says that there is a `verbs_context`.
            abi_compat: ptr::without_provenance_mut(usize::MAX),
            ..Default::default()
        },
        ..Default::default()
    };
    let allocation = Allocation::create_at(
        Some(place),
        c,
        Hidden { padding: [0; _], context: opened, command_fd },
    );
    allocation.wrapping_byte_add(CONTEXT_OFFSET).cast()
}

/// # Safety
/// `context` is null or open, and is not used again.
pub unsafe extern "C" fn ibv_close_device(context: *mut Context) -> c_int {
    let allocation = match context.is_null() {
        true => ptr::null_mut(),
        false => context.wrapping_byte_sub(CONTEXT_OFFSET).cast(),
    };
    // SAFETY: the caller's promise; the offset that `ibv_open_device` added has been undone.
    let errno = unsafe {
        Allocation::destroy(Call("ibv_close_device").on(context.as_ref()), allocation, |_| Ok(()))
    };
    if errno == 0 { 0 } else { -1 }
}
