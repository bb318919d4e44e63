//! The calls that a rule can make fail.

use crate::RuleError;
use crate::words::unknown;

/// Their names in C. One string, since a table of them would be relocated in every process.
pub const CALLS: &str = "\
    ibv_get_device_list ibv_open_device ibv_close_device
    ibv_query_device ibv_query_device_ex ibv_query_port ibv_query_gid ibv_query_gid_ex
    ibv_query_gid_table ibv_query_pkey ibv_get_pkey_index
    ibv_alloc_pd ibv_dealloc_pd
    ibv_reg_mr ibv_reg_mr_iova ibv_reg_mr_iova2 ibv_reg_mr_ex ibv_dereg_mr
    ibv_create_comp_channel ibv_destroy_comp_channel
    ibv_create_cq ibv_create_cq_ex ibv_resize_cq ibv_destroy_cq
    ibv_create_qp ibv_create_qp_ex ibv_modify_qp ibv_query_qp ibv_destroy_qp
    ibv_create_srq ibv_modify_srq ibv_query_srq ibv_destroy_srq
    ibv_create_ah ibv_create_ah_from_wc ibv_init_ah_from_wc ibv_destroy_ah
    ibv_attach_mcast ibv_detach_mcast";

/// The headers choose among these forms of a call, so a program cannot tell which one it makes.
const VARIANTS: [&str; 5] = ["", "_ex", "_iova", "_iova2", "2"];

/// A value of `call`: one name with its variants, or all names with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls {
    stem: String,
    is_prefix: bool,
}

impl Calls {
    /// `word` is in lower case.
    pub(crate) fn parse(word: &str, written: &str) -> Result<Self, RuleError> {
        let calls = match word.strip_suffix('*') {
            Some(stem) => Self { stem: stem.into(), is_prefix: true },
            None => Self { stem: word.into(), is_prefix: false },
        };
        let is_named = |call: &str| if calls.is_prefix { calls.cover(call) } else { call == word };
        if CALLS.split_whitespace().any(is_named) {
            Ok(calls)
        } else {
            Err(unknown("call", written, &calls.stem, CALLS.split_whitespace()))
        }
    }

    pub fn cover(&self, call: &str) -> bool {
        call.strip_prefix(&self.stem).is_some_and(|rest| self.is_prefix || VARIANTS.contains(&rest))
    }
}
