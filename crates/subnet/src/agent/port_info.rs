//! PortInfo (IBA 14.2.5.6), and what a port's own host makes of it.

use softverbs_proto::adapter::EndPort;
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::attributes::{DATA_LANES, PORT_CAPABILITIES, PORT_CAPABILITIES_2, PortAttr};
use softverbs_proto::ids::Lid;
use softverbs_topology::{MAX_UNICAST_LID, Speed};

use super::Data;
use crate::bits::{Bits, bits, load_bytes};
use crate::link::{PhysicalState, PortState};
use crate::mad::Status;
use crate::speeds::Choices;
use crate::state::{Changes, Port, port};

pub const KEY: Bits = bits(0, 0, 64);
pub const GID_PREFIX: Bits = bits(8, 0, 64);
pub const LID: Bits = bits(16, 0, 16);
pub const SM_LID: Bits = bits(18, 0, 16);
pub const CAPABILITIES: Bits = bits(20, 0, 32);
pub const KEY_LEASE: Bits = bits(26, 0, 16);
const LOCAL_PORT: Bits = bits(28, 0, 8);
const STATE: Bits = bits(32, 4, 4);
const PHYSICAL_STATE: Bits = bits(33, 0, 4);
const DOWN_DEFAULT: Bits = bits(33, 4, 4);
pub const KEY_PROTECTION: Bits = bits(34, 0, 2);
pub const LMC: Bits = bits(34, 5, 3);
pub const NEIGHBOUR_MTU: Bits = bits(36, 0, 4);
const SM_SL: Bits = bits(36, 4, 4);
const LANE_CAP: Bits = bits(37, 0, 4);
const HIGH_LIMIT: Bits = bits(38, 0, 8);
const ARBITRATION_CAPS: [Bits; 2] = [bits(39, 0, 8), bits(40, 0, 8)];
const MTU_CAP: Bits = bits(41, 4, 4);
const STALL_AND_LIFETIME: Bits = bits(42, 0, 8);
const LANES: Bits = bits(43, 0, 4);
pub const ENFORCE_INBOUND: Bits = bits(43, 4, 1);
pub const ENFORCE_OUTBOUND: Bits = bits(43, 5, 1);
pub const KEY_VIOLATIONS: Bits = bits(44, 0, 16);
pub const PKEY_VIOLATIONS: Bits = bits(46, 0, 16);
const GUID_CAP: Bits = bits(50, 0, 8);
const REREGISTER: Bits = bits(51, 0, 1);
pub const SUBNET_TIMEOUT: Bits = bits(51, 3, 5);
const RESPONSE_TIME: Bits = bits(52, 3, 5);
const ERROR_THRESHOLDS: Bits = bits(53, 0, 8);
const CAPABILITIES_2: Bits = bits(60, 0, 16);

pub const WIDTHS: Choices = Choices {
    enabled: bits(29, 0, 8),
    supported: bits(30, 0, 8),
    active: bits(31, 0, 8),
    all: 255,
};
pub const SPEEDS: Choices =
    Choices { supported: bits(32, 0, 4), active: bits(35, 0, 4), enabled: bits(35, 4, 4), all: 15 };
pub const EXT_SPEEDS: Choices =
    Choices { active: bits(62, 0, 4), supported: bits(62, 4, 4), enabled: bits(63, 3, 5), all: 31 };
pub const EXT_SPEEDS_2: Choices =
    Choices { active: bits(56, 1, 2), supported: bits(56, 3, 2), enabled: bits(56, 5, 3), all: 7 };

const IS_SM: u32 = 1 << 1;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;
pub const ARBITRATION_ENTRIES: u8 = 8;

/// An end port's fields that its host is told about.
const ADDRESSES: [Bits; 6] = [GID_PREFIX, LID, SM_LID, LMC, SM_SL, SUBNET_TIMEOUT];
const KEYS: [Bits; 5] = [KEY, KEY_LEASE, KEY_PROTECTION, KEY_VIOLATIONS, PKEY_VIOLATIONS];

impl Port<'_> {
    /// As after power-on, but for its LIDs.
    pub(crate) fn reset_info(self) {
        let info = self.info();
        if self.end() == self {
            GID_PREFIX.store(info, LINK_LOCAL_PREFIX);
        }
        DOWN_DEFAULT.store(info, PhysicalState::Polling as u8);
        NEIGHBOUR_MTU.store(info, Mtu::MAX as u8);
        LANES.store(info, DATA_LANES);
        for (choices, supported, _) in self.choices() {
            choices.enabled.store(info, supported);
        }
        port::FDR10_ENABLED.store(self.words, self.ability().1 == Speed::Fdr10);
    }

    pub(crate) fn capabilities(self) -> u32 {
        PORT_CAPABILITIES | if self.has_manager() { IS_SM } else { 0 }
    }

    fn capabilities_2(self) -> u16 {
        const FROM: [(Speed, u16); 3] =
            [(Speed::Hdr, 1 << 5), (Speed::Ndr, 1 << 10), (Speed::Xdr, 3 << 11)];
        // A switch's port 0 speaks for all, and is as fast as the fastest.
        let speeds = FROM.iter().filter(|(speed, _)| *speed <= self.ability().1);
        speeds.fold(PORT_CAPABILITIES_2, |mask, (_, bits)| mask | bits)
    }

    /// `key` is the request's M_Key; without one, the port's own is never shown.
    pub(crate) fn write_info(self, data: &mut [u8], local_port: u8, key: Option<u64>) {
        load_bytes(data, self.info(), 0);
        if key.is_none_or(|key| key != KEY.get(data) && KEY_PROTECTION.get(data) != 0) {
            KEY.set(data, 0u8);
        }
        LOCAL_PORT.set(data, local_port);
        STATE.set(data, self.state() as u8);
        PHYSICAL_STATE.set(data, self.physical_state() as u8);
        for (choices, supported, active) in self.choices() {
            choices.supported.set(data, supported);
            choices.active.set(data, active);
        }
        LANE_CAP.set(data, DATA_LANES);
        ARBITRATION_CAPS.iter().for_each(|cap| cap.set(data, ARBITRATION_ENTRIES));
        MTU_CAP.set(data, Mtu::MAX as u8);
        if self.end() == self {
            CAPABILITIES.set(data, self.capabilities());
            CAPABILITIES_2.set(data, self.capabilities_2());
            GUID_CAP.set(data, 1u8);
            RESPONSE_TIME.set(data, 16u8);
        }
    }

    fn check_info(self, new: &Data) -> Result<(), Status> {
        let lids = [LID, SM_LID].iter().all(|lid| lid.get(new) <= MAX_UNICAST_LID.into());
        let valid = (lids || self.end() != self)
            && NEIGHBOUR_MTU.get(new) <= Mtu::MAX as u64
            && LANES.get(new) <= DATA_LANES.into()
            && DOWN_DEFAULT.get(new) <= PhysicalState::Polling as u64
            && PHYSICAL_STATE.get(new) <= PhysicalState::Disabled as u64
            && STATE.get(new) <= PortState::Active as u64;
        if valid { Ok(()) } else { Err(Status::INVALID) }
    }

    pub(crate) fn set_info(self, new: &Data, changes: &mut Changes) -> Result<(), Status> {
        self.check_info(new)?;
        let info = self.info();
        let take =
            |fields: &[Bits]| fields.iter().filter(|it| it.store(info, it.get(new))).count() > 0;
        take(&[HIGH_LIMIT, STALL_AND_LIFETIME, ERROR_THRESHOLDS]);
        // Zero means no change in these.
        for field in [NEIGHBOUR_MTU, LANES, DOWN_DEFAULT].into_iter().filter(|it| it.get(new) != 0)
        {
            take(&[field]);
        }
        self.enable(new);
        if self.end() == self {
            take(&KEYS);
            let (before, reregister) = (self.lids(), REREGISTER.get(new) != 0);
            if reregister {
                port::REREGISTRATIONS.update(self.words, |count| count + 1);
            }
            if take(&ADDRESSES) || reregister {
                changes.note(self);
            }
            if self.lids() != before {
                self.subnet.want_sweep();
            }
        } else {
            changes.paths |= take(&[ENFORCE_INBOUND, ENFORCE_OUTBOUND]);
        }
        // A switch's port 0 has no link to change.
        if self.number() == 0 {
            return Ok(());
        }
        let state = PortState::from_raw(STATE.get(new) as u32);
        match (PhysicalState::from_raw(PHYSICAL_STATE.get(new) as u32), state) {
            (Some(physical), _) => self.set_disabled(physical == PhysicalState::Disabled, changes),
            (None, Some(state)) => self.set_state(state, changes)?,
            (None, None) => {}
        }
        Ok(())
    }

    /// Takes effect when the link next trains.
    fn enable(self, new: &Data) {
        const NO_EXT_SPEEDS: u64 = 30;
        for (choices, supported, _) in self.choices() {
            let enabled = match choices.enabled.get(new) {
                NO_EXT_SPEEDS if choices.all == EXT_SPEEDS.all => 0,
                wanted if wanted & supported == 0 => continue,
                wanted => wanted & supported,
            };
            choices.enabled.store(self.info(), enabled);
        }
    }

    pub(crate) fn exchange_vendor_info(self, new: Option<&Data>, data: &mut Data) {
        const SUPPORTED: usize = 7;
        const ENABLED: usize = 11;
        const ACTIVE: usize = 15;
        data[SUPPORTED] = (self.ability().1 == Speed::Fdr10).into();
        if let Some(new) = new {
            port::FDR10_ENABLED.store(self.words, new[ENABLED] & data[SUPPORTED]);
        }
        data[ENABLED] = port::FDR10_ENABLED.load(self.words) as u8;
        data[ACTIVE] = (self.rate().1 == Speed::Fdr10).into();
    }

    /// How often a manager has asked its clients to register again. It wraps around.
    pub fn reregistrations(self) -> u8 {
        port::REREGISTRATIONS.load(self.words) as u8
    }

    pub fn sm_lid(self) -> Lid {
        Lid(SM_LID.load(self.info()) as u16)
    }

    pub fn identity(self) -> EndPort {
        EndPort {
            id: self.id().unwrap_or(0),
            guid: self.guid(),
            node_guid: self.node().guid(),
            system_guid: self.node().system_guid(),
            lid: self.lid(),
            pkey_table_len: self.pkey_table_len(),
        }
    }

    /// As the verbs and sysfs show an end port.
    pub fn attr(self) -> PortAttr {
        let (width, speed) = self.rate();
        PortAttr {
            link: LinkLayer::InfiniBand,
            state: self.state() as u8,
            phys_state: self.physical_state() as u8,
            mtu: Mtu::from_raw(NEIGHBOUR_MTU.load(self.info()) as u32).unwrap_or(Mtu::MAX),
            lid: self.lid(),
            lmc: self.lmc(),
            sm_lid: self.sm_lid(),
            sm_sl: SM_SL.load(self.info()) as u8,
            capabilities: self.capabilities(),
            capabilities_2: self.capabilities_2(),
            bad_pkeys: PKEY_VIOLATIONS.load(self.info()) as u16,
            active_width: width.bit(),
            active_speed: 1 << speed as u8,
            max_vl_num: DATA_LANES,
            subnet_timeout: SUBNET_TIMEOUT.load(self.info()) as u8,
            grh_required: false,
        }
    }
}
