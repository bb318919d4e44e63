//! Masks of widths and speeds, and the one mask that libibnetdisc makes of all extended speeds.

use crate::field::Field;
use crate::field::subnet::{PORT_INFO, PORT_INFO_SPEEDS, PORT_INFO_SPEEDS_2};

// Names by bit.
pub(crate) const WIDTHS: &[&str] = &["1X", "4X", "8X", "12X", "2X"];
pub(crate) const LEGACY: &[&str] = &["2.5 Gbps", "5.0 Gbps", "10.0 Gbps"];
/// LinkSpeedExt has the first five bits, and LinkSpeedExt2 follows.
pub(crate) const EXTENDED: &[&str] =
    &["14.0625 Gbps", "25.78125 Gbps", "53.125 Gbps", "106.25 Gbps", "", "212.5 Gbps"];
const SECOND_SHIFT: u32 = 5;

pub(crate) const NONE: &str = "No Extended Speed";
/// In LinkSpeedExtEnabled.
pub(crate) const DISABLED: i32 = 30;

const CAPABILITIES: Field = PORT_INFO.field("CapMask");
const CAPABILITIES_2: Field = PORT_INFO_SPEEDS.field("CapabilityMask2");
const HAS_EXTENDED: u32 = 1 << 14;
const HAS_CAPABILITIES_2: u32 = 1 << 15;
const HAS_EXTENDED_2: u32 = 1 << 11;

pub(crate) fn one_of(names: &[&str], value: i32) -> String {
    let name = names.get(value.trailing_zeros() as usize).filter(|name| !name.is_empty());
    match name {
        Some(name) if value.count_ones() == 1 => (*name).into(),
        _ => format!("undefined ({value})"),
    }
}

pub(crate) fn any_of(names: &[&str], mask: i32) -> String {
    let set = (0..).zip(names).filter(|(bit, name)| mask >> bit & 1 != 0 && !name.is_empty());
    let undefined = (mask == 0 || mask >> names.len() != 0).then(|| format!("undefined ({mask})"));
    set.map(|(_, name)| *name).chain(undefined.as_deref()).collect::<Vec<_>>().join(" or ")
}

/// A port's PortInfo, and the one with its capabilities: on a switch, that of port 0.
pub struct Extended<'a> {
    pub capabilities: &'a [u8],
    pub info: &'a [u8],
}

impl Extended<'_> {
    /// Two fields as one mask. A field that the port does not support counts as zero.
    pub fn combined(&self, first: &Field, second: &Field) -> u32 {
        let mask = CAPABILITIES.get(self.capabilities);
        let has_second = mask & HAS_CAPABILITIES_2 != 0
            && CAPABILITIES_2.get(self.capabilities) & HAS_EXTENDED_2 != 0;
        let first = if mask & HAS_EXTENDED != 0 { first.get(self.info) } else { return 0 };
        let first = if first == DISABLED as u32 { 0 } else { first };
        if has_second { first | second.get(self.info) << SECOND_SHIFT } else { first }
    }

    pub fn active(&self) -> u32 {
        let both = self.combined(
            &const { PORT_INFO_SPEEDS.field("LinkSpeedExtActive") },
            &const { PORT_INFO_SPEEDS_2.field("LinkSpeedExtActive2") },
        );
        if both >> SECOND_SHIFT != 0 { both >> SECOND_SHIFT << SECOND_SHIFT } else { both }
    }

    pub fn enabled(&self) -> u32 {
        self.combined(
            &const { PORT_INFO_SPEEDS.field("LinkSpeedExtEnabled") },
            &const { PORT_INFO_SPEEDS_2.field("LinkSpeedExtEnabled2") },
        )
    }

    pub fn supported(&self) -> u32 {
        self.combined(
            &const { PORT_INFO_SPEEDS.field("LinkSpeedExtSupported") },
            &const { PORT_INFO_SPEEDS_2.field("LinkSpeedExtSupported2") },
        )
    }
}

/// The text of [`Extended::active`].
pub fn active_text(speed: i32) -> String {
    if speed == 0 { NONE.into() } else { one_of(EXTENDED, speed) }
}

/// The text of any other combined mask.
pub fn mask_text(speeds: i32) -> String {
    if speeds == 0 { "0".into() } else { any_of(EXTENDED, speeds) }
}
