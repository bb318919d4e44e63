//! What a device and its port say about themselves.

use std::ffi::c_int;
use std::mem::offset_of;

use rustix::io::Errno;
use softverbs_observe::calls;
use softverbs_os::clock;
use softverbs_proto::ethernet::rss::HashFields;
use softverbs_proto::gids::GidType;
use softverbs_proto::limits::{MAX_MULTICAST_ATTACHMENTS, MAX_SGE, MAX_TAGS};
use softverbs_proto::pacing::paced_transports;
use softverbs_proto::profile::{Features, Profile};
use softverbs_proto::tags::MAX_RENDEZVOUS_LEN;

use super::context::Context;
use crate::arguments::{Out, c_string, store, store_sized};
use crate::errno::{Call, INVALID, Result};
use crate::sys::*;

/// The exported `ibv_query_port` serves programs whose structure ended here.
const OLD_PORT_ATTR_SIZE: usize = offset_of!(ibv_port_attr, flags);

/// What a reliable transport can do with an on-demand region.
pub fn on_demand_operations(adapter: softverbs_proto::adapter::Adapter) -> u32 {
    let all = ON_DEMAND_PAGING.per_transport_caps.rc_odp_caps;
    match adapter.features() {
        features if !features.contains(Features::ON_DEMAND) => 0,
        features if features.contains(Features::FLUSH) => all,
        _ => all & !(IBV_ODP_SUPPORT_FLUSH | IBV_ODP_SUPPORT_ATOMIC_WRITE),
    }
}

/// Every operation of every transport works on such a region.
const ON_DEMAND_PAGING: ibv_odp_caps = {
    let ud_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    let uc_odp_caps = ud_odp_caps | IBV_ODP_SUPPORT_WRITE;
    let rc_odp_caps = uc_odp_caps
        | IBV_ODP_SUPPORT_READ
        | IBV_ODP_SUPPORT_ATOMIC
        | IBV_ODP_SUPPORT_FLUSH
        | IBV_ODP_SUPPORT_ATOMIC_WRITE;
    ibv_odp_caps {
        general_caps: (IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT) as u64,
        per_transport_caps: ibv_odp_caps_per_transport_caps {
            rc_odp_caps,
            uc_odp_caps,
            ud_odp_caps,
        },
    }
};

fn usable(context: Option<&Context>) -> Result<&Context> {
    context.ok_or(INVALID)?.usable()
}

fn device_attr(context: Option<&Context>) -> Result<ibv_device_attr> {
    let adapter = usable(context)?.adapter();
    let (attr, Profile { identity, limits, port, .. }) = (adapter.attr(), adapter.profile);
    let given = |features, limit: u32| {
        if adapter.features().intersects(features) { limit as c_int } else { 0 }
    };
    Ok(ibv_device_attr {
        fw_ver: c_string(identity.firmware),
        node_guid: attr.guid.to_be(),
        sys_image_guid: attr.system_guid.to_be(),
        max_mr_size: limits.max_mr_size,
        page_size_cap: limits.page_size_cap,
        vendor_id: identity.vendor_id,
        vendor_part_id: identity.vendor_part_id,
        hw_ver: identity.hardware_version,
        max_qp: limits.max_qp as c_int,
        max_qp_wr: limits.max_qp_wr.min(limits.max_recv_wr) as c_int,
        device_cap_flags: attr.capabilities,
        max_sge: limits.max_sge.min(limits.max_recv_sge) as c_int,
        max_sge_rd: limits.max_sge_rd as c_int,
        max_cq: limits.max_cq as c_int,
        max_cqe: limits.max_cqe as c_int,
        max_mr: limits.max_mr as c_int,
        max_mw: given(Features::WINDOWS_1 | Features::WINDOWS_2, limits.max_mw),
        max_pd: limits.max_pd as c_int,
        max_qp_rd_atom: limits.max_qp_rd_atom as c_int,
        max_res_rd_atom: limits.max_res_rd_atom as c_int,
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom as c_int,
        atomic_cap: given(Features::ATOMICS, IBV_ATOMIC_HCA) as u32,
        max_ah: limits.max_ah as c_int,
        max_mcast_grp: given(Features::MULTICAST, limits.max_mcast_grp),
        max_mcast_qp_attach: given(Features::MULTICAST, limits.max_mcast_qp_attach),
        max_total_mcast_qp_attach: given(
            Features::MULTICAST,
            (limits.max_mcast_grp * limits.max_mcast_qp_attach).min(MAX_MULTICAST_ATTACHMENTS),
        ),
        max_srq: given(Features::SRQ, limits.max_srq),
        max_srq_wr: given(Features::SRQ, limits.max_srq_wr),
        max_srq_sge: given(Features::SRQ, limits.max_srq_sge),
        max_pkeys: adapter.port.pkey_table_len,
        phys_port_cnt: port.count,
        ..Default::default()
    })
}

fn port_attr(context: Option<&Context>, port: u8) -> Result<ibv_port_attr> {
    let (attr, adapter) =
        (usable(context)?.query_port(port.into())?, usable(context)?.port(port.into())?);
    Ok(ibv_port_attr {
        state: attr.state.into(),
        max_mtu: adapter.profile.port.max_mtu as u32,
        active_mtu: attr.mtu as u32,
        gid_tbl_len: adapter.gid_table_len() as c_int,
        port_cap_flags: attr.capabilities,
        max_msg_sz: adapter.profile.limits.max_msg_sz,
        pkey_tbl_len: adapter.port.pkey_table_len,
        lid: attr.lid.0,
        lmc: attr.lmc,
        sm_lid: attr.sm_lid.0,
        sm_sl: attr.sm_sl,
        port_cap_flags2: attr.capabilities_2,
        bad_pkey_cntr: attr.bad_pkeys.into(),
        max_vl_num: attr.max_vl_num,
        subnet_timeout: attr.subnet_timeout,
        active_width: attr.active_width,
        // The older field has no code for what is faster than NDR.
        active_speed: attr.active_speed.min(128) as u8,
        active_speed_ex: attr.active_speed.into(),
        phys_state: attr.phys_state,
        link_layer: if adapter.is_efa() { 0 } else { attr.link as u8 },
        flags: if attr.grh_required && !adapter.is_efa() { IBV_QPF_GRH_REQUIRED as u8 } else { 0 },
        ..Default::default()
    })
}

/// `None` for an empty slot of the table.
fn gid_entry(
    context: Option<&Context>,
    port_num: u32,
    gid_index: u32,
) -> Result<Option<ibv_gid_entry>> {
    Ok(usable(context)?.query_gid(port_num, gid_index)?.map(|entry| ibv_gid_entry {
        gid: ibv_gid { raw: entry.gid.0 },
        gid_index,
        port_num,
        gid_type: entry.kind as u32,
        ndev_ifindex: entry.ifindex,
    }))
}

pub extern "C" fn ibv_query_device(context: Option<&Context>, attr: Out<ibv_device_attr>) -> c_int {
    Call("ibv_query_device").on(context).or_errno(|| store(attr, device_attr(context)?))
}

/// # Safety
/// `attr` is null or has room for `size` bytes.
pub unsafe extern "C" fn query_device_ex(
    context: Option<&Context>,
    input: Option<&ibv_query_device_ex_input>,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    Call("ibv_query_device_ex").on(context).or_errno(|| {
        if input.is_some_and(|input| input.comp_mask != 0) || size < size_of::<ibv_device_attr>() {
            return Err(INVALID);
        }
        let orig_attr = device_attr(context)?;
        let adapter = usable(context)?.adapter();
        let (has, limits) = (|it| adapter.features().contains(it), &adapter.profile.limits);
        let mut all = ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: orig_attr.device_cap_flags.into(),
            phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
            ..Default::default()
        };
        if has(Features::ON_DEMAND) {
            all.odp_caps = ON_DEMAND_PAGING;
            let reliable = on_demand_operations(adapter);
            all.odp_caps.per_transport_caps.rc_odp_caps = reliable;
            all.xrc_odp_caps = if has(Features::XRC) { reliable } else { 0 };
        }
        if has(Features::TAG_MATCHING) {
            all.tm_caps = ibv_tm_caps {
                max_rndv_hdr_size: MAX_RENDEZVOUS_LEN,
                max_num_tags: limits.max_num_tags,
                flags: IBV_TM_CAP_RC,
                max_ops: MAX_TAGS,
                max_sge: MAX_SGE,
            };
        }
        if let Ok(offer) = usable(context)?.ethernet_offer() {
            // A work queue counts as a QP, and a table costs only memory.
            (all.max_wq_type_rq, all.raw_packet_caps) = (limits.max_qp, IBV_RAW_PACKET_CAP_IP_CSUM);
            all.rss_caps = ibv_rss_caps {
                supported_qpts: 1 << IBV_QPT_RAW_PACKET,
                max_rwq_indirection_tables: limits.max_qp,
                max_rwq_indirection_table_size: offer.max_table_len,
                rx_hash_fields_mask: HashFields::all().bits().into(),
                rx_hash_function: IBV_RX_HASH_FUNC_TOEPLITZ as u8,
            };
        }
        if let paced @ [_, ..] = paced_transports(adapter) {
            all.packet_pacing_caps = ibv_packet_pacing_caps {
                qp_rate_limit_min: 1,
                qp_rate_limit_max: u32::MAX,
                supported_qpts: paced
                    .iter()
                    .fold(0, |all, transport| all | 1 << transport.qp_type()),
            };
        }
        if has(Features::TIMESTAMPS) {
            (all.completion_timestamp_mask, all.hca_core_clock) = (u64::MAX, clock::KILOHERTZ);
        }
        if has(Features::CQ_MODERATION) {
            all.cq_mod_caps =
                ibv_cq_moderation_caps { max_cq_count: u16::MAX, max_cq_period: u16::MAX };
        }
        if has(Features::DEVICE_MEMORY) {
            all.max_dm_size = limits.max_dm_size.into();
        }
        // SAFETY: the caller's promise.
        unsafe { store_sized(attr, size, &all) }
    })
}

/// # Safety
/// `attr` is null or has room for `size` bytes.
pub unsafe extern "C" fn query_port(
    context: Option<&Context>,
    port_num: u8,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    Call("ibv_query_port")
        .on(context)
        .or_errno(|| unsafe { store_sized(attr, size, &port_attr(context, port_num)?) })
}

/// # Safety
/// `attr` is null or has room for the fields up to `link_layer`.
pub unsafe extern "C" fn ibv_query_port(
    context: Option<&Context>,
    port_num: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { query_port(context, port_num, attr, OLD_PORT_ATTR_SIZE) }
}

/// In units of 100 Mb/s.
pub extern "C" fn ibv_query_port_speed(
    context: Option<&Context>,
    port_num: u32,
    speed: Out<u64>,
) -> c_int {
    Call("ibv_query_port_speed").on(context).or_errno(|| {
        store(speed, usable(context)?.query_port(port_num)?.bits_per_second().div_ceil(100_000_000))
    })
}

/// As with hardware, the whole count of ticks is in `tv_nsec`.
pub extern "C" fn query_rt_values(
    context: Option<&Context>,
    values: Option<&mut ibv_values_ex>,
) -> c_int {
    Call("ibv_query_rt_values_ex").on(context).or_errno(|| {
        usable(context)?.require(Features::TIMESTAMPS)?;
        let values =
            values.filter(|it| it.comp_mask & !IBV_VALUES_MASK_RAW_CLOCK == 0).ok_or(INVALID)?;
        if values.comp_mask != 0 {
            values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: clock::now() as i64 };
        }
        Ok(())
    })
}

/// An empty slot reads as zeros.
pub extern "C" fn ibv_query_gid(
    context: Option<&Context>,
    port_num: u8,
    index: c_int,
    gid: Out<[u8; 16]>,
) -> c_int {
    Call("ibv_query_gid").on(context).or_minus_one(|| {
        let entry = gid_entry(context, port_num.into(), index as u32)?;
        store(gid, entry.unwrap_or_default().gid.raw).map(|()| 0)
    })
}

/// Answers in sysfs's terms: 0 for "IB/RoCE v1", 1 for "RoCE v2".
pub extern "C" fn ibv_query_gid_type(
    context: Option<&Context>,
    port_num: u8,
    index: u32,
    gid_type: Out<u32>,
) -> c_int {
    Call("ibv_query_gid_type").on(context).or_minus_one(|| {
        let entry = gid_entry(context, port_num.into(), index)?;
        let is_v2 = entry.is_some_and(|entry| entry.gid_type == GidType::RoceV2 as u32);
        store(gid_type, is_v2.into()).map(|()| 0)
    })
}

/// # Safety
/// `entry` is null or has room for `size` bytes.
pub unsafe extern "C" fn _ibv_query_gid_ex(
    context: Option<&Context>,
    port_num: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    Call("ibv_query_gid_ex").on(context).or_errno(|| {
        if flags != 0 || size < size_of::<ibv_gid_entry>() {
            return Err(INVALID);
        }
        let found = gid_entry(context, port_num, index)?.ok_or(Errno::NODATA)?;
        // SAFETY: the caller's promise.
        unsafe { store_sized(entry, size, &found) }
    })
}

/// Returns the number of entries in use, or a negated error number.
///
/// # Safety
/// `entries` is null or has room for `capacity` entries of `size` bytes.
pub unsafe extern "C" fn _ibv_query_gid_table(
    context: Option<&Context>,
    entries: *mut ibv_gid_entry,
    capacity: usize,
    flags: u32,
    size: usize,
) -> isize {
    let fill = || {
        let opened = usable(context)?;
        let ports =
            (1..=opened.adapter().profile.port.count).filter_map(|it| opened.port(it.into()).ok());
        let places = ports.flat_map(|port| port.gids().map(move |it| (port.port_num(), it.index)));
        let used =
            places.filter_map(|(port, index)| gid_entry(context, port.into(), index).ok()?);
        let count = used.clone().count();
        if entries.is_null() || flags != 0 || size < size_of::<ibv_gid_entry>() || capacity < count
        {
            return Err(INVALID);
        }
        for (position, entry) in used.enumerate() {
            // SAFETY: the caller's promise, and `position` is below `capacity`.
            unsafe { store_sized(entries.byte_add(position * size), size, &entry)? };
        }
        Ok(count as isize)
    };
    let site = Call("ibv_query_gid_table").on(context).0;
    calls::call(site, fill).unwrap_or_else(|error| -error.report() as isize)
}

pub extern "C" fn ibv_query_pkey(
    context: Option<&Context>,
    port_num: u8,
    index: c_int,
    pkey: Out<u16>,
) -> c_int {
    Call("ibv_query_pkey").on(context).or_minus_one(|| {
        let found = usable(context)?.query_pkey(port_num.into(), index as u32)?;
        store(pkey, found.to_be()).map(|()| 0)
    })
}

pub extern "C" fn ibv_get_pkey_index(context: Option<&Context>, port_num: u8, pkey: u16) -> c_int {
    Call("ibv_get_pkey_index").on(context).or_minus_one(|| {
        for index in 0..usable(context)?.port(port_num.into())?.port.pkey_table_len {
            if usable(context)?.query_pkey(port_num.into(), index.into())?.to_be() == pkey {
                return Ok(index.into());
            }
        }
        Err(Errno::NOENT.into())
    })
}
