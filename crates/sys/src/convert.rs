//! Between C structures and the adapter's values. Numbers outside an enumeration end here.

use softverbs_proto::address::{AddressVector, GlobalRoute, Mtu};
use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::qp::{AlternatePath, AttrMask, MigrationState, QpAttr, QpCap, QpState};
use softverbs_proto::region::Access;
use softverbs_proto::work::Completion;

use super::*;

const BAD_MTU: &str = "path_mtu takes one of IBV_MTU_256 to IBV_MTU_4096, not a number of bytes";

impl From<&ibv_ah_attr> for AddressVector {
    fn from(c: &ibv_ah_attr) -> Self {
        let grh = (c.is_global != 0).then_some(GlobalRoute {
            dgid: Gid(c.grh.dgid.raw),
            flow_label: c.grh.flow_label,
            sgid_index: c.grh.sgid_index,
            hop_limit: c.grh.hop_limit,
            traffic_class: c.grh.traffic_class,
        });
        Self {
            grh,
            dlid: Lid(c.dlid),
            sl: c.sl,
            src_path_bits: c.src_path_bits,
            static_rate: c.static_rate,
            port_num: c.port_num,
        }
    }
}

impl From<AddressVector> for ibv_ah_attr {
    fn from(address: AddressVector) -> Self {
        let grh = address.grh.unwrap_or_default();
        Self {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: grh.dgid.0 },
                flow_label: grh.flow_label,
                sgid_index: grh.sgid_index,
                hop_limit: grh.hop_limit,
                traffic_class: grh.traffic_class,
            },
            dlid: address.dlid.0,
            sl: address.sl,
            src_path_bits: address.src_path_bits,
            static_rate: address.static_rate,
            is_global: address.grh.is_some().into(),
            port_num: address.port_num,
        }
    }
}

impl From<ibv_qp_cap> for QpCap {
    fn from(c: ibv_qp_cap) -> Self {
        let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
            c;
        Self { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
    }
}

impl From<QpCap> for ibv_qp_cap {
    fn from(cap: QpCap) -> Self {
        let QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = cap;
        Self { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
    }
}

/// The attributes that `mask` names. The others may be uninitialised, and are not read.
/// An error says which value is wrong.
pub fn qp_attr_from_c(c: &ibv_qp_attr, mask: AttrMask) -> Result<QpAttr, &'static str> {
    let mut attr = QpAttr::default();
    macro_rules! take {
        ($($flag:ident => $field:ident = $value:expr,)+) => {$(
            if mask.contains(AttrMask::$flag) {
                attr.$field = $value;
            }
        )+};
    }
    take! {
        STATE => state =
            QpState::from_raw(c.qp_state).ok_or("qp_state is not a state")?,
        CUR_STATE => cur_state =
            QpState::from_raw(c.cur_qp_state).ok_or("cur_qp_state is not a state")?,
        EN_SQD_ASYNC_NOTIFY => en_sqd_async_notify = c.en_sqd_async_notify != 0,
        ACCESS_FLAGS => access = Access::from_bits_retain(c.qp_access_flags),
        PKEY_INDEX => pkey_index = c.pkey_index,
        PORT => port_num = c.port_num,
        QKEY => qkey = c.qkey,
        AV => address = (&c.ah_attr).into(),
        PATH_MTU => path_mtu = Mtu::from_raw(c.path_mtu).ok_or(BAD_MTU)?,
        TIMEOUT => timeout = c.timeout,
        RETRY_CNT => retry_cnt = c.retry_cnt,
        RNR_RETRY => rnr_retry = c.rnr_retry,
        RQ_PSN => rq_psn = Psn::new(c.rq_psn),
        MAX_QP_RD_ATOMIC => max_rd_atomic = c.max_rd_atomic,
        ALT_PATH => alternate = AlternatePath {
            address: (&c.alt_ah_attr).into(),
            pkey_index: c.alt_pkey_index,
            port_num: c.alt_port_num,
            timeout: c.alt_timeout,
        },
        MIN_RNR_TIMER => min_rnr_timer = c.min_rnr_timer,
        SQ_PSN => sq_psn = Psn::new(c.sq_psn),
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = c.max_dest_rd_atomic,
        PATH_MIG_STATE => path_mig_state =
            MigrationState::from_raw(c.path_mig_state).ok_or("path_mig_state is not a state")?,
        DEST_QPN => dest_qpn = Qpn::new(c.dest_qp_num),
        RATE_LIMIT => rate_limit = c.rate_limit,
    }
    Ok(attr)
}

pub fn qp_attr_to_c(attr: &QpAttr, cap: QpCap) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: attr.state as u32,
        cur_qp_state: attr.state as u32,
        path_mtu: attr.path_mtu as u32,
        path_mig_state: attr.path_mig_state as u32,
        qkey: attr.qkey,
        rq_psn: attr.rq_psn.get(),
        sq_psn: attr.sq_psn.get(),
        dest_qp_num: attr.dest_qpn.get(),
        qp_access_flags: attr.access.bits(),
        cap: cap.into(),
        ah_attr: attr.address.into(),
        alt_ah_attr: attr.alternate.address.into(),
        pkey_index: attr.pkey_index,
        alt_pkey_index: attr.alternate.pkey_index,
        en_sqd_async_notify: attr.en_sqd_async_notify.into(),
        sq_draining: attr.sq_draining.into(),
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port_num,
        timeout: attr.timeout,
        retry_cnt: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        alt_port_num: attr.alternate.port_num,
        alt_timeout: attr.alternate.timeout,
        rate_limit: attr.rate_limit,
    }
}

impl From<&Completion> for ibv_wc {
    #[inline]
    fn from(completion: &Completion) -> Self {
        Self {
            wr_id: completion.wr_id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_err: 0,
            byte_len: completion.byte_len,
            imm_data: completion.imm,
            qp_num: completion.qpn.get(),
            src_qp: completion.src_qpn.get(),
            wc_flags: completion.flags.bits().into(),
            pkey_index: 0,
            slid: completion.slid.0,
            sl: completion.sl,
            dlid_path_bits: 0,
        }
    }
}
