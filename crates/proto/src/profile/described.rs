//! The text in which the launcher gives a user's adapters to processes.
//!
//! Each port is the name of a profile and what differs from that, as in
//! `mlx5,device=rocep1s0f0,link=ethernet,max_qp=4096,-ON_DEMAND`. Semicolons separate the ports.
//! A created fabric keeps this text, so later releases must read it.

use std::fmt;

use super::features::Features;
use super::figures::{FIGURES, Figure};
use super::model::{Driver, Profile};
use super::name::Name;
use super::vendors::ALL;
use crate::address::{LinkLayer, Mtu};
use crate::gids::{GidAddress, GidSlot, GidType};
use crate::limits::MAX_ADAPTERS;

const LINKS: [(&str, &[LinkLayer]); 2] =
    [("infiniband", &[LinkLayer::InfiniBand]), ("ethernet", &[LinkLayer::Ethernet])];
const GID_TYPES: [(&str, GidType); 2] = [("v1", GidType::RoceV1), ("v2", GidType::RoceV2)];
const GID_ADDRESSES: [(&str, GidAddress); 5] = [
    ("link-local", GidAddress::LinkLocal),
    ("ipv4", GidAddress::Ipv4),
    ("ipv6", GidAddress::Ipv6),
    ("ipv4-loopback", GidAddress::Ipv4Loopback),
    ("ipv6-loopback", GidAddress::Ipv6Loopback),
];

fn name_in<T: PartialEq>(table: &[(&'static str, T)], value: T) -> Option<&'static str> {
    table.iter().find(|entry| entry.1 == value).map(|entry| entry.0)
}

fn value_in<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
}

/// Whether `word` can be a device's name or version. Those become files, and parts of messages.
pub fn is_fit_word(word: &str) -> bool {
    word.len() < 64
        && word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// What a user's adapter starts from: `profile` on its usual link layer.
pub fn starting_from(profile: &Profile) -> Profile {
    let mut start = *profile;
    start.port.links = &profile.port.links[..1];
    if start.driver == Driver::Soft {
        // The default adapter's limits are the engine's, so that nothing counts against them.
        start.driver = Driver::Other;
    }
    start
}

fn start_of(name: &str) -> Option<Profile> {
    ALL.iter().find(|profile| profile.name == name).map(|profile| starting_from(profile))
}

pub(super) fn write(ports: &[Profile], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    ports.iter().enumerate().try_for_each(|(index, port)| {
        f.write_str(if index == 0 { "" } else { ";" })?;
        write_port(port, &start_of(port.name).ok_or(fmt::Error)?, f)
    })
}

fn write_port(profile: &Profile, start: &Profile, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Profile { name, identity, port, features, .. } = profile;
    let (Name::Given(device) | Name::Numbered(device)) = identity.device;
    write!(f, "{name},device={device},firmware={}", identity.firmware)?;
    // One with spaces can only be the profile's own.
    if !identity.board_id.contains(' ') {
        write!(f, ",board_id={}", identity.board_id)?;
    }
    write!(f, ",hca_type={}", identity.hca_type)?;
    write!(f, ",max_mtu={},ethernet_mtu={}", port.max_mtu.bytes(), port.ethernet_mtu.bytes())?;
    if let Some(name) = name_in(&LINKS, port.links) {
        write!(f, ",link={name}")?;
    }
    for slot in port.gids.iter().filter(|_| port.gids != start.port.gids) {
        let names = name_in(&GID_TYPES, slot.kind).zip(name_in(&GID_ADDRESSES, slot.address));
        let (kind, address) = names.ok_or(fmt::Error)?;
        write!(f, ",gid={}:{kind}:{address}", slot.index)?;
    }
    f.write_str(if port.is_up { "" } else { ",down" })?;
    for Figure { name, get, .. } in FIGURES.iter().filter(|it| (it.get)(profile) != (it.get)(start))
    {
        write!(f, ",{name}={}", get(profile))?;
    }
    for (name, feature) in (*features ^ start.features).iter_names() {
        write!(f, ",{}{name}", if features.contains(feature) { '+' } else { '-' })?;
    }
    Ok(())
}

pub(super) fn read(text: &'static str) -> Option<Vec<Profile>> {
    let ports: Vec<_> = text.split(';').map(read_port).collect::<Option<_>>()?;
    let devices: Vec<_> = ports.chunk_by(|a, b| a.identity.device == b.identity.device).collect();
    let is_sound = |(index, device): (usize, &&[Profile])| {
        let is_in_place = |(it, number): (&Profile, u8)| {
            it.port.number == number && usize::from(it.port.count) == device.len()
        };
        let name = device[0].identity.device;
        matches!(name, Name::Given(_))
            && device.iter().zip(1..=u8::MAX).all(is_in_place)
            && devices[..index].iter().all(|other| other[0].identity.device != name)
    };
    let is_sound = ports.len() <= MAX_ADAPTERS.into() && devices.iter().enumerate().all(is_sound);
    is_sound.then_some(ports)
}

fn read_port(text: &'static str) -> Option<Profile> {
    let mut words = text.split(',');
    let mut profile = start_of(words.next()?)?;
    let mut gids = Vec::new();
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let optional = Some(value).filter(|value| value.is_empty() || is_fit_word(value));
        let mtu = || (1..=5).filter_map(Mtu::from_raw).find(|it| value.parse() == Ok(it.bytes()));
        let Profile { identity, port, features, .. } = &mut profile;
        match key {
            "device" if is_fit_word(value) => identity.device = Name::Given(value),
            "firmware" => identity.firmware = optional?,
            "board_id" => identity.board_id = optional?,
            "hca_type" => identity.hca_type = optional?,
            "max_mtu" => port.max_mtu = mtu()?,
            "ethernet_mtu" => port.ethernet_mtu = mtu()?,
            "link" => port.links = value_in(&LINKS, value)?,
            "gid" => gids.push(read_gid(value)?),
            "down" => port.is_up = false,
            _ if key.starts_with(['+', '-']) => {
                features.set(Features::from_name(&key[1..])?, key.starts_with('+'));
            }
            _ => {
                let Figure { range, set, .. } = Figure::named(key)?;
                set(&mut profile, value.parse().ok().filter(|value| range.contains(value))?);
            }
        }
    }
    let is_in_table = |slot: &GidSlot| slot.index < profile.port.ethernet_gids;
    if !gids.is_sorted_by(|a, b| a.index < b.index) || !gids.iter().all(is_in_table) {
        return None;
    } else if !gids.is_empty() {
        profile.port.gids = gids.leak();
    }
    Some(profile)
}

/// As in `3:v2:ipv4`.
fn read_gid(text: &str) -> Option<GidSlot> {
    let (index, rest) = text.split_once(':')?;
    let (kind, address) = rest.split_once(':')?;
    let (kind, address) = (value_in(&GID_TYPES, kind)?, value_in(&GID_ADDRESSES, address)?);
    Some(GidSlot { index: index.parse().ok()?, kind, address })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_its_profile_with_the_differences() {
        let ports =
            read("mlx5,device=rocep1s0,link=ethernet,max_qp=4096,-XRC,+FLUSH,down").unwrap();
        let Profile { identity, port, limits, features, .. } = ports[0];
        assert_eq!((identity.device, identity.vendor_part_id), (Name::Given("rocep1s0"), 4123));
        assert_eq!((port.links, port.is_up), (&[LinkLayer::Ethernet][..], false));
        assert_eq!((limits.max_qp, limits.max_sge), (4096, 30));
        assert!(
            features.contains(Features::FLUSH | Features::RC) && !features.contains(Features::XRC)
        );
    }

    #[test]
    fn what_would_break_the_adapter_is_refused() {
        assert!(
            read("mlx4,device=a,count=2;mlx4,device=a,number=2,count=2;efa,device=b").is_some()
        );
        for text in [
            "",
            "mlx5,max_qp=5",
            "mlx6,device=a",
            "mlx5,device=../a",
            "mlx5,device=a,max_sge=33",
            "mlx5,device=a,num_comp_vectors=0",
            "mlx5,device=a,+",
            "mlx5,device=a,gid=255:v2:ipv4",
            "mlx5,device=a,gid=1:v2:ipv4,gid=1:v1:ipv4",
            "mlx5,device=a,count=2",
            "mlx5,device=a,number=2",
            "mlx5,device=a;mlx5,device=a",
            "mlx5,device=a;mlx5,device=b;mlx5,device=a",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
