//! The text that libibmad makes of a value. Scripts parse it, so it is the same to the letter.

use std::fmt::Write;

use crate::speed_names::{self, EXTENDED, LEGACY, WIDTHS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Signed,
    Unsigned,
    Hex,
    BareHex,
    Bitfield,
    Bytes,
    Text,
    Quoted,
    SlToVl,
    VlArbitration,
    CapabilityMask,
    CapabilityMask2,
    NodeType,
    PortState,
    PhysicalState,
    LinkDownState,
    Mtu,
    VlCap,
    OperationalVls,
    Width,
    WidthEnabled,
    WidthSupported,
    Speed,
    SpeedMask,
    ExtSpeed,
    ExtSpeedEnabled,
    ExtSpeedSupported,
    ExtSpeed2,
    ExtSpeedMask2,
}

// Names by value or by bit, from 0. A dash has none.
const NODE_TYPES: &str = "-,Channel Adapter,Switch,Router";
const PORT_STATES: &str = "NoChange,Down,Initialize,Armed,Active";
const PHYSICAL_STATES: &str =
    "NoChange,Sleep,Polling,Disabled,PortConfigurationTraining,LinkUp,LinkErrorRecovery,PhyTest";
const LINK_DOWN_STATES: &str = "NoChange,Sleep,Polling";
const MTUS: &str = "-,256,512,1024,2048,4096";
const VLS: &str = "-,VL0,VL0-1,VL0-3,VL0-7,VL0-14";
const CAPABILITIES: &str = "-,SM,NoticeSupported,TrapSupported,OptionalIPDSupported,\
    AutomaticMigrationSupported,SLMappingSupported,MKeyNVRAM,PKeyNVRAM,LedInfoSupported,\
    SMdisabled,SystemImageGUIDsupported,PkeySwitchExternalPortTrapSupported,-,\
    ExtendedSpeedsSupported,CapabilityMask2Supported,CommunicatonManagementSupported,\
    SNMPTunnelingSupported,ReinitSupported,DeviceManagementSupported,VendorClassSupported,\
    DRNoticeSupported,CapabilityMaskNoticeSupported,BootManagementSupported,\
    LinkRoundTripLatencySupported,ClientRegistrationSupported,OtherLocalChangesNoticeSupported,\
    LinkSpeedWidthPairsTableSupported,VendorSpecificMadsTableSupported,\
    McastPkeyTrapSuppressionSupported,MulticastFDBTopSupported,HierarchyInfoSupported";
const CAPABILITIES_2: &str = "SetNodeDescriptionSupported,PortInfoExtendedSupported,\
    VirtualizationSupported,SwitchPortStateTableSupported,LinkWidth2xSupported,\
    LinkSpeedHDRSupported,MKeyProtectBitsExtSupported,EnhancedTrap128Supported,\
    PartitionTopSupported,EnhancedQoSArbiterSupported,LinkSpeedNDRSupported";

impl Format {
    /// The bytes that it reads of a C value which is said to have `size`.
    pub fn reads(self, size: usize) -> usize {
        match self {
            Self::Signed | Self::Unsigned if size <= 8 => size.next_power_of_two() * size.min(1),
            Self::Signed | Self::Unsigned => 0,
            Self::Hex | Self::BareHex if size > 8 => 0,
            Self::Hex | Self::BareHex | Self::Bytes | Self::Text | Self::Quoted => size,
            Self::VlArbitration => size,
            Self::SlToVl => 8,
            _ => 4,
        }
    }

    /// `value` has at least the bytes that it [`reads`](Self::reads).
    pub fn text(self, value: &[u8], size: usize) -> Vec<u8> {
        let value = &value[..self.reads(size)];
        let string = || value.split(|&byte| byte == 0).next().unwrap_or_default();
        let text = match self {
            Self::Text => return string().to_vec(),
            // The size also limits the quoted text, its terminator included.
            Self::Quoted => {
                let quoted = [b"'", string(), b"'"].concat();
                return quoted.into_iter().take(size.saturating_sub(1)).collect();
            }
            Self::Bytes => each(value, |text, byte| write!(text, "{byte:02x}")),
            Self::SlToVl => {
                let pair = |text: &mut String, vls| write!(text, "{:2}|{:2}|", vls >> 4, vls & 15);
                format!("|{}\n", each(value, pair))
            }
            Self::VlArbitration => {
                let entries = value.as_chunks().0;
                let vls = each(entries, |text, [vl, _]| write!(text, "0x{:<2X}|", vl & 15));
                let weights = each(entries, |text, [_, weight]| write!(text, "0x{weight:<2X}|"));
                format!("\nVL    : |{vls}\nWEIGHT: |{weights}\n")
            }
            _ if value.is_empty() => String::new(),
            Self::Signed if value.len() == 4 => (native(value) as i32).to_string(),
            Self::Signed | Self::Unsigned => native(value).to_string(),
            Self::Hex => format!("0x{:01$x}", native(value), 2 * size),
            Self::BareHex => format!("{:01$x}", native(value), 2 * size),
            _ => self.of_int(native(value) as i32),
        };
        text.into_bytes()
    }

    /// For the formats whose value is an `int`.
    pub fn of_int(self, value: i32) -> String {
        let named = |names| name(names, value).map_or_else(|| format!("?({value})"), Into::into);
        let extension = |is_standard: bool| if is_standard { "" } else { " (IBA extension)" };
        match (self, value) {
            (Self::CapabilityMask, _) => capabilities(CAPABILITIES, value),
            (Self::CapabilityMask2, _) => capabilities(CAPABILITIES_2, value),
            (Self::NodeType, 1..=3) => named(NODE_TYPES),
            (Self::NodeType, _) => format!("?({value})?"),
            (Self::PortState, _) => named(PORT_STATES),
            (Self::PhysicalState, _) => named(PHYSICAL_STATES),
            (Self::LinkDownState, _) => named(LINK_DOWN_STATES),
            (Self::Mtu, _) => named(MTUS),
            (Self::OperationalVls, 0) => "No change".into(),
            (Self::VlCap | Self::OperationalVls, _) => named(VLS),
            (Self::Width, _) => speed_names::one_of(WIDTHS, value),
            (Self::WidthEnabled, _) => speed_names::any_of(WIDTHS, value),
            (Self::WidthSupported, _) => {
                // The specification has 1X everywhere, and 4X beside any wider link.
                let is_standard = matches!(value & 15, 1) || value & 3 == 3;
                speed_names::any_of(WIDTHS, value)
                    + extension(is_standard || !(0..32).contains(&value))
            }
            (Self::Speed, 0) => "Extended speed".into(),
            (Self::Speed, _) => speed_names::one_of(LEGACY, value),
            (Self::SpeedMask, _) => {
                speed_names::any_of(LEGACY, value) + extension(!matches!(value, 0 | 2 | 4 | 6))
            }
            (Self::ExtSpeed, 0) => speed_names::NONE.into(),
            (Self::ExtSpeed, _) => speed_names::one_of(&EXTENDED[..4], value),
            (Self::ExtSpeedEnabled, speed_names::DISABLED) => {
                "Extended link speeds disabled".into()
            }
            (Self::ExtSpeedEnabled | Self::ExtSpeedSupported | Self::ExtSpeedMask2, 0) => {
                "0".into()
            }
            (Self::ExtSpeedEnabled | Self::ExtSpeedSupported, _) => {
                speed_names::any_of(&EXTENDED[..4], value)
            }
            (Self::ExtSpeed2, 0) => format!("{} 2", speed_names::NONE),
            (Self::ExtSpeed2, _) | (Self::ExtSpeedMask2, 1) => {
                speed_names::one_of(&EXTENDED[5..], value)
            }
            (Self::ExtSpeedMask2, _) => format!(" undefined ({value})"),
            _ => format!("{value:#x}"),
        }
    }
}

/// An unsigned C integer of up to eight bytes, on the little-endian machines that we run on.
pub(crate) fn native(value: &[u8]) -> u64 {
    value.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn each<T: Copy>(items: &[T], write: impl Fn(&mut String, T) -> std::fmt::Result) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = items.iter().try_for_each(|&item| write(&mut text, item));
    text
}

fn name(names: &str, value: i32) -> Option<&str> {
    names.split(',').nth(value.try_into().ok()?).filter(|&name| name != "-")
}

fn capabilities(names: &str, mask: i32) -> String {
    let set = (0..32).filter(|bit| mask >> bit & 1 != 0).filter_map(|bit| name(names, bit));
    set.fold(format!("{mask:#x}"), |text, name| text + "\n\t\t\t\tIs" + name)
}

/// Bytes in hexadecimal: eight pairs to a line.
pub fn hex_dump(bytes: &[u8]) -> String {
    let mut text = String::new();
    for (count, byte) in (1..).zip(bytes) {
        let gap = match count {
            _ if count % 16 == 0 => "\n",
            _ if count % 2 == 0 => " ",
            _ => "",
        };
        text += &format!("{byte:02x}{gap}");
    }
    if bytes.len().is_multiple_of(16) { text } else { text + "\n" }
}
