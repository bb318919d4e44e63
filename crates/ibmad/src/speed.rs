//! Masks of widths and speeds, and the one mask that libibnetdisc makes of all extended speeds.

use crate::field::Field;
use crate::field::subnet::{PORT_INFO, PORT_INFO_SPEEDS, PORT_INFO_SPEEDS_2};
use crate::speed_names::{DISABLED, EXTENDED, NONE, any_of, one_of};

const SECOND_SHIFT: u32 = 5;

const CAPABILITIES: Field = PORT_INFO.field("CapMask");
const CAPABILITIES_2: Field = PORT_INFO_SPEEDS.field("CapabilityMask2");
const HAS_EXTENDED: u32 = 1 << 14;
const HAS_CAPABILITIES_2: u32 = 1 << 15;
const HAS_EXTENDED_2: u32 = 1 << 11;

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
