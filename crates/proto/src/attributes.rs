//! What an adapter says about itself, to the verbs queries and in sysfs alike.

use crate::address::{LinkLayer, Mtu};
use crate::ids::Lid;

/// The network interface that has the adapters' IP addresses, in every network namespace.
pub const LOOPBACK_NAME: &str = "lo";
pub const LOOPBACK_INDEX: u32 = 1;

/// Locally administered, like the GUIDs that start with it.
pub const VENDOR_ID: u32 = 0x02_7376;

/// The state of a port that carries traffic.
pub(crate) const ACTIVE: u8 = 4;
/// On a one-switch fabric, where the subnet manager is.
pub const SWITCH_LID: Lid = Lid(crate::limits::MAX_ADAPTERS as u16 + 1);
/// Of an InfiniBand port: traps, SL mapping, LED info, a system image GUID, extended speeds, a
/// second capability mask, notices about this one, and client reregistration.
pub const PORT_CAPABILITIES: u32 =
    1 << 3 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 14 | 1 << 15 | 1 << 22 | 1 << 25;
/// PortInfoExtended, and links of two lanes.
pub const PORT_CAPABILITIES_2: u16 = 1 << 1 | 1 << 4;
/// The code for virtual lanes 0 to 7.
pub const DATA_LANES: u8 = 4;
/// Of an Omni-Path port: notices about this mask.
pub const OPA_PORT_CAPABILITIES: u32 = 1 << 22;
/// Omni-Path gives the number of data lanes, and not a code.
pub const OPA_DATA_LANES: u8 = 8;
/// 4.096 µs × 2^18: about a second.
pub const SUBNET_TIMEOUT: u8 = 18;

/// What its profile does not say about an adapter.
#[derive(Clone, Copy, Debug)]
pub struct DeviceAttr {
    pub guid: u64,
    pub system_guid: u64,
    /// `IBV_DEVICE_*`.
    pub capabilities: u32,
}

/// A port, with the codes of PortInfo (IBA 14.2.5.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAttr {
    pub link: LinkLayer,
    pub state: u8,
    pub phys_state: u8,
    pub mtu: Mtu,
    pub lid: Lid,
    pub lmc: u8,
    pub sm_lid: Lid,
    pub sm_sl: u8,
    /// `IBV_PORT_*`.
    pub capabilities: u32,
    pub capabilities_2: u16,
    pub bad_pkeys: u16,
    pub active_width: u8,
    pub active_speed: u16,
    /// In bits per second, if its cable has been given a rate.
    pub rate: Option<u64>,
    pub max_vl_num: u8,
    pub subnet_timeout: u8,
    pub grh_required: bool,
}

impl PortAttr {
    pub fn lanes(&self) -> u32 {
        match self.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 1,
        }
    }

    /// The name of a lane's speed, and that speed in Mb/s.
    pub fn lane_speed(&self) -> (&'static str, u32) {
        match self.active_speed {
            2 => ("DDR", 5_000),
            4 => ("QDR", 10_000),
            8 => ("FDR10", 10_000),
            16 => ("FDR", 14_000),
            32 => ("EDR", 25_000),
            64 => ("HDR", 50_000),
            128 => ("NDR", 100_000),
            256 => ("XDR", 200_000),
            _ => ("SDR", 2_500),
        }
    }

    /// What its width and speed give.
    pub fn megabits(&self) -> u32 {
        self.lanes() * self.lane_speed().1
    }

    pub fn bits_per_second(&self) -> u64 {
        self.rate.unwrap_or(1_000_000 * u64::from(self.megabits()))
    }

    /// The same port with a cable of this rate. It has the slowest width and speed that reach that,
    /// since those have codes only for the rates of real links.
    #[must_use]
    pub fn at_rate(self, rate: Option<u64>) -> Self {
        const WIDTHS: [u8; 3] = [2, 1, 16];
        const SPEEDS: [u16; 8] = [1, 2, 4, 16, 32, 64, 128, 256];
        let Some(bits) = rate else { return self };
        let others = WIDTHS.into_iter().flat_map(|active_width| {
            SPEEDS.map(|active_speed| Self { active_width, active_speed, ..self })
        });
        let distance = |port: &Self| {
            let own = 1_000_000 * u64::from(port.megabits());
            (own < bits, own.abs_diff(bits))
        };
        Self { rate, ..[self].into_iter().chain(others).min_by_key(distance).unwrap_or(self) }
    }

    pub fn is_active(&self) -> bool {
        self.state == ACTIVE
    }

    /// The same port as hfi1 shows it, which has no code for a link of two lanes.
    pub fn on_omni_path(self) -> Self {
        const IS_SM: u32 = 1 << 1;
        Self {
            capabilities: self.capabilities & (OPA_PORT_CAPABILITIES | IS_SM),
            capabilities_2: 0,
            active_width: if self.lanes() < 4 { 1 } else { self.active_width },
            max_vl_num: OPA_DATA_LANES,
            ..self
        }
    }

    /// The same port with no link.
    pub fn unplugged(self) -> Self {
        const DOWN: u8 = 1;
        const POLLING: u8 = 2;
        const DISABLED: u8 = 3;
        let phys_state = if self.link == LinkLayer::Ethernet { DISABLED } else { POLLING };
        Self { state: DOWN, phys_state, ..self }
    }
}
