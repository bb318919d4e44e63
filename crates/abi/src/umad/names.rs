//! The names of classes, methods, attributes and statuses, spelled as rdma-core's are.

use std::ffi::{CStr, c_char};

use softverbs_management::mad::class::{ADMINISTRATION, DIRECTED, LID_ROUTED};

const UNKNOWN: &CStr = c"<unknown>";
const COMMUNICATION: u8 = 7;

pub extern "C" fn umad_class_str(class: u8) -> *const c_char {
    let name = match class {
        LID_ROUTED | DIRECTED => c"Subn",
        ADMINISTRATION => c"SubnAdm",
        0x04 => c"Perf",
        0x05 => c"BM",
        0x06 => c"DevMgt",
        COMMUNICATION => c"ComMgt",
        0x08 => c"SNMP",
        0x09..=0x0f | 0x30..=0x4f => c"Vendor",
        0x10 => c"DevAdm",
        0x11 => c"BootMgt",
        0x12 => c"BIS",
        0x21 => c"CongestionManagment",
        0x13..=0x20 | 0x22..=0x2f => c"Application",
        _ => UNKNOWN,
    };
    name.as_ptr()
}

pub extern "C" fn umad_method_str(class: u8, method: u8) -> *const c_char {
    let name = match (class, method) {
        (_, 0x01) => c"Get",
        (_, 0x02) => c"Set",
        (_, 0x03) => c"Send",
        (_, 0x05) => c"Trap",
        (_, 0x06) => c"Report",
        (_, 0x07) => c"TrapRepress",
        (_, 0x81) => c"GetResp",
        (_, 0x86) => c"ReportResp",
        (ADMINISTRATION, 0x12) => c"GetTable",
        (ADMINISTRATION, 0x13) => c"GetTraceTable",
        (ADMINISTRATION, 0x14) => c"GetMulti",
        (ADMINISTRATION, 0x15) => c"Delete",
        (ADMINISTRATION, 0x92) => c"GetTableResp",
        (ADMINISTRATION, 0x94) => c"GetMultiResp",
        (ADMINISTRATION, 0x95) => c"DeleteResp",
        _ => c"<unknown",
    };
    name.as_ptr()
}

pub extern "C" fn umad_attribute_str(class: u8, attribute: u16) -> *const c_char {
    let name = match (class, u16::from_be(attribute)) {
        (_, 1) => c"Class Port Info",
        (_, 2) => c"Notice",
        (_, 3) => c"Inform Info",
        (LID_ROUTED | DIRECTED, attribute) => management_attribute(attribute),
        (ADMINISTRATION, attribute) => record(attribute),
        (COMMUNICATION, attribute) => message(attribute),
        _ => UNKNOWN,
    };
    name.as_ptr()
}

fn management_attribute(attribute: u16) -> &'static CStr {
    match attribute {
        0x10 => c"NodeDescription",
        0x11 => c"NodeInfo",
        0x12 => c"SwitchInfo",
        0x14 => c"GUIDInfo",
        0x15 => c"PortInfo",
        0x16 => c"P_KeyTable",
        0x17 => c"SLtoVLMappingTable",
        0x18 => c"VLArbitrationTable",
        0x19 => c"LinearForwardingTable",
        0x1a => c"RandomForwardingTable",
        0x1b => c"MulticastForwardingTable",
        0x1c => c"LinkSpeedWidthPairsTable",
        0x1d => c"VendorSpecificMadsTable",
        0x1e => c"HierarchyInfo",
        0x20 => c"SMInfo",
        0x30 => c"VendorDiag",
        0x31 => c"LedInfo",
        0x32 => c"CableInfo",
        0x33 => c"PortInfoExtended",
        _ => UNKNOWN,
    }
}

fn record(attribute: u16) -> &'static CStr {
    match attribute {
        0x11 => c"NodeRecord",
        0x12 => c"PortInfoRecord",
        0x13 => c"SLtoVLMappingTableRecord",
        0x14 => c"SwitchInfoRecord",
        0x15 => c"LinearForwardingTableRecord",
        0x16 => c"RandomForwardingTableRecord",
        0x17 => c"MulticastForwardingTableRecord",
        0x18 => c"SMInfoRecord",
        0x19 => c"LinkSpeedWidthPairsTableRecord",
        0x20 => c"LinkRecord",
        0x30 => c"GuidInfoRecord",
        0x31 => c"ServiceRecord",
        0x33 => c"P_KeyTableRecord",
        0x35 => c"PathRecord",
        0x36 => c"VLArbitrationTableRecord",
        0x38 => c"MCMemberRecord",
        0x39 => c"TraceRecord",
        0x3a => c"MultiPathRecord",
        0x3b => c"ServiceAssociationRecord",
        0x3c => c"HierarchyInfoRecord",
        0x3d => c"CableInfoRecord",
        0x3e => c"PortInfoExtendedRecord",
        0xf3 => c"InformInfoRecord",
        _ => UNKNOWN,
    }
}

fn message(attribute: u16) -> &'static CStr {
    match attribute {
        0x10 => c"ConnectRequest",
        0x11 => c"MsgRcptAck",
        0x12 => c"ConnectReject",
        0x13 => c"ConnectReply",
        0x14 => c"ReadyToUse",
        0x15 => c"DisconnectRequest",
        0x16 => c"DisconnectReply",
        0x17 => c"ServiceIDResReq",
        0x18 => c"ServiceIDResReqResp",
        0x19 => c"LoadAlternatePath",
        0x1a => c"AlternatePathResponse",
        0x1b => c"SuggestAlternatePath",
        0x1c => c"SuggestPathResponse",
        _ => UNKNOWN,
    }
}

pub extern "C" fn umad_common_mad_status_str(status: u16) -> *const c_char {
    let status = u16::from_be(status);
    let name = match (status & 3, status >> 2 & 7) {
        (1 | 3, _) => c"Busy",
        (2, _) => c"Redirection required",
        (_, 1) => c"Bad Version",
        (_, 2) => c"Method not supported",
        (_, 3) => c"Method/Attribute combo not supported",
        (_, 7) => c"Invalid attribute/modifier field",
        _ => c"Success",
    };
    name.as_ptr()
}

pub extern "C" fn umad_sa_mad_status_str(status: u16) -> *const c_char {
    let name = match u16::from_be(status) >> 8 {
        0 => c"Success",
        1 => c"No Resources",
        2 => c"Request Invalid",
        3 => c"No Records",
        4 => c"Too Many Records",
        5 => c"Invalid GID",
        6 => c"Insufficient Components",
        7 => c"Request Denied",
        8 => c"Priority Suggested",
        _ => c"Undefined Error",
    };
    name.as_ptr()
}
