//! What the launcher tells the library, through the environment.

pub mod environ;

use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use softverbs_chaos::Freedoms;
use softverbs_fault::{MAX_RULES, Rule, SEPARATOR};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::profile::{Driver, Hardware, Profile};
use softverbs_timing::{Cable, Rate};

use self::environ::variable as get;
use crate::udp::{Interface, NotUsable};

const DIR: &str = "SOFTVERBS_DIR";
pub const FABRIC: &str = "SOFTVERBS_FABRIC";
const HOST: &str = "SOFTVERBS_HOST";
pub const REAL: &str = "SOFTVERBS_REAL";
const ADAPTER: &str = "SOFTVERBS_ADAPTER";
const MEMLOCK: &str = "SOFTVERBS_MEMLOCK";
const LINK: &str = "SOFTVERBS_LINK";
const DEVICES: &str = "SOFTVERBS_DEVICES";
const RATE: &str = "SOFTVERBS_RATE";
const DELAY: &str = "SOFTVERBS_DELAY";
const CABLE_SINCE: &str = "SOFTVERBS_CABLE_SINCE";
const CAPTURE: &str = "SOFTVERBS_CAPTURE";
const FAULTS: &str = "SOFTVERBS_FAULTS";
const FAULT_TALLY: &str = "SOFTVERBS_FAULT_TALLY";
pub const CHAOS: &str = "SOFTVERBS_CHAOS";
const SEED: &str = "SOFTVERBS_SEED";
const WIRE: &str = "SOFTVERBS_WIRE";
const WIRE_OFFLOAD: &str = "SOFTVERBS_WIRE_OFFLOAD";
pub const QUIET: &str = "SOFTVERBS_QUIET";
const STRICT: &str = "SOFTVERBS_STRICT";
pub const RUN_DIR: &str = "SOFTVERBS_RUN_DIR";

/// A value that a setting cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not {expected}")]
pub struct BadValue {
    value: String,
    expected: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable}: {cause}; correct it or unset it")]
pub struct SettingsError {
    variable: &'static str,
    cause: BadValue,
}

/// A fabric's name, which is safe as a file name and on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FabricName(String);

impl FabricName {
    pub const UNIQUE_PREFIX: &str = "isolated-";

    /// A name that no other run has.
    pub fn unique() -> Self {
        Self(format!("{}{:016x}", Self::UNIQUE_PREFIX, crate::random()))
    }
}

impl Default for FabricName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for FabricName {
    type Err = BadValue;

    fn from_str(name: &str) -> Result<Self, BadValue> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let expected =
            "a fabric name: 1 to 64 letters, digits, '.', '_' or '-', not starting with '.'";
        if plain && (1..=64).contains(&name.len()) && !name.starts_with('.') {
            Ok(Self(name.into()))
        } else {
            Err(BadValue { value: name.into(), expected })
        }
    }
}

impl fmt::Display for FabricName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn link_name(link: LinkLayer) -> &'static str {
    match link {
        LinkLayer::InfiniBand => "infiniband",
        LinkLayer::Ethernet => "ethernet",
    }
}

/// A port's network, for people to read. EFA's is no Ethernet to programs.
pub fn network_name(profile: &Profile, link: LinkLayer) -> &'static str {
    match profile.driver {
        Driver::Efa => "efa",
        _ if profile.is_omni_path() => "omni-path",
        _ => link_name(link),
    }
}

pub fn parse_link(text: &str) -> Result<LinkLayer, BadValue> {
    [LinkLayer::InfiniBand, LinkLayer::Ethernet]
        .into_iter()
        .find(|&link| link_name(link).eq_ignore_ascii_case(text))
        .ok_or_else(|| BadValue { value: text.into(), expected: "infiniband or ethernet" })
}

fn parse_hardware(text: &str) -> Result<Hardware, BadValue> {
    let expected = "an adapter that `softverbs adapters` lists";
    text.parse().map_err(|_| BadValue { value: text.into(), expected })
}

/// A limit in bytes, or `None` for "unlimited".
fn parse_memlock(text: &str) -> Result<Option<u64>, BadValue> {
    let expected = "a number of bytes, or unlimited";
    let bytes = (text != "unlimited").then(|| text.parse()).transpose();
    bytes.map_err(|_| BadValue { value: text.into(), expected })
}

pub fn parse_rate(text: &str) -> Result<Rate, BadValue> {
    text.parse().map_err(|expected| BadValue { value: text.into(), expected })
}

pub fn parse_delay(text: &str) -> Result<Duration, BadValue> {
    softverbs_timing::parse_delay(text)
        .map_err(|expected| BadValue { value: text.into(), expected })
}

pub fn parse_devices(text: &str) -> Result<u8, BadValue> {
    const { assert!(MAX_ADAPTERS == 64) };
    (text.parse().ok().filter(|count| (1..=MAX_ADAPTERS).contains(count)))
        .ok_or_else(|| BadValue { value: text.into(), expected: "a number from 1 to 64" })
}

pub fn parse_seed(text: &str) -> Result<u64, BadValue> {
    let expected = "a whole number from 0 to 18446744073709551615";
    text.parse().map_err(|_| BadValue { value: text.into(), expected })
}

fn parse_faults(text: &str) -> Result<Vec<Rule>, BadValue> {
    let rules: Option<Vec<_>> = text.split(SEPARATOR).map(|rule| rule.parse().ok()).collect();
    let expected = "a list of rules that --fault accepts, with ';' between them";
    (rules.filter(|rules| rules.len() <= MAX_RULES))
        .ok_or_else(|| BadValue { value: text.into(), expected })
}

fn parse_chaos(text: &str) -> Result<Freedoms, BadValue> {
    let expected = "a list of freedoms that --chaos accepts";
    text.parse().map_err(|_| BadValue { value: text.into(), expected })
}

pub fn parse_wire(text: &str) -> Result<IpAddr, BadValue> {
    let address = text.parse().ok().map(|address: IpAddr| address.to_canonical());
    (address.filter(|address| !address.is_unspecified() && !address.is_multicast()))
        .ok_or_else(|| BadValue { value: text.into(), expected: "one IP address of this host" })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The runtime directory, if it is not the user's usual one.
    pub dir: Option<PathBuf>,
    pub fabric: FabricName,
    /// A node of a fabric that was created from a topology, if not its first host.
    pub host: Option<String>,
    /// Programs use the machine's own adapters, so nothing that describes ours applies.
    pub real: bool,
    pub hardware: Hardware,
    /// Described hardware has its own link layers, and its own number of ports.
    pub link: LinkLayer,
    pub devices: u8,
    /// How many bytes of regions and queues a process may have.
    pub memlock: Option<u64>,
    /// The cable from each of its ports to its switch.
    pub cable: Cable,
    /// A [`crate::capture::CaptureFile`], by its absolute path.
    pub capture: Option<PathBuf>,
    pub faults: Vec<Rule>,
    /// The [`crate::rules::Rules`] in which a launcher counts what comes of `faults`.
    pub fault_tally: Option<PathBuf>,
    /// The freedoms that the adapters take.
    pub chaos: Freedoms,
    /// Decides for `chaos`, and for rules with a rate.
    pub seed: u64,
    /// Where the adapters speak RoCEv2. They are on Ethernet then, whatever `link` says.
    pub wire: Option<IpAddr>,
    /// Whether the kernel may segment and coalesce that traffic.
    pub wire_offload: bool,
    pub quiet: bool,
    pub strict: bool,
    /// Where the launcher that watches this run takes reports: see [`crate::run`].
    pub run_dir: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dir: None,
            fabric: FabricName::default(),
            host: None,
            real: false,
            hardware: Hardware::default(),
            link: LinkLayer::default(),
            devices: 1,
            memlock: None,
            cable: Cable::default(),
            capture: None,
            faults: Vec::new(),
            fault_tally: None,
            chaos: Freedoms::NONE,
            seed: 0,
            wire: None,
            wire_offload: true,
            quiet: false,
            strict: false,
            run_dir: None,
        }
    }
}

impl Settings {
    /// Absolute, so that it still holds after the program changes its directory.
    pub fn dir_from_env() -> Option<PathBuf> {
        get(DIR).map(|dir| std::path::absolute(&dir).unwrap_or_else(|_| dir.into()))
    }

    pub fn from_env() -> Result<Self, SettingsError> {
        fn parsed<T>(
            variable: &'static str,
            parse: fn(&str) -> Result<T, BadValue>,
            default: T,
        ) -> Result<T, SettingsError> {
            get(variable)
                .map_or(Ok(default), |value| parse(&value.to_string_lossy()))
                .map_err(|cause| SettingsError { variable, cause })
        }
        let default = Self::default();
        let hardware = parsed(ADAPTER, parse_hardware, default.hardware)?;
        Ok(Self {
            dir: Self::dir_from_env(),
            fabric: parsed(FABRIC, str::parse, default.fabric)?,
            host: get(HOST).map(|host| host.to_string_lossy().into()),
            real: get(REAL).is_some_and(|value| value != "0"),
            hardware,
            link: parsed(LINK, parse_link, hardware.usual_link())?,
            memlock: parsed(MEMLOCK, parse_memlock, default.memlock)?,
            devices: parsed(DEVICES, parse_devices, default.devices)?,
            cable: Cable {
                rate: parsed(RATE, |text| parse_rate(text).map(Some), None)?,
                delay: parsed(DELAY, |text| parse_delay(text).map(Some), None)?,
                since: parsed(CABLE_SINCE, parse_seed, 0)?,
            },
            capture: get(CAPTURE).and_then(|file| std::path::absolute(file).ok()),
            faults: parsed(FAULTS, parse_faults, default.faults)?,
            fault_tally: get(FAULT_TALLY).map(Into::into),
            chaos: parsed(CHAOS, parse_chaos, default.chaos)?,
            seed: parsed(SEED, parse_seed, default.seed)?,
            wire: parsed(WIRE, |text| parse_wire(text).map(Some), None)?,
            wire_offload: get(WIRE_OFFLOAD).is_none_or(|value| value != "0"),
            quiet: get(QUIET).is_some_and(|value| value != "0"),
            strict: get(STRICT).is_some_and(|value| value != "0"),
            run_dir: get(RUN_DIR).map(PathBuf::from),
        })
    }

    /// The variables from which [`Self::from_env`] makes these settings.
    pub fn to_env(&self) -> Vec<(&'static str, OsString)> {
        let faults: Vec<_> = self.faults.iter().map(Rule::to_string).collect();
        let mut variables = vec![
            (FABRIC, self.fabric.to_string().into()),
            (HOST, self.host.clone().unwrap_or_default().into()),
            (ADAPTER, self.hardware.to_string().into()),
            (MEMLOCK, self.memlock.map_or("unlimited".into(), |bytes| bytes.to_string()).into()),
            (LINK, link_name(self.link).into()),
            (DEVICES, self.devices.to_string().into()),
            (QUIET, u8::from(self.quiet).to_string().into()),
        ];
        if !faults.is_empty() {
            variables.push((FAULTS, faults.join(&SEPARATOR.to_string()).into()));
            variables.push((FAULT_TALLY, self.fault_tally.clone().unwrap_or_default().into()));
        }
        variables.extend((!self.chaos.is_empty()).then(|| (CHAOS, self.chaos.to_string().into())));
        variables.push((SEED, self.seed.to_string().into()));
        let Cable { rate, delay, since } = self.cable;
        variables.extend(rate.map(|rate| (RATE, rate.to_string().into())));
        variables.extend(delay.map(|delay| (DELAY, format!("{}ns", delay.as_nanos()).into())));
        variables.extend((since > 0).then(|| (CABLE_SINCE, since.to_string().into())));
        variables.extend(self.capture.clone().map(|file| (CAPTURE, file.into())));
        variables.extend(self.dir.clone().map(|dir| (DIR, dir.into())));
        variables.extend(self.wire.map(|address| (WIRE, address.to_string().into())));
        variables.extend((!self.wire_offload).then(|| (WIRE_OFFLOAD, "0".into())));
        variables.extend(self.real.then(|| (REAL, "1".into())));
        variables.extend(self.strict.then(|| (STRICT, "1".into())));
        variables.extend(self.run_dir.clone().map(|dir| (RUN_DIR, dir.into())));
        variables
    }

    pub fn has_fabric_of(&self, other: &Self) -> bool {
        (&self.dir, &self.fabric) == (&other.dir, &other.fabric)
    }

    /// The one that has the wire's address, if there is a wire.
    pub fn interface(&self) -> Result<Option<Interface>, NotUsable> {
        self.wire.map(Interface::of).transpose()
    }

    /// They have no uplink if [`Self::interface`] fails, and then opening them fails as that does.
    pub fn adapters(&self) -> impl Iterator<Item = Adapter> {
        let uplink = self.interface().ok().flatten().map(|interface| interface.uplink);
        let adapters =
            (0..self.devices).map_while(|index| Adapter::of(self.hardware, index, self.link));
        adapters.map(move |adapter| uplink.map_or(adapter, |uplink| adapter.on(uplink)))
    }

    /// Where this user's processes meet. It does not follow `XDG_RUNTIME_DIR` or `TMPDIR`, which
    /// differ between a terminal, `ssh` and `cron`.
    pub fn runtime_dir(&self) -> PathBuf {
        self.dir.clone().unwrap_or_else(|| {
            let usable = rustix::fs::access(c"/dev/shm", rustix::fs::Access::WRITE_OK).is_ok();
            let parent = if usable { "/dev/shm" } else { "/tmp" };
            format!("{parent}/softverbs-{}", rustix::process::geteuid().as_raw()).into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fabric_name_cannot_leave_its_directory() {
        for bad in ["", ".", "..", "a/b", "a b", "a\n", "é", &"x".repeat(65)] {
            assert!(bad.parse::<FabricName>().is_err(), "{bad:?}");
        }
        for good in ["ci-7_a.b".into(), FabricName::unique().to_string()] {
            assert_eq!(good.parse::<FabricName>().unwrap().to_string(), good);
        }
    }
}
