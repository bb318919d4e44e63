//! Questions about chassis.

use std::ffi::{c_char, c_int};
use std::ptr;

use softverbs_ibnetdisc::chassis::xsigo_kind;

use super::graph::Graph;
use super::sys::ibnd_node;

pub extern "C" fn ibnd_get_chassis_guid(graph: Option<&Graph>, number: u8) -> u64 {
    let chassis = graph.and_then(|graph| graph.chassis().find(|it| it.chassisnum == number));
    chassis.map_or(0, |chassis| chassis.chassisguid)
}

/// Only the boards of Voltaire's directors have a type, and we group those like any other nodes.
pub extern "C" fn ibnd_get_chassis_type(_: Option<&ibnd_node>) -> *const c_char {
    ptr::null()
}

/// As for the type, so for the slot.
pub extern "C" fn ibnd_get_chassis_slot_str(
    _: Option<&ibnd_node>,
    _: *mut c_char,
    _: usize,
) -> *mut c_char {
    ptr::null_mut()
}

pub extern "C" fn ibnd_is_xsigo_guid(guid: u64) -> c_int {
    xsigo_kind(guid).is_some().into()
}

pub extern "C" fn ibnd_is_xsigo_hca(guid: u64) -> c_int {
    (xsigo_kind(guid) == Some(2)).into()
}

pub extern "C" fn ibnd_is_xsigo_tca(guid: u64) -> c_int {
    (xsigo_kind(guid) == Some(3)).into()
}
