//! The dump functions: the text of a value, or a line for each field of an attribute.

use std::ffi::{c_char, c_int};

use softverbs_ibmad::field::{self, Field, congestion as cc, headers, performance as pm, subnet};
use softverbs_ibmad::format::{Format, hex_dump};

use super::fields::LABEL_COLUMN;
use crate::c;

unsafe fn dump_value(format: Format, to: *mut c_char, room: c_int, from: *const u8, size: c_int) {
    let mut size = usize::try_from(size).unwrap_or(0);
    // SAFETY: the value has `size` bytes or is a shorter string, and the buffer has `room`.
    unsafe {
        if format == Format::Text && !from.is_null() {
            size = libc::strnlen(from.cast(), size);
        }
        if let Ok(value) = c::bytes(from, format.reads(size)) {
            c::put(to, room, format.text(value, size));
        }
    }
}

/// Stops before a line whose label does not fit. A value is cut to leave room for its line's end.
unsafe fn dump_fields<'a>(
    fields: impl IntoIterator<Item = &'a Field>,
    to: *mut c_char,
    room: c_int,
    from: *const u8,
) {
    let mut text = Vec::new();
    for field in fields {
        let left = room.saturating_sub(text.len() as c_int + 1);
        // SAFETY: the attribute holds all of its fields.
        let Ok(attribute) = (unsafe { c::bytes(from, field.end()) }) else { break };
        if left < LABEL_COLUMN {
            break;
        }
        text.extend(field.line_in(attribute).into_iter().take(left as usize - 1));
        text.push(b'\n');
    }
    // SAFETY: the buffer has `room` bytes.
    unsafe { c::put(to, room, text) };
}

macro_rules! values {
    ($($name:ident: $format:ident,)*) => {$(
        pub unsafe extern "C" fn $name(to: *mut c_char, room: c_int, from: *const u8, size: c_int) {
            // SAFETY: the arguments are passed on as they came.
            unsafe { dump_value(Format::$format, to, room, from, size) }
        }
    )*};
}

macro_rules! attributes {
    ($($name:ident: $groups:expr,)*) => {$(
        pub unsafe extern "C" fn $name(to: *mut c_char, room: c_int, from: *const u8, _: c_int) {
            // SAFETY: the arguments are passed on as they came.
            unsafe { dump_fields($groups.iter().flat_map(field::Group::fields), to, room, from) }
        }
    )*};
}

values! {
    mad_dump_array: Bytes,
    mad_dump_bitfield: Bitfield,
    mad_dump_hex: Hex,
    mad_dump_int: Signed,
    mad_dump_linkdowndefstate: LinkDownState,
    mad_dump_linkspeed: Speed,
    mad_dump_linkspeeden: SpeedMask,
    mad_dump_linkspeedext: ExtSpeed,
    mad_dump_linkspeedext2: ExtSpeed2,
    mad_dump_linkspeedexten: ExtSpeedEnabled,
    mad_dump_linkspeedexten2: ExtSpeedMask2,
    mad_dump_linkspeedextsup: ExtSpeedSupported,
    mad_dump_linkspeedextsup2: ExtSpeedMask2,
    mad_dump_linkspeedsup: SpeedMask,
    mad_dump_linkwidth: Width,
    mad_dump_linkwidthen: WidthEnabled,
    mad_dump_linkwidthsup: WidthSupported,
    mad_dump_mtu: Mtu,
    mad_dump_node_type: NodeType,
    mad_dump_nodedesc: Text,
    mad_dump_opervls: OperationalVls,
    mad_dump_physportstate: PhysicalState,
    mad_dump_portcapmask: CapabilityMask,
    mad_dump_portcapmask2: CapabilityMask2,
    mad_dump_portstate: PortState,
    mad_dump_rhex: BareHex,
    mad_dump_sltovl: SlToVl,
    mad_dump_string: Quoted,
    mad_dump_uint: Unsigned,
    mad_dump_vlarbitration: VlArbitration,
    mad_dump_vlcap: VlCap,
}

attributes! {
    mad_dump_cc_cacongestionentry: [cc::CA_ENTRY],
    mad_dump_cc_cacongestionsetting: [cc::CA_SETTING],
    mad_dump_cc_congestioncontroltable: [cc::TABLE],
    mad_dump_cc_congestioncontroltableentry: [cc::TABLE_ENTRY],
    mad_dump_cc_congestioninfo: [cc::INFO],
    mad_dump_cc_congestionkeyinfo: [cc::KEY_INFO],
    mad_dump_cc_congestionlog: [cc::LOG],
    mad_dump_cc_congestionlogca: [cc::CA_LOG],
    mad_dump_cc_congestionlogentryca: [cc::CA_LOG_ENTRY],
    mad_dump_cc_congestionlogentryswitch: [cc::SWITCH_LOG_ENTRY],
    mad_dump_cc_congestionlogswitch: [cc::SWITCH_LOG],
    mad_dump_cc_switchcongestionsetting: [cc::SWITCH_SETTING],
    mad_dump_cc_switchportcongestionsettingelement: [cc::SWITCH_PORT_SETTING],
    mad_dump_cc_timestamp: [cc::TIMESTAMP],
    mad_dump_classportinfo: [headers::CLASS_PORT_INFO],
    mad_dump_mlnx_ext_port_info: [subnet::MLNX_EXT_PORT_INFO],
    mad_dump_nodeinfo: [subnet::NODE_INFO],
    mad_dump_perfcounters: [pm::SELECT, pm::ERROR_COUNTERS, pm::QP1_DROPPED, pm::TRAFFIC_COUNTERS],
    mad_dump_perfcounters_ext: [pm::EXTENDED_COUNTERS, pm::EXTENDED_ERROR_COUNTERS],
    mad_dump_perfcounters_port_flow_ctl_counters: [pm::SELECT, pm::FLOW_CTL_COUNTERS],
    mad_dump_perfcounters_port_op_rcv_counters: [pm::SELECT, pm::OP_RCV_COUNTERS],
    mad_dump_perfcounters_port_vl_op_data: [pm::SELECT, pm::VL_OP_DATA],
    mad_dump_perfcounters_port_vl_op_packet: [pm::SELECT, pm::VL_OP_PACKETS],
    mad_dump_perfcounters_port_vl_xmit_flow_ctl_update_errors:
        [pm::SELECT, pm::VL_XMIT_FLOW_CTL_UPDATE_ERRORS],
    mad_dump_perfcounters_port_vl_xmit_wait_counters: [pm::SELECT, pm::VL_XMIT_WAIT],
    mad_dump_perfcounters_rcv_con_ctrl: [pm::SELECT, pm::RCV_CON_CTRL],
    mad_dump_perfcounters_rcv_err: [pm::SELECT, pm::RCV_ERROR_DETAILS],
    mad_dump_perfcounters_rcv_sl: [pm::SELECT, pm::RCV_DATA_SL],
    mad_dump_perfcounters_sl_rcv_becn: [pm::SELECT, pm::SL_RCV_BECN],
    mad_dump_perfcounters_sl_rcv_fecn: [pm::SELECT, pm::SL_RCV_FECN],
    mad_dump_perfcounters_sw_port_vl_congestion: [pm::SELECT, pm::SW_PORT_VL_CONGESTION],
    mad_dump_perfcounters_vl_xmit_time_cong: [pm::SELECT, pm::VL_XMIT_TIME_CONG],
    mad_dump_perfcounters_xmit_con_ctrl: [pm::SELECT, pm::XMIT_CON_CTRL],
    mad_dump_perfcounters_xmt_disc: [pm::SELECT, pm::XMIT_DISCARD_DETAILS],
    mad_dump_perfcounters_xmt_sl: [pm::SELECT, pm::XMIT_DATA_SL],
    mad_dump_port_ext_speeds_counters: [pm::EXT_SPEEDS_COUNTERS],
    mad_dump_port_ext_speeds_counters_rsfec_active: [pm::EXT_SPEEDS_RS_FEC_COUNTERS],
    mad_dump_portinfo: [subnet::PORT_INFO, subnet::PORT_INFO_SPEEDS],
    mad_dump_portinfo_ext: [subnet::PORT_INFO_EXTENDED, subnet::HDR_FEC_MODES, subnet::NDR_FEC_MODES],
    mad_dump_portsamples_control: [pm::SAMPLES_CONTROL],
    mad_dump_portsamples_result: [pm::SAMPLES_RESULT],
    mad_dump_switchinfo: [subnet::SWITCH_INFO],
}

pub unsafe extern "C" fn mad_dump_portstates(
    to: *mut c_char,
    room: c_int,
    from: *const u8,
    _: c_int,
) {
    const STATES: [Field; 2] =
        [subnet::PORT_INFO.field("LinkState"), subnet::PORT_INFO.field("PhysLinkState")];
    // SAFETY: the arguments are passed on as they came.
    unsafe { dump_fields(&STATES, to, room, from) }
}

pub unsafe extern "C" fn mad_dump_fields(
    to: *mut c_char,
    room: c_int,
    from: *const u8,
    _: c_int,
    start: c_int,
    end: c_int,
) {
    // SAFETY: the arguments are passed on as they came.
    unsafe { dump_fields((start..end).map_while(super::fields::field), to, room, from) }
}

pub unsafe extern "C" fn xdump(
    file: *mut libc::FILE,
    title: *const c_char,
    from: *const u8,
    size: c_int,
) {
    // SAFETY: the title is null or a string, the data has `size` bytes, and the file is open.
    unsafe {
        let data = c::bytes(from, size.try_into().unwrap_or(0)).unwrap_or_default();
        let title = c::string(title).unwrap_or_default().to_bytes();
        let text = [title, hex_dump(data).as_bytes()].concat();
        if !file.is_null() {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), file);
        }
    }
}
