//! `--adapter` and `--memlock`, and `softverbs adapters`.

use std::fs::File;
use std::io::{ErrorKind, Read};

use softverbs_devinfo::{MAX_BYTES, Problem};
use softverbs_os::settings::{Settings, link_name, network_name};
use softverbs_proto::address::LinkLayer;
use softverbs_proto::profile::{ALL, Features, Hardware, Profile};

/// What `--adapter` was given.
#[derive(Clone)]
pub struct Choice {
    /// The same hardware for another `run`, which neither reads the file again nor has notes.
    pub argument: String,
    pub hardware: Hardware,
    notes: Vec<String>,
}

impl Choice {
    /// Says in what the hardware is not as its file has it.
    pub fn print_notes(&self) {
        self.notes.iter().for_each(|note| eprintln!("softverbs: {note}"));
    }
}

/// A profile's name comes first, so a file with such a name needs `./`.
pub fn parse_choice(text: &str) -> Result<Choice, String> {
    let (hardware, notes) = match text.parse() {
        Ok(hardware) => (hardware, Vec::new()),
        Err(()) => read_file(text)?,
    };
    Ok(Choice { argument: hardware.to_string(), hardware, notes })
}

fn read_file(path: &str) -> Result<(Hardware, Vec<String>), String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|it| it.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let names: Vec<_> = ALL.iter().map(|profile| profile.name).collect();
            format!("there is no such file, and it is not one of {}", names.join(", "))
        }
        _ => format!("cannot read it: {error}"),
    })?;
    let machine =
        softverbs_devinfo::read(&bytes).map_err(|Problem { line, cause }| match line {
            0 => cause.to_string(),
            _ => format!("line {line}: {cause}"),
        })?;
    Ok((
        machine.to_hardware(),
        machine.notes.iter().map(|note| format!("{path}: {note}")).collect(),
    ))
}

#[derive(Debug, thiserror::Error)]
#[error("the adapter {0} has no {1} ports; see `softverbs adapters`")]
pub struct NoSuchLink(&'static str, &'static str);

/// The link layer and the number of ports of a run on `hardware`, given its options and the settings
/// that it inherits. Those of other hardware may not suit it.
pub fn fit(
    hardware: Hardware,
    link: Option<LinkLayer>,
    devices: Option<u8>,
    outer: &Settings,
) -> Result<(LinkLayer, u8), NoSuchLink> {
    let link =
        link.unwrap_or(if hardware == outer.hardware { outer.link } else { hardware.usual_link() });
    if !hardware.profiles().iter().any(|profile| profile.port.links.contains(&link)) {
        return Err(NoSuchLink(hardware.profiles()[0].name, link_name(link)));
    }
    let inherited = match (hardware, outer.hardware) {
        (Hardware::Described(ports), _) => ports.len() as u8,
        (_, Hardware::Described(_)) => 1,
        _ => outer.devices,
    };
    Ok((link, devices.unwrap_or(inherited)))
}

/// A limit on locked memory, in bytes.
#[derive(Clone, Copy)]
pub struct Memlock(pub Option<u64>);

/// All units are binary, as for `ulimit` and systemd. A bare number is refused, since it is kibibytes
/// to the one and bytes to the other.
pub fn parse_memlock(text: &str) -> Result<Memlock, String> {
    let text = text.to_lowercase().replace(' ', "");
    if ["unlimited", "infinity"].contains(&text.as_str()) {
        return Ok(Memlock(None));
    }
    let number = text.trim_end_matches(char::is_alphabetic);
    let shift = match &text[number.len()..] {
        "" if number == "0" => Some(0),
        "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    let number = number.parse().ok().filter(|number: &f64| *number >= 0.0);
    let bytes = number.zip(shift).map(|(number, shift)| number * (1u64 << shift) as f64);
    let expected = "it must be a size with a unit, such as 64K or 8M, or unlimited; `ulimit -l` \
                    counts in K";
    bytes.map(|bytes| Memlock(Some(bytes as u64))).ok_or_else(|| expected.into())
}

/// A line for each profile.
pub fn list() -> String {
    let heading = ["NAME", "MODEL", "LINKS", "TRANSPORTS"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(ALL.iter().map(|it| row(it))).collect();
    let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |[name, model, links, transports]: &[String; 4]| {
        format!("{name:a$}  {model:b$}  {links:c$}  {transports}\n")
    };
    rows.iter().map(line).collect()
}

fn row(profile: &Profile) -> [String; 4] {
    let links: Vec<_> =
        profile.port.links.iter().map(|&link| network_name(profile, link)).collect();
    let transports = profile.features & Features::TRANSPORTS;
    let transports: Vec<_> = transports.iter_names().map(|(name, _)| name).collect();
    [profile.name.into(), profile.model.into(), links.join(", "), transports.join(", ")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_a_unit_and_takes_it_as_people_type_it() {
        let bytes = |text| parse_memlock(text).map(|limit| limit.0).ok();
        for text in ["64k", "64K", "64 KiB", "64kB", "65536B", "0.0625M"] {
            assert_eq!(bytes(text), Some(Some(65536)), "{text}");
        }
        assert_eq!([bytes("0"), bytes("Unlimited")], [Some(Some(0)), Some(None)]);
        for text in ["64", "", "K", "-1K", "64 bits", "nanK"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }
}
