//! Management classes.

use std::ops::RangeInclusive;

pub const SUBNET: u8 = 0x01;
pub const ADMINISTRATION: u8 = 0x03;
pub const PERFORMANCE: u8 = 0x04;
pub const BASEBOARD: u8 = 0x05;
pub const DEVICE: u8 = 0x06;
pub const CONGESTION: u8 = 0x21;
pub const DIRECTED: u8 = 0x81;
pub const VENDOR: RangeInclusive<u8> = 0x09..=0x0f;
/// These carry an OUI.
pub const VENDOR_2: RangeInclusive<u8> = 0x30..=0x4f;

pub fn is_subnet(class: u8) -> bool {
    matches!(class, SUBNET | DIRECTED)
}

/// The version that we speak of a class, if any.
pub fn version(class: u8) -> Option<u8> {
    match class {
        ADMINISTRATION | CONGESTION => Some(2),
        SUBNET | DIRECTED | PERFORMANCE | BASEBOARD | DEVICE => Some(1),
        _ => (VENDOR.contains(&class) || VENDOR_2.contains(&class)).then_some(1),
    }
}
