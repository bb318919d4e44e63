//! The calls of which we keep no record. A rule can make each fail.

use softverbs_observe::{Error, Object};
use softverbs_os::Errno;

use super::call::{word, wrapped};

/// `busy` names the object that a call cannot destroy while it is in use.
macro_rules! plain {
    ($($on:ident -> $returns:ident: $($name:ident $(at $($place:ident).+)? $(busy $object:ident)?),+;)+) => {$($(
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            let call = wrapped!($name $(at $($place).+)? on $on -> $returns, [a, b, c, d, e, f]);
            let object: Option<Object> = None $(.or(Some(Object::$object)))?;
            word(match object {
                Some(object) => call.explained("", |errno| (errno == Errno::BUSY).then(|| Error::InUse(object).into())),
                None => call.make(),
            })
        }
    )+)+};
}

plain! {
    Nothing -> Pointer: ibv_get_device_list, rdma_create_event_channel, rdma_get_devices;
    Nothing -> Number: ibv_fork_init;
    Nothing -> MinusOne: rdma_getaddrinfo, rdma_create_id, rdma_create_ep;
    Context -> Pointer: ibv_create_comp_channel, ibv_import_pd, ibv_import_dm, ibv_create_comp_cntr;
    Context -> Number: ibv_query_device, ibv_query_port, _ibv_query_gid_ex, ibv_query_port_speed,
        _ibv_query_comp_cntr_caps;
    Context -> MinusOne: ibv_query_gid, ibv_query_pkey, ibv_get_pkey_index, ibv_init_ah_from_wc;
    Context -> MinusNumber: _ibv_query_gid_table;
    Object -> Pointer: ibv_create_ah_from_wc, ibv_alloc_buf;
    Object -> Number: ibv_dealloc_pd busy Pd, ibv_destroy_comp_channel busy Channel, ibv_modify_srq,
        ibv_query_srq, ibv_destroy_comp_cntr busy Counter;
    Qp -> Number: ibv_query_qp, ibv_attach_mcast, ibv_detach_mcast, ibv_query_ece, ibv_set_ece,
        ibv_qp_attach_comp_cntr;
    Object -> MinusOne: rdma_destroy_id, rdma_migrate_id, rdma_set_option, rdma_bind_addr, rdma_listen,
        rdma_resolve_addr, rdma_resolve_route, rdma_resolve_addrinfo, rdma_query_addrinfo,
        rdma_get_request, rdma_create_qp, rdma_create_qp_ex, rdma_create_srq, rdma_create_srq_ex,
        rdma_init_qp_attr, rdma_reject, rdma_reject_ece, rdma_establish, rdma_notify,
        rdma_set_local_ece, rdma_get_remote_ece, rdma_join_multicast, rdma_join_multicast_ex,
        rdma_leave_multicast, rdma_write_cm_event;
}

/// Those that the headers reach through a context.
pub mod inline {
    use softverbs_sys::{Slot, verbs_context};

    use super::*;

    macro_rules! in_context {
        ($($on:ident -> $returns:ident: $($name:ident at $($place:ident).+ $(busy $object:ident)?),+;)+) => {
            plain! { $($on -> $returns: $($name at $($place).+ $(busy $object)?),+;)+ }

            /// Gives each function with the offset of its place in a `verbs_context`.
            pub fn all() -> impl Iterator<Item = (usize, Slot)> {
                [$($((std::mem::offset_of!(verbs_context, $($place).+), $name as Slot),)+)+].into_iter()
            }
        };
    }

    in_context! {
        Context -> Pointer: ibv_alloc_dm at alloc_dm, ibv_alloc_td at alloc_td, ibv_create_wq at create_wq,
            ibv_alloc_parent_domain at alloc_parent_domain, ibv_open_xrcd at open_xrcd,
            ibv_open_qp at open_qp, ibv_create_rwq_ind_table at create_rwq_ind_table;
        Context -> Number: ibv_query_port at query_port, ibv_query_device_ex at query_device_ex,
            ibv_query_rt_values_ex at query_rt_values;
        Object -> Number: ibv_advise_mr at advise_mr, ibv_free_dm at free_dm busy Dm,
            ibv_dealloc_td at dealloc_td busy Td, ibv_close_xrcd at close_xrcd busy Xrcd,
            ibv_modify_cq at modify_cq, ibv_get_srq_num at get_srq_num, ibv_modify_wq at modify_wq,
            ibv_destroy_wq at destroy_wq busy Wq, ibv_dealloc_mw at context.ops.dealloc_mw,
            ibv_destroy_rwq_ind_table at destroy_rwq_ind_table busy IndirectionTable;
        Qp -> Number: ibv_modify_qp_rate_limit at modify_qp_rate_limit;
        Qp -> Pointer: ibv_create_flow at ibv_create_flow;
        Flow -> Number: ibv_destroy_flow at ibv_destroy_flow;
    }
}
