//! Copies between the kernel's structures and the library's, for programs that talk to the kernel.

use crate::sys::*;

/// Copies the fields that have one name on both sides, converting their widths as C would.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident)*) => { $($to.$field = $from.$field as _;)* };
}

/// The fields of a path record apart from its GIDs.
macro_rules! copy_path {
    ($to:expr, $from:expr) => {
        copy!($to, $from; dlid slid raw_traffic flow_label hop_limit traffic_class reversible
            numb_path pkey sl mtu_selector mtu rate_selector rate packet_life_time_selector
            packet_life_time preference)
    };
}

pub extern "C" fn ibv_copy_ah_attr_from_kern(
    to: Option<&mut ibv_ah_attr>,
    from: Option<&ib_uverbs_ah_attr>,
) {
    let (Some(to), Some(from)) = (to, from) else { return };
    to.grh.dgid.raw = from.grh.dgid;
    copy!(to.grh, from.grh; flow_label sgid_index hop_limit traffic_class);
    copy!(to, from; dlid sl src_path_bits static_rate is_global port_num);
}

pub extern "C" fn ibv_copy_qp_attr_from_kern(
    to: Option<&mut ibv_qp_attr>,
    from: Option<&ib_uverbs_qp_attr>,
) {
    let (Some(to), Some(from)) = (to, from) else { return };
    // `qp_state` is the caller's input, so it is not copied.
    copy!(to, from; cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num
        qp_access_flags pkey_index alt_pkey_index en_sqd_async_notify sq_draining max_rd_atomic
        max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num
        alt_timeout);
    copy!(to.cap, from; max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    ibv_copy_ah_attr_from_kern(Some(&mut to.ah_attr), Some(&from.ah_attr));
    ibv_copy_ah_attr_from_kern(Some(&mut to.alt_ah_attr), Some(&from.alt_ah_attr));
}

pub extern "C" fn ibv_copy_path_rec_from_kern(
    to: Option<&mut ibv_sa_path_rec>,
    from: Option<&ib_user_path_rec>,
) {
    let (Some(to), Some(from)) = (to, from) else { return };
    (to.dgid.raw, to.sgid.raw) = (from.dgid, from.sgid);
    copy_path!(to, from);
}

pub extern "C" fn ibv_copy_path_rec_to_kern(
    to: Option<&mut ib_user_path_rec>,
    from: Option<&ibv_sa_path_rec>,
) {
    let (Some(to), Some(from)) = (to, from) else { return };
    (to.dgid, to.sgid) = (from.dgid.raw, from.sgid.raw);
    copy_path!(to, from);
}
