//! The calls that a rule can make fail.

use crate::RuleError;
use crate::words::unknown;

/// Their names in C. One string, since a table of them would be relocated in every process.
pub const CALLS: &str = "\
    ibv_fork_init ibv_get_device_list ibv_open_device ibv_close_device
    ibv_query_device ibv_query_device_ex ibv_query_port ibv_query_gid ibv_query_gid_ex
    ibv_query_gid_table ibv_query_pkey ibv_get_pkey_index
    ibv_alloc_pd ibv_dealloc_pd
    ibv_reg_mr ibv_reg_dmabuf_mr ibv_dereg_mr
    ibv_create_comp_channel ibv_destroy_comp_channel
    ibv_create_cq ibv_create_cq_ex ibv_resize_cq ibv_destroy_cq
    ibv_create_qp ibv_create_qp_ex ibv_modify_qp ibv_query_qp ibv_destroy_qp ibv_modify_qp_rate_limit
    ibv_create_srq ibv_modify_srq ibv_query_srq ibv_destroy_srq
    ibv_create_ah ibv_create_ah_from_wc ibv_init_ah_from_wc ibv_destroy_ah
    ibv_attach_mcast ibv_detach_mcast ibv_create_flow ibv_destroy_flow
    ibv_create_wq ibv_modify_wq ibv_destroy_wq ibv_create_rwq_ind_table ibv_destroy_rwq_ind_table
    ibv_alloc_mw ibv_bind_mw ibv_dealloc_mw ibv_alloc_null_mr
    ibv_rereg_mr ibv_advise_mr ibv_modify_cq ibv_alloc_td ibv_dealloc_td ibv_alloc_parent_domain
    ibv_alloc_dm ibv_free_dm ibv_reg_dm_mr ibv_alloc_buf ibv_reg_buf_mr ibv_query_ece ibv_set_ece
    ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm
    ibv_query_gid_type ibv_query_port_speed ibv_query_rt_values_ex
    ibv_open_xrcd ibv_close_xrcd ibv_open_qp ibv_get_srq_num ibv_create_srq_ex
    ibv_create_comp_cntr ibv_destroy_comp_cntr ibv_qp_attach_comp_cntr ibv_query_comp_cntr_caps
    ibv_post_send ibv_post_recv ibv_post_srq_recv
    efadv_create_driver_qp efadv_create_qp_ex efadv_create_cq
    rdma_create_event_channel rdma_get_devices rdma_getaddrinfo rdma_create_id rdma_destroy_id
    rdma_migrate_id rdma_set_option rdma_bind_addr rdma_listen rdma_resolve_addr
    rdma_resolve_route rdma_resolve_addrinfo rdma_query_addrinfo rdma_create_ep rdma_get_request
    rdma_create_qp rdma_create_qp_ex rdma_create_srq rdma_create_srq_ex rdma_init_qp_attr
    rdma_connect rdma_accept rdma_reject rdma_reject_ece rdma_establish rdma_notify
    rdma_disconnect rdma_set_local_ece rdma_get_remote_ece rdma_join_multicast
    rdma_join_multicast_ex rdma_leave_multicast rdma_write_cm_event";

/// The calls that poll, arm or wait for an event. No prefix covers them: a rule such as
/// `call=ibv_*,nth=3` would otherwise count a program's empty polls.
pub const POLLING_CALLS: &str = "\
    ibv_poll_cq ibv_start_poll ibv_next_poll ibv_req_notify_cq ibv_get_cq_event
    ibv_get_async_event rdma_get_cm_event";

/// Calls that exist but that no rule can name, by how their names begin, each with the reason.
const REFUSED_CALLS: [(&str, &str); 6] = [
    (
        "ibv_wr_ rdma_post_send rdma_post_read rdma_post_write rdma_post_ud_send",
        "its requests count as those of ibv_post_send; write call=ibv_post_send",
    ),
    ("rdma_post_recv", "it only calls ibv_post_recv; write call=ibv_post_recv"),
    ("rdma_get_send_comp rdma_get_recv_comp", "it calls ibv_poll_cq; write call=ibv_poll_cq"),
    ("rdma_reg_", "it only calls ibv_reg_mr; write call=ibv_reg_mr"),
    (
        "ibv_ack_ ibv_end_poll ibv_wc_read_ ibv_free_device_list rdma_free rdma_destroy_qp
         rdma_destroy_srq rdma_destroy_ep rdma_destroy_event_channel",
        "it has no way to report a failure",
    ),
    (
        "ibv_post_wq_recv ibv_post_srq_ops ibv_memcpy_to_dm ibv_memcpy_from_dm rdma_ack_cm_event",
        "softverbs does not show it to fault rules",
    ),
];

/// The headers choose among these, so a program cannot tell which one it makes.
const REGISTRATIONS: [&str; 3] = ["ibv_reg_mr_iova", "ibv_reg_mr_iova2", "ibv_reg_mr_ex"];

/// A value of `call`: one name with its extended form, or all names with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls {
    stem: String,
    is_prefix: bool,
}

impl Calls {
    /// `word` is in lower case.
    pub(crate) fn parse(word: &str, written: &str) -> Result<Self, RuleError> {
        let word = if REGISTRATIONS.contains(&word) { "ibv_reg_mr" } else { word };
        let calls = match word.strip_suffix('*') {
            Some(stem) => Self { stem: stem.into(), is_prefix: true },
            None => Self { stem: word.into(), is_prefix: false },
        };
        let is_named = |call: &str| if calls.is_prefix { calls.cover(call) } else { call == word };
        let names = || CALLS.split_whitespace().chain(POLLING_CALLS.split_whitespace());
        let begins = |starts: &str| starts.split_whitespace().any(|start| word.starts_with(start));
        if names().any(is_named) {
            Ok(calls)
        } else if let Some(&(_, why)) = REFUSED_CALLS.iter().find(|(starts, _)| begins(starts)) {
            Err(RuleError::RefusedCall { call: written.into(), why })
        } else {
            Err(unknown("call", written, &calls.stem, names()))
        }
    }

    pub fn cover(&self, call: &str) -> bool {
        match call.strip_prefix(&self.stem) {
            Some(_) if self.is_prefix => !is_polling(call),
            Some(rest) => matches!(rest, "" | "_ex"),
            // That is how a program polls an extended CQ.
            None => call == "ibv_start_poll" && self.stem == "ibv_poll_cq" && !self.is_prefix,
        }
    }

    /// Whether it names one of [`POLLING_CALLS`].
    pub fn are_polling(&self) -> bool {
        !self.is_prefix && is_polling(&self.stem)
    }
}

fn is_polling(call: &str) -> bool {
    POLLING_CALLS.split_whitespace().any(|name| name == call)
}
