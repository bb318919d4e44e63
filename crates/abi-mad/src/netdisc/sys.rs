//! The structures of `ibnetdisc.h`, which programs walk and may change.

#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_uint};

use softverbs_ibmad::PortId;
use softverbs_ibnetdisc::Attribute;

/// The buckets of the hash tables that the header has for the library's own use. Ours stay empty.
const BUCKETS: usize = 137;

#[repr(C)]
pub struct ibnd_node {
    pub next: *mut ibnd_node,
    pub path_portid: PortId,
    pub smalid: u16,
    pub smalmc: u8,
    pub smaenhsp0: c_int,
    pub switchinfo: Attribute,
    pub guid: u64,
    pub r#type: c_int,
    pub numports: c_int,
    pub info: Attribute,
    pub nodedesc: Attribute,
    pub nodedesc_terminator: u8,
    pub ports: *mut *mut ibnd_port,
    pub next_chassis_node: *mut ibnd_node,
    pub chassis: *mut ibnd_chassis,
    /// The type and slot of a board in a Voltaire director.
    pub board: [u8; 24],
    pub ch_found: u8,
    pub htnext: *mut ibnd_node,
    pub type_next: *mut ibnd_node,
}

#[repr(C)]
pub struct ibnd_port {
    pub guid: u64,
    pub portnum: c_int,
    pub ext_portnum: c_int,
    pub node: *mut ibnd_node,
    pub remoteport: *mut ibnd_port,
    pub base_lid: u16,
    pub lmc: u8,
    pub info: Attribute,
    pub ext_info: Attribute,
    pub htnext: *mut ibnd_port,
}

#[repr(C)]
pub struct ibnd_chassis {
    pub next: *mut ibnd_chassis,
    pub chassisguid: u64,
    pub chassisnum: u8,
    pub nodecount: u8,
    pub nodes: *mut ibnd_node,
    pub spinenode: [*mut ibnd_node; 19],
    pub linenode: [*mut ibnd_node; 37],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ibnd_config {
    pub max_smps: c_uint,
    pub show_progress: c_uint,
    pub max_hops: c_uint,
    pub debug: c_uint,
    pub timeout_ms: c_uint,
    pub retries: c_uint,
    pub flags: u32,
    pub mkey: u64,
}

#[repr(C)]
pub struct ibnd_fabric {
    pub from_node: *mut ibnd_node,
    pub from_portnum: c_int,
    pub nodes: *mut ibnd_node,
    pub chassis: *mut ibnd_chassis,
    pub maxhops_discovered: c_uint,
    pub total_mads_used: c_uint,
    pub nodestbl: [*mut ibnd_node; BUCKETS],
    pub portstbl: [*mut ibnd_port; BUCKETS],
    pub switches: *mut ibnd_node,
    pub ch_adapters: *mut ibnd_node,
    pub routers: *mut ibnd_node,
}

/// A structure for which all-zero bytes are valid.
pub trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: the types below consist of integers and raw pointers.
        unsafe { std::mem::zeroed() }
    }
}

impl Zeroed for ibnd_node {}
impl Zeroed for ibnd_port {}
impl Zeroed for ibnd_chassis {}
impl Zeroed for ibnd_fabric {}
